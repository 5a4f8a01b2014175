# Reports what one task sees, then holds the job until its standard input ends. POSIX sh, with builtins only.
# srun keeps lines of up to 1024 bytes whole, so each fact is a line that names its task.
me="@grescheck task ${SLURMD_NODENAME-}:$$"
say() { printf '%s %s %.900s\n' "$me" "$1" "$2"; }
log() {
    lines=0
    while IFS= read -r line || [ -n "$line" ]; do
        # What the payload left running may keep the pipe open, so its end is marked.
        text=${line%"$me ended"}
        [ "$line" = "$me ended" ] || [ $((lines += 1)) -gt 2000 ] || say log "$text"
        [ "$text" = "$line" ] || break
    done
}

say var "GRESCHECK_COMPONENT=$0"
for name in SLURMD_NODENAME SLURM_JOB_ID SLURM_ARRAY_TASK_ID SLURM_STEP_NUM_TASKS SLURM_NNODES SLURM_NODEID \
    SLURM_PROCID SLURM_LOCALID SLURM_GPUS_ON_NODE SLURM_SHARDS_ON_NODE SLURM_JOB_GPUS SLURM_STEP_GPUS \
    SLURM_CPUS_ON_NODE SLURM_GPU_FREQ CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES ZE_AFFINITY_MASK GPU_DEVICE_ORDINAL \
    CUDA_MPS_ACTIVE_THREAD_PERCENTAGE; do
    eval "[ -z \"\${$name+set}\" ] || say var \"$name=\$$name\""
done

# The kernel asks the device cgroup for access() as it does for open(), and nobody's GPU is touched.
set -- /dev/nvidia[0-9]*
[ -c "$1" ] || [ ! -c /dev/kfd ] || set -- /dev/dri/renderD*
for file; do
    if [ -c "$file" ]; then
        if [ -r "$file" ] && [ -w "$file" ]; then say open "$file"; else say denied "$file"; fi
    fi
done

[ ! -r /proc/self/cgroup ] || while IFS=: read -r _ controllers path; do
    case ",$controllers," in
        *,memory,*) root=/sys/fs/cgroup/memory file=memory.limit_in_bytes ;;
        ,,) root=/sys/fs/cgroup file=memory.max ;;
        *) continue ;;
    esac
    while :; do
        [ -r "$root$path/$file" ] && read -r limit <"$root$path/$file" && say limit "$limit"
        case $path in /*) path=${path%/*} ;; *) break ;; esac
    done
done </proc/self/cgroup

if [ -n "${GRESCHECK_LIST_DEVICES-}" ]; then
    for tool in 'nvidia-smi -L' 'rocm-smi --showid --csv'; do
        if command -v "${tool%% *}" >/dev/null; then
            listing=$($tool 2>&1 </dev/null)
            say tool "$? $tool"
            printf '%s\n' "$listing" | while IFS= read -r line; do say listed "$line"; done
        fi
    done
fi

if [ -n "${GRESCHECK_PAYLOAD-}" ]; then
    # Where Slurm does not bind tasks, each takes the GPU at its own place in the list.
    for name in CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES ZE_AFFINITY_MASK GPU_DEVICE_ORDINAL; do
        eval "list=\${$name-}"
        case $list in *,*)
            place=0
            while [ $((place += 1)) -le "${SLURM_LOCALID-0}" ]; do list=${list#*,}; done
            export "$name=${list%%,*}"
            ;;
        esac
    done
    set --
    ! command -v timeout >/dev/null || set -- timeout -k 10 "$GRESCHECK_PAYLOAD_TIMEOUT"
    { {
        "$@" /bin/sh -c "$GRESCHECK_PAYLOAD" 2>&1 </dev/null 3>&- &
        wait $!
        say payload $? >&3
        [ $# = 0 ] || kill -s KILL -- "-$!" 2>/dev/null # timeout made that group, which Slurm may not track
        echo "$me ended"
    } | log; } 3>&1
fi

say end ''
read -r status
exit "${status:-0}"

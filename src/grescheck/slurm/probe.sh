# Reports what one task sees, then holds the job until its standard input ends. POSIX sh.
# probe.py puts the functions of probe_*.sh before this, and sets `reads_hardware`.
# srun keeps lines of up to 1024 bytes whole, so each fact is a line that names its task.
me="@grescheck task ${SLURMD_NODENAME-}:$$"
say() { printf '%s %s %.900s\n' "$me" "$1" "$2"; }
# For a fact that may be longer than a line, such as a list of CPUs or of MIG names.
say_all() {
    while [ ${#2} -gt 900 ]; do
        say "$1_part" "$2"
        set -- "$1" '??????????' "$2"
        set -- "$1" "$2$2$2$2$2$2$2$2$2$2" "$3"
        set -- "$1" "${3#$2$2$2$2$2$2$2$2$2}"
    done
    say "$1" "$2"
}

say var "GRESCHECK_COMPONENT=$0"
for name in SLURMD_NODENAME SLURM_JOB_ID SLURM_ARRAY_TASK_ID SLURM_STEP_NUM_TASKS SLURM_NNODES SLURM_NODEID \
    SLURM_PROCID SLURM_LOCALID SLURM_GPUS_ON_NODE SLURM_SHARDS_ON_NODE SLURM_JOB_GPUS SLURM_STEP_GPUS \
    SLURM_CPUS_ON_NODE SLURM_GPU_FREQ CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES ZE_AFFINITY_MASK GPU_DEVICE_ORDINAL \
    HIP_VISIBLE_DEVICES CUDA_DEVICE_ORDER ZE_FLAT_DEVICE_HIERARCHY SLURM_CPU_BIND_TYPE \
    SLURM_GPUS SLURM_GPUS_PER_NODE SLURM_CPUS_PER_GPU SLURM_CPUS_PER_TASK \
    CUDA_MPS_ACTIVE_THREAD_PERCENTAGE; do
    eval "[ -z \"\${$name+set}\" ] || say_all var \"$name=\$$name\""
done

if [ -n "$reads_hardware" ]; then
    report_hardware
    if [ -d /proc/driver/nvidia ]; then driver=ask_nvidia_driver; else driver=; fi
    if [ -z "${GRESCHECK_LIST_DEVICES-}" ]; then
        $driver
    elif [ -n "$driver" ] || has_tool; then
        ask_tools "$driver"
    fi
fi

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

[ -z "${GRESCHECK_PAYLOAD-}" ] || run_payload

say end ''
read -r status
exit "${status:-0}"

"""Each figure is a ratio of two things measured in the same run. Nothing else should be running."""

import contextlib
import os
import queue
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from audit_scale import audit_at_scale
from msgspec.structs import replace
from support import GRESCHECK, ROOT, grescheck, job_submit, running_cluster, started

from grescheck.results import pages, record
from grescheck.results.compare import compare
from grescheck.slurm.discovery import parse_nodes

MIXED = (ROOT / "fixtures/clusters/mixed.toml").read_text()
LARGE = (ROOT / "fixtures/clusters/large.toml").read_text()
SRUN_ONLY = ("-k", "mem_per_gpu and srun")
# As a shell script would do it: run the job, and read its record while it runs.
READ_RECORD = 'scontrol -d show job "$SLURM_JOB_ID"'


def timed(action):
    began = time.perf_counter()
    result = action()
    return time.perf_counter() - began, result


def bare_commands(run):
    """A plain command for each distinct job of a run that Slurm ran or refused at once."""
    jobs = {job.request: job for result in run.results for job in result.jobs}
    commands = []
    for request, job in jobs.items():
        if job.behaviour["outcome"].split()[0] in ("ran", "refused") and "cannot start" not in str(
            job.behaviour.values()
        ):
            launcher, _, options = re.sub(r"^\w+=\S+ ", "", request.partition(";")[0]).partition(" ")
            script = shlex.quote(f"{READ_RECORD}; srun -I5 true")
            endings = {"srun": f"sh -c '[ $SLURM_PROCID != 0 ] || {READ_RECORD}'", "salloc": f"sh -c {script}"}
            # sbatch --wait polls slowly, which would flatter us.
            batch = (
                f"--parsable -o /dev/null --wrap={script}) && while squeue -h -j $id | grep -q .; do sleep 0.1; done"
            )
            if launcher in endings:
                commands.append(f"timeout 10 {launcher} {options} {endings[launcher]}")
            elif launcher == "sbatch":
                commands.append(f"id=$(sbatch {options} {batch}")
    return commands


def replay(commands, clients):
    """Each client takes one job at a time."""
    idle = queue.Queue()
    for client in clients:
        idle.put(client)

    def one(command):
        client = idle.get()
        client.run("sh", "-c", command)
        idle.put(client)

    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(one, commands))


def full_suite(folder):
    ours, done = timed(lambda: grescheck("run", "--target=sandbox", cwd=folder).expect(0))
    commands = bare_commands(done.run)
    with running_cluster(folder, MIXED) as cluster:
        sample = commands[::7]  # seven shares no factor with the three launchers
        serial = timed(lambda: replay(sample, [cluster.client]))[0] * len(commands) / len(sample)
        bare, _ = timed(
            lambda: replay(commands, [cluster.client, *(cluster.sandbox.start_copy().client for _ in range(11))])
        )
    print(
        f"full suite: {ours:.1f} s; {len(commands)} of its jobs take {serial:.1f} s in turn (by every "
        f"seventh) and {bare:.1f} s "
        "12 at a time"
    )
    print(f"  {serial / ours:.1f} x as fast as serial (target 5); {ours / bare:.2f} x a bare replay (target 1.5)")


def requests_by_type(cluster):
    counts = re.findall(r"^\s+(\w+)\s+\(\s*\d+\) count:(\d+)", cluster.slurm("sdiag"), re.MULTILINE)
    return sum(int(count) for name, count in counts if name.startswith(("REQUEST_", "MESSAGE_")))


def cost_per_job(folder):
    """Where in the second the next backfill pass falls decides a single timing, so this takes the median of nine."""
    ours, serial = [], []
    with running_cluster(folder, MIXED) as cluster:
        for at in range(9):
            time.sleep(at / 9)
            before = requests_by_type(cluster)
            seconds, done = timed(lambda: cluster.grescheck("run", *SRUN_ONLY).expect(0))
            with_us, commands = requests_by_type(cluster) - before, bare_commands(done.run)
            ours.append(seconds)
            time.sleep(at / 9)
            serial.append(timed(lambda commands=commands: replay(commands, [cluster.client]))[0])
        before = requests_by_type(cluster)
        replay([command.partition(" sh -c")[0] + " true" for command in commands], [cluster.client])
        launchers_own = requests_by_type(cluster) - before
    each, each_in_turn = (1000 * statistics.median(times) / len(commands) for times in (ours, serial))
    print(f"-k 'mem_per_gpu and srun' on a running cluster: {len(commands)} jobs, {each:.0f} ms each")
    print(f"  {each / each_in_turn:.2f} x a serial shell loop, at {each_in_turn:.0f} ms each (target below 1)")
    extra = (with_us - launchers_own) / len(commands)
    print(f"  {extra:.1f} controller requests a job beyond the launcher's (target 5)")


def slow_queue(folder):
    layout = LARGE.replace("n[001-200]", "n[01-16]")
    with running_cluster(folder, layout, job_submit=job_submit("job.begin_time = os.time() + 2")) as cluster:
        ours, done = timed(lambda: cluster.grescheck("run", "-k", "mem_per_gpu and not spill", "--max-jobs=32"))
        commands = bare_commands(done.expect(0).run)
        sample = commands[::7]
        serial, _ = timed(lambda: replay(sample, [cluster.client]))
    estimate = serial * len(commands) / len(sample)
    print(f"a 2 s queue on 16 nodes: {len(commands)} jobs in {ours:.1f} s; every seventh in turn takes {serial:.1f} s")
    print(f"  {estimate / ours:.1f} x as fast as serial (target 15)")


def sweep(folder):
    seconds = []
    for count in (20, 200):
        (folder / "layout.toml").write_text(LARGE.replace("n[001-200]", f"n[001-{count:03}]"))
        began = time.perf_counter()
        with started("run", "--layout=layout.toml", "-m", "sweep", cwd=folder) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, output
        seconds.append(time.perf_counter() - began)
        print(
            f"sweep, with start-up: {output.splitlines()[-1].rpartition('; ')[2]} in {seconds[-1]:.1f} s, "
            f"{usage.ru_maxrss // 1024} MB"
        )
    print(f"  {seconds[1] / seconds[0]:.1f} x the time for 10 x the nodes (target 10, under 60 s and 150 MB)")


def scaling(_):
    node = (ROOT / "fixtures/captured/24.11/nodes.txt").read_text().partition("\n\n")[0]
    seconds = []
    for size in (200, 2000):
        text = "\n\n".join(node.replace("NodeName=n1", f"NodeName=g{number}") for number in range(size))
        run = record.load(ROOT / "fixtures/records/format-1.json")
        run.results = [replace(run.results[at % len(run.results)], id=f"check[{at}]") for at in range(10 * size)]
        run.coverage = [replace(run.coverage[0], name=f"g{number}") for number in range(size)]
        pages.report(run)  # compiles the template
        actions = (
            lambda text=text: parse_nodes(text),
            lambda run=run: pages.report(run),
            lambda run=run: compare(run, run),
        )
        seconds.append([min(timed(action)[0] for _ in range(3)) for action in actions])
    for name, small, large in zip(("discovery", "report", "compare"), *seconds):
        print(f"{name} at 2,000 nodes and 20,000 results: {large:.2f} s, {large / small:.1f} x the time for a tenth")


def start_up(_):
    seconds = min(
        timed(lambda: subprocess.run([*GRESCHECK, "--help"], capture_output=True, check=True))[0] for _ in range(5)
    )
    print(f"grescheck --help: {seconds:.2f} s (target 0.2)")


def fixed_cost(folder):
    """A run of one job, less that job. GRESCHECK_EARLIER may name an earlier release's command, to compare with."""
    commands = {"this checkout": GRESCHECK}
    if earlier := os.environ.get("GRESCHECK_EARLIER"):
        commands[earlier] = (earlier,)
    with running_cluster(folder, MIXED) as cluster:
        arguments = ("run", f"--out={folder}/out", "-k", "test_with_one_gpu_per_node and srun-123M")
        actions = {name: (*command, *arguments) for name, command in commands.items()}
        actions["job"] = ("srun", "--chdir=/", "--gpus-per-node=1", "--mem-per-gpu=123", "sh", "-c", READ_RECORD)
        rounds = [
            {name: timed(lambda words=words: cluster.slurm(*words))[0] for name, words in actions.items()}
            for _ in range(15)
        ]
    median = {name: statistics.median(each[name] for each in rounds) for name in actions}
    for name in commands:
        print(f"start-up, collection and writing, {name}: {median[name] - median['job']:.2f} s (median of 15)")


def own_tests(_):
    for arguments, target in ((["tests/unit"], 30), ([], 720)):
        command = [ROOT / "scripts/test", *arguments]
        seconds, done = timed(lambda command=command: subprocess.run(command, capture_output=True, text=True))
        print(f"{' '.join(['scripts/test', *arguments])}: {seconds:.0f} s (target {target})")
        print(f"  {done.stdout.splitlines()[-1].strip('= ')}")


if __name__ == "__main__":
    for benchmark in (
        start_up,
        fixed_cost,
        scaling,
        audit_at_scale,
        cost_per_job,
        slow_queue,
        sweep,
        full_suite,
        own_tests,
    ):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with contextlib.ExitStack() as stack:
                benchmark(Path(stack.enter_context(tempfile.TemporaryDirectory())))

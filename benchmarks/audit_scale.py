"""The audit at scale: `benchmarks/run audit_at_scale`.

A sandbox runs a varied load, and its commands' real output is stored. That is multiplied with new job ids and node
names, and printed again by `cat` and `sed`, which stand for Slurm's commands and count in the time.
"""

import itertools
import os
import random
import re
import subprocess
import time

from churn import LAYOUT, request
from support import GRESCHECK, running_cluster

from grescheck.model import hostlist
from grescheck.model.units import divide_up
from grescheck.results import record
from grescheck.slurm.snapshot import SHOW_JOBS

MARK = "@MARK@"
_NODE = re.compile(r"(?<=[=,<])([abchs])(?=[\d\[][\d\[\],abchs-]*(?:[\s>]|$))")
_QUERIES = {
    "config": ("scontrol", "show", "config"),
    "partitions": ("scontrol", "--all", "show", "partitions"),
    "nodes": ("scontrol", "--all", "--details", "show", "nodes"),
    "jobs": ("scontrol", *SHOW_JOBS),
    "flat": ("scontrol", "--oneliner", *SHOW_JOBS),
    "queue": ("squeue", "--all", "--noheader", "--format=@job|%A|%T|<%N>", "--states=all"),
}
_REPLAY = """#!/bin/sh
cd "$(dirname "$0")"
echo "$*" >>calls.log
case "$0 $*" in
*squeue*) cat queue ;;
*config) cat config ;;
*partitions) cat partitions ;;
*nodes) cat nodes ;;
*--oneliner*) sed "s/@MARK@/${SLURM_TIME_FORMAT%\\%s}/g" flat ;;
*) sed "s/@MARK@/${SLURM_TIME_FORMAT%\\%s}/g" jobs ;;
esac
"""


def real_output(folder, jobs_per_node=10):
    """Of a cluster with that many running jobs for each node. One overbooks memory, so nodes are read twice."""
    with running_cluster(folder, LAYOUT.replace('"48000M"', '"16000M"'), "24.11") as cluster:
        dice, wanted = random.Random(1), jobs_per_node * len(cluster.sandbox.layout.nodes)
        first = [["-N2", "--gpus=4", "--mem-per-gpu=8000", "-wb[1-2]"]]
        small = ([f"-n{dice.randint(1, 2)}", f"--mem={dice.randint(50, 300)}"] for _ in itertools.count())
        started = 0
        for options in itertools.chain(first, (request(dice) for _ in range(wanted // 2)), small):
            started += not cluster.client.run("salloc", "--no-shell", "--immediate", *options).returncode
            if started == wanted:
                break
        texts = {}
        for name, words in _QUERIES.items():
            times = {"SLURM_TIME_FORMAT": f"{MARK}%s" if name in ("jobs", "flat") else "%s"}
            texts[name] = cluster.client.output(*words, extra=times)
    texts["queue"] = "".join(re.findall(r".*RUNNING.*\n", texts["queue"]))
    for name, gap in (("jobs", "\n\n"), ("flat", "\n")):
        found = re.split(r"(?m)^(?=JobId=)", texts[name])
        texts[name] = "".join(each.rstrip() + gap for each in found if "JobState=RUNNING" in each)
    return texts


def multiplied(texts, copies):
    def renamed(text, copy):
        text = re.sub(r"(JobId=|@job\|)(\d+)", lambda match: f"{match[1]}{copy * 1000 + int(match[2])}", text)
        return _NODE.sub(rf"r{copy}\1", text)

    def of_all_copies(match):
        names = ",".join(renamed(f"={match[2]}", copy)[1:] for copy in range(copies))
        return match[1] + hostlist.normal(names)

    found = {
        name: "".join(renamed(texts[name], at) for at in range(copies)) for name in ("nodes", "jobs", "flat", "queue")
    }
    return {
        **found,
        "config": texts["config"],
        "partitions": re.sub(r"( Nodes=)(\S+)", of_all_copies, texts["partitions"]),
    }


def measured(folder, texts):
    """The audit's record, its own CPU time, wall time, peak memory in MB, and queries."""
    folder.mkdir()
    for name, text in {**texts, "scontrol": _REPLAY, "squeue": _REPLAY}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    command = [*GRESCHECK, "audit", "--target=cluster", f"--out={folder}/out"]
    variables = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}
    began = time.perf_counter()
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, output[-3000:]
    seconds, queries = time.perf_counter() - began, (folder / "calls.log").read_text().count("\n")
    return record.load(folder / "out").audit, usage.ru_utime + usage.ru_stime, seconds, usage.ru_maxrss // 1024, queries


def all_different(texts):
    """Each job gets a billing of its own, which no rule of an audit reads, so that none is judged for another."""
    numbers = itertools.count()
    return {**texts, "jobs": re.sub(r"billing=\d+", lambda _: f"billing={next(numbers)}", texts["jobs"])}


def audit_at_scale(folder):
    texts = real_output(folder)
    per_copy = texts["nodes"].count("NodeName=")
    for kind, change in {"as multiplied": dict, "no two alike": all_different}.items():
        times = []
        for copies in (1, divide_up(200, per_copy), divide_up(2000, per_copy)):
            place = folder / f"{len(kind)}-{copies}"
            audit, cpu, seconds, megabytes, queries = measured(place, change(multiplied(texts, copies)))
            findings, size = sum(each.job_count for each in audit.causes), (place / "out/run.json").stat().st_size
            print(
                f"audit of {audit.running_jobs:,} jobs on {audit.nodes:,} nodes, {kind}: {seconds:.1f} s "
                f"({cpu:.1f} s of CPU), {megabytes} MB, {queries} queries, {findings} jobs with findings, "
                f"run.json of {size // 1024} KB"
            )
            times.append(cpu)
        growth = (times[2] - times[0]) / (times[1] - times[0])
        print(f"  beyond the first, {growth:.1f} x the CPU time for 10 x the jobs (target 10, under 10 s and 300 MB)")

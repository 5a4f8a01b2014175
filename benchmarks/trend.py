"""Times `grescheck trend` on a year of nightly runs: python benchmarks/trend.py FOLDER [NODES]

Each night has a full run (a released record with another date) and a sweep that gets a third of the nodes, which have
8 GPUs each. One node is never free, so that no run can be passed over. The folder is filled once, and kept.
"""

import random
import resource
import subprocess
import sys
import time
from pathlib import Path

from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from past_runs import days_ago, failing, released_run, store, sweep, with_nodes


def fill(folder, nodes):
    run, dice = with_nodes(released_run(), nodes, 8), random.Random(1)
    upgraded = replace(run, cluster=replace(run.cluster, version="25.05.3"))
    memory = [each.id for each in run.results if "mem_per_gpu" in each.id and each.verdict == "pass"]
    for age in range(365, 0, -1):
        night = days_ago(upgraded if age <= 200 else run, age - 0.5)
        broken = (memory[:40] if 180 < age <= 200 else []) + ([memory[-1]] if dice.random() < 0.05 else [])
        store(folder / f"checks/{age}", failing(night, *broken))
        names = [node.name for at, node in enumerate(run.cluster.nodes[2:]) if age > (at % 97 == 0) * at % 60]
        free = {name: range(dice.choice([2, 8, 8, 8])) for name in names if dice.random() < 1 / 3}
        store(folder / f"sweep/{age}", sweep(night, {**free, "n2": range(1, 8)}, {"n2": [0]} if age < 9 else None))


def main(folder, nodes=200):
    if not Path(folder).exists():
        fill(Path(folder), int(nodes))
    files = list(Path(folder).rglob("run.json"))
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "grescheck", "trend", folder], check=True)
    seconds, memory = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    size = sum(file.stat().st_size for file in files) / 2**20
    print(f"{len(files)} runs, {size:,.0f} MiB: {seconds:.1f} s, {memory:.0f} MiB of memory")


if __name__ == "__main__":
    main(*sys.argv[1:])

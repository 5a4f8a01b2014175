"""Times `-m history`, and compares its verdicts: `python benchmarks/histories.py [RUNS [SLURM]]`."""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from grescheck.results import record


def main(runs="10", slurm="22.05"):
    outcomes = Counter()
    for _ in range(int(runs)):
        with tempfile.TemporaryDirectory() as out:
            began = time.monotonic()
            command = [sys.executable, "-m", "grescheck", "run", "-m", "history", f"--slurm={slurm}", f"--out={out}"]
            last_line = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()[-1]
            print(f"{time.monotonic() - began:.0f} s: {last_line}", flush=True)
            results = record.load(Path(out)).results
            for each in (each for each in results if each.verdict.value in ("fail", "inconclusive")):
                print(f"    {each.id}: {each.reason}", flush=True)
            outcomes[tuple((each.id, each.verdict) for each in results)] += 1
    print(f"{max(outcomes.values())} of {runs} runs had the same verdicts")


if __name__ == "__main__":
    main(*sys.argv[1:])

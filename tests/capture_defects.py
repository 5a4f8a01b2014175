"""Captures the real evidence of each known defect: `python tests/capture_defects.py RELEASE|PREFIX ...`.

Each reproducer is tried on these in turn, until one of them shows the defect. The newest release also gives each of
its defects a job with its whole record, for the reports in docs/defects.md. What is captured already is kept.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from typing import Optional

import msgspec
from support import RELEASES, ROOT, judged_jobs, submission

from grescheck.defects.shipped import known_defects
from grescheck.model.evidence import Evidence
from grescheck.model.job import Job
from grescheck.model.occupancy import Surroundings
from grescheck.rules.judge import judge
from grescheck.sandbox.installation import find_installation
from grescheck.sandbox.layouts import load_layout

FILE = ROOT / "fixtures/defects.jsonl"
FOR_REPORTS = ROOT / "fixtures/reports.jsonl"
NEWEST = RELEASES[-1]
# The others need an upgrade or several jobs, and have tests of their own.
OF_JOBS = [defect for defect in known_defects() if not defect.reproducer.startswith(("grescheck ", "sh -c"))]


class Captured(msgspec.Struct, omit_defaults=True):
    defect: str
    where: str  # a layout, or LAYOUT+OCCUPANCY
    command: str
    version: str
    evidence: Evidence
    surroundings: Optional[Surroundings] = None

    @property
    def job(self):
        cluster = msgspec.structs.replace(load_layout(layout_of(self.where)), version=self.version)
        sent = submission(self.command)
        return Job(sent, sent.requests, cluster, self.evidence, self.surroundings)


def captured(file=FILE):
    return msgspec.json.Decoder(Captured).decode_lines(file.read_bytes())


def reproduced(reproducers, slurm):
    """The job of each (where, command)."""
    commands = defaultdict(dict)
    for where, command in reproducers:
        commands[where][where, command] = submission(command)
    jobs = {}
    for where, each in commands.items():
        jobs.update(judged_jobs(each, slurm, layout_of(where), where.partition("+")[2] or None))
    return jobs


def layout_of(where):
    name = where.partition("+")[0]
    return str(ROOT / name) if "/" in name else name


def _shows(defect, job):
    return any(map(defect.explains, judge(job).violations))


def main(choices):
    wanted = {(defect.id, *each): defect for defect in OF_JOBS for each in defect.reproducers}
    found = {key: each for each in captured() if (key := (each.defect, each.where, each.command)) in wanted}
    for slurm in choices:
        release = find_installation(slurm).version
        missing = {key: each for key, each in wanted.items() if key not in found and each.is_in(release)}
        jobs = reproduced([key[1:] for key in missing], slurm)
        for key, defect in missing.items():
            if _shows(defect, job := jobs[key[1:]]):
                records = tuple(replace(each, raw="") for each in job.evidence.allocations)
                evidence = replace(job.evidence, allocations=records)
                found[key] = Captured(*key, job.cluster.version, evidence, job.surroundings)
    FILE.write_bytes(msgspec.json.Encoder().encode_lines(found[key] for key in wanted if key in found))
    print("".join(f"not shown: {' '.join(key)}\n" for key in wanted if key not in found), end="")


def capture_for_reports():
    wanted = [defect for defect in OF_JOBS if defect.is_in(NEWEST)]
    earlier = {(each.defect, each.where, each.command): each for each in captured(FOR_REPORTS)}
    missing = [defect for defect in wanted if not any((defect.id, *each) in earlier for each in defect.reproducers)]
    jobs = reproduced([each for defect in missing for each in defect.reproducers], NEWEST)
    for defect in missing:
        for where, command in defect.reproducers:
            if _shows(defect, job := jobs[where, command]):
                evidence = Captured(defect.id, where, command, job.cluster.version, job.evidence, job.surroundings)
                earlier[defect.id, where, command] = evidence
                break
        else:
            print(f"no report: {defect.id}")
    keys = [(defect.id, *each) for defect in wanted for each in defect.reproducers]
    FOR_REPORTS.write_bytes(msgspec.json.Encoder().encode_lines(earlier[key] for key in keys if key in earlier))


if __name__ == "__main__":
    main(sys.argv[1:])
    if NEWEST in sys.argv:
        capture_for_reports()

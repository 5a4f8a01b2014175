"""Runs the commands of each report that takes more than one job: `python tests/capture_transcripts.py`."""

import contextlib
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import msgspec
from capture_defects import NEWEST, OF_JOBS
from support import ROOT

from grescheck.defects.shipped import known_defects
from grescheck.histories.replay import replay
from grescheck.histories.script import commands_of
from grescheck.histories.stages import Stages, planned_scope
from grescheck.rules.wording import actual_in_words, expected_in_words
from grescheck.sandbox.installation import find_installation
from grescheck.target.options import TargetOptions
from grescheck.target.sandbox import SandboxTarget

FILE = ROOT / "fixtures/transcripts.jsonl"
WANTED = [each for each in known_defects() if each.is_in(NEWEST) and each not in OF_JOBS]
_BESIDE_THE_POINT = re.compile(
    r"\s*($|grescheck:|(OS|NodeAddr|BootTime|LastBusyTime|CurrentWatts|AvailableFeatures|ActiveFeatures|Priority)=)"
)


class Transcript(msgspec.Struct):
    defect: str
    version: str
    commands: list[str]
    output: str
    findings: list[str]


def transcripts():
    return {each.defect: each for each in msgspec.json.Decoder(Transcript).decode_lines(FILE.read_bytes())}


def commands_for(defect):
    if not defect.history:
        return [defect.reproducer]
    return list(commands_of(defect.history, planned_scope(defect.layout.removeprefix("with:"), NEWEST)))


def findings_in_words(defect, violations):
    told = (
        f"- Expected{claim.node and ' on ' + claim.node}: {expected_in_words(claim)}. Actual: {actual_in_words(claim)}."
        for claim in (each.claim for each in violations if defect.explains(each))
    )
    return list(dict.fromkeys(told))


def _output(defect):
    script = "\n".join(['cd "$(dirname "$SLURM_CONF")"', *commands_for(defect)])
    command = ["grescheck", "sandbox", f"--slurm={NEWEST}", f"--layout={defect.layout}", "--", "sh", "-c", script]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return "\n".join(line.rstrip() for line in done.stdout.splitlines() if not _BESIDE_THE_POINT.match(line))


def main():
    version = find_installation(NEWEST).version
    with SandboxTarget(TargetOptions(slurm=NEWEST)) as target, contextlib.closing(Stages(target)) as stages:

        def transcript(defect):
            played = replay(stages, defect.layout.removeprefix("with:"), defect.history) if defect.history else None
            findings = findings_in_words(defect, played.violations if played else ())
            return Transcript(defect.id, version, commands_for(defect), _output(defect), findings)

        FILE.write_bytes(msgspec.json.Encoder().encode_lines(ThreadPoolExecutor(4).map(transcript, WANTED)))


if __name__ == "__main__":
    main()

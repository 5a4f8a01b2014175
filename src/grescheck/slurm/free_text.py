"""Reads records from scontrol without the free text in them.

Slurm prints names, comments and paths as they were typed, so they can imitate a field, a line or a whole record.
"""

from __future__ import annotations

import re
import secrets
from collections import Counter, defaultdict

from grescheck.slurm.client import Client

# These end a node's record. Slurm indents a Reason's further lines itself, so that only the others can start a record.
_NODE_TEXT = re.compile(r"\n   (?:Comment|Extra|InstanceId|InstanceType)=(?!\(null\)\n\nNodeName=|\(null\)\s*\Z)")
_TRES_LINE = re.compile(r"^   (?:\w+PerTres|TresPer\w+|TresBind|TresFreq)=\S+$", re.MULTILINE)
_LAST_PLAIN_LINE = re.compile(r"\n   MinCPUsNode=.*")
# What a record says of the request after its free text has begun.
_REQUEST_LINE = re.compile(
    r"\n   ((?:\w+PerTres|TresPer\w+|NtasksPerTRES|Gres\w+|Features|Reservation|OverSubscribe)[=:]\S*"
    r"(?: Exclusive=\w+)?)"
)


def show_nodes(client: Client, *arguments: str) -> str:
    """What `scontrol` prints with these arguments, with each node's record up to its comment."""
    text = client.output("scontrol", *arguments)
    if not _NODE_TEXT.search(text):
        return text
    found = real_records(text, client.output("scontrol", "--oneliner", *arguments), "NodeName")
    return "\n\n".join(_NODE_TEXT.split(record, maxsplit=1)[0] for record in found)


def show_jobs(client: Client, *arguments: str) -> str:
    """What `scontrol` prints with these arguments, with only those lines of each job that bear on allocation."""
    return _show_jobs(client, arguments, with_requests=False)


def show_requests(client: Client, *arguments: str) -> str:
    """As show_jobs, with the lines that tell the request, and without any imitation of one. It takes two queries."""
    return _show_jobs(client, arguments, with_requests=True)


def _show_jobs(client: Client, arguments: tuple[str, ...], with_requests: bool) -> str:
    # Every time is printed after a word that nobody can have put in a text.
    mark = secrets.token_hex(6)
    times = {"SLURM_TIME_FORMAT": f"{mark}%s"}
    text = client.output("scontrol", *arguments, extra=times)
    anchor = f"\n   SubmitTime={mark}"
    found = re.split(r"\n(?=JobId=)", f"\n{text}")[1:]
    is_ambiguous = anchor in text and len(found) != text.count(anchor)
    flat = client.output("scontrol", "--oneliner", *arguments, extra=times) if is_ambiguous or with_requests else ""
    if anchor not in text:
        return text.replace(mark, "")
    if is_ambiguous:
        found = real_records(text, flat, "JobId")
    imitated = _imitated_lines(flat, text, f" SubmitTime={mark}") if with_requests else None
    del text, flat  # each takes tens of megabytes on a large cluster
    return "\n\n".join(job_without_text(record, anchor, imitated).replace(mark, "") for record in found)


def _imitated_lines(flat: str, text: str, anchor: str) -> dict[str, list[str]]:
    """By each record's first word. With --oneliner, only free text can start a line inside a record."""
    if not _REQUEST_LINE.search(flat):
        return {}
    found = real_records(flat, text, "JobId")
    return {record.partition(" ")[0]: _REQUEST_LINE.findall(record.partition(anchor)[2]) for record in found}


def real_records(text: str, one_line_each: str, first_key: str) -> list[str]:
    """With --oneliner Slurm parts its records differently, while an imitation is printed the same both times.

    A record that changed sides or vanished between the two readings is left as the tail of the one before.
    """
    others, starts = _starts(one_line_each, first_key), []
    for head, here in _starts(text, first_key).items():
        there = others.get(head, [])
        if len(here) == len(there):
            starts += [at for (at, gap), (_, other_gap) in zip(here, there) if gap is None or gap != other_gap]
    starts.sort()
    return [text[start:end].rstrip() for start, end in zip(starts, [*starts[1:], len(text)])]


def job_without_text(record: str, anchor: str, imitated: dict[str, list[str]] | None = None) -> str:
    """`anchor` starts a line that is certainly Slurm's. Free text comes only before JobState and after MinCPUsNode."""
    before, found, after = record.partition(anchor)
    _, state, rest = before.rpartition("\n   JobState=")
    last = _LAST_PLAIN_LINE.search(after)
    if not (state and last):
        return record  # for the parser to quote
    head = before.splitlines()[0]
    if imitated is None:
        later = _TRES_LINE.findall(after[last.end() :])
    else:
        real = _REQUEST_LINE.findall(after[last.end() :])
        if false := imitated.get(head.partition(" ")[0]):
            real = list((Counter(real) - Counter(false)).elements())
        head, later = head.partition("JobName=")[0], [f"   {line}" for line in real]
    return "\n".join([f"{head}{state}{rest}{found}{after[: last.end()]}", *later])


def _starts(text: str, first_key: str) -> dict[str, list[tuple[int, str | None]]]:
    """For each first word, where lines start with it and the white space before each. The topmost has None."""
    found: dict[str, list[tuple[int, str | None]]] = defaultdict(list)
    end = 0
    for match in re.finditer(rf"^{first_key}=\S*", text, re.MULTILINE):
        before = text[end : match.start()]
        gap = before[len(before.rstrip()) :] if found else None
        found[match[0]].append((match.start(), gap))
        end = match.end()
    return found

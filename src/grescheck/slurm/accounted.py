"""Reads jobs from the accounting database, a page at a time."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence

from grescheck.errors import Cause, NoEvidence, NotUnderstood
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster
from grescheck.model.gres import parse_tres
from grescheck.model.recorded import Accounted
from grescheck.slurm.client import Client
from grescheck.slurm.fields import understanding
from grescheck.slurm.records import first_line

# No column is a user's text.
_COLUMNS = "JobIDRaw,JobID,State,Start,End,NodeList,ReqTRES,AllocTRES,Partition"
_ENDED = "BF,CA,CD,DL,F,NF,OOM,PR,TO"
_TOO_MUCH = re.compile("too wide|exceeds size limit", re.IGNORECASE)  # for MaxQueryTimeRange, or for one message
_FIRST_PAGE, _SHORTEST_PAGE = 3600, 60  # seconds
_JOBS_ON_A_PAGE = 10_000  # that we aim at
_IDS_IN_A_QUERY = 500

Page = tuple[list[Accounted], list[str]]  # with what is wrong with each record that cannot be read


def ended_jobs(client: Client, cluster: Cluster, since: int, until: int) -> Iterator[Page]:
    """Those that ended between these times. A page is a span of time, which grows while it holds few jobs."""
    span, longest = _FIRST_PAGE, until - since
    while since < until:
        end = min(since + span, until)
        try:
            rows = _rows(client, f"--state={_ENDED}", f"--starttime={_utc(since)}", f"--endtime={_utc(end)}")
        except NoEvidence as error:
            if span <= _SHORTEST_PAGE or not (error.cause is Cause.NO_ANSWER or _TOO_MUCH.search(error.said)):
                raise
            span = longest = span // 2
            continue
        # Both ends count, so a job that ended in a page's last second comes again on the next.
        yield _parsed([row for row in rows if end == until or row[4:5] != [str(end)]], cluster)
        since = end
        if len(rows) < _JOBS_ON_A_PAGE // 2:
            span = min(2 * span, longest)
        elif len(rows) > _JOBS_ON_A_PAGE:
            span = max(span // 2, _SHORTEST_PAGE)


def accounted_job(client: Client, cluster: Cluster, name: str) -> Page:
    """Its array elements or components too."""
    return _parsed(_rows(client, f"--jobs={name}"), cluster)


def resized_among(client: Client, job_ids: Sequence[int]) -> set[int]:
    """Resizing closes a job's record and opens another, which does not show it."""
    found = set()
    for at in range(0, len(job_ids), _IDS_IN_A_QUERY):
        ids = ",".join(map(str, job_ids[at : at + _IDS_IN_A_QUERY]))
        found |= {int(row[0]) for row in _rows(client, "--duplicates", f"--jobs={ids}") if row[2:3] == ["RESIZING"]}
    return found


def _rows(client: Client, *filters: str) -> list[list[str]]:
    options = ("--allusers", "--allocations", "--local", "--noheader", "--parsable2", "--noconvert")
    # In UTC, no hour comes twice.
    times = {"SLURM_TIME_FORMAT": "%s", "TZ": "UTC"}
    text = client.output("sacct", *options, f"--format={_COLUMNS}", *filters, extra=times)
    return [line.split("|", _COLUMNS.count(",")) for line in text.splitlines() if line]


def _parsed(rows: list[list[str]], cluster: Cluster) -> Page:
    jobs, problems = [], []
    for row in rows:
        try:
            jobs.append(_job(row, cluster))
        except NotUnderstood as error:
            problems.append(f"job {row[0][:20]}: {first_line(error)}")
    return jobs, problems


def _job(row: list[str], cluster: Cluster) -> Accounted:
    with understanding("sacct's record", "|".join(row)):
        job_id, name, state, started, _, nodes, requested, allocated, partition = row
        job = Accounted(
            cluster,
            int(job_id),
            name,
            state.partition(" ")[0],
            partition,
            () if nodes == "None assigned" else hostlist.expand(nodes),
            parse_tres(requested),
            parse_tres(allocated),
            int(started) if started.isdecimal() else 0,
        )
        for tres in {*job.requested, *job.allocated}:
            if re.match("cpu|mem|node|gres/(gpu|shard|mps)(:|$)", tres):
                job.amounts(tres)
        return job


def _utc(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))

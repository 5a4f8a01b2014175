"""metrics.prom, for node_exporter's textfile collector. No label names a user, a job, a node or a check."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from grescheck.errors import Cause
from grescheck.results.record import Run, Verdict, kind_of
from grescheck.results.text import decisive_findings, is_node_name

MOST_RUNS = 12  # in one file
_ENDED = "grescheck_run_end_timestamp_seconds"
_HELP = {
    _ENDED: "When the run ended.",
    "grescheck_run_exit_code": "0 passed, 1 failed, 10 inconclusive; any other is an error of the run itself.",
    "grescheck_run_duration_seconds": "How long the run took.",
    "grescheck_cluster_answered": "1 if Slurm described its nodes, and 0 if not.",
    "grescheck_checks": "Checks by verdict.",
    "grescheck_checks_kept_out": "Checks that were not judged only because of other jobs.",
    "grescheck_failed_nodes": "Nodes on which a check failed.",
    "grescheck_gpus": "The swept nodes' GPUs: proven, proven_earlier (by --proven-within), failed or unproven.",
    "grescheck_audited_jobs": "Jobs that the audit read, by whether they were running or had ended.",
}


class _Source(NamedTuple):
    """The labels of every series. A file holds the last run of each source."""

    kind: str
    target: str
    slurm_cluster: str  # empty for a sandbox, and where the cluster has never answered


def exposition(run: Run, earlier: str = "") -> bytes:
    """The run's series, and those of the `earlier` file that are about other kinds of run or other clusters."""
    runs = _by_source(earlier)
    source = _source_of(run, runs)
    runs.pop(source._replace(slurm_cluster=""), None)
    runs.pop(source, None)
    latest = sorted(runs.values(), key=_end, reverse=True)[: MOST_RUNS - 1]
    own = [Sample(name, {**source._asdict(), **labels}, value) for name, labels, value in _series(run)]
    return generate_latest(_Gauges([*own, *(sample for samples in latest for sample in samples)]))


def has_series_of(run: Run, earlier: str) -> bool:
    runs = _by_source(earlier)
    return _source_of(run, runs) in runs


def _series(run: Run) -> Iterator[tuple[str, dict[str, str], float]]:
    yield _ENDED, {}, int(time.time())
    yield "grescheck_run_exit_code", {}, run.exit_code
    yield "grescheck_run_duration_seconds", {}, run.seconds
    yield "grescheck_cluster_answered", {}, int(run.cluster is not None)
    counts = run.counts()
    for verdict in Verdict:
        yield "grescheck_checks", {"verdict": verdict.name.lower()}, counts[verdict]
    yield "grescheck_checks_kept_out", {}, sum(result.cause == Cause.OTHER_JOBS for result in run.results)
    nodes = {finding.node for result in run.results for finding in decisive_findings(result)}
    yield "grescheck_failed_nodes", {}, sum(map(is_node_name, nodes))
    if run.coverage:
        gpus = {
            "proven": sum(len(node.proven) for node in run.coverage),
            "proven_earlier": sum(len(node.earlier) for node in run.coverage),
            "failed": sum(len(node.failed) for node in run.coverage),
        }
        gpus["unproven"] = max(0, sum(node.gpus for node in run.coverage) - sum(gpus.values()))
        yield from (("grescheck_gpus", {"state": state}, count) for state, count in gpus.items())
    if run.audit:
        yield "grescheck_audited_jobs", {"state": "running"}, run.audit.running_jobs
        yield "grescheck_audited_jobs", {"state": "ended"}, run.audit.ended_jobs


def _source_of(run: Run, earlier: dict[_Source, list[Sample]]) -> _Source:
    """A cluster that does not answer gives no name. It keeps the one that it had, so that its series go on."""
    kind = kind_of(run.selection)
    if run.sandbox:
        return _Source(kind, "sandbox", "")
    if run.cluster:
        return _Source(kind, "cluster", run.cluster.name)
    names = {source.slurm_cluster for source in earlier if source.target == "cluster"} - {""}
    return _Source(kind, "cluster", names.pop() if len(names) == 1 else "")


def _by_source(text: str) -> dict[_Source, list[Sample]]:
    runs: dict[_Source, dict[object, Sample]] = defaultdict(dict)
    with contextlib.suppress(ValueError, KeyError, IndexError):  # somebody else has written in the file
        for family in text_string_to_metric_families(text):
            for sample in family.samples if family.name in _HELP else ():
                source = _Source(*(sample.labels[name] for name in _Source._fields))
                runs[source][sample.name, frozenset(sample.labels.items())] = sample._replace(timestamp=None)
    return {source: list(samples.values()) for source, samples in runs.items()}


def _end(samples: Iterable[Sample]) -> float:
    return next((sample.value for sample in samples if sample.name == _ENDED), 0)


class _Gauges(Collector):
    def __init__(self, samples: list[Sample]) -> None:
        self._samples = samples

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, meaning in _HELP.items():
            family = GaugeMetricFamily(name, meaning)
            family.samples = [sample for sample in self._samples if sample.name == name]
            if family.samples:
                yield family

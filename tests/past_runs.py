"""Folders of runs for the tests and the timing of `trend`: one real record, repeated with other dates and results."""

import datetime
import gzip

import msgspec
from msgspec.structs import replace
from support import RELEASED

from grescheck.model.gpu import Proof, SweptGpu
from grescheck.results import record
from grescheck.results.record import SWEEP_FILE, Finding, NodeCoverage, Result, Run, Verdict

FINDING = Finding(rule="memory.per_gpu", promise="Each node allocates its share.", expected="246M", actual="122M")


def released_run():
    """A full run in the released format, as if of a real cluster."""
    run = msgspec.json.decode(gzip.decompress((RELEASED / "24.11-multi_type.json.gz").read_bytes()), type=Run)
    return replace(run, sandbox=False, cluster=replace(run.cluster, name="alpha"))


def days_ago(run, days):
    moment = datetime.datetime.now().astimezone() - datetime.timedelta(days=days)
    return replace(run, started=moment.isoformat(timespec="seconds"))


def failing(run, *check_ids, finding=FINDING):
    results = [
        replace(each, verdict=Verdict.FAIL, findings=(finding,)) if each.id in check_ids else each
        for each in run.results
    ]
    return replace(run, results=results, exit_code=1) if check_ids else run


def with_nodes(run, count, gpus):
    nodes = [replace(run.cluster.nodes[0], name=f"n{at + 1}", gres=f"gpu:a100:{gpus}") for at in range(count)]
    return replace(run, cluster=replace(run.cluster, nodes=tuple(nodes)))


def gpu(node, index, uuid=None):
    uuid = uuid or f"GPU-{node.encode().hex():0>12}-0000-0000-0000-{index:08}"
    where = {"pci": f"0000:{index + 16:02x}:00.0", "device_file": f"/dev/nvidia{index}"}
    return SweptGpu(node=node, index=index, uuid=uuid, model="NVIDIA A100", type="a100", proof=Proof.OPENED, **where)


def sweep(run, proven, failed=None):
    """Both give the indexes of GPUs by node. Other jobs held the rest."""
    results, coverage, job = [], [], next(each for each in run.results if each.jobs).jobs[0]
    for node in run.cluster.nodes:
        good, bad = tuple(proven.get(node.name, ())), tuple((failed or {}).get(node.name, ()))
        details = tuple(gpu(node.name, index) for index in sorted({*good, *bad}))
        coverage.append(NodeCoverage(name=node.name, gpus=node.gpu_count, proven=good, failed=bad, details=details))
        result = Result(id=f"{SWEEP_FILE}::test_every_gpu[{node.name}]", verdict=Verdict.PASS)
        if bad:
            wrong = {"promise": "Each GPU passes the payload.", "expected": "exit status 0", "actual": "exit status 1"}
            finding = Finding(rule="check", node=node.name, subject=str(bad[0]), **wrong)
            result = replace(result, verdict=Verdict.FAIL, findings=(finding,))
        elif len(good) < node.gpu_count:
            result = replace(result, verdict=Verdict.INCONCLUSIVE, reason="other jobs hold GPUs", cause="other_jobs")
        results.append(replace(result, jobs=(job,) if details else ()))
    code = 1 if failed else 0 if all(node.is_complete for node in coverage) else 10
    return replace(run, selection={"-m": "sweep"}, results=results, coverage=coverage, excuses=[], exit_code=code)


def store(folder, run):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.json").write_bytes(record.encode(run))

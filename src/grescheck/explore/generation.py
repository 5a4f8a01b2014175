"""Generates requests with Hypothesis. Most are of a size that the cluster could hold, since those show the most."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, Callable, NamedTuple

import hypothesis
from hypothesis import configuration
from hypothesis import strategies as st

from grescheck.jobs.safety import may_generate
from grescheck.model.gres import GPU, Gres, count_of
from grescheck.model.release import Feature
from grescheck.model.request import GPU_COUNT_OPTIONS, Request
from grescheck.model.scope import Scope
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission, with_steps

Draw = Callable[[st.SearchStrategy[Any]], Any]

_GPU_OPTIONS = ("gpus", "gpus", "gpus", "gpus_per_node", "gres", "gpus_per_task", "gpus_per_task", "gpus_per_socket")
_BINDINGS = ("closest", "single:1", "single:2", "map_gpu:1,0", "mask_gpu:0x2,0x1")
_MOST_NODES = 3


class _Enough(Exception):
    pass


class _Dice(NamedTuple):
    draw: Draw

    def one_of(self, *choices: Any) -> Any:
        return self.draw(st.sampled_from(choices))

    def one_in(self, times: int) -> bool:
        return bool(self.one_of(*[False] * (times - 1), True))


def generate(scope: Scope, seed: int, count: int, scratch: Path) -> list[Submission]:
    """The same distinct submissions for the same seed, cluster and Hypothesis."""
    found: dict[Submission, None] = {}

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=20 * count + 100,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(st.data())
    def collect(data: st.DataObject) -> None:
        if len(found) >= count:
            raise _Enough
        # Mostly srun: sbatch and salloc show the same allocation, and take a second longer. Only they run steps.
        launcher = data.draw(st.sampled_from([*scope.policy.launchers[:1] * 3, *scope.policy.launchers]))
        submission = _submission(_Dice(data.draw), scope, Launcher(launcher))
        if may_generate(scope, submission):
            found[submission] = None

    configuration.set_hypothesis_home_dir(scratch)  # or it leaves a .hypothesis folder behind
    with contextlib.suppress(_Enough, hypothesis.errors.Flaky):
        collect()
    return list(found)


def _submission(dice: _Dice, scope: Scope, launcher: Launcher) -> Submission:
    request = _request(dice, scope)
    if dice.one_in(4):
        request = _with_other_gres(dice, scope, request)
    if launcher is Launcher.SRUN or dice.one_in(3):
        return Submission((request,), launcher)
    steps = tuple(_step(dice, scope, request) for _ in range(dice.one_of(1, 2, 3)))
    return with_steps(Submission((request,), launcher), *([steps] if dice.one_in(6) else steps))


def _with_other_gres(dice: _Dice, scope: Scope, request: Request) -> Request:
    """A list of types, or shards, in place of its GPUs, if some node has those."""
    choices: list[dict[str, Any]] = []
    for node in {node.gres: node for node in scope.nodes}.values():
        if len(node.gpu_types) > 1:
            counts = [f"{item.type}:{dice.one_of(*range(1, min(item.count, 2) + 1))}" for item in node.gpus[:2]]
            choices += [{name: ",".join(counts)} for name in ("gpus", "gpus_per_node", "gpus_per_task")]
            choices.append({"gres": ",".join(f"gpu:{each}" for each in counts)})
        if shards := count_of(node.resources, "shard") // node.gpu_count:
            choices += [{"gres": f"shard:{dice.one_of(1, 2, shards, shards + 1)}"}] * 2
            if scope.cluster.has(Feature.TRES_PER_TASK):
                choices.append({"tres_per_task": f"gres/shard:{dice.one_of(1, 2)}"})
    if not choices:
        return request
    chosen = dice.one_of(*choices)
    dropped = [*GPU_COUNT_OPTIONS, "gres", "tres_per_task", "ntasks_per_gpu"]
    if "shard" in str(chosen):
        dropped += ["cpus_per_gpu", "mem_per_gpu", "gpu_bind"]
    changed = request.but(**{**dict.fromkeys(dropped), **chosen})
    return changed.but(ntasks=changed.ntasks or 1) if changed.per_task and not changed.ntasks_per_node else changed


def _step(dice: _Dice, scope: Scope, job: Request) -> Request:
    """Mostly a small part of the job."""
    item = dice.one_of(*job.all_gres) if job.all_gres else Gres(GPU)
    kind = f"{item.type}:" if item.type and not dice.one_in(4) else ""
    count = dice.one_of(1, 1, 2)
    ways: list[dict[str, Any]] = [{}, {"gres": "none"}, {"gres": f"{item.name}:{kind}{count}"}]
    if item.name == GPU:
        ways += [{name: f"{kind}{count}" if kind else count} for name in ("gpus", "gpus_per_node", "gpus_per_task")]
        if scope.cluster.has(Feature.SLASH_IN_TRES_PER_TASK):
            ways.append({"tres_per_task": f"gres/gpu:{kind}{count}"})
    return Request(
        **dice.one_of(*ways),
        **dice.one_of(
            {"nodes": 1, "ntasks": 1}, {"nodes": 1, "ntasks": 1}, {"nodes": 1, "ntasks": 2}, {"ntasks": 2}, {}
        ),
        **dice.one_of({}, {}, {}, {"cpus_per_task": 1}, {"cpus_per_task": 2}, {"cpus_per_gpu": 1}),
        **dice.one_of({}, {}, {"exact": True}, {"overlap": True}),
    )


def _request(dice: _Dice, scope: Scope) -> Request:
    one_of, one_in = dice.one_of, dice.one_in
    widest, nodes = scope.widest.gpu_count, min(len(scope.nodes), _MOST_NODES)
    options: dict[str, Any] = {}
    kind = f"{one_of(*scope.gpu_types)}:" if scope.gpu_types and one_in(5) else ""
    names = (*_GPU_OPTIONS, "tres_per_task") if scope.cluster.has(Feature.TRES_PER_TASK) else _GPU_OPTIONS
    for name in sorted({one_of(*names) for _ in range(2 if one_in(5) else 1)}):
        most = {"gpus": widest * nodes * 2 // 3 + 1, "gpus_per_node": widest, "gres": widest}.get(
            name, max(widest // 2, 1)
        )
        count = one_of(*range(1, most + 1))
        prefix = {"gres": "gpu:", "tres_per_task": "gres/gpu:"}.get(name, "")
        options[name] = f"{prefix}{kind}{count}" if prefix or kind else count
    per_task = "gpus_per_task" in options or "tres_per_task" in options
    if "gpus_per_socket" in options or one_in(25):
        options["sockets_per_node"] = one_of(*range(1, scope.widest.sockets + 1))
    if one_in(2):
        least = one_of(*range(1, nodes + 1))
        options["nodes"] = f"{least}-{least + 1}" if one_in(6) else least
    tasks = one_of("ntasks", "ntasks", "ntasks_per_node", *(() if per_task else (None, None, "ntasks_per_gpu")))
    if tasks:
        options[tasks] = one_of(*range(1, {"ntasks": 7, "ntasks_per_node": 4, "ntasks_per_gpu": 3}[tasks]))
    if cpus := one_of(None, None, "cpus_per_gpu", "cpus_per_gpu", "cpus_per_task"):
        options[cpus] = one_of(1, 2, 2, 3, 4)
    if memory := one_of(None, None, "mem_per_gpu", "mem_per_gpu", "mem_per_cpu", "mem"):
        whole = scope.most_memory // (4 if memory == "mem_per_cpu" else 1)
        large = (whole // 4, whole // 3, whole // 2, whole // 2 + 1, whole) if scope.whole_cluster else ()
        options[memory] = one_of(300, 1000, *large)
    if scope.whole_cluster and one_in(15):
        options["exclusive"] = True
    if one_in(25):
        options["overcommit"] = True
    if scope.widest.cpus_per_core > 1 and one_in(4):
        options.update(one_of({"hint": "nomultithread"}, {"threads_per_core": 1}))
    if one_in(12):
        options["gpu_bind"] = one_of(*_BINDINGS)
    if scope.widest.has_affinity and one_in(8):
        options["gres_flags"] = one_of("enforce-binding", "disable-binding")
    if scope.sandbox and not scope.submit.partition and one_in(5):
        options["partition"] = one_of(*(partition.name for partition in scope.cluster.partitions))
    return Request(**options)

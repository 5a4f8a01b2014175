"""Claims as prose. Nothing reads it back, so any of it may be reworded."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Callable, NamedTuple, Union

from grescheck.model import hostlist
from grescheck.model.evidence import NodeGrant, Outcome
from grescheck.model.gres import GPU, Gres
from grescheck.model.plural import counted, with_plurals
from grescheck.model.request import Request
from grescheck.rules.claims import Claim, Code, Span

# In a template, {} is the expected or the actual value. {said} and the names in the claim's `about` may follow.
# A noun with (s) agrees with the number before it.
Template = Union[str, Callable[[Claim], str]]
PAYLOAD_TIMED_OUT = 124  # the exit status of timeout(1)


class Wording(NamedTuple):
    expected: Template
    actual: Template


def expected_in_words(claim: Claim) -> str:
    return _filled(WORDING[claim.code].expected, claim.expected, claim)


def actual_in_words(claim: Claim) -> str:
    return _filled(WORDING[claim.code].actual, claim.actual, claim)


def listed(items: Iterable[object]) -> str:
    return ",".join(map(str, items)) or "none"


def outcome_in_words(outcome: Outcome, said: str) -> str:
    if outcome is Outcome.RAN:
        return "it ran"
    if outcome is Outcome.CRASHED:
        return "slurmctld died"
    if outcome is Outcome.REFUSED:
        return f"refused: {said or 'no message'}"
    where = " on an idle cluster" if outcome is Outcome.STUCK else ""
    return f"it pends with {said or 'no reason'}{where}"


def _filled(template: Template, value: object, claim: Claim) -> str:
    if callable(template):
        return template(claim)
    is_one = _shown(value).split()[-1:] == ["1"]
    about = {name: _shown(each, is_one) for name, each in claim.about.items()}
    filled = template.format(_shown(value), said=claim.said or "no message", **about)
    return with_plurals(filled) if "s)" in template else filled


def _shown(value: Any, is_one: bool = False) -> str:
    if isinstance(value, Span):
        return _span(*value)
    if isinstance(value, Gres):
        gpus = "GPU" if is_one else "GPUs"
        return " ".join(filter(None, (value.type, gpus if value.name == GPU else value.name)))
    if isinstance(value, Request):
        return f"step `{' '.join(value.options())}`"
    if isinstance(value, tuple):
        return listed(value)
    return "none" if value is None else str(value)


def _span(least: int, most: int | None) -> str:
    if least == most:
        return str(least)
    if most is None:
        return f"at least {least}"
    return f"{least} to {most}" if least else f"at most {most}"


def _alike(template: str, why: str = "") -> Wording:
    return Wording(f"{template} ({why})" if why else template, template)


def _outcome(claim: Claim) -> str:
    return outcome_in_words(claim.actual, claim.said)


def _viewer(claim: Claim) -> str:
    return "the batch script" if claim.about["rank"] is None else f"task {claim.about['rank']}"


def _unset(claim: Claim) -> str:
    return f"it is not set for {_viewer(claim)}, which a program takes to mean all GPUs"


def _seen(claim: Claim) -> str:
    return f"{_viewer(claim)} sees {listed(claim.actual)}{claim.about.get('why', '')}"


def _seen_twice(claim: Claim) -> str:
    other = f"job {claim.about['job']}, which held GPU {listed(claim.actual or ())}"
    return f"this job holds GPU {listed(claim.expected)} and sees it, as did {other}"


def _memory_choices(claim: Claim) -> str:
    reasons = {
        "mem_per_gpu": "{each}M for each of {times} GPU(s)",
        "mem_per_cpu": "{each}M for each of {times} CPU(s)",
        "mem": "per node",
        "all": "all of the node's",
    }
    by_size = {choice.size: reasons[choice.source].format(**choice._asdict()) for choice in claim.expected}
    return with_plurals(" or ".join(f"{size}M ({why})" for size, why in by_size.items()))


def _observed(nodes: tuple[NodeGrant, ...], claim: Claim) -> str:
    held = (f"{n.name} with {n.memory}M and {counted(n.gpu_count, 'GPU')} at {listed(n.gpu_indexes)}" for n in nodes)
    return f"{claim.about['observer']} shows {'; '.join(held)}"


def _setting(value: object, claim: Claim) -> str:
    shown = str(value).lower() if isinstance(value, bool) else value or "not set"
    return f"{claim.about['subject']} = {shown}"


def _membership(is_member: bool, claim: Claim) -> str:
    return f"{'in' if is_member else 'not in'} partition {claim.about['subject']}"


def _payload(claim: Claim) -> str:
    how = "timed out" if claim.actual == PAYLOAD_TIMED_OUT else f"exits {claim.actual}"
    return f"it {how} on GPU {claim.about['subject']}; see {claim.about['log']}"


def _own_device(claim: Claim) -> str:
    return _seen(claim) + (", as does another" if claim.about["is_shared"] else "")


def _tool(claim: Claim) -> str:
    return f"{'the tool fails' if claim.actual < 0 else f'it lists {claim.actual}'}: {claim.said}"


def _job_state(verb: str) -> Wording:
    return Wording(f"job {{job}} {verb} {{}}", lambda c: f"job {c.about['job']} {verb} {c.actual or 'lost'}")


def _out_of_service(claim: Claim) -> str:
    return f"it is {claim.actual}: {claim.said or 'no reason given'}"


WORDING = {
    Code.STATED: _alike("{}"),
    Code.STATED_VALUE: Wording("{subject}: {}", lambda c: " ".join(filter(None, (_shown(c.actual) or "none", c.said)))),
    Code.RUNS: Wording("it runs: {reason}", _outcome),
    Code.IS_REFUSED: Wording("it is refused: {reason}", _outcome),
    Code.IS_DECIDED: Wording("it runs, or is refused", _outcome),
    Code.CONTROLLER_SURVIVES: Wording("slurmctld keeps running", _outcome),
    Code.STEP_STARTS: Wording("the job's own step starts", "exit status {}: {said}"),
    Code.STEP_IS_CREATED: Wording("the job's own step starts", "srun still waits for it after {} s: {said}"),
    Code.GRES_COUNT: _alike("{} {gres}"),
    Code.GRES_ON_OFFER: _alike("{} {gres} on offer"),
    Code.GPU_COUNT: _alike("{} GPU(s)"),
    Code.UNREQUESTED_GPUS: _alike("{} GPU(s) that it did not ask for"),
    Code.DISTINCT_GPUS: _alike("{} distinct GPU index(es) that the node has"),
    Code.GPU_HOLDERS: _alike("{} holder(s) of GPU {gpu}"),
    Code.COMPONENT_COUNT: _alike("{} component(s)"),
    Code.NODE_LINES: _alike("{} node(s) in the per-node lines", "NumNodes"),
    Code.NODE_COUNT: _alike("{} node(s)"),
    Code.NAMED_NODES: Wording(
        lambda c: f"nodes {hostlist.fold(c.expected)}", lambda c: f"nodes {hostlist.fold(c.actual)}"
    ),
    Code.BARRED_NODES: Wording("no node that is excluded or outside the partition", "on {}"),
    Code.NODE_FEATURES: Wording("only nodes that meet --constraint={constraint}", "on {}"),
    Code.TASK_COUNT: _alike("{} task(s)"),
    Code.TASKS_ON_NODE: _alike("{} task(s)"),
    Code.TASK_NODES: Wording("tasks on the job's nodes only", lambda c: f"a task on {c.actual or 'an unnamed node'}"),
    Code.CPUS_FOR_GPUS: _alike("{} CPU(s)", "{each} for each of {gpus} GPU(s)"),
    Code.CPUS_FOR_TASKS: _alike("{} CPU(s)", "{each} for each of {tasks} task(s)"),
    Code.MOST_CPUS_ON_NODE: _alike("{} CPU(s)", "for {gpus} GPU(s) and its tasks"),
    Code.MOST_CPUS_IN_ALL: _alike("{} CPU(s) in all"),
    Code.NUM_CPUS: _alike("NumCPUs={}", "from the per-node lines"),
    Code.NODE_CPUS: _alike("{} CPU(s)"),
    Code.CPU_SOCKETS: Wording("CPUs on at most {gpus} of sockets {}", "CPUs on sockets {}"),
    Code.NODE_MEMORY: Wording(_memory_choices, "{}M"),
    Code.MEMORY_OF_ONE_CPU: _alike("{}M", "one CPU's worth"),
    Code.TRES_MEMORY: Wording("{}M in the TRES", "mem={printed}"),
    Code.MEMORY_WITHIN_NODE: _alike("{}M", "the node's size"),
    Code.MAX_MEM_PER_NODE: _alike("{}M", "MaxMemPerNode"),
    Code.MAX_MEM_PER_CPU: _alike("{}M", "MaxMemPerCPU for {cpus} CPU(s)"),
    Code.OWN_GPUS: Wording("only the job's GPUs: {}", _seen),
    Code.OWN_GPUS_RENUMBERED: Wording("at most the job's {} GPU(s)", _seen),
    Code.TASK_GPU_COUNT: Wording("task {rank} sees {} GPU(s)", "task {rank} sees {} GPU(s): {devices}{why}"),
    Code.VARIABLE_IS_SET: Wording("{variable} names {} GPU(s)", _unset),
    Code.VARIABLES_AGREE: Wording("task {rank} has {variable}={}, as for other vendors", "it has {variable}={}"),
    Code.STEP_GPUS: Wording("SLURM_STEP_GPUS within {}, for task {rank} that sees {devices}", "SLURM_STEP_GPUS={}"),
    Code.ONE_INDEX_A_GPU: Wording("{gpu} goes only to a job that holds it", _seen_twice),
    Code.BESIDE_A_GPU: Wording("task {rank} runs beside one of {}", "it runs on CPUs {}"),
    Code.CLOSEST_GPUS: Wording("task {rank} sees only the GPUs beside it: {}", "it sees {}"),
    Code.CPUS_PER_GPU: _alike("{} CPU(s) for each GPU in the job's record"),
    Code.CPU_MASK: Wording("task {rank} runs within CPUs {}", "it may run on CPUs {}"),
    Code.GPUS_IN_VARIABLE: _alike("task {rank} has {} GPU(s) in {variable}"),
    Code.GPUS_SEEN_IN_ALL: _alike("the tasks see {} GPU(s) in all"),
    Code.TASKS_ON_GPU: _alike("{} task(s) on GPU {gpu}"),
    Code.MAPPED_GPUS: _alike("task {rank} sees {}"),
    Code.GPUS_IN_COMMON: _alike("task {rank} shares {} GPU(s) with task {other}"),
    Code.SHARE_CAPACITY: _alike("{} {name}", "the GPU's capacity"),
    Code.VARIABLE: _alike("{variable}={}"),
    Code.NUMBERING: _alike("{variable} of {}"),
    Code.SCRIPT_GPU_COUNT: _alike("the batch script sees {} GPU(s)"),
    Code.OPENED_GPUS: Wording("task {rank} may open {} GPU(s)", "task {rank} may open {} GPU(s): {files}"),
    Code.CGROUP_LIMIT: Wording("a cgroup limit of {}M", lambda c: f"limits of {listed(f'{n}M' for n in c.actual)}"),
    Code.STEP_NODES: Wording("{step} runs on {}", "a task on {}"),
    Code.STEP_GPU_COUNT: _alike("{step} sees {} GPU(s)"),
    Code.STEP_WITHOUT_GRES: _alike("{step} sees {} GPU(s)"),
    Code.STEP_TASK_GPU_COUNT: _alike("a task of {step} sees {} GPU(s)"),
    Code.STEP_GPU_TYPE: Wording("{step} has GPUs of its type, which are {}", "it has {}"),
    Code.STEP_CPUS: _alike("{step} has {} CPU(s)"),
    Code.FITTING_STEP_STARTS: Wording("{step} starts, since it fits its job", "exit status {}: {said}"),
    Code.STEPS_DISJOINT: Wording("no GPU in both steps", lambda c: f"both see {listed(map(':'.join, c.actual))}"),
    Code.TRES_COUNT: _alike("{tres}={}"),
    Code.OBSERVED_NODES: Wording(lambda c: _observed(c.expected, c), lambda c: _observed(c.actual, c)),
    Code.OBSERVED_TRES: _alike("{observer} shows {tres}={}"),
    Code.ACCOUNTED_TRES: Wording("{}{unit} of {tres}, for the {asked}{unit} in ReqTRES", "{}{unit} in AllocTRES"),
    Code.ACCOUNTED_CAPACITY: Wording("{}{unit} of {tres}, which its nodes have", "{}{unit} in AllocTRES"),
    Code.OBSERVED_VALUE: _alike("{observer} shows {what}: {}"),
    Code.SAME_AS_SBATCH: Wording("{what}: {}, as through sbatch", "{what}: {}"),
    Code.JOBS_ON_GPU: Wording("GPU {subject} has one holder", "jobs {jobs} hold it"),
    Code.JOBS_ON_CORE: Wording("core {subject} has one holder", "jobs {jobs} hold it"),
    Code.BOOKED_GRES: Wording("{} {subject} in GresUsed (its jobs: {jobs})", "{} {subject} in GresUsed"),
    Code.BOOKED_INDEXES: Wording("{subject} at index {} in GresUsed (its jobs: {jobs})", "{subject} at index {}"),
    Code.BOOKED_SHARES: Wording("{subject} of {} by GPU in GresUsed (its jobs: {jobs})", "{subject} of {} by GPU"),
    Code.BOOKED_MEMORY: Wording("AllocMem of {} (its jobs: {jobs})", "AllocMem={}"),
    Code.BOOKED_CPUS: Wording("CPUAlloc of {} (its jobs: {jobs})", "CPUAlloc={}"),
    Code.GRES_CAPACITY: Wording("{} {subject} in use", "{} {subject} in use (its jobs: {jobs})"),
    Code.INDEX_CAPACITY: Wording("GPU indexes below {}", "GPU {} in use (its jobs: {jobs})"),
    Code.MEMORY_CAPACITY: Wording("{}M in use", "{}M in use (its jobs: {jobs})"),
    Code.CPU_CAPACITY: Wording("{} CPU(s) in use", "{} CPU(s) in use (its jobs: {jobs})"),
    Code.CORE_CAPACITY: Wording("cores below {}", "core {} in use (its jobs: {jobs})"),
    Code.STAYS_IN_SERVICE: Wording("the node is as it was", _out_of_service),
    Code.HOLDS_NOTHING: Wording("the node is as it was", "it is idle and still holds {}M and {gres}"),
    Code.NODE_EXISTS: Wording("the node exists", "it is missing"),
    Code.IN_SERVICE: Wording("the node is in service", _out_of_service),
    Code.DECLARED_VALUE: Wording(lambda c: _setting(c.expected, c), lambda c: _setting(c.actual, c)),
    Code.NO_EXTRA_NODE: Wording("only the declared GPU nodes", "an extra node with {}"),
    Code.PARTITION_EXISTS: Wording("partition {subject} exists", "it is missing"),
    Code.PARTITION_MEMBER: Wording(lambda c: _membership(c.expected, c), lambda c: _membership(c.actual, c)),
    Code.NO_EXTRA_PARTITION: Wording("only the declared GPU partitions", "an extra partition {}"),
    Code.GPU_REPLACED: Wording("{} as GPU {subject}", "another GPU, {}"),
    Code.GPU_MOVED: Wording("{} on {declared_on}, as declared", "{} as GPU {subject} of this node"),
    Code.GPU_LOST: Wording("{}", "no such GPU among all that Slurm offers on the node"),
    Code.GPU_UNDECLARED: Wording("only the declared GPUs", "{} as GPU {subject}"),
    Code.DECLARED_FEATURE: Wording("what the site file declares is there", "{}"),
    Code.OWN_DEVICE: Wording("GPU {subject} is the device of one task", _own_device),
    Code.SEES_ITS_GPU: Wording("the task of GPU {subject} sees {}", "it sees {}, which gres.conf seems to leave out"),
    Code.TOOL_LISTS_IT: Wording("nvidia-smi lists GPU {subject} ({})", "it does not: {said}"),
    Code.DEVICE_ORDER: Wording(
        "a task with GPU {subject} gets {}, whose cores Slurm pairs with it",
        "it gets {}, on another socket: CUDA counts by PCI address, and Slurm by device file. Use ConstrainDevices",
    ),
    Code.TYPE_NAMES_MODEL: Wording("GPU {subject} is what its type says: {}", "the driver reports {}"),
    Code.MAY_OPEN: Wording("the task of GPU {subject} may open its device file", "it may not open {}"),
    Code.PAIRED_CORES: Wording(
        "GPU {subject} ({gpu}) has Cores={}, which the hardware calls local", "Slurm pairs it with cores {}"
    ),
    Code.PAIRED_ALIKE: Wording("GPU {subject} has Cores={}, as on {others}", "Slurm pairs it with cores {}"),
    Code.ONE_MODEL: Wording("GPU {subject} is the model of {others} of type {type}: {}", "the driver reports {}"),
    Code.UNIQUE_UUID: Wording("only GPU {subject} has the UUID {}", "so has {}"),
    Code.PAYLOAD_STATUS: Wording("the payload exits 0 on GPU {subject}", _payload),
    Code.TOOL_GPU_COUNT: Wording("the vendor's tool lists {} GPU(s)", _tool),
    Code.IS_ACCEPTED: Wording("Slurm accepts `{operation}`", "refused: {said}"),
    Code.JOB_STATE: Wording("after `{operation}`, job {job} is one of {}", "it is {} ({said})"),
    Code.RESTARTS: _alike("job {job} has been requeued {} time(s)"),
    Code.KEPT: Wording("job {job} keeps its {subject}: {}", "it has {}"),
    Code.STARTS: Wording("job {job} runs, since it fits what is free", "it is {} ({said})"),
    Code.SOCKETS_OF_ITS_GPUS: Wording(
        "job {job} has cores only on socket {}, beside GPU {gpus}", "it has cores on socket {}"
    ),
    Code.NEW_STEP_STARTS: Wording("a new step of {job} starts", "exit status {}: {said}"),
    Code.RESERVED_CORES: Wording("no other job on the cores of reservation {subject}", "one has cores {}"),
    Code.RESERVED_NODES: Wording("the jobs of reservation {subject} run on {}", "one runs on {}"),
    Code.RESERVED_TRES: _alike("reservation {subject} has {tres}={}"),
    Code.GPUS_BESIDE_RESERVATION: _alike("jobs outside reservation {subject} hold {} {gres} on its nodes"),
    Code.GPUS_IN_RESERVATION: _alike("the jobs of reservation {subject} hold {} {gres}"),
    Code.GPUS_UNDER_LIMIT: _alike("the jobs of {subject} hold {} GPU(s)"),
    Code.OFFERED_GRES: _alike("the node offers {} {subject}"),
    Code.OUT_OF_SERVICE: Wording("the node is out of service, since it is {}", "it is {}"),
    Code.NEW_JOBS_ON_NODE: Wording("no job starts on the drained node", "job {} did"),
    Code.KEPT_STATE: _job_state("is"),
    Code.KEPT_MEMORY: _alike("job {job} holds {}M"),
    Code.KEPT_GPUS: _alike("job {job} holds GPU {}"),
    Code.FINAL_STATE: _job_state("ends"),
    Code.WAITING_JOB_MEMORY: _alike("the job that waited gets {}M"),
    Code.FREE_GPUS: _alike("{} free GPU(s) at the end"),
    Code.USED_MEMORY: _alike("{}M in use at the end"),
}

"""Every rule passes on a real job, and fails once that job's evidence is spoilt in the way that it guards against."""

from dataclasses import replace

import pytest
from msgspec.structs import replace as changed
from support import RELEASES_RUN, judged_jobs, submission

from grescheck.defects.entries import explaining
from grescheck.defects.shipped import known_defects
from grescheck.model.evidence import NodeGrant, Observation, Outcome
from grescheck.model.gpu import Gpu, Vendor
from grescheck.model.gres import parse_gres
from grescheck.model.job import Job
from grescheck.model.machine import Core, Machine
from grescheck.model.request import Request
from grescheck.model.sightings import Sighting
from grescheck.model.submission import with_steps
from grescheck.rules.judge import all_rules, judge
from grescheck.rules.wording import actual_in_words, expected_in_words

pytestmark = pytest.mark.xdist_group("rules")  # they share their jobs

ONE = Request(ntasks=1, gpus=1, exact=True)
COMMANDS = {
    "split": "srun -N2 --gpus=3 --mem-per-gpu=512",
    "batch": "sbatch -w n2 --gpus-per-node=a100:2 --cpus-per-gpu=2 --mem=300",
    "tasks": "srun -w n2 -n2 --gpus-per-task=1 -c2",
    "per_gpu": "srun -w n2 -n2 --ntasks-per-gpu=1",
    "socket": "srun -w n2 --sockets-per-node=1 --gpus-per-socket=2",
    "exclusive": "srun -w n2 --gpus=1 --exclusive",
    "het": "srun --gpus=1 -w n1 : --gpus=1 -w n2",
    "map": "srun -w n2 -n2 --gpus=4 --gpu-bind=map_gpu:1,0",
    "long_map": "srun -w n2 -n3 --gpus=4 --gpu-bind=map_gpu:1,0,2",
    "closest": "srun -w n2 -n2 --gpus=2 --gpu-bind=closest",
    "binding": "srun -w n2 -c2 --gpus=1 --gres-flags=enforce-binding",
    "typed_step": "sbatch -w n1 -n2 --gres=gpu:a100:1,gpu:v100:1; srun -n1 -c2 --gres=gpu:v100:1",
    "type_list": "srun -w n1 -N1 --gpus=a100:1,v100:1",
    "shard": "srun --gres=shard:2",
    "mps": "srun --gres=mps:50",
    "node_limit": "srun -p max_mem_node --gpus=1 --mem=1000",
    "cpu_limit": "srun -p max_mem_cpu --gpus=1 --mem=1000",
    "failed_step": "srun -w n2 --gpus=2 --gpus-per-socket=1 --sockets-per-node=1 --mem=300",
    "held": "sbatch -H --gpus=2 --mem-per-gpu=350",
    "refused": "srun --gpus=1 --mem-per-gpu=1T",
}


@pytest.fixture(scope="module")
def jobs():
    steps = with_steps(Request(nodelist="n2", ntasks=2, gpus=2, mem_per_cpu=50), (ONE, ONE)).but(launcher="salloc")
    return judged_jobs(
        {**{name: submission(line) for name, line in COMMANDS.items()}, "steps": steps}, "22.05", "multi_type"
    )


def evidence(**changes):
    return lambda job: replace(job, evidence=replace(job.evidence, **changes))


def observed(**seen):
    return evidence(observations={"sinfo --json": Observation(**seen)})


def in_use(gres):
    in_text, in_json = (NodeGrant("n2", 1, 100, parse_gres(each)) for each in ("gpu:a100:1(IDX:0)", gres))
    return observed(booked_in_text=(in_text,), booked=(in_json,))


def first_of(items, **changes):
    return (replace(items[0], **changes), *items[1:])


def record(**changes):
    return lambda job: evidence(allocations=first_of(job.evidence.allocations, **changes))(job)


def node(gres=None, **changes):
    changes.update({"gres": parse_gres(gres)} if gres is not None else {})
    return lambda job: record(nodes=first_of(job.allocation.nodes, **changes))(job)


def ended(**changes):
    return lambda job: record(former_nodes=first_of(job.allocation.former_nodes, **changes))(job)


def tres(**entries):
    return lambda job: record(
        tres={**job.allocation.tres, **{name.replace("_", "/"): value for name, value in entries.items()}}
    )(job)


def with_variables(tasks, variables):
    return first_of(tasks, variables={**tasks[0].variables, **variables})


def own_step(**changes):
    return lambda job: evidence(own_steps=first_of(job.evidence.own_steps, **changes))(job)


def task(**variables):
    return lambda job: own_step(tasks=with_variables(job.tasks, variables))(job)


def every_task(**changes):
    return lambda job: own_step(tasks=tuple(replace(each, **changes) for each in job.tasks))(job)


def sees(devices):
    return task(
        **dict.fromkeys(
            ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL"), devices
        )
    )


def step_is_told(**variables):
    return lambda job: evidence(steps=first_of(job.steps, tasks=with_variables(job.steps[0].tasks, variables)))(job)


def step_sees(devices):
    return step_is_told(CUDA_VISIBLE_DEVICES=devices)


def cluster(part, **changes):
    def change(job):
        value = getattr(job.cluster, part)
        new = (
            tuple(changed(each, **changes) for each in value) if isinstance(value, tuple) else changed(value, **changes)
        )
        return replace(job, cluster=changed(job.cluster, **{part: new}))

    return change


def both(*changes):
    return lambda job: changes[1](changes[0](job))


def as_it_was(job):
    return job


def on_hardware(job):
    """GPU 0 is beside the first socket, where the tasks are bound, and both see it. The others are not."""
    gpus = tuple(Gpu(node="n2", device_file=file, local_cpus="4-7" if at else "0-3") for at, file in enumerate(FILES))
    machine = Machine(
        tuple(changed(gpu, vendor=Vendor.NVIDIA) for gpu in gpus), tuple(Core((at,), at // 4) for at in range(8))
    )
    variables = {**job.tasks[0].variables, "CUDA_VISIBLE_DEVICES": "0", "SLURM_CPU_BIND_TYPE": "mask_cpu:"}
    job = both(cluster("nodes", gres="gpu:a100:4(S:0,1)"), node(cpu_ids=(0, 4)))(job)
    return every_task(machine=machine, cpu_mask=(0,), variables=variables)(job)


def seen_before(indexes):
    return lambda job: replace(job, earlier_sightings=(Sighting("n2", "GPU-a", indexes, 99),))


FILES = tuple(f"/dev/nvidia{index}" for index in range(4))

# rule: the job, how to spoil it, and what to set up first where this layout lacks it
SPOILT = {
    "admission.runs": ("split", evidence(outcome=Outcome.REFUSED, allocations=(), own_steps=())),
    "admission.refuses": ("refused", evidence(outcome=Outcome.RAN)),
    "admission.decides": ("refused", evidence(outcome=Outcome.STUCK)),
    "components.count": ("het", lambda job: evidence(allocations=job.evidence.allocations[:1])(job)),
    "controller.survives": ("refused", evidence(outcome=Outcome.CRASHED)),
    "cpus.beside_gpus": ("binding", node(cpu_ids=(0, 4)), cluster("nodes", gres="gpu:a100:4(S:0,1)")),
    "cpus.ended_job": ("failed_step", ended(cpus=9)),
    "memory.ended_job": ("failed_step", ended(memory=301)),
    "cpus.mask": ("closest", every_task(cpu_mask=(7,)), on_hardware),
    "devices.local": ("closest", every_task(cpu_mask=(4,)), on_hardware),
    "devices.not_shared": ("batch", seen_before((3,)), both(sees("GPU-a,GPU-b"), seen_before((1, 3)))),
    "variables.step_gpus": ("batch", task(SLURM_STEP_GPUS="0,3")),
    "cpus.no_surplus": ("batch", node(cpus=5)),
    "cpus.per_gpu": ("batch", node(cpus=3)),
    "cpus.per_task": ("tasks", node(cpus=3)),
    "cpus.total": ("split", record(cpu_count=3)),
    "devices.closest": ("closest", sees("")),
    "devices.mapped": ("map", sees("0")),
    "devices.own": ("tasks", sees("3")),
    "devices.per_task": ("tasks", sees("1")),
    "devices.single": ("per_gpu", sees("1")),
    "devices.unbound": ("batch", sees("0")),
    "enforcement.devices": (
        "batch",
        every_task(opened=FILES[:3]),
        both(cluster("settings", constrain_devices=True), every_task(device_files=FILES, opened=FILES[:2])),
    ),
    "enforcement.memory": (
        "batch",
        every_task(memory_limits=(600 * 2**20, 2**63)),
        both(cluster("settings", constrain_ram_space=True), every_task(memory_limits=(300 * 2**20, 2**63))),
    ),
    "gpus.exclusive": ("exclusive", node("gpu:a100:3(IDX:0-2)")),
    "gpus.exists": ("batch", node("gpu:a100:2(IDX:3-4)")),
    "gpus.not_shared": ("het", lambda job: record(nodes=job.parts[1].nodes)(job)),
    "gpus.on_every_node": ("split", node("")),
    "gpus.only_what_was_asked": ("batch", node("gpu:a100:2(IDX:0-1),gpu:v100:1(IDX:2)")),
    "gpus.per_node": ("batch", node("gpu:a100:3(IDX:0-2)")),
    "gpus.per_socket": ("socket", node("gpu:a100:1(IDX:0)")),
    "gpus.per_task": ("tasks", node("gpu:a100:3(IDX:0-2)")),
    "gpus.ntasks_per_gpu": ("per_gpu", node("gpu:a100:1(IDX:0)")),
    "gpus.total": ("split", node("gpu:a100:4(IDX:0-3)")),
    "memory.default": ("tasks", node(memory=401)),
    "memory.exists": ("batch", node(memory=16001)),
    "memory.killed_job": ("split", tres(mem="1535M"), evidence(outcome=Outcome.KILLED)),
    "memory.max_per_cpu": ("cpu_limit", node(memory=1001)),
    "memory.max_per_node": ("node_limit", node(memory=4001)),
    "memory.per_cpu_or_node": ("batch", node(memory=299)),
    "memory.per_gpu": ("split", node(memory=768)),
    "memory.total": ("split", tres(mem="1537M")),
    "nodes.count": ("split", lambda job: record(nodes=job.allocation.nodes[:1], node_count=1)(job)),
    "nodes.placement": ("batch", node(name="n1")),
    "observers.agree": (
        "split",
        node(memory=1),
        lambda job: evidence(observations={"pyslurm": Observation(job.allocation.nodes)})(job),
    ),
    "observers.cores": ("batch", node(cpu_ids=(1,)), both(node(cpu_ids=(0,)), observed(cores={"n2": (0,)}))),
    "observers.nodes": ("batch", in_use("gpu:a100:1(IDX:1)"), in_use("gpu:a100:1(IDX:0)")),
    "rest.same_as_sbatch": ("batch", node(memory=299), lambda job: evidence(by_sbatch=job.evidence.allocations)(job)),
    "tres.pending_memory": ("held", record(requested_tres={"mem": "350M"})),
    "shares.capacity": ("shard", node("shard:5(IDX:0)"), sees("0")),
    "shares.mps_percentage": (
        "mps",
        task(CUDA_MPS_ACTIVE_THREAD_PERCENTAGE="100"),
        task(CUDA_MPS_ACTIVE_THREAD_PERCENTAGE="50"),
    ),
    "steps.disjoint": ("steps", lambda job: step_sees(job.steps[1].tasks[0].devices[0])(job)),
    "steps.gpu_count": ("steps", step_sees("0,1")),
    "admission.runs_on_one_node": ("type_list", evidence(outcome=Outcome.REFUSED, allocations=(), own_steps=())),
    "steps.cpus": ("typed_step", step_is_told(SLURM_CPUS_ON_NODE="1")),
    "steps.gpu_type": ("typed_step", step_is_told(SLURM_STEP_GPUS="0")),
    "steps.start": ("typed_step", lambda job: evidence(steps=first_of(job.steps, status=1, tasks=()))(job)),
    "steps.own": ("split", own_step(status=1, tasks=())),
    "steps.within_job": ("steps", step_sees("3")),
    "tasks.count": ("tasks", lambda job: own_step(tasks=job.tasks[:1])(job)),
    "tres.billing": (
        "batch",
        tres(billing="23"),
        both(cluster("partitions", tres_billing_weights="cpu=1,gres/gpu=10"), tres(gres_gpu="2", billing="24")),
    ),
    "tres.pending_gpus": (
        "held",
        record(requested_tres={"gres/gpu": "1"}),
        both(cluster("settings", accounting_storage_tres="gres/gpu"), record(requested_tres={"gres/gpu": "2"})),
    ),
    "tres.gres": (
        "batch",
        tres(gres_gpu="1"),
        both(cluster("settings", accounting_storage_tres="gres/gpu"), tres(gres_gpu="2")),
    ),
    "variables.batch_script": (
        "batch",
        lambda job: evidence(scripts=with_variables(job.evidence.scripts, {"SLURM_JOB_GPUS": "0"}))(job),
    ),
    "variables.gpus_on_node": ("batch", task(SLURM_GPUS_ON_NODE="1")),
    "variables.ranks": ("tasks", task(SLURM_LOCALID="1")),
}


@pytest.mark.parametrize("rule", [rule for rule in all_rules() if rule.judges is Job], ids=lambda rule: rule.id)
def test_a_rule_passes_and_fails(jobs, rule):
    name, spoil, prepare = (*SPOILT[rule.id], as_it_was)[:3]
    healthy = prepare(jobs[name])
    assert rule in judge(healthy).kept
    broken = [violation.claim for violation in judge(spoil(healthy)).violations if violation.rule is rule]
    assert broken
    assert all(expected_in_words(claim) != actual_in_words(claim) for claim in broken)


@pytest.mark.parametrize("release", RELEASES_RUN)
def test_no_rule_is_wholly_excused(jobs, release):
    excused, judged = [], 0
    for rule_id, (name, spoil, *prepare) in SPOILT.items():
        job = spoil((*prepare, as_it_was)[0](jobs[name]))
        job = replace(job, cluster=changed(job.cluster, version=f"{release}.1"))
        broken = [each for each in judge(job).violations if each.rule.id == rule_id]
        judged += bool(broken)  # an older manual makes fewer promises
        if broken and all(explaining(known_defects(), each) for each in broken):
            excused.append(rule_id)
    assert excused == []
    assert judged > len(SPOILT) - 8


def test_a_map_is_judged_where_gpus_have_names(jobs):
    def named(*uuids):
        job = jobs["map" if len(uuids) == 2 else "long_map"]
        tasks = [
            replace(each, variables={**each.variables, "CUDA_VISIBLE_DEVICES": uuid})
            for each, uuid in zip(job.tasks, uuids)
        ]
        return [each.rule.id for each in judge(own_step(tasks=tuple(tasks))(job)).violations]

    assert "devices.mapped" not in named("GPU-b", "GPU-a")
    assert "devices.mapped" in named("GPU-a", "GPU-a")
    assert "devices.mapped" not in named("GPU-b", "GPU-a", "GPU-c")
    assert "devices.mapped" in named("GPU-b", "GPU-a", "GPU-a")


def test_every_rule_states_a_promise_and_its_source():
    assert [rule.id for rule in all_rules() if not (rule.promise.endswith(".") and rule.source)] == []


def test_an_unmodelled_option_leaves_only_some_rules_unjudged(jobs):
    job = jobs["split"]
    judgement = judge(replace(job, requests=(job.request.but(unmodelled=("--mincpus=4",)),)))
    assert "cpus.no_surplus" in [rule.id for rule in judgement.unjudged]
    assert "memory.per_gpu" in [rule.id for rule in judgement.kept]

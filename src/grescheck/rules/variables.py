"""Rules on the variables from which distributed launchers such as torchrun work out their ranks."""

from __future__ import annotations

from grescheck.model.gres import count_of
from grescheck.model.job import Job, Part
from grescheck.model.release import Feature
from grescheck.rules.devices import stays_within
from grescheck.rules.registry import Claim, Claims, between, exactly, job_rule, listed, rule


@rule("variables.ranks", "srun(1) OUTPUT ENVIRONMENT VARIABLES")
def ranks(part: Part) -> Claims:
    """SLURM_NNODES, SLURM_NODEID, SLURM_PROCID and SLURM_LOCALID number the step's nodes and tasks without gaps."""
    if not part.tasks or len(part.job.requests) > 1:  # components share one numbering
        return
    nodes = part.tasks_by_node
    yield _numbered("SLURM_PROCID", [task.number("SLURM_PROCID") for task in part.tasks])
    node_ids = {(task.node, task.number("SLURM_NODEID")) for task in part.tasks}
    yield _numbered("SLURM_NODEID", [number for _, number in node_ids], count=len(nodes))
    for name, tasks in nodes.items():
        yield _numbered("SLURM_LOCALID", [task.number("SLURM_LOCALID") for task in tasks], name)
        for value in {task.number("SLURM_NNODES") for task in tasks}:
            yield between(len(nodes), len(part.nodes), value or 0, "SLURM_NNODES={}", name)


def _numbered(variable: str, values: list[int | None], node: str = "", count: int = 0) -> Claim:
    found = sorted(values, key=lambda value: -1 if value is None else value)
    return exactly(listed(range(count or len(values))), listed(found), f"{variable} of {{}}", node)


@rule("variables.gpus_on_node", "srun(1) SLURM_GPUS_ON_NODE, SLURM_SHARDS_ON_NODE")
def gpus_on_node(part: Part) -> Claims:
    """SLURM_GPUS_ON_NODE counts the step's GPUs on the node, and SLURM_SHARDS_ON_NODE its shards."""
    for node in part.nodes if part.cluster.has(Feature.GPUS_ON_NODE) else ():
        tasks = part.tasks_on(node)
        if node.gpu_count and part.request.wants_gpus and not part.request.names_gpus_per_node_twice:
            # On whole nodes, or where tasks ask for their own, the step may have fewer than the job.
            least = count_of(part.request.per_task) * len(tasks) or (1 if part.takes_whole_nodes else node.gpu_count)
            for value in {task.number("SLURM_GPUS_ON_NODE") for task in tasks}:
                yield between(
                    min(least, node.gpu_count), node.gpu_count, value or 0, "SLURM_GPUS_ON_NODE={}", node.name
                )
        if (shards := count_of(node.gres, "shard")) and part.cluster.has(Feature.SHARDS) and not part.takes_whole_nodes:
            for value in {task.number("SLURM_SHARDS_ON_NODE") for task in tasks}:
                yield exactly(shards, value, "SLURM_SHARDS_ON_NODE={}", node.name)


@job_rule("variables.batch_script", "sbatch(1) SLURM_JOB_GPUS, SLURM_GPUS_ON_NODE")
def batch_script(job: Job) -> Claims:
    """A batch script sees the job's GPUs on its own node, and SLURM_JOB_GPUS lists their indexes."""
    for part, script in zip(job.parts, job.evidence.scripts):
        for node in (node for node in part.nodes if node.name == script.node):
            for claim in stays_within(script, node, job.cluster):
                yield claim._replace(actual=claim.actual.replace("task 0", "the batch script"))
            if node.gpu_count and part.request.wants_gpus:
                least = 1 if part.takes_whole_nodes else node.gpu_count
                yield between(least, node.gpu_count, len(script.devices), "the batch script sees {} GPU(s)", node.name)
                if job.cluster.has(Feature.GPU_ID_VARIABLES):
                    actual = script.variables.get("SLURM_JOB_GPUS")
                    yield exactly(listed(node.gpu_indexes), actual, "SLURM_JOB_GPUS={}", node.name)
                if job.cluster.has(Feature.GPUS_ON_NODE):
                    yield exactly(
                        node.gpu_count, script.number("SLURM_GPUS_ON_NODE"), "SLURM_GPUS_ON_NODE={}", node.name
                    )

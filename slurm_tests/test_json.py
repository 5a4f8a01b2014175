"""What Slurm prints as JSON, and what slurmrestd answers, agrees with scontrol's text."""

from grescheck.checks import NotApplicable, Request, Submission, cases, covers, spec


def read_through(observer):
    """The job has more CPUs on a node than one socket does, where the nodes have several."""

    def case(scope):
        node = scope.widest
        cpus = min(node.total_cpus // node.sockets + 1, node.usable_cpus) if scope.whole_cluster else 2
        return Submission(
            (Request(nodes=min(2, len(scope.nodes)), gpus_per_node=1, cpus_per_task=cpus),), observe=observer
        )

    return case


def observation(job):
    [seen] = job.evidence.observations.values()
    if seen.unavailable:
        raise NotApplicable(seen.unavailable)
    return seen


@spec("scontrol(1)", "--json; squeue(1) --json; REST API, GET /slurm/VERSION/job")
@covers("23.02.3-json-lacks-details")
@cases(
    launchers=["sbatch"],
    scontrol=read_through("scontrol --json show job"),
    squeue=read_through("squeue --json"),
    slurmrestd=read_through("GET job"),
)
def test_a_job_in_json(job):
    """The job's record names its GPUs on each node, and some cores."""
    seen = observation(job)
    assert all(seen.cores[node.name] for node in job.allocation.nodes)
    assert sorted(node.gpu_count for node in seen.nodes) == sorted(node.gpu_count for node in job.allocation.nodes)


@spec("scontrol(1)", "--json; sinfo(1) --json; REST API, GET /slurm/VERSION/node")
@cases(
    launchers=["sbatch"],
    scontrol=read_through("scontrol --json show node"),
    sinfo=read_through("sinfo --json"),
    slurmrestd=read_through("GET node"),
)
def test_its_nodes_in_json(job):
    """Each node's record has at least the job's GPUs in use."""
    in_use = {node.name: node.gpu_count for node in observation(job).booked}
    assert all(in_use[node.name] >= node.gpu_count for node in job.allocation.nodes)


@spec("sacct(1)", "--json")
@covers("23.02.0-json-tres-fatal")
@cases(launchers=["sbatch"], sacct=read_through("sacct --json"))
def test_its_tres_in_json(job):
    """The database's record has each GRES that the job's TRES name."""
    assert {name for name in job.allocation.tres if name.startswith("gres/")} <= set(observation(job).tres)

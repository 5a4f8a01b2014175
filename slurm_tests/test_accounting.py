"""GPUs in TRES, billing, and limits. Nothing here changes the accounting database."""

import pytest

from grescheck.checks import (
    ACCOUNTING,
    GPUS_ACCOUNTED,
    SHARED_NODES,
    Need,
    NotApplicable,
    Request,
    Submission,
    TurnedAway,
    cases,
    needs,
    scenario,
    spec,
)

pytestmark = needs(ACCOUNTING, GPUS_ACCOUNTED)

LIMITS_ENFORCED = Need(
    "AccountingStorageEnforce lacks limits",
    lambda scope: {"limits", "safe"} & set(scope.cluster.settings.accounting_storage_enforce.split(",")),
)


def tracked_type(scope):
    for name in scope.gpu_types:
        if f"gres/gpu:{name.lower()}" in scope.cluster.settings.accounting_storage_tres.split(","):
            return name
    raise NotApplicable("AccountingStorageTRES names no GPU type")


@spec("slurm.conf(5)", "AccountingStorageTRES")
@cases(
    uneven_split=Submission((Request(nodes=2, gpus=3, mem_per_gpu=140),), observe=True),
    per_task=Submission((Request(ntasks=2, gpus_per_task=1),), observe=True),
    typed=lambda scope: Submission((Request(gres=f"gpu:{tracked_type(scope)}:2"),), observe=True),
)
def test_gpus_are_accounted(job):
    """scontrol and sacct both show the job's GPUs as gres/gpu."""
    assert job.allocation.tres_count("gres/gpu") == job.allocation.gpu_count
    assert job.evidence.observations["sacct"].tres.get("gres/gpu") == str(job.allocation.gpu_count)


def billed_partition(scope):
    if "gres/gpu" not in scope.partition.tres_billing_weights:
        raise NotApplicable("the partition's TRESBillingWeights do not weigh GPUs")
    return Request(nodes=1, gpus=2, cpus_per_gpu=2, mem_per_gpu=1024)


@spec("slurm.conf(5)", "TRESBillingWeights")
@cases(two_gpus=billed_partition)
def test_billing(job):
    """A job's billing follows the partition's weights."""
    assert "billing" in job.allocation.tres


def limited(scope, kind, limit):
    """The option that puts a job under a QOS or an account with that limit, and the limit."""
    option = {"qos": "qos", "accounts": "account"}[kind]
    for each in getattr(scope.cluster, kind):
        # On a real cluster we spend only the account or QOS that the run was given.
        if 0 < getattr(each, limit) < scope.widest.gpu_count and (
            scope.sandbox or each.name == getattr(scope.submit, option)
        ):
            return {option: each.name}, getattr(each, limit)
    raise NotApplicable(f"the run's {option} has no {limit} below a node's GPUs")


def is_held_back(bench, request):
    try:
        job = bench.queue(request).job
    except TurnedAway:
        return True
    return not job.ran and ("GRES" in job.allocation.reason if job.parts else job.refused)


@spec("sacctmgr(1)", "MaxTRESPerJob")
@needs(LIMITS_ENFORCED, SHARED_NODES)
@pytest.mark.parametrize("kind", ["qos", "accounts"])
@scenario(jobs=2)
def test_gpus_per_job_are_limited(bench, kind):
    """A job at a QOS's or an association's limit of GPUs runs, and one with a GPU more does not."""
    under, most = limited(bench.scope, kind, "max_gpus_per_job")
    bench.start(Request(nodes=1, gpus=most, **under)).end()
    assert is_held_back(bench, Request(nodes=1, gpus=most + 1, **under))


@spec("sacctmgr(1)", "MaxTRESPerUser, GrpTRES")
@needs(LIMITS_ENFORCED, SHARED_NODES)
@pytest.mark.parametrize("kind", ["qos", "accounts"])
@scenario(jobs=8, launchers=["srun", "sbatch"])
def test_gpus_at_once_are_limited(bench, kind):
    """Jobs run until they hold a QOS's or an association's limit of GPUs, and the next one waits."""
    under, most = limited(bench.scope, kind, "max_gpus_at_once")
    for _ in range(most):
        bench.start(Request(gpus=1, mem=200, **under))
    assert is_held_back(bench, Request(gpus=1, mem=200, **under))

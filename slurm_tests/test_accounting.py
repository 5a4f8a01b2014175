"""GPUs in TRES, billing, and limits. Nothing here changes the accounting database."""

import pytest

from grescheck.checks import (
    ACCOUNTING,
    GPUS_ACCOUNTED,
    SANDBOX,
    SHARED_NODES,
    Feature,
    Need,
    NoEvidence,
    NotApplicable,
    Request,
    Submission,
    TurnedAway,
    assert_value,
    cases,
    count_of,
    covers,
    needs,
    require_judged,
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


def mps_node(scope):
    if "gres/mps" not in scope.cluster.settings.accounting_storage_tres.split(","):
        raise NotApplicable("AccountingStorageTRES lacks gres/mps")
    return scope.node_with_gres("mps")


@spec("slurm.conf(5)", "AccountingStorageTRES")
@needs(SHARED_NODES)
@cases(a_share=lambda scope: Submission((Request(nodelist=mps_node(scope).name, gres="mps:30"),), observe=True))
def test_mps_is_accounted(job):
    """scontrol and sacct both show the job's share of a GPU as gres/mps."""
    assert job.allocation.tres_count("gres/mps") == 30
    assert job.evidence.observations["sacct"].tres.get("gres/mps") == "30"


def billed_partition(scope):
    if "gres/gpu" not in scope.partition.tres_billing_weights:
        raise NotApplicable("the partition's TRESBillingWeights do not weigh GPUs")
    return Request(nodes=1, gpus=2, cpus_per_gpu=2, mem_per_gpu=1024)


@spec("slurm.conf(5)", "TRESBillingWeights")
@cases(two_gpus=billed_partition)
def test_billing(job):
    """A job's billing follows the partition's weights."""
    assert "billing" in job.allocation.tres
    require_judged(job, "tres.billing", "we do not model billing with MAX_TRES_GRES, or weights of this kind")


PER_JOB = {"qos": "QOSMaxGRESPerJob", "accounts": "AssocMaxGRESPerJob"}
AT_ONCE = {"qos": "QOSMaxGRESPerUser", "accounts": "AssocGrpGRES"}


def limited(scope, kind, limit, capacity):
    """The option that puts a job under a QOS or an account with that limit, and the limit."""
    option = {"qos": "qos", "accounts": "account"}[kind]
    for each in getattr(scope.cluster, kind):
        # On a real cluster we spend only the account or QOS that the run was given.
        if 0 < getattr(each, limit) < capacity and (scope.sandbox or each.name == getattr(scope.submit, option)):
            return {option: each.name}, getattr(each, limit)
    raise NotApplicable(f"the run's {option} has no {limit} below {capacity}")


def assert_let_through(bench, request, reason):
    """Only in the sandbox do we know that no other limit goes by the name `reason`."""
    scope = bench.scope
    may_meet_another = scope.restrictions.partition_qos or scope.cluster.settings.job_submit_plugins
    try:
        bench.start(request).end()
    except TurnedAway as refusal:
        if may_meet_another or not scope.sandbox or reason not in refusal.said:
            raise
        assert_value("what stops a job that is within its limit", "nothing", reason, refusal.said)


def assert_held_back(bench, request, reason, or_else=None):
    """By the limit that Slurm calls `reason`. Any other obstacle hides whether that limit is in force."""
    try:
        job = bench.queue(request).job
    except TurnedAway as refusal:
        said = refusal.said
    else:
        if job.ran and (qos := bench.scope.restrictions.partition_qos):
            raise NotApplicable(f"the job ran, and the partition's QOS {qos} may override this limit")
        assert not job.ran, f"the job ran, and {reason} should have stopped it"
        said = job.allocation.reason if job.parts else job.evidence.messages
    if reason not in said and (or_else or reason) not in said:
        raise NoEvidence(f"something other than {reason} stopped the job: {said}")


@spec("sacctmgr(1)", "MaxTRESPerJob")
@needs(LIMITS_ENFORCED, SHARED_NODES)
@pytest.mark.parametrize("kind", ["qos", "accounts"])
@scenario(jobs=2)
def test_gpus_per_job_are_limited(bench, kind):
    """A job at a QOS's or an association's limit of GPUs runs, and one with a GPU more does not."""
    under, most = limited(bench.scope, kind, "max_gpus_per_job", bench.scope.widest.gpu_count)
    assert_let_through(bench, Request(nodes=1, gpus=most, **under), PER_JOB[kind])
    assert_held_back(bench, Request(nodes=1, gpus=most + 1, **under), PER_JOB[kind])


@spec("sacctmgr(1)", "MaxTRESPerUser, GrpTRES")
@needs(LIMITS_ENFORCED, SHARED_NODES)
@pytest.mark.parametrize("kind", ["qos", "accounts"])
@scenario(jobs=8, launchers=["srun", "sbatch"])
def test_gpus_at_once_are_limited(bench, kind):
    """Jobs run until they hold a QOS's or an association's limit of GPUs, and the next one waits."""
    under, most = limited(bench.scope, kind, "max_gpus_at_once", bench.scope.widest.gpu_count)
    for _ in range(most):
        bench.start(Request(gpus=1, mem=200, **under))
    assert_held_back(bench, Request(gpus=1, mem=200, **under), AT_ONCE[kind])


@spec("sacctmgr(1)", "MaxTRESPerJob")
@needs(LIMITS_ENFORCED, SHARED_NODES)
@pytest.mark.parametrize("kind", ["qos", "accounts"])
@scenario(jobs=2, launchers=["srun", "sbatch"])
def test_mps_per_job_is_limited(bench, kind):
    """A job at a QOS's or an association's limit of MPS runs, and one with a share more does not."""
    node = mps_node(bench.scope)
    under, most = limited(bench.scope, kind, "max_mps_per_job", count_of(node.resources, "mps") // node.gpu_count)
    assert_let_through(bench, Request(nodelist=node.name, gres=f"mps:{most}", **under), PER_JOB[kind])
    assert_held_back(bench, Request(nodelist=node.name, gres=f"mps:{most + 1}", **under), PER_JOB[kind])


def whole_nodes(nodes, under):
    names = ",".join(node.name for node in nodes)
    return Request(nodes=len(nodes), nodelist=names, gres="gpu:1", exclusive=True, mem=200, **under)


@spec("sacctmgr(1)", "MaxTRESPerJob")
@covers("23.02.4-gres-counted-twice", "23.11.5-exclusive-nodes-pass-limit")
@needs(LIMITS_ENFORCED, Feature.EXCLUSIVE_TAKES_ALL_GRES)
@pytest.mark.parametrize("kind", ["qos", "accounts"])
@scenario(jobs=2, launchers=["sbatch"])
def test_exclusive_nodes_count_against_a_limit(bench, kind):
    """An --exclusive job counts each GPU of its nodes once: it runs within the limit, and not on one node more."""
    scope = bench.scope
    widest = scope.widest.gpu_count
    under, most = limited(scope, kind, "max_gpus_per_job", widest + 1)
    first = scope.node_with(
        f"at most {most} GPUs, and more than half that", lambda node: most / 2 < node.gpu_count <= most
    )
    second = min(
        (node for node in scope.nodes if node != first and node.gpu_count + first.gpu_count > most),
        key=lambda node: node.gpu_count,
        default=None,
    )
    if not second:
        raise NotApplicable("no further node would take the job over the limit")
    assert_let_through(bench, whole_nodes([first], under), PER_JOB[kind])
    assert_held_back(bench, whole_nodes([first, second], under), PER_JOB[kind], or_else=AT_ONCE[kind])


@spec("sacctmgr(1)", "MaxTRESPerJob")
@covers("23.11.5-several-types-pass-limit")
@needs(LIMITS_ENFORCED, SHARED_NODES)
@pytest.mark.parametrize("kind", ["qos", "accounts"])
@pytest.mark.parametrize("exclusive", [False, True], ids=["named", "exclusive"])
@scenario(jobs=1, launchers=["sbatch"])
def test_gpus_of_all_types_count_against_a_limit(bench, kind, exclusive):
    """A job does not run if its GPUs of several types exceed the limit together."""
    node = bench.scope.node_with_two_types()
    under, _ = limited(bench.scope, kind, "max_gpus_per_job", node.gpu_count)
    every = ",".join(f"gpu:{item.type}:{1 if exclusive else item.count}" for item in node.gpus)
    assert_held_back(
        bench, Request(nodelist=node.name, gres=every, exclusive=exclusive, mem=200, **under), PER_JOB[kind]
    )


@spec("squeue(1)", "JOB REASON CODES")
@covers("24.05.0-limit-named-for-busy-gpus")
@needs(LIMITS_ENFORCED, SHARED_NODES, SANDBOX)  # the first job is under no limit
@pytest.mark.parametrize("kind", ["qos", "accounts"])
@scenario(jobs=2, launchers=["sbatch"])
def test_a_job_within_its_limit_waits_for_gpus(bench, kind):
    """A --gpus job within its limit that finds the GPUs busy is not said to wait for the limit, and starts later."""
    node = bench.scope.widest
    under, _ = limited(bench.scope, kind, "max_gpus_per_job", node.gpu_count)
    holder = bench.start(Request(nodelist=node.name, gres=f"gpu:{node.gpu_count}", mem=200))
    waiter = bench.queue(Request(nodes=1, nodelist=node.name, gpus=1, mem=200, **under))
    reason = waiter.job.allocation.reason
    holder.end()
    assert waiter.wait().ran
    assert_value("limits that it is said to wait for", (), (reason,) if "GRES" in reason else ())

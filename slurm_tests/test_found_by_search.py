"""The smallest request for each defect that `grescheck explore` found. The rules judge them."""

from grescheck.checks import EITHER, SANDBOX, NotApplicable, Request, cases, covers, expects, needs, spec

# Some of these are odd enough that a production controller should be spared them.
pytestmark = [spec("srun(1)", "OPTIONS"), needs(SANDBOX), expects(EITHER)]


def where_it_applies(**options):
    def case(scope):
        request = Request(**options)
        if request.partition and not scope.cluster.partition(request.partition):
            raise NotApplicable(f"there is no partition {request.partition}")
        if missing := {item.type for item in request.all_gres if item.type} - set(scope.gpu_types):
            raise NotApplicable(f"there is no GPU of type {missing.pop()}")
        return request

    return case


@covers("25.05.1-ntasks-per-gpu-with-cpus-pends", case="per_node_tasks_pend")
@covers("23.02.3-ntasks-per-gpu-layout", case="ntasks_per_gpu_spread_refused")
@covers("25.11.0-lone-task-not-bound", case="lone_task_is_not_bound")
@cases(
    launchers=["srun"],
    ntasks_per_gpu_with_cpus_refused=where_it_applies(ntasks_per_gpu=1, gpus=2, cpus_per_task=2),
    per_socket_ignores_the_total=where_it_applies(gpus=2, gpus_per_socket=1, sockets_per_node=1),
    per_socket_grows_with_cpus=where_it_applies(gpus_per_socket="v100:2", sockets_per_node=1, cpus_per_gpu=1),
    per_socket_with_cpus_per_gpu=where_it_applies(gpus_per_socket=1, sockets_per_node=1, cpus_per_gpu=1),
    memory_overbooked_by_tasks=where_it_applies(ntasks=3, gpus_per_task=2, mem_per_gpu=5000),
    max_mem_per_node_ignores_cpus=where_it_applies(
        gpus_per_node=2, cpus_per_gpu=3, mem_per_cpu=1000, partition="max_mem_node"
    ),
    ntasks_per_gpu_takes_a_range=where_it_applies(nodes="1-2", ntasks_per_gpu=1, gpus_per_node=1),
    ntasks_per_gpu_counts_one_node=where_it_applies(nodes="1-2", ntasks_per_gpu=1, gpus_per_node=2),
    tasks_beyond_cpus_per_gpu=where_it_applies(ntasks=2, gpus=1, cpus_per_gpu=1),
    lone_task_is_not_bound=where_it_applies(gpus=2, gpu_bind="single:1"),
    gpus_beyond_its_nodes_pends=where_it_applies(nodes=1, gpus=5),
    gpus_beyond_its_nodes_runs_again=where_it_applies(ntasks_per_node=1, gpus=5),
    tasks_beyond_its_gpus_nodes=where_it_applies(ntasks=5, gpus=1, cpus_per_task=2),
    step_lacks_cpus_with_cpus_per_gpu=where_it_applies(gpus=4, cpus_per_gpu=3),
    tasks_per_node_not_kept=where_it_applies(ntasks_per_node=3, gpus=5),
    per_node_with_cpus_per_gpu_refused=where_it_applies(ntasks_per_node=1, gpus_per_node=2, cpus_per_gpu=1),
    ntasks_per_gpu_spread_refused=where_it_applies(ntasks_per_gpu=1, gpus=6),
    ntasks_per_gpu_exclusive_miscounts=where_it_applies(ntasks_per_gpu=1, gpus=1, cpus_per_task=1, exclusive=True),
    enforce_binding_takes_sockets=where_it_applies(gpus_per_node=1, gres_flags="enforce-binding"),
    per_task_with_cpus_per_gpu_multiplies=where_it_applies(ntasks=1, gpus_per_task="a100:1", cpus_per_gpu=2),
    per_task_beside_per_node_unbound=where_it_applies(ntasks=3, gpus_per_task=1, gres="gpu:2"),
    affinity_refuses_what_fits=where_it_applies(nodes=3, ntasks=4, gpus_per_task=1, gres_flags="enforce-binding"),
    cpus_not_in_whole_cores=where_it_applies(gpus=8, partition="def_cpu"),
    ntasks_per_gpu_fills_threads=where_it_applies(ntasks_per_gpu=1, gpus=1, cpus_per_task=1),
    ntasks_per_gpu_overcommit_step=where_it_applies(ntasks_per_gpu=1, gpus=2, overcommit=True),
    overcommit_with_cpus_per_gpu_refused=where_it_applies(ntasks=1, gpus=1, cpus_per_gpu=2, overcommit=True),
    per_node_tasks_pend=where_it_applies(ntasks_per_gpu=2, gres="gpu:1", cpus_per_task=2),
    exclusive_overbooks_by_type=where_it_applies(gres="gpu:a100:1", mem_per_gpu=5000, exclusive=True),
    exclusive_idle_threads_memory=where_it_applies(
        ntasks=1, gpus_per_task=1, threads_per_core=1, mem_per_cpu=100, exclusive=True
    ),
    max_mem_per_cpu_ignores_mem=where_it_applies(ntasks=1, gres="gpu:1", mem=2000, partition="max_mem_cpu"),
    per_socket_exclusive_takes_small_nodes=where_it_applies(
        nodes=3, gpus_per_socket=2, sockets_per_node=2, exclusive=True
    ),
    overcommit_step_with_cpus_per_gpu=where_it_applies(gpus=3, cpus_per_gpu=3, overcommit=True),
    exclusive_step_with_other_gres=where_it_applies(gres="gpu:3", exclusive=True),
    typed_tasks_share_a_gpu=where_it_applies(ntasks_per_gpu=1, gres="gpu:v100:2"),
    enforce_binding_strays=where_it_applies(nodes=3, ntasks_per_gpu=1, gpus=6, gres_flags="enforce-binding"),
    node_range_refused=where_it_applies(nodes="2-3", ntasks_per_node=1, gpus=9),
    step_lacks_whole_cores=where_it_applies(ntasks_per_node=3, gres="gpu:1", cpus_per_task=3),
)
def test_a_request_from_the_search(job):
    """The request is refused, or it runs with GPUs."""
    assert job.refused or job.allocation.gpu_count > 0


@covers("25.05.1-step-inherits-ntasks-per-gpu", case="ntasks_per_gpu_step_is_fatal")
@cases(
    launchers=["sbatch"],
    gpus_beyond_its_nodes_runs=where_it_applies(ntasks_per_node=1, gpus=5),
    ntasks_per_gpu_step_is_fatal=where_it_applies(ntasks_per_gpu=1, gpus=1, cpus_per_task=1),
    per_socket_node_without_gpus=where_it_applies(nodes=2, gpus_per_socket=1, sockets_per_node=2),
)
def test_a_script_from_the_search(job):
    """The script is refused, or it runs with GPUs."""
    assert job.refused or job.allocation.gpu_count > 0

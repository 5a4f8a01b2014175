"""Sites that differ from fixtures/faults/site.toml by one fault. `python tests/broken_sites.py DIR` writes all."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import tomlkit
from support import ROOT

from grescheck.model import hostlist

FAULTS = ROOT / "fixtures/faults"
BASE = FAULTS / "site.toml"


@dataclass(frozen=True)
class BrokenSite:
    name: str
    fault: str
    caught_by: str  # a selection for -k
    culprit: str  # what the summary must name
    script: str = ""  # the key under [scripts]; the file has the site's name
    nodes: dict = field(default_factory=dict)  # what differs, by node
    tables: dict = field(default_factory=dict)  # what differs, by table
    needs_a_history: bool = False  # the first release could not catch it

    def write(self, folder):
        """Returns the layout, and the site file that says what it should have been."""
        layout, declared = (tomlkit.parse(BASE.read_text()).unwrap() for _ in range(2))
        like = {name: group for group in layout["nodes"] for name in hostlist.expand(group["name"])}
        layout["nodes"] = [
            {**like.get(name, like["n3"]), "name": name, **self.nodes.get(name, {})} for name in {**like, **self.nodes}
        ]
        for name, changes in self.tables.items():
            (layout[name][0] if name == "partitions" else layout.setdefault(name, {})).update(changes)
        if self.script:
            layout["scripts"] = {self.script: str(next(FAULTS.glob(f"{self.name}.*")))}
        if self.script == "job_submit":
            declared["settings"]["job_submit_plugins"] = "lua"
        paths = folder / f"{self.name}.toml", folder / f"{self.name}-declared.toml"
        for path, content in zip(paths, (layout, declared)):
            path.write_text(tomlkit.dumps(content))
        return paths


BROKEN_SITES = [
    BrokenSite(
        "all_gpus_after_a_requeue",
        "A TaskProlog shows every GPU to a job that was requeued.",
        "test_a_requeued_job and site",
        "n1",
        "task_prolog",
        needs_a_history=True,
    ),
    BrokenSite(
        "cpus_per_gpu_capped",
        "job_submit.lua caps --cpus-per-gpu at 2, for batch jobs only.",
        "test_cpus_per_gpu and one_gpu",
        "--cpus-per-gpu",
        "job_submit",
    ),
    BrokenSite(
        "epilog_fails",
        "The Epilog fails on n3: every job passes, and then the node is drained.",
        "sweep",
        "n3",
        "epilog",
    ),
    BrokenSite("every_task_gets_gpu_0", "A TaskProlog gives every task GPU 0.", "sweep", "n[1-3]", "task_prolog"),
    BrokenSite("extra_node", "There is a GPU node that nobody declared.", "sweep", "n4", nodes={"n4": {}}),
    BrokenSite(
        "gpu_missing",
        "n2 has 3 of its 4 GPUs, in slurm.conf and gres.conf alike.",
        "sweep",
        "n2",
        nodes={"n2": {"gres": "gpu:a100:3"}},
    ),
    BrokenSite(
        "gpus_leak_to_cpu_jobs",
        "A TaskProlog shows a GPU to tasks that asked for none.",
        "test_a_job_without_gpus",
        "n1",
        "task_prolog",
    ),
    BrokenSite(
        "gpus_rounded_up", "job_submit.lua rounds --gpus=3 up to 4.", "three_on_two_nodes", "--gpus", "job_submit"
    ),
    BrokenSite("local_rank_lost", "A TaskProlog on n3 sets every SLURM_LOCALID to 0.", "sweep", "n3", "task_prolog"),
    BrokenSite(
        "memory_capped_for_batch",
        "job_submit.lua caps --mem-per-gpu at 2000M, for batch jobs only.",
        "test_spellings",
        "sbatch --gpus=1 --mem-per-gpu",
        "job_submit",
    ),
    BrokenSite(
        "memory_halved",
        "job_submit.lua halves --mem-per-gpu.",
        "test_with_one_gpu and 123M",
        "--mem-per-gpu",
        "job_submit",
    ),
    BrokenSite(
        "memory_not_tracked",
        "SelectTypeParameters is CR_Core.",
        "test_spellings",
        "select_type_parameters",
        tables={"settings": {"select_type_parameters": "CR_Core"}},
    ),
    BrokenSite(
        "memory_one_short",
        "job_submit.lua takes 1M off --mem-per-gpu, for interactive jobs only.",
        "test_with_one_gpu and 123M",
        "--mem-per-gpu=123",
        "job_submit",
    ),
    BrokenSite(
        "no_gpu_variable",
        "n2's File= entries are plain files, so its tasks get no GPU variable.",
        "sweep",
        "n2",
        tables={"sandbox": {"plain_device_files": "n2"}},
    ),
    BrokenSite(
        "no_gpus_after_a_restart",
        "A TaskProlog hides the GPUs from a job's new steps once slurmd has restarted.",
        "test_jobs_outlast_a_reload and site-restart",
        "n1",
        "task_prolog",
        needs_a_history=True,
    ),
    BrokenSite("node_drained", "n2 is drained.", "sweep", "n2", nodes={"n2": {"state": "drain", "reason": "fan"}}),
    BrokenSite(
        "node_memory_short", "n2 has 1M less memory than its twin.", "sweep", "n2", nodes={"n2": {"memory": "15999M"}}
    ),
    BrokenSite(
        "node_outside_partition", "n3 is in no partition.", "sweep", "n3", tables={"partitions": {"nodes": "n[1-2]"}}
    ),
    BrokenSite(
        "one_gpu_stands_for_another", "A TaskProlog on n2 turns GPU 3 into GPU 2.", "sweep", "n2", "task_prolog"
    ),
    BrokenSite("prolog_fails", "The Prolog fails on n2, which Slurm then drains.", "sweep", "n2", "prolog"),
    BrokenSite(
        "rocm_sees_too_many",
        "A TaskProlog on n1 widens ROCR_VISIBLE_DEVICES, and leaves CUDA_VISIBLE_DEVICES right.",
        "sweep",
        "n1",
        "task_prolog",
    ),
    BrokenSite(
        "second_component_capped",
        "job_submit.lua caps --mem-per-gpu in a heterogeneous job's second component only.",
        "test_memory_of_heterogeneous_jobs",
        "--mem-per-gpu",
        "job_submit",
    ),
    BrokenSite("socket_missing", "n2 has lost a socket.", "sweep", "n2", nodes={"n2": {"sockets": 1}}),
    BrokenSite("task_prolog_fails", "The TaskProlog fails on n3.", "sweep", "n3", "task_prolog"),
    BrokenSite(
        "two_per_task_refused",
        "job_submit.lua refuses --gpus-per-task=2, and only that.",
        "two_each",
        "--gpus-per-task=2",
        "job_submit",
    ),
    BrokenSite(
        "type_swapped", "job_submit.lua sends --gres requests for v100 to a100.", "gres_typed", "v100", "job_submit"
    ),
    BrokenSite(
        "update_keeps_the_gpus",
        "job_submit.lua accepts an update of a job's GRES, and drops it.",
        "test_an_updated_job and more_gpus",
        "n1",
        "job_submit",
        needs_a_history=True,
    ),
    BrokenSite(
        "wrong_gpu_type",
        "One of n2's GPUs is configured as another type.",
        "sweep",
        "n2",
        nodes={"n2": {"gres": "gpu:a100:3,gpu:a10:1"}},
    ),
]


def broken_layout(name, folder):
    return next(site for site in BROKEN_SITES if site.name == name).write(folder)[0]


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for each in BROKEN_SITES:
        each.write(Path(sys.argv[1]))

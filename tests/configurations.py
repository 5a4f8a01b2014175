"""The sites in fixtures/configurations, as twins and as ordinary clusters."""

import contextlib
import re
import shutil

from support import DEFAULT_RELEASE, ROOT, eventually, running_cluster

from grescheck.errors import NoEvidence
from grescheck.model import hostlist
from grescheck.model.site import Submit
from grescheck.slurm import control
from grescheck.slurm.jobrecord import show_job
from grescheck.slurm.queue import my_jobs
from grescheck.target.options import TargetOptions
from grescheck.target.sandbox import SandboxTarget

FOLDER = ROOT / "fixtures/configurations"
PUBLIC = tuple(sorted(path.name for path in FOLDER.iterdir() if path.is_dir() and path.name != "campus"))
SMALLEST = """\
GresTypes=gpu
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
NodeName=n1 Sockets=2 CoresPerSocket=4 Gres=gpu:2
PartitionName=gpu Nodes=ALL Default=YES
"""
# An ordinary cluster here has no cgroups, NVML or /etc/slurm either. It has the files' other lines as they are.
_CANNOT_RUN = re.compile(
    r"^(SlurmctldHost|ControlMachine|Prolog|Epilog|HealthCheck\w+|MailProg|RebootProgram|JobAcctGatherType"
    r"|DefaultStoragePort|AutoDetect|JobSubmitPlugins)=.*",
    re.MULTILINE,
)
_OF_THE_DAEMONS = re.compile(
    r"^(ClusterName|Slurm\w+|AuthInfo|PluginDir|StateSave\w+|Communic\w+|Proctrack\w+|TaskPlugin|MailProg"
    r"|AccountingStorage(Host|Port|Pass))=.*\n",
    re.MULTILINE,
)


def written(folder, slurm_conf=SMALLEST, **others):
    """`gres_conf` is gres.conf, and `a__b_lua` is a/b.lua."""
    for key, text in {"slurm_conf": slurm_conf, **others}.items():
        path = folder / ".".join(key.replace("__", "/").rsplit("_", 1))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(folder)


@contextlib.contextmanager
def twin(layout, release=DEFAULT_RELEASE, occupancy=None, partition=""):
    options = TargetOptions(slurm=release, layout=str(layout), occupancy=occupancy, submit=Submit(partition=partition))
    with SandboxTarget(options) as target:
        yield target


@contextlib.contextmanager
def ordinary_cluster(scratch, name, release=DEFAULT_RELEASE):
    """Slurm itself reads the site's files. None of the code that makes a twin of them takes part."""
    texts = {path.name: path.read_text() for path in (FOLDER / name).glob("*.conf") if path.name != "cgroup.conf"}
    texts = {file: _CANNOT_RUN.sub("", text).replace("/etc/slurm/", "") for file, text in texts.items()}
    texts["slurm.conf"] = texts["slurm.conf"].replace("defer,", "")  # with which no job starts at once
    node_lines = "\n".join(text for file, text in texts.items() if file != "gres.conf")
    counts = dict(re.findall(r"NodeName=(\S+).*?Gres=gpu:(\S+)", node_lines))
    nodes = [node for ranges in counts for node in hostlist.expand(ranges)]
    accounting = str("slurmdbd" in texts["slurm.conf"]).lower()
    layout = f'[settings]\naccounting = {accounting}\n[[partitions]]\nname = "p"\n'
    layout += "".join(f'[[nodes]]\nname = "{node}"\ncores_per_socket = 1\nmemory = 1\n' for node in nodes)
    with running_cluster(scratch, layout, release) as cluster:

        def with_addresses(line):
            group = hostlist.expand(line[1])
            ports = ",".join(str(7001 + nodes.index(node)) for node in group)
            return f"{line[0]} NodeAddr={','.join(['127.0.0.1'] * len(group))} Port={ports}"

        for file in texts.keys() - {"gres.conf"}:
            texts[file] = re.sub(r"NodeName=(?!DEFAULT)(\S+)", with_addresses, texts[file])
        texts["slurm.conf"] += "".join(line[0] for line in _OF_THE_DAEMONS.finditer(cluster.admin.read("slurm.conf")))
        own = "".join(
            f"NodeName={node} Name=gpu File=/dev/nvidia[0-{int(n) - 1}]\n" for node, n in counts.items() if n.isdigit()
        )
        texts["gres.conf"] = texts.get("gres.conf", own).replace("/dev/", f"{scratch}/dev/")
        (scratch / "dev/nvidia-caps").mkdir(parents=True)
        for device in (*(f"nvidia{n}" for n in range(10)), "nvidia-caps/nvidia-cap21", "nvidia-caps/nvidia-cap30"):
            (scratch / "dev" / device).symlink_to("/dev/null")
        cluster.admin.stop_all()
        for state in (cluster.admin.folder / "state").iterdir():
            shutil.rmtree(state) if state.is_dir() else state.unlink()
        cluster.admin.write(texts)
        cluster.admin.start_all(forget_jobs=True)
        yield cluster


def placements(client, requests):
    """What each request gets while the one before it still runs, so that not every job starts on idle nodes."""
    found, running = [], []
    for options in requests:
        try:
            running.append(control.allocate(client, options))
        except NoEvidence as error:
            found.append(re.sub(r"\b(job|allocation) \d+", r"\1", error.said, flags=re.IGNORECASE))
        else:
            [job] = show_job(client, running[-1])
            found.append([(node.name, node.cpu_ids, node.memory, node.gres) for node in job.nodes])
        if ending := running[: -1 if isinstance(found[-1], list) else None]:
            control.cancel(client, ending)
            running = running[len(ending) :]
            eventually(lambda kept=running: {job.job_id for job in my_jobs(client)} <= set(kept))
    return found

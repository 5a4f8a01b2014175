"""A site file: a cluster, and how to submit to it. The same file is the layout of a sandbox."""

from __future__ import annotations

import datetime
import difflib
import fnmatch
import functools
import re
import unicodedata
from collections import Counter
from typing import Optional

from msgspec import Struct
from msgspec.structs import replace

from grescheck.errors import UsageError
from grescheck.model import hostlist, range_budget, tomlform
from grescheck.model.cluster import Cluster
from grescheck.model.forms import Label, NodeList
from grescheck.model.gpu import Gpu
from grescheck.model.hardware_keys import HardwareEntry
from grescheck.model.hardware_problems import hardware_problem
from grescheck.model.identities import DeclaredGpu, read_declared, uuid_key
from grescheck.model.occupancy import Holder, occupancy_problem
from grescheck.model.options import parse_components
from grescheck.model.plural import counted
from grescheck.model.policy import ANY_GPU_TYPE, Options, Policy, words_of
from grescheck.model.request import Request
from grescheck.model.submission import LAUNCHERS

FORMAT = 1
NO_NODES = "none"
_CHECKS_OF_NODES = ("test_inventory.py", "test_sweep.py", "aftermath")
_CONSUMABLES = [
    "cr_memory",
    *(f"cr_{unit}{memory}" for unit in ("cpu", "core", "socket") for memory in ("", "_memory")),
]


class Scripts(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What a sandbox of the site runs. Paths are relative to the file."""

    job_submit: str = ""
    prolog: str = ""
    epilog: str = ""
    task_prolog: str = ""


class SandboxOptions(Struct, frozen=True, omit_defaults=True, kw_only=True):
    full_size: bool = False  # build every node, however many
    enforce: bool = False  # apply the settings' cgroup constraints, which needs root
    plain_device_files: NodeList = ""  # nodes whose gres.conf names files that are not devices
    device_ranges: bool = False  # gres.conf has one line for GPUs with the same type and cores, and not one for each
    idle_at_start: bool = False  # slurm.conf has State=IDLE, so a node gets jobs before it has registered
    task_affinity: bool = False  # bind tasks to the host's CPUs, which must be as many as any node's
    hardware: tuple[HardwareEntry, ...] = ()

    @property
    def shows_hardware(self) -> bool:
        """Whether /proc, /sys and /dev describe each node, and not the host."""
        return bool(self.hardware) or self.enforce or self.task_affinity


class Submit(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Where the run's jobs go, from its options or the site file. Empty means not given."""

    partition: str = ""  # --partition
    account: str = ""  # --account
    qos: str = ""  # --qos
    reservation: str = ""  # --reservation
    nodelist: NodeList = ""  # --nodelist


class TypicalRequest(Struct, frozen=True, omit_defaults=True, kw_only=True):
    name: Label
    options: Options
    launchers: tuple[str, ...] = LAUNCHERS

    @property
    def case(self) -> str:
        """Its name in a check's id, where -k, a shell and a report can all take it."""
        if re.fullmatch(r"\w[\w.+-]*", self.name):
            return self.name
        return "_".join(re.findall(r"\w[\w.+-]*", unicodedata.normalize("NFC", self.name)))

    @property
    def components(self) -> tuple[Request, ...]:
        return parse_components(words_of(self.options))[0]


class Waiver(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Accepts the failures that match all of its `check`, `rule` and `nodes`, until it expires."""

    reason: str
    expires: datetime.date
    check: str = ""  # a check's name, with or without its file and case; * stands for any text
    rule: str = ""
    nodes: NodeList = ""

    def covers(self, check_id: str, rule: str, node: str) -> bool:
        file, _, name = check_id.rpartition("::")
        if not (self.check.strip("*") or self.rule):
            # Other checks' jobs may all land on one node, and a fault of the whole cluster would hide behind it.
            is_meant = file.endswith(_CHECKS_OF_NODES)
        else:
            pattern = (self.check or "*").replace("[", "[[]").replace("?", "[?]")  # ids are full of brackets
            spellings = (check_id, check_id.partition("[")[0], name, name.partition("[")[0])
            is_meant = any(fnmatch.fnmatchcase(each, pattern) for each in spellings)
        return is_meant and self.rule in ("", rule) and (not self.nodes or node in hostlist.expand(self.nodes))


class Site(Cluster, frozen=True, omit_defaults=True, kw_only=True, dict=True):
    submit: Submit = Submit()
    policy: Policy = Policy()
    requests: tuple[TypicalRequest, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    scripts: Scripts = Scripts()
    occupancy: tuple[Holder, ...] = ()  # what other jobs hold in a sandbox; a real cluster ignores it
    sandbox: SandboxOptions = SandboxOptions()
    not_mirrored: tuple[str, ...] = ()  # what the cluster has that bears on allocation and that no key describes
    left_out_nodes: NodeList = ""  # those that the site has, and that its twin lacks because it has shrunk
    gpus: tuple[DeclaredGpu, ...] = ()  # which physical GPUs the nodes have; a layout ignores them

    @property
    def lacks_accounts(self) -> bool:
        """Whether the site has a database, whose accounts, QOS and limits a twin has only in part or not at all."""
        return self.settings.accounting

    @functools.cached_property
    def gpus_by_node(self) -> dict[str, list[Gpu]]:
        """The GPUs whose identities are declared."""
        found: dict[str, list[Gpu]] = {}
        for entry in self.gpus:
            found.setdefault(entry.node, []).append(entry.gpu)
        return found

    @functools.cached_property
    def gpus_by_uuid(self) -> dict[str, Gpu]:
        """Those of them that have a UUID, by its `uuid_key`."""
        return {uuid_key(gpu.uuid): gpu for gpus in self.gpus_by_node.values() for gpu in gpus if gpu.uuid}


def parse_site(text: str, source: str) -> Site:
    """The site, with one entry for each node."""
    site = tomlform.decode(text, Site, source, FORMAT, range_budget.require_few_enough)
    nodes = tuple(replace(group, name=name) for group in site.nodes for name in hostlist.expand(group.name))
    unnamed = not all(group.name for group in site.nodes)
    site = _with_keywords_resolved(replace(site, nodes=nodes))
    if problem := ("nodes: a name is empty" if unnamed else _cluster_problem(site) or _usage_problem(site)):
        raise UsageError(f"{source}: {problem}")
    try:
        return replace(site, gpus=read_declared(site.gpus, site))
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from error


def _with_keywords_resolved(site: Site) -> Site:
    """ALL and NONE in place of nodes, unless a node has that name."""
    everything = hostlist.fold(site.nodes_by_name)

    def resolved(nodes: str, **keywords: str) -> str:
        return nodes if nodes in site.nodes_by_name else keywords.get(nodes.lower(), nodes)

    return replace(
        site,
        partitions=tuple(
            replace(each, nodes=resolved(each.nodes or everything, all=everything, none="")) for each in site.partitions
        ),
        waivers=tuple(replace(each, nodes=resolved(each.nodes, all=everything)) for each in site.waivers),
        submit=replace(site.submit, nodelist=resolved(site.submit.nodelist, all="")),
        sandbox=replace(site.sandbox, plain_device_files=resolved(site.sandbox.plain_device_files, all=everything)),
    )


def _cluster_problem(site: Site) -> Optional[str]:
    for key, entries in (("nodes", site.nodes), ("partitions", site.partitions), ("requests", site.requests)):
        if not entries and key != "requests":
            return f"{key}: there must be at least one"
        if repeated := [name for name, times in Counter(entry.name for entry in entries).items() if times > 1]:
            return f"{key}: {', '.join(repeated[:5])} listed twice"
    if sum(partition.default for partition in site.partitions) > 1:
        return "partitions: only one can be the default"
    for partition in {each.nodes: each for each in site.partitions}.values():
        if unknown := [name for name in hostlist.expand(partition.nodes) if name not in site.nodes_by_name]:
            some = hostlist.fold(unknown[:100]) + (" and more" if unknown[100:] else "")
            return f"partitions: {partition.name} has {some}, which no [[nodes]] entry describes"
    for node in site.nodes:
        if any(socket >= node.sockets for item in node.resources for socket in item.sockets):
            sockets = counted(node.sockets, "socket")
            return f"nodes: {node.name} has {sockets}, numbered from 0, but its gres is {node.gres}"
    for parameters in (
        site.settings.select_type_parameters,
        *(each.select_type_parameters for each in site.partitions),
    ):
        for word in parameters.split(","):
            # Newer releases add parameters, so only a near miss of a consumable counts as a mistake.
            if word not in _CONSUMABLES and difflib.get_close_matches(word, _CONSUMABLES, cutoff=0.85):
                return f"select_type_parameters: {word!r} is unknown; {tomlform.suggestion(word, _CONSUMABLES)}"
    for defaults in (site.settings, *site.partitions):
        for pair in (("def_mem_per_cpu", "def_mem_per_node"), ("max_mem_per_cpu", "max_mem_per_node")):
            if all(getattr(defaults, key) for key in pair):
                return f"{getattr(defaults, 'name', 'settings')}: Slurm allows only one of {' and '.join(pair)}"
    return hardware_problem(site.sandbox.hardware, site.nodes, site.sandbox.plain_device_files)


def _usage_problem(site: Site) -> Optional[str]:
    names_by_case: dict[str, str] = {}
    for at, typical in enumerate(site.requests):
        if not typical.case:
            return f"requests[{at}].name: needs a letter or a digit"
        if (other := names_by_case.setdefault(typical.case, typical.name)) != typical.name:
            return f"requests[{at}].name: {other!r} and {typical.name!r} would both be the case {typical.case}"
        try:
            typical.components  # noqa: B018  (parsing is the check)
        except (UsageError, ValueError) as error:
            return f"requests[{at}].options: {error}"
    chosen = {f"requests[{at}]": each.launchers for at, each in enumerate(site.requests)}
    chosen.update({f"policy.rewrites[{at}]": each.launchers for at, each in enumerate(site.policy.rewrites)})
    for key, launchers in chosen.items():
        for launcher in set(launchers) - set(LAUNCHERS):
            return f"{key}.launchers: {launcher!r} is unknown; {tomlform.suggestion(launcher, LAUNCHERS)}"
    for at, waiver in enumerate(site.waivers):
        if not (waiver.reason and (waiver.check.strip("*") or waiver.rule or waiver.nodes)):
            return f"waivers[{at}]: needs a reason, and at least one of check, rule and nodes that is more than *"
    named = [("submit.partition", site.submit.partition)]
    for at, rewrite in enumerate(site.policy.rewrites):
        named += [(f"policy.rewrites[{at}].moves_to", name) for name in rewrite.moves_to]
    for key, name in named:
        if name and not site.partition(name):
            names = [partition.name for partition in site.partitions]
            return f"{key}: no such partition in this file; {tomlform.suggestion(name, names)}"
    return _gpu_type_problem(site) or site.policy.problem() or occupancy_problem(site.occupancy, site)


def _gpu_type_problem(site: Site) -> Optional[str]:
    if not (wanted := site.policy.gpu_type):
        return None
    known = list(dict.fromkeys(kind.lower() for node in site.nodes for kind in node.gpu_types))
    if not known:
        return "policy.gpu_type: no node in this file has GPUs with a type, as in gpu:a100:4"
    if wanted.lower() not in (choices := [*known, ANY_GPU_TYPE]):
        return f"policy.gpu_type: no node in this file has {wanted!r}; {tomlform.suggestion(wanted, choices)}"
    return None

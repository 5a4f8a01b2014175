"""The operations of a history for which Slurm has no command: on a sandbox's daemons and files."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import get_args

import msgspec
from msgspec.structs import astuple, replace

from grescheck.errors import NotApplicable, UsageError
from grescheck.model import operations as op
from grescheck.model.gres import parse_gres
from grescheck.model.node import Node
from grescheck.sandbox.cluster import Daemon, SandboxCluster
from grescheck.sandbox.configuration import hardware_keys

COMMAND = "sandboxctl"
_BY_VERB = {re.sub(r"\B([A-Z])", r"-\1", kind.__name__).lower(): kind for kind in get_args(op.OnTheMachines)}


def command_for(operation: op.OnTheMachines) -> list[str]:
    """What does the same inside `grescheck sandbox`."""
    verb = next(verb for verb, kind in _BY_VERB.items() if isinstance(operation, kind))
    return [COMMAND, verb, *(str(value) for value in astuple(operation) if value)]


def parse_command(words: Sequence[str]) -> op.OnTheMachines:
    kind = _BY_VERB.get(words[0] if words else "")
    if not kind or len(words) - 1 > len(kind.__struct_fields__):
        usage = (" ".join([verb, *map(str.upper, each.__struct_fields__)]) for verb, each in _BY_VERB.items())
        raise UsageError(f"give one of: {'; '.join(usage)}")
    try:
        operation: op.OnTheMachines = msgspec.convert(dict(zip(kind.__struct_fields__, words[1:])), kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{words[0]}: {error}") from error
    return operation


def perform(operation: op.OnTheMachines, copy: SandboxCluster) -> None:
    if isinstance(operation, op.Restart):
        if operation.daemon == "slurmd":
            copy.restart(Daemon.SLURMD, [operation.node] if operation.node else ())
        else:
            copy.restart(Daemon.SLURMCTLD, as_backup=operation.daemon == "takeover")
    elif isinstance(operation, (op.Silence, op.Wake)):
        copy.silence(operation.node, isinstance(operation, op.Silence))
    elif isinstance(operation, op.AddNode):
        conf = copy.read("slurm.conf")
        name = f"a{conf.count('State=FUTURE')}"  # Slurm sorts the nodes by name
        line = f"NodeName={name} NodeAddr=127.0.0.1 Port={6999 - conf.count('State=FUTURE')} State=FUTURE\n"
        copy.restart_with({"slurm.conf": re.sub("(?m)^(?=NodeName=)", line, conf, count=1)})
    elif copy.hardware:
        raise NotApplicable("the layout's nodes have made-up hardware, which a history cannot change")
    elif isinstance(operation, op.ChangeGres):
        _change_gres(operation, copy)
    else:
        _break_gres(operation, copy)


def changed_node(node: Node, operation: op.ChangeGres) -> Node:
    try:
        parse_gres(operation.gres)
    except ValueError as error:
        raise UsageError(str(error)) from error
    if operation.cores_per_socket:
        node = replace(node, cores_per_socket=operation.cores_per_socket, cpus=0)
    return replace(node, gres=operation.gres)


def nodes_with_ranges(copy: SandboxCluster) -> frozenset[str]:
    """Those for which gres.conf names several GPUs in one line."""
    return frozenset(re.findall(r"(?im)^NodeName=(\S+) (?=.*\bName=gpu\b).*\bFile=[^\s,]+,", copy.read("gres.conf")))


def _change_gres(operation: op.ChangeGres, copy: SandboxCluster) -> None:
    node = changed_node(copy.node(operation.node), operation)
    keys = hardware_keys(node)
    changed = ("Gres", "CPUs", "CoresPerSocket") if operation.cores_per_socket else ("Gres",)

    def with_its_gres(line: re.Match[str]) -> str:
        kept = [word for word in line[0].split() if word.partition("=")[0].lower() not in map(str.lower, changed)]
        return " ".join([*kept, *(f"{key}={keys[key]}" for key in changed if keys[key])])

    conf = re.sub(_lines_of(node.name), with_its_gres, copy.read("slurm.conf"))
    lists = re.findall(r"(?im)^NodeName=.* Gres=(\S+)", conf)
    names = dict.fromkeys(item.partition(":")[0] for each in lists for item in each.split(","))
    conf = re.sub(r"(?im)^GresTypes=.*", f"GresTypes={','.join(names)}", conf)
    others = re.sub(_lines_of(node.name) + "\n", "", copy.read("gres.conf"))
    texts = {"slurm.conf": conf, "gres.conf": others + copy.gres_conf_of(node)}
    copy.reconfigure(texts) if operation.by == "reconfigure" else copy.restart_with(texts)


def _break_gres(operation: op.BreakGres, copy: SandboxCluster) -> None:
    lines = copy.read("gres.conf").splitlines()
    gpus = [at for at, line in enumerate(lines) if re.match(_lines_of(operation.node), line) and "File" in line]
    if len(gpus) < 2:
        raise NotApplicable(f"gres.conf does not have a line for each of two GPUs of {operation.node}")
    if operation.mistake == "missing_gpu":
        del lines[gpus[-1]]
    else:
        for at in gpus:
            lines[at] = re.sub(r" Cores=\S+", "", lines[at]) + " Cores=0"
    copy.write({"gres.conf": "\n".join(lines) + "\n"})
    copy.restart(Daemon.SLURMD, [operation.node])


def _lines_of(node: str) -> str:
    return rf"(?m)^NodeName={re.escape(node)} .*"

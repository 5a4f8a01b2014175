"""Small layouts that are named by their features, such as `with:typed+shards`. Histories run on them."""

from __future__ import annotations

from typing import Any

import tomlkit

from grescheck.errors import UsageError
from grescheck.model import tomlform
from grescheck.model.site import Site, parse_site

PREFIX = "with:"
SITE = "site"  # in place of features: the run's own cluster or layout
FEATURES = {
    "untyped": "GPUs without a type",
    "typed": "GPUs of type a100",
    "two_types": "two GPUs of type a100 and two of type v100 in each node",
    "shards": "four shards of each GPU",
    "mps": "100 shares of MPS of each GPU",
    "affinity": "Cores= for each GPU",
    "ranges": "one line of gres.conf for GPUs with the same type and cores, as in `File=/dev/nvidia[0-1]`",
    "threads": "two threads in each core",
    "unlike_nodes": "n2 has twice the cores and half the GPUs, and the lower Weight",
    "idle_at_start": "State=IDLE in slurm.conf, so that a node gets jobs before it has registered",
    "by_cpu": "CR_CPU_Memory",
    "by_socket": "CR_Socket_Memory",
    "several_gpus": "MULTIPLE_SHARING_GRES_PJ, so that a job may have shards of several GPUs",
    "accounting": "a database that tracks GPUs; the QOS `few` and `other` and the account `team` allow 3 at once",
    "preemption": "the partitions `cancel`, `requeue` and `suspend`, whose jobs give way to those of `urgent`",
}
_ONLY_ONE_OF = (("untyped", "typed", "two_types"), ("shards", "mps"), ("by_cpu", "by_socket"))


def features_in(name: str) -> list[str]:
    features = name.split("+")
    for unknown in (each for each in features if each not in FEATURES):
        raise UsageError(f"{PREFIX}{name}: there is no feature {unknown!r}; {tomlform.suggestion(unknown, FEATURES)}")
    for rivals in _ONLY_ONE_OF:
        if len(set(rivals) & set(features)) > 1:
            raise UsageError(f"{PREFIX}{name}: choose only one of {', '.join(rivals)}")
    return features


def layout_with(name: str) -> Site:
    """Two nodes, each with 4 GPUs and 8 cores unless a feature says otherwise."""
    features = features_in(name)
    node = {"name": "n[1-2]", "sockets": 2, "cores_per_socket": 4, "memory": 16000, "gres": _gres(features, 4)}
    nodes = [node]
    settings: dict[str, Any] = {"def_mem_per_cpu": 100, "select_type_parameters": _consumables(features)}
    partitions: list[dict[str, Any]] = [{"name": "gpu", "default": True}]
    layout = {"name": "features", "settings": settings, "nodes": nodes, "partitions": partitions}
    layout["sandbox"] = {"device_ranges": "ranges" in features, "idle_at_start": "idle_at_start" in features}
    if "threads" in features:
        node["threads_per_core"] = 2
    if "unlike_nodes" in features:
        nodes.append({**node, "name": "n2", "cores_per_socket": 8, "gres": _gres(features, 2)})
        node.update(name="n1", weight=10)
    if "accounting" in features:
        settings.update(accounting=True, accounting_storage_enforce="associations,limits,qos")
        settings.update(accounting_storage_tres="gres/gpu,gres/gpu:a100,gres/gpu:v100")
        layout["qos"] = [{"name": each, "max_gpus_at_once": 3} for each in ("few", "other")]
        layout["accounts"] = [{"name": "team", "max_gpus_at_once": 3}]
    if "preemption" in features:
        settings["preempt_type"] = "preempt/partition_prio"
        partitions += [{"name": mode, "preempt_mode": mode} for mode in ("cancel", "requeue", "suspend")]
        partitions.append({"name": "urgent", "priority_tier": 9})
    return parse_site(tomlkit.dumps(layout), PREFIX + name)


def _consumables(features: list[str]) -> str:
    unit = next((each.removeprefix("by_") for each in features if each.startswith("by_")), "core")
    return f"cr_{unit}_memory" + (",multiple_sharing_gres_pj" if "several_gpus" in features else "")


def _gres(features: list[str], count: int) -> str:
    if "two_types" in features:
        gpus = [(f"gpu:a100:{count // 2}", "0"), (f"gpu:v100:{count // 2}", "1")]
    else:
        gpus = [(f"gpu:a100:{count}" if "typed" in features else f"gpu:{count}", "0-1")]
    items = [f"{gpu}(S:{sockets})" if "affinity" in features else gpu for gpu, sockets in gpus]
    shares = {"shards": f"shard:{4 * count}", "mps": f"mps:{100 * count}"}
    return ",".join([*items, *(item for feature, item in shares.items() if feature in features)])

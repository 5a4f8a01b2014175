"""Rules on TRES, billing, and whether Slurm's several accounts of a job agree."""

from __future__ import annotations

import math
import re

from grescheck.model.evidence import NodeGrant, Outcome
from grescheck.model.gres import SHARES_OF_A_GPU, parse_tres
from grescheck.model.job import Job, Part
from grescheck.model.units import parse_count, parse_memory
from grescheck.rules.claims import Claims, Code, between, claim, exactly
from grescheck.rules.needs import Need
from grescheck.rules.registry import rule, rule_on


@rule("tres.gres", "slurm.conf(5) AccountingStorageTRES", needs=())
def gres(part: Part) -> Claims:
    """Each GRES that accounting tracks, by type too, is in the job's TRES with the count that it holds."""
    held = [item for node in part.nodes for item in node.gres]
    tracked = [name for name in part.cluster.settings.accounting_storage_tres.split(",") if name.startswith("gres/")]
    recorded = {name.lower(): part.allocation.tres_count(name) for name in part.allocation.tres if name[:5] == "gres/"}
    for name in tracked:
        kind, _, type_name = name.removeprefix("gres/").partition(":")
        # A record that drops the types cannot vouch for a typed count.
        if kind in ("gpu", *SHARES_OF_A_GPU) and not (
            type_name and any(item.name == kind and not item.type for item in held)
        ):
            count = sum(
                item.count for item in held if item.name == kind and type_name in ("", (item.type or "").lower())
            )
            yield exactly(Code.TRES_COUNT, count, recorded.get(name, 0), tres=name)


@rule("tres.pending_gpus", "scontrol(1) show job; slurm.conf(5) AccountingStorageTRES", outcome=Outcome.WAITING)
def pending_gpus(part: Part) -> Claims:
    """A pending job's requested TRES show the GPUs that it is waiting for."""
    if (gpus := part.request.gpu_count) and "gres/gpu" in part.cluster.settings.accounting_storage_tres.split(","):
        yield exactly(
            Code.TRES_COUNT, gpus, parse_count(part.allocation.requested_tres.get("gres/gpu", "0")), tres="gres/gpu"
        )


@rule("tres.billing", "slurm.conf(5) TRESBillingWeights", needs=(Need.SETTINGS_THEN,))
def billing(part: Part) -> Claims:
    """The job's billing is the weighted sum of its TRES, or with MAX_TRES the largest term."""
    flags, tres = (
        part.cluster.settings.priority_flags,
        {name.lower(): value for name, value in part.allocation.tres.items()},
    )
    weights = parse_tres(part.partition.tres_billing_weights)
    if not weights or "max_tres_gres" in flags or ("max_tres" in flags and len(part.nodes) > 1):
        return
    terms = []
    for name, weight in weights.items():
        match = re.fullmatch(r"(\d*\.?\d+)([kmgtp]?)", weight)
        if not match or not re.match("cpu|mem|node|gres/", name):
            return
        if name == "mem":
            amount = sum(node.memory for node in part.nodes) * (
                1024 if match[2] == "k" else 1 / parse_memory(f"1{match[2]}")
            )
        else:
            amount = int(tres.get(name, 0)) / 1024 ** " kmgtp".index(match[2] or " ")
        terms.append(float(match[1]) * amount)
    value = max(terms) if "max_tres" in flags else sum(terms)
    # The manual does not say which way a fraction is rounded.
    least = math.floor(value - 1e-9) if value % 1 else int(value)
    yield between(Code.TRES_COUNT, least, math.ceil(value), part.allocation.tres_count("billing"), tres="billing")


@rule_on(Job, "observers.agree", "scontrol(1) --json; sacct(1) AllocTRES")
def observers_agree(job: Job) -> Claims:
    """scontrol's text, scontrol --json, pyslurm and sacct report the same allocation."""
    for observer, seen in job.evidence.observations.items():
        if seen.nodes:
            held = _compared(job.allocation.nodes) == _compared(seen.nodes)
            yield claim(Code.OBSERVED_NODES, held, job.allocation.nodes, seen.nodes, observer=observer)
        for name, value in job.allocation.tres.items() if seen.tres else ():
            if name == "mem":
                sizes = parse_memory(value), parse_memory(seen.tres.get(name, "0"))
                yield exactly(Code.OBSERVED_TRES, *sizes, observer=observer, tres=name)
            elif re.match("cpu|node|billing|gres/", name):
                yield exactly(Code.OBSERVED_TRES, value, seen.tres.get(name), observer=observer, tres=name)


def _compared(nodes: tuple[NodeGrant, ...]) -> list[tuple[str, int, int, tuple[int, ...]]]:
    """What every observer tells of a node."""
    return sorted((node.name, node.memory, node.gpu_count, node.gpu_indexes) for node in nodes)

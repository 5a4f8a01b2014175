"""A request as the body of POST /slurm/VERSION/job/submit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from grescheck.errors import NotApplicable
from grescheck.model import hostlist
from grescheck.model.gres import Gres, parse_gres
from grescheck.model.request import Request, spelling
from grescheck.model.submission import Submission
from grescheck.slurm.rest import numbers_of

# From this version on, the fields are those of the controller's own message. Before, they are sbatch's options.
_SPEAKS_OF_TRES = (0, 0, 39)
_IN_BOTH = {
    **{name: name for name in "account array cpus_per_task partition qos reservation".split()},
    **{name: name for name in "sockets_per_node threads_per_core".split()},
    "ntasks": "tasks",
    "ntasks_per_node": "tasks_per_node",
    "mem": "memory_per_node",
    "mem_per_cpu": "memory_per_cpu",
}
_AS_OPTIONS = {
    **{name: name for name in "gpus gpus_per_node gpus_per_socket gpus_per_task gres gres_flags".split()},
    **{name: name for name in "cpus_per_gpu nodelist nodes ntasks_per_gpu".split()},
    "exclude": "exclude_nodes",
    "gpu_bind": "gpu_binding",
    "mem_per_gpu": "memory_per_gpu",
}
_FLAGS = {"enforce-binding": "GRES_BINDING_ENFORCED", "disable-binding": "GRES_BINDING_DISABLED"}
# sbatch itself, and not the controller, hands these on to the job's steps. So must any other client.
_FOR_STEPS = """gpus gpus_per_node gpus_per_socket gpus_per_task tres_per_task cpus_per_gpu mem_per_gpu ntasks_per_gpu
    ntasks_per_node threads_per_core gpu_bind tres_bind""".split()


def body_of(
    submission: Submission, version: str, script: str, variables: Mapping[str, str], **fields: object
) -> dict[str, Any]:
    """Each component gets the further `fields`. Raises NotApplicable for an option that the API cannot express."""
    speaks_of_tres, requests = numbers_of(version) >= _SPEAKS_OF_TRES, submission.requests
    if len(requests) == 1:
        given = requests[0].given()
        variables = {
            **variables,
            **{f"SLURM_{key.upper()}": spelling(given[key]) for key in _FOR_STEPS if key in given},
        }
    environment = [f"{name}={value}" for name, value in variables.items()] if speaks_of_tres else dict(variables)
    jobs = [{**_fields(each, version, speaks_of_tres), **fields, "environment": environment} for each in requests]
    return {"script": script, **({"job": jobs[0]} if len(jobs) == 1 else {"jobs": jobs})}


def _fields(request: Request, version: str, speaks_of_tres: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in request.given().items():
        if name in _IN_BOTH:
            fields[_IN_BOTH[name]] = value
        elif found := (_as_tres if speaks_of_tres else _as_option)(request, name, value):
            fields.update(_in_the_first_spelling(found) if numbers_of(version) == _SPEAKS_OF_TRES else found)
        else:
            raise NotApplicable(f"slurmrestd's API {version} has no field for {Request(**{name: value}).options()[0]}")
    return fields


def _as_option(request: Request, name: str, value: Any) -> dict[str, Any]:
    if name == "exclusive":
        return {"exclusive": "true"}
    if name not in _AS_OPTIONS:
        return {}
    return {_AS_OPTIONS[name]: spelling(value) if name.startswith("gpus") else value}


def _as_tres(request: Request, name: str, value: Any) -> dict[str, Any]:
    if name == "nodes":
        least, _, most = str(value).partition("-")
        return {"minimum_nodes": int(least), "maximum_nodes": int(most or least)}
    if name == "gres_flags":
        flags = value.split(",")
        return {"flags": [_FLAGS[flag] for flag in flags]} if set(flags) <= set(_FLAGS) else {}
    if name in ("nodelist", "exclude"):
        return {"required_nodes" if name == "nodelist" else "excluded_nodes": list(hostlist.expand(value))}
    if name == "tres_per_task":
        return {"tres_per_task": value} if not request.gpus_per_task and parse_gres(value) == request.per_task else {}
    return {
        "gpus": {"tres_per_job": _tres(request.in_total)},
        "gpus_per_node": {"tres_per_node": _tres(request.per_node)},
        "gres": {"tres_per_node": _tres(request.per_node)},
        "gpus_per_socket": {"tres_per_socket": _tres(request.per_socket)},
        "gpus_per_task": {"tres_per_task": _tres(request.per_task)},
        "cpus_per_gpu": {"cpus_per_tres": f"gres/gpu:{request.cpus_per_gpu}"},
        "mem_per_gpu": {"memory_per_tres": f"gres/gpu:{int(request.mem_per_gpu or 0)}"},
        "ntasks_per_gpu": {"ntasks_per_tres": value},
        "gpu_bind": {"tres_bind": f"gres/gpu:{value}"},
        "tres_bind": {"tres_bind": value},
        "exclusive": {"shared": ["none"]},
        "overcommit": {"overcommit": True},
    }.get(name, {})


def _in_the_first_spelling(fields: dict[str, Any]) -> dict[str, Any]:
    """Slurm 23.02 has `gres:gpu:2`, and binds by `gpu:closest`."""
    return {
        name: value.replace("gres/", "" if name == "tres_bind" else "gres:") if isinstance(value, str) else value
        for name, value in fields.items()
    }


def _tres(items: tuple[Gres, ...]) -> str:
    return ",".join(f"gres/{item}" for item in items)

"""Makes docs/reference.md from the classes: from docstrings, and from the comment beside each field."""

import ast
import enum
import functools
import inspect
import re

from grescheck import checks
from grescheck.jobs.scenario import Bench, Handle
from grescheck.jobs.sweep import Sweep, SweptNode, sweep_node
from grescheck.model import cluster, evidence, gpu, gres, job, node, occupancy, operations, policy, scope, site
from grescheck.plugin import hooks
from grescheck.plugin.declarations import MARKERS
from grescheck.sandbox.features import FEATURES

FIXTURES = ("job", "bench", "stage", "scope", "cluster", "site", "sweep", "swept_gpus")
# What the fixtures lead to. The classes that grescheck.checks exports are added to these.
REACHED = (
    *(job.Job, job.Part, evidence.Allocation, evidence.NodeGrant, evidence.Task, evidence.Step, gres.Gres),
    *(evidence.Evidence, evidence.Outcome, evidence.Observation, Bench, Handle, scope.Scope, scope.Restrictions),
    *(cluster.Cluster, node.Node, cluster.Partition, cluster.Settings, cluster.GpuLimit),
    *(site.Submit, policy.Policy, policy.Amounts, occupancy.Surroundings, occupancy.Holder, Sweep, SweptNode),
    *(gpu.Gpu, gpu.SweptGpu, gpu.Proof),
)
OUTCOMES = {checks.REFUSAL: "the case must not fit the cluster", checks.EITHER: "the case may fit or not"}


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def summary(thing):
    return " ".join((thing.__doc__ or "").split("\n\n")[0].split())


def call(name, function):
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"`{name}{inspect.Signature(plain)}`"


@functools.cache
def classes_in(module):
    """The lines of its source, and its classes by name."""
    source = inspect.getsource(module)
    return source.splitlines(), {each.name: each for each in ast.parse(source).body if isinstance(each, ast.ClassDef)}


def members(kind):
    """Each public member, as it is written, with what it means."""
    for owner in (each for each in reversed(kind.__mro__) if each.__module__.startswith("grescheck")):
        lines, classes = classes_in(inspect.getmodule(owner))
        for statement in classes[owner.__name__].body:
            if isinstance(statement, ast.FunctionDef) and not statement.name.startswith("_"):
                member = vars(owner)[statement.name]
                shown = call(statement.name, member) if inspect.isfunction(member) else f"`{statement.name}`"
                yield shown, " ".join((ast.get_docstring(statement) or "").split())
            elif isinstance(statement, (ast.AnnAssign, ast.Assign)):
                name = (statement.target if isinstance(statement, ast.AnnAssign) else statement.targets[0]).id
                if name == "exit_code":  # the commands' business
                    continue
                comment = lines[statement.end_lineno - 1].partition("  # ")[2].partition("  # noqa")[0]
                yield f"`{name}`", comment or implied(kind, name)


def implied(kind, name):
    if kind is checks.Request:
        return f"`--{name.replace('_', '-')}`"
    if kind is checks.Feature:
        return f"{kind[name].description}, from Slurm {kind[name].since}"
    if kind is policy.Amounts:
        return f"for `--{name.replace('_', '-')}`"
    if name in cluster.SLURM_KEYS_OF_DEFAULTS:
        return cluster.SLURM_KEYS_OF_DEFAULTS[name]
    return f"equals `{kind[name].value!r}`" if issubclass(kind, enum.Enum) else ""


def sections():
    """Each title, with its introduction and its rows."""
    exported = {name: getattr(checks, name) for name in checks.__all__}
    functions = [(call(name, each), summary(each)) for name, each in exported.items() if inspect.isfunction(each)]
    yield "Functions", "From `grescheck.checks`.", functions
    yield "The sweep", "From `grescheck.jobs.sweep`.", [(call("sweep_node", sweep_node), summary(sweep_node))]
    needs = [(f"`{name}`", each.otherwise) for name, each in exported.items() if isinstance(each, checks.Need)]
    yield "Needs", "For `@needs`. Where one is not met, the check is not applicable, with this reason.", needs
    outcomes = [(f"`{name}`", OUTCOMES[each]) for name, each in exported.items() if name in ("REFUSAL", "EITHER")]
    yield "Expectations", "For `@expects`.", outcomes
    stages = [("`SITE`", "the run's own cluster or layout"), *((f"`{name}`", what) for name, what in FEATURES.items())]
    yield "Stages", "For `@history`. Features are joined by `+`.", stages
    kinds = [(f"`{each.__name__}({', '.join(each.__struct_fields__)})`", summary(each)) for each in operations.KINDS]
    yield "Operations", "From `grescheck.operations`.", kinds
    yield "Fixtures", "A check's parameters.", [(f"`{name}`", summary(getattr(hooks, name))) for name in FIXTURES]
    yield "Markers", "For `-m`.", [(f"`{name}`", meaning) for name, meaning in MARKERS.items()]
    for kind in (*filter(inspect.isclass, exported.values()), *REACHED):
        origin = " From `grescheck.checks`." if kind.__name__ in exported else ""
        yield f"`{kind.__name__}`", summary(kind) + origin, list(members(kind))


def undescribed():
    found = [title for title, introduction, _ in sections() if not re.match(r"\w.* .*\.$", introduction)]
    return found + [f"{title} {name}" for title, _, rows in sections() for name, meaning in rows if not meaning]


def reference():
    return "\n".join(
        f"## {title}\n\n{introduction}\n" + (f"\n{table(['Name', 'Meaning'], rows)}" if rows else "")
        for title, introduction, rows in sections()
    )

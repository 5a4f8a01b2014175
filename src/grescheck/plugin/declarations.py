"""The decorators with which a check states its promise, its needs and its cases."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Callable, TypeVar, Union

import pytest

from grescheck.errors import NoEvidence, NotApplicable
from grescheck.model.job import Job
from grescheck.model.release import Feature, is_from
from grescheck.model.request import Request
from grescheck.model.scope import Scope
from grescheck.model.states import Launcher
from grescheck.model.submission import LAUNCHERS, SLURMRESTD, Submission
from grescheck.rules.claims import BrokenClaims, Claim, Code
from grescheck.rules.registry import RULES
from grescheck.sandbox.features import SITE, features_in

Check = TypeVar("Check", bound=Callable[..., None])
Returning = TypeVar("Returning", bound=Callable[..., object])
Case = Union[Request, Submission, Callable[[Scope], Union[Request, Submission]]]

MARKERS = {
    "spec(page, entry)": "the manual's entry that makes the promise",
    "covers(*fixes, case)": "the fixes in Slurm's changelog whose trigger the check, or that case of it, sends",
    "needs(*needs)": "what the cluster must have for the check to apply",
    "expects(outcome)": "REFUSAL or EITHER, where the job is not simply meant to run",
    "scenario(jobs)": "the check runs its own jobs, on a cluster to itself",
    "history": "a list of operations, such as a requeue or a restart, with the rules after each",
    "smoke": "a few small jobs that show whether anything works",
    "sweep": "every GPU of every node",
    "typical_requests": "its cases are the requests in the site file",
    "inventory": "the cluster against its site file",
}
RUN, REFUSAL, EITHER = "run", "refusal", "either"


@dataclass(frozen=True)
class Need:
    """Something that a cluster must have for a check to apply."""

    otherwise: str  # the reason given where it is not met
    is_met: Callable[[Scope], object]  # tells from the scope

    def require(self, scope: Scope) -> None:
        """Raises NotApplicable where it is not met."""
        if not self.is_met(scope):
            raise NotApplicable(self.otherwise)


@dataclass(frozen=True)
class LaunchedCase:
    launcher: Launcher
    case: Case
    through_rest: bool = False


def spec(page: str, entry: str) -> pytest.MarkDecorator:
    """Names the manual's page and entry that make the check's promise."""
    return pytest.mark.spec(page, entry)


def covers(*fixes: str, case: str = "") -> pytest.MarkDecorator:
    """Names the fixes in Slurm, such as "24.05.2-some-name", whose trigger the check sends, or only its named case."""
    return pytest.mark.covers(*fixes, case=case)


def needs(*wanted: Need | Feature) -> pytest.MarkDecorator:
    """Makes the check not applicable where the cluster lacks one of these."""
    return pytest.mark.needs(*(each if isinstance(each, Need) else _need_of(each) for each in wanted))


def since(version: str) -> Need:
    """For what the manual leaves open, and the changelog of that version, such as "24.05.2", first promises."""
    return Need(f"Slurm promises this from {version}", lambda scope: is_from(scope.cluster.version, version))


def expects(outcome: str) -> pytest.MarkDecorator:
    """For a job that need not run. Without it, a case that cannot fit the cluster is not applicable."""
    if outcome not in (RUN, REFUSAL, EITHER):
        raise ValueError(f"expects({outcome!r}): give REFUSAL or EITHER")
    return pytest.mark.expects(outcome)


def cases(*, launchers: Sequence[str] = LAUNCHERS, smoke: Sequence[str] = (), **named: Case) -> pytest.MarkDecorator:
    """Runs the check once for each launcher and case, with that job as `job`."""
    parameters = [
        pytest.param(
            LaunchedCase(Launcher.SBATCH, case, True)
            if launcher == SLURMRESTD
            else LaunchedCase(Launcher(launcher), case),
            id=f"{launcher}-{name}",
            marks=pytest.mark.smoke if name in smoke else (),
        )
        for name, case in named.items()
        for launcher in launchers
    ]
    return pytest.mark.parametrize("job", parameters, indirect=True)


def scenario(*, jobs: int, launchers: Sequence[str] = LAUNCHERS) -> Callable[[Check], Check]:
    """Makes a check that sends its jobs through `bench`, once for each launcher. `jobs` is the most, for --plan."""

    names = [Launcher(launcher).value for launcher in launchers]

    def decorate(check: Check) -> Check:
        for mark in (pytest.mark.scenario(jobs), pytest.mark.parametrize("bench", names, indirect=True)):
            mark(check)
        return check

    return decorate


def history(*stages: str) -> Callable[[Returning], Returning]:
    """Makes a check that returns a list of operations, for each `stage`: SITE, or features as in "typed+shards"."""
    for stage in (stage for stage in stages if stage != SITE):
        features_in(stage)  # raises for a misspelt feature

    def decorate(check: Returning) -> Returning:
        for mark in (pytest.mark.history, pytest.mark.parametrize("stage", stages or [SITE], indirect=True)):
            mark(check)
        return check

    return decorate


def assert_all(claims: Iterable[Claim], untested: str = "") -> None:
    """For the findings of the sweep and the inventory: fails with each, so that its node is named and can be waived."""
    if broken := [claim for claim in claims if not claim.held]:
        raise BrokenClaims(broken, untested)
    if untested:
        raise NoEvidence(untested)


def assert_value(subject: str, expected: object, actual: object, said: str = "") -> None:
    """As `assert actual == expected`, in a form that a known defect can name. `said` is Slurm's message, if any."""
    assert_all([Claim(actual == expected, expected, actual, "", Code.STATED_VALUE, {"subject": subject}, said)])


def require_judged(job: Job, rule_id: str, otherwise: str) -> None:
    """Makes the check not applicable where a rule that it needs, such as "tres.billing", says nothing of the job."""
    if not any(True for _ in RULES[rule_id].claims(job)):
        raise NotApplicable(otherwise)


def _need_of(feature: Feature) -> Need:
    return Need(f"it needs {feature.description}, from Slurm {feature.since}", lambda scope: scope.cluster.has(feature))


CONS_TRES = Need("the cluster does not use select/cons_tres", lambda scope: scope.cluster.settings.schedules_gpus)
MEMORY_TRACKED = Need(
    "memory is not tracked: SelectTypeParameters has no _Memory",
    lambda scope: scope.cluster.tracks_memory(scope.partition),
)
WHOLE_CLUSTER = Need("it needs whole nodes or an idle cluster; pass --whole-cluster", lambda scope: scope.whole_cluster)
SANDBOX = Need("it runs only in the sandbox", lambda scope: scope.sandbox)
SHARED_NODES = Need(
    "the partition gives every job whole nodes", lambda scope: scope.partition.over_subscribe != "exclusive"
)
ACCOUNTING = Need("the cluster has no accounting database", lambda scope: scope.cluster.settings.accounting)
GPUS_ACCOUNTED = Need(
    "AccountingStorageTRES lacks gres/gpu",
    lambda scope: "gres/gpu" in scope.cluster.settings.accounting_storage_tres.split(","),
)
DEVICES_CONSTRAINED = Need(
    "the controller's cgroup.conf does not constrain devices", lambda scope: scope.cluster.settings.constrain_devices
)
MEMORY_CONSTRAINED = Need(
    "the controller's cgroup.conf does not constrain memory", lambda scope: scope.cluster.settings.constrain_ram_space
)

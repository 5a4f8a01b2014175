"""All that a file of checks imports."""

from grescheck.errors import NoEvidence, NotApplicable, TurnedAway
from grescheck.model.gres import count_of
from grescheck.model.release import Feature
from grescheck.model.request import Request
from grescheck.model.states import Ending, JobState, Launcher
from grescheck.model.submission import Submission, heterogeneous, with_steps
from grescheck.model.units import Size
from grescheck.plugin.declarations import (
    ACCOUNTING,
    DEVICES_CONSTRAINED,
    EITHER,
    GPUS_ACCOUNTED,
    MEMORY_CONSTRAINED,
    MEMORY_TRACKED,
    REFUSAL,
    SANDBOX,
    SHARED_NODES,
    WHOLE_CLUSTER,
    Need,
    assert_all,
    assert_value,
    cases,
    covers,
    expects,
    history,
    needs,
    require_judged,
    scenario,
    since,
    spec,
)
from grescheck.sandbox.features import SITE

__all__ = [
    "ACCOUNTING",
    "DEVICES_CONSTRAINED",
    "EITHER",
    "GPUS_ACCOUNTED",
    "MEMORY_CONSTRAINED",
    "MEMORY_TRACKED",
    "REFUSAL",
    "SANDBOX",
    "SHARED_NODES",
    "SITE",
    "WHOLE_CLUSTER",
    "Ending",
    "Feature",
    "JobState",
    "Launcher",
    "Need",
    "NoEvidence",
    "NotApplicable",
    "Request",
    "Size",
    "Submission",
    "TurnedAway",
    "assert_all",
    "assert_value",
    "cases",
    "count_of",
    "covers",
    "expects",
    "heterogeneous",
    "history",
    "needs",
    "require_judged",
    "scenario",
    "since",
    "spec",
    "with_steps",
]

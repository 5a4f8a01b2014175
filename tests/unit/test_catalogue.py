"""The suite's breadth, and the documents that are made from it. UPDATE_DOCS=1 rewrites those."""

import collections
import importlib.util
import inspect
import itertools
import os
import re

import pytest
from broken_sites import BROKEN_SITES
from capture_defects import FOR_REPORTS, NEWEST, OF_JOBS, captured
from capture_transcripts import WANTED, commands_for, transcripts
from defect_reports import reports
from msgspec.structs import replace
from reference import reference, table, undescribed
from support import LAYOUTS, RELEASES_RUN, ROOT

from grescheck.checks import __all__ as EXPORTS
from grescheck.defects.fixes import has_fix, slurm_fixes
from grescheck.defects.shipped import defect_list, known_defects
from grescheck.errors import NotApplicable
from grescheck.model.release import Release
from grescheck.model.request import Request
from grescheck.model.scope import Scope
from grescheck.model.submission import as_submission
from grescheck.rules.admission import contradiction
from grescheck.rules.judge import all_rules
from grescheck.sandbox.layouts import load_layout

OPTIONS = """gpus gpus_per_node gpus_per_socket gpus_per_task gres tres_per_task ntasks_per_gpu cpus_per_task
cpus_per_gpu threads_per_core hint mem mem_per_cpu mem_per_gpu nodes ntasks ntasks_per_node sockets_per_node
exclusive overcommit nodelist""".split()
# Beside the contradictions that the rules know: pairs that say the same thing twice, or that the manual sets apart.
APART = [
    ("gpus_per_task", "tres_per_task"),
    ("ntasks_per_gpu", "tres_per_task"),
    ("ntasks_per_gpu", "overcommit"),
    ("ntasks_per_node", "overcommit"),
    ("hint", "threads_per_core"),
    ("hint", "sockets_per_node"),
    ("hint", "gpus_per_socket"),
]


def checks():
    """Each check's file, function and markers."""
    for path in sorted((ROOT / "slurm_tests").glob("test_*.py")):
        spec = importlib.util.spec_from_file_location(f"suite_{path.stem}", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        shared = getattr(module, "pytestmark", [])
        for name, function in vars(module).items():
            if name.startswith("test_"):
                yield (
                    module,
                    function,
                    [*getattr(function, "pytestmark", []), *(shared if isinstance(shared, list) else [shared])],
                )


def parameters(markers, name):
    return [
        each for marker in markers if marker.name == "parametrize" and marker.args[0] == name for each in marker.args[1]
    ]


def submissions(layout):
    cluster = replace(load_layout(layout), version="24.11.5")
    scope = Scope(cluster, cluster.partition(None), sandbox=True, whole_cluster=True)
    for _, _, markers in checks():
        for launched in (each.values[0] for each in parameters(markers, "job")):
            try:
                job = launched.case(scope) if callable(launched.case) else launched.case
            except NotApplicable:
                continue
            yield as_submission(job).but(launcher=launched.launcher)


def test_at_least_300_distinct_pairs_of_launcher_and_request():
    assert len({(each.launcher, each.requests) for each in submissions("mixed")}) >= 300


def test_every_two_options_that_may_be_combined_meet():
    cluster = replace(load_layout("mixed"), version="24.11.5")
    requests = [request for layout in LAYOUTS for each in submissions(layout) for request in each.requests]
    met = {
        frozenset(pair)
        for request in requests
        if not contradiction(request, cluster)
        for pair in itertools.combinations(request.given(), 2)
    }
    values = {"gres": "gpu:1", "tres_per_task": "gres/gpu:1"}
    wanted = {
        frozenset(pair)
        for pair in itertools.combinations(OPTIONS, 2)
        if not contradiction(
            Request(**{"sockets_per_node": 1, **{name: values.get(name, 1) for name in pair}}), cluster
        )
    }
    assert sorted(map(sorted, wanted - met - set(map(frozenset, APART)))) == []


def test_every_check_states_a_promise_and_its_source():
    for _, function, markers in checks():
        assert inspect.getdoc(function).endswith("."), function
        assert "spec" in [marker.name for marker in markers], function


def test_no_two_checks_share_a_name():
    names = [function.__name__ for _, function, _ in checks()]  # waivers go by these
    assert sorted(names) == sorted(set(names))


def test_the_reference_names_and_describes_every_public_member():
    assert undescribed() == []
    assert set(EXPORTS) <= set(re.findall(r"`(\w+)[`(]", reference()))


def covering():
    """The checks that name each fix, as `name` or `name[case]`."""
    found = collections.defaultdict(list)
    for _, function, markers in checks():
        for marker in (marker for marker in markers if marker.name == "covers"):
            case = marker.kwargs["case"]
            assert not case or case in case_names(markers), (function.__name__, case)
            for fix in marker.args:
                found[fix].append(f"{function.__name__}[{case}]" if case else function.__name__)
    return found


def case_names(markers):
    for marker in (marker for marker in markers if marker.name == "parametrize"):
        ids = marker.kwargs.get("ids") or [getattr(each, "id", each) for each in marker.args[1]]
        yield from (part for each in ids for part in str(each).split("-"))


def test_checks_and_defects_name_only_listed_fixes():
    listed = [fix.id for fix in slurm_fixes()]
    assert len(listed) == len(set(listed))
    assert {*covering(), *(each.fix for each in known_defects() if each.fix)} - set(listed) == set()


def test_each_fix_has_a_check_or_says_what_one_would_need():
    covered = covering()
    assert [fix.id for fix in slurm_fixes() if (fix.id in covered) == bool(fix.needs)] == []


def test_a_check_was_seen_to_fail_only_without_its_fix():
    covered = covering()
    for fix in (fix for fix in slurm_fixes() if fix.seen):
        assert fix.id in covered
        assert fix.seen.endswith(" without the fix") or not has_fix(fix.seen, fix.id), fix.id


def test_each_defect_of_the_newest_release_has_a_job_for_its_report():
    assert [each.defect for each in captured(FOR_REPORTS)] == [each.id for each in OF_JOBS if each.is_in(NEWEST)]


def test_each_other_defect_has_the_output_of_its_present_commands():
    stored = transcripts()
    assert {name: each.commands for name, each in stored.items()} == {each.id: commands_for(each) for each in WANTED}
    assert [each.id for each in WANTED if each.history and not stored[each.id].findings] == []


KINDS_OF_FIXES = {
    "request": "one request, on an idle cluster",
    "steps": "steps inside a job",
    "used": "a partly used node",
    "restart": "a reconfigure or restart",
    "update": "a requeue or update",
    "reservations": "reservations",
    "limits": "limits and accounting",
    "affinity": "`Cores=`, threads or CR_ flags",
    "shares": "shards or MPS",
    "configuration": "other configuration",
    "hardware": "hardware or a vendor's library",
    "json": "REST or JSON",
}


def fixes():
    covered, listed = covering(), slurm_fixes()
    seen = {fix.id: fix.seen for fix in listed if fix.seen}
    seen |= {each.fix: f"known defect `{each.id}`" for each in known_defects() if each.fix in covered}
    counts = [
        [title, str(len(ids)), str(len(ids & covered.keys())), str(len(ids & seen.keys()))]
        for title, ids in (
            *((title, {fix.id for fix in listed if fix.kind == kind}) for kind, title in KINDS_OF_FIXES.items()),
            ("**all**", {fix.id for fix in listed}),
        )
    ]
    with_checks = [
        [f"`{fix.id}`", fix.bug, ", ".join(f"`{name}`" for name in covered[fix.id]), seen.get(fix.id, "no")]
        for fix in listed
        if fix.id in covered
    ]
    without = [[f"`{fix.id}`", fix.bug, fix.needs] for fix in listed if fix.id not in covered]
    return (
        "\n## Slurm's fixes\n\n"
        "These are the fixes to GRES and TRES in Slurm's changelogs from 23.02.0 to 26.05.3. An id starts with the\n"
        "version that has the fix. A fix counts if a check sends its trigger on a shipped layout, and asserts the\n"
        "result. The choice of fixes, their classes and the match with each check are model-labelled.\n\n"
        "A check was seen to fail if it failed as the fix describes, on an earlier release or with the fix taken out.\n"
        "That match is model-labelled too. The other checks may miss their bug. Where the manual promises nothing\n"
        "before a fix, the check is not applicable there, and we lifted that condition to see it fail.\n\n"
        f"{table(['To show the bug, it takes', 'Fixes', 'With a check', 'Seen to fail'], counts)}"
        f"\n### With a check\n\n{table(['Fix', 'The bug', 'Checks', 'Seen to fail'], with_checks)}"
        f"\n### Without a check\n\n{table(['Fix', 'The bug', 'A check would need'], without)}"
    )


def catalogue():
    text = "## Rules\n\n" + table(
        ["Rule", "Promise", "Source"], [[f"`{rule.id}`", rule.promise, rule.source] for rule in all_rules()]
    )
    for module, group in itertools.groupby(checks(), key=lambda check: check[0]):
        rows = []
        for _, function, markers in group:
            ids = [each.id.partition("-") for each in parameters(markers, "job")]
            launchers = dict.fromkeys([launcher for launcher, _, _ in ids] or parameters(markers, "bench"))
            cases = dict.fromkeys(case for _, _, case in ids) or parameters(markers, "stage")
            rows.append([f"`{function.__name__}`", inspect.getdoc(function), ", ".join(launchers), ", ".join(cases)])
        title = module.__name__.removeprefix("suite_")
        text += (
            f"\n## {title}.py\n\n{module.__doc__.splitlines()[0]}\n\n"
            f"{table(['Check', 'Promise', 'Launchers', 'Cases'], rows)}"
        )
    return text + fixes()


def defects():
    rows = [
        [
            f"`{each.id}`: {each.title}",
            each.manual,
            *("x" if each.is_in(Release.parse(release)) else "" for release in RELEASES_RUN),
            f"{each.layout}: `{each.reproducer}`",
            each.workaround,
        ]
        for each in known_defects()
    ]
    inferred = "".join(f"- `{each.id}`: {each.inferred}\n" for each in known_defects() if each.inferred)
    text = table(["Defect", "What the manual promises", *RELEASES_RUN, "Layout and request", "Workaround"], rows)
    if inferred:
        text += f"\nInferred, not run:\n\n{inferred}"
    text += f"\n## Reports of the defects in {NEWEST}\n\nEach can be sent to SchedMD as it is.\n\n{reports()}"
    earlier = [[f"`{name}`", f"Now part of `{each.id}`."] for each in known_defects() for name in each.formerly]
    earlier += [[f"`{each.id}`", f"No defect. {each.why}"] for each in defect_list().withdrawn]
    return f"{text}\n## Ids that older runs may name\n\n{table(['Id', 'What it is'], sorted(earlier))}"


def faults():
    rows = [[f"`{site.name}`", site.fault, "1", f"`{site.culprit}`"] for site in BROKEN_SITES]
    rows += [
        [f"`{path.stem}`", path.read_text().splitlines()[0][2:], "0", ""]
        for path in sorted((ROOT / "fixtures/unusual").glob("*.toml"))
    ]
    return table(["Site", "What is special", "Exit code", "The result names"], rows)


@pytest.mark.parametrize(
    ("page", "make"),
    [("catalogue.md", catalogue), ("defects.md", defects), ("broken-sites.md", faults), ("reference.md", reference)],
)
def test_a_generated_page_is_current(page, make):
    path, mark = (
        ROOT / "docs" / page,
        "<!-- What follows is generated: UPDATE_DOCS=1 scripts/test tests/unit -k generated_page -->\n",
    )
    current = f"{path.read_text().partition(mark)[0]}{mark}\n{make()}"
    if os.environ.get("UPDATE_DOCS"):
        path.write_text(current)
    assert path.read_text() == current

"""JUnit XML. An inconclusive check is an error there, so that no CI system shows it as green."""

from __future__ import annotations

from collections.abc import Mapping
from xml.etree import ElementTree

from grescheck.errors import ExitCode
from grescheck.results.record import Result, Run, Verdict
from grescheck.results.text import describe, headline, printable

_TAGS = {
    Verdict.FAIL: "failure",
    Verdict.INCONCLUSIVE: "error",
    Verdict.KNOWN: "skipped",
    Verdict.NOT_APPLICABLE: "skipped",
}


def junit(runs: Mapping[str, Run]) -> bytes:
    """A test suite for each run, by its name."""
    root = ElementTree.Element("testsuites", name="grescheck")
    for name, run in runs.items():
        results = list(run.results)
        if run.exit_code != ExitCode.OK and not any(
            _TAGS.get(each.verdict) in ("failure", "error") for each in results
        ):
            reason = "; ".join([headline(run), *run.notes])
            results.append(Result(id="run::ended_well", verdict=Verdict.INCONCLUSIVE, reason=reason))
        tags = [_TAGS.get(result.verdict) for result in results]
        counts = {
            "tests": len(tags),
            "failures": tags.count("failure"),
            "errors": tags.count("error"),
            "skipped": tags.count("skipped"),
        }
        attributes = {
            key: str(value) for key, value in {**counts, "time": run.seconds, "timestamp": run.started}.items()
        }
        suite = ElementTree.SubElement(root, "testsuite", attributes, name=printable(name))
        ElementTree.SubElement(
            ElementTree.SubElement(suite, "properties"), "property", name="target", value=printable(run.target)
        )
        for result, tag in zip(results, tags):
            file, _, check = result.id.rpartition("::")
            group = file.removesuffix(".py").replace("/", ".")
            if len(runs) > 1:
                group = f"{name}.{group}"
            case = ElementTree.SubElement(suite, "testcase", classname=printable(group), name=printable(check))
            if tag:
                message = result.reason or "; ".join(dict.fromkeys(finding.promise for finding in result.findings))
                detail = ElementTree.SubElement(case, tag, type=result.verdict.value, message=printable(message))
                detail.text = describe(result)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))

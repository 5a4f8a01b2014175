"""Renders the HTML report, and a comparison in each of its formats."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import sys
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

import jinja2
import msgspec

from grescheck.files import COMPARISON_FORMS
from grescheck.model import hostlist
from grescheck.model.plural import counted
from grescheck.results import gpu_changes, node_map, text
from grescheck.results.compare import Comparison, Kind
from grescheck.results.headings import heading
from grescheck.results.history import Past
from grescheck.results.proof_map import AGES
from grescheck.results.record import FILE_NAME, Run, Verdict
from grescheck.results.timeline import outcome
from grescheck.results.trend import Trend

_NODES_PER_BLOCK = 100


def report(run: Run) -> str:
    tiles = node_map.tiles(run)
    nodes = iter(tiles)
    blocks = list(iter(lambda: list(itertools.islice(nodes, _NODES_PER_BLOCK)), []))
    excused = {excuse.id: [] for excuse in run.excuses}  # type: dict[str, list[object]]
    for result in run.results:
        for name in {finding.excused_by for finding in result.findings} & excused.keys():
            excused[name].append(result)
    return render(
        "report.html",
        run=run,
        tiles=tiles,
        blocks=blocks,
        node_map=node_map,
        notable=[row for tile in tiles for row in tile.gpus if row.needs_attention],
        has_details=any(node.details or node.earlier for node in run.coverage),
        excused=excused,
        Verdict=Verdict,
        fold=hostlist.fold,
        heading=heading,
    )


def comparison(compared: Comparison, form: str) -> str:
    """As text, markdown, json or html."""
    if form == "json":
        return msgspec.json.format(msgspec.json.encode(compared)).decode() + "\n"
    kinds = [kind for kind in compared.counts() if kind is not Kind.UNCHANGED]
    return render(f"comparison.{COMPARISON_FORMS[form]}", compared=compared, kinds=kinds, gpu_changes=gpu_changes)


def trend(shown: Trend, form: str) -> str:
    """As html or txt."""

    @functools.cache
    def link(run: Past) -> str:
        report = run.file.with_name("report.html")
        file = report if run.file.name == FILE_NAME and report.is_file() else run.file
        return f"./{urllib.parse.quote(bytes(file.relative_to(shown.folder)))}"

    return render(f"trend.{form}", trend=shown, ages=AGES, outcome=outcome, link=link, Verdict=Verdict)


def _days(runs: Sequence[Past]) -> str:
    return " to ".join(dict.fromkeys(f"{run.started:%Y-%m-%d}" for run in (runs[0], runs[-1])))


def render(template: str, **values: object) -> str:
    return text.printable(_environment().get_template(template).render(text=text, counted=counted, **values))


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Kept beside Python's own bytecode, on the same terms. Compiling the report takes longer than rendering it."""

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        if not sys.dont_write_bytecode:
            with contextlib.suppress(OSError):
                super().dump_bytecode(bucket)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        bytecode_cache=_CompiledTemplates(str(Path(__file__).with_name("__pycache__"))),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["md"] = lambda value: re.sub(r"([\\`*_\[\]<>|&~#!])", r"\\\1", " ".join(str(value).split()))
    environment.filters["days"] = _days
    environment.filters["minute"] = lambda run: f"{run.started:%Y-%m-%d %H:%M}"
    return environment

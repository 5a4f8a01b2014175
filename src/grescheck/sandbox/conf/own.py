"""A layout that has a site's own lines, and what a given Slurm makes of them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.model.release import Release
from grescheck.model.site import Site
from grescheck.sandbox.conf import keys
from grescheck.sandbox.conf.folder import Use
from grescheck.sandbox.conf.gres import FILE_KEYS, Entry
from grescheck.sandbox.conf.values import as_line

Values = dict[str, str]
_OF_ANY_SANDBOX = re.compile("Domain socket directory|hwloc_topo_load|differs from hardware")


@dataclass(frozen=True, eq=False)
class OwnLines:
    """Only kept keys, for the nodes that the twin has."""

    source: str  # the value of --layout
    general: Values
    nodes: dict[str, Values]
    partitions: list[Values]  # with the DEFAULT lines in their places
    gres: dict[str, tuple[Entry, ...]]
    files: dict[str, str]  # further files beside slurm.conf, by name
    uses: list[Use]  # of every key, kept or not

    def general_for(self, release: Release) -> Values:
        known = _known(self.general, keys.GENERAL, release)
        return {key: _successor(value, release) or value for key, value in known.items()}

    def node_for(self, name: str, release: Release) -> Values:
        return _known(self.nodes[name], keys.NODE, release)

    def partition_lines(self, release: Release) -> list[str]:
        return [as_line(_known(values, keys.PARTITION, release)) for values in self.partitions]

    def gres_lines(self, devices: Path) -> Iterator[str]:
        for node, entries in self.gres.items():
            for entry in entries:
                files = {key: entry[key].split(",") for key in FILE_KEYS if key in entry}
                paths = {key: ",".join(f"{devices}/{name}" for name in names) for key, names in files.items()}
                yield as_line({"NodeName": node, **entry, **paths})

    def refusals(self, release: Release) -> list[str]:
        """Why that Slurm would not start with the site's files. The twin leaves these keys out, and starts."""
        found: dict[tuple[str, str], str] = {}
        for use in self.uses:
            if problem := _problem(use, release):
                found.setdefault((use.place, use.setting.key), f"{use.setting.where}: {problem}")
        return list(found.values())

    def failure_to_start(self, version: str, said: str) -> UsageError:
        """Slurm's words are about the twin's files, so this adds the site's lines that they mention."""
        problems = _last_words(said)
        words = set(_words(" ".join(problems)))
        mentioned: dict[str, dict[str, int]] = defaultdict(dict)  # by line, its keys and how much of each
        for setting in (use.setting for use in self.uses if use.key and use.key.fate == keys.KEPT):
            if count := len(words.intersection(_words(f"{setting.key} {setting.value}"))):
                mentioned[setting.where][setting.key] = count
        most = max((sum(counts.values()) for counts in mentioned.values()), default=0)
        places = [f"see {where}: {', '.join(each)}" for where, each in mentioned.items() if sum(each.values()) == most]
        title = f"--layout {self.source}: Slurm {version} does not start with these files"
        return UsageError("\n  ".join([title, *problems, *places[:5]]))


class SiteTwin(Site, frozen=True, kw_only=True, dict=True):
    """Its fields describe the same nodes and partitions as `own`, but only `own` is given to Slurm."""

    own: OwnLines


def own_lines(layout: Site) -> OwnLines | None:
    return layout.own if isinstance(layout, SiteTwin) else None


def _known(values: Values, table: dict[str, keys.Key], release: Release) -> Values:
    return {name: value for name, value in values.items() if table[name.lower()].is_in(release)}


def _successor(plugin: str, release: Release) -> str:
    gone, successor = keys.REMOVED_PLUGINS.get(plugin, (release, ""))
    return successor if release >= gone else ""


def _problem(use: Use, release: Release) -> str:
    key, name = use.key, use.setting.key
    if not key:  # a release that is newer than our list may have it
        guess = f"; did you mean {use.guess}?" if use.guess else ""
        return f"it has no key {name}{guess}" if release <= keys.NEWEST else ""
    if name == "FastSchedule" and use.setting.value != "1":  # Slurm only warns of a 1
        return "FastSchedule has been removed"
    plugin = use.setting.value
    if plugin in keys.REMOVED_PLUGINS and release >= (gone := keys.REMOVED_PLUGINS[plugin][0]):
        instead = _successor(plugin, release)
        return f"{plugin} was removed in {gone}" + (f"; the twin has {instead}" if instead else "")
    if key.is_in(release):
        return ""
    return f"{name} came with {key.since}" if release < key.since else f"{name} was removed in {key.gone}"


def _last_words(said: str) -> list[str]:
    """Of the first daemon that gave up. Each line starts with the name of its log, or of a command."""
    found = re.findall(r"^(\S+): .*?\b((?:error|fatal): .*)", said, re.MULTILINE)
    source = next((log for log, text in found if text.startswith("fatal")), None)
    lines = [text for log, text in found if source in (log, None) and not _OF_ANY_SANDBOX.search(text)]
    return list(dict.fromkeys(lines))[-5:] or said.splitlines()[-5:]


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z][\w/.-]+\w", text.lower())

"""Sorts the lines of a site's files by what they describe, and vets each against the list of keys."""

from __future__ import annotations

import dataclasses
import difflib
import re
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.model import hostlist
from grescheck.model.range_budget import MAX_IN_ALL_RANGES
from grescheck.sandbox.conf import keys
from grescheck.sandbox.conf.keys import Key
from grescheck.sandbox.conf.lines import Line, Reader, Setting, head

SLURM_CONF = "slurm.conf"
_A_LINE_OF_SLURM_CONF = rb"(?im)^\s*(?:(?:NodeName|PartitionName|ClusterName|SlurmctldHost)\s*=|Include\s+[^=\s])"
_LISTS_OF_NAMES = ("NodeName", "Nodes", "DownNodes", "Switches", "File", "MultipleFiles")
_PLAIN_VALUE = re.compile(r"[ !$-\[\]-~]*")  # printable, and without " # \


@dataclasses.dataclass(frozen=True)
class Use:
    """A setting, and what we know of its key."""

    setting: Setting
    key: Key | None
    place: str  # such as "partition", or empty for a line of its own in slurm.conf
    guess: str = ""  # what may be meant by an unknown key


def is_a_configuration(path: Path) -> bool:
    """And not a site file. Either may have any name."""
    if path.is_dir() or path.name == SLURM_CONF:
        return True
    if path.suffix == ".toml" or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(2**20).replace(b"\0", b"")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    return not re.search(rb"(?m)^\s*\[\[", start) and bool(
        ".conf" in path.name or re.search(_A_LINE_OF_SLURM_CONF, start)
    )


class Folder:
    """Keys have their usual spelling here. A line has its unknown keys too, as they were typed."""

    def __init__(self, path: Path) -> None:
        self.slurm_conf = path / SLURM_CONF if path.is_dir() else path
        if not self.slurm_conf.exists():
            raise UsageError(f"there is no {SLURM_CONF} in this folder")
        self.path = self.slurm_conf.parent
        self.reader = Reader(self.path)
        self.uses: list[Use] = []
        self.general: Line = {}  # of a repeated key, the last counts
        self.records: dict[str, list[Line]] = {kind: [] for kind in keys.RECORDS_OF_SLURM_CONF}
        self._names = 0
        for settings in self.reader.statements(self.slurm_conf):
            kind = settings[0].key.lower()
            if table := keys.RECORDS_OF_SLURM_CONF.get(kind):
                self.records[kind].append(self._line(settings, table, kind.removesuffix("name")))
            else:
                self.general.update(self._line(_alone(settings, keys.GENERAL), keys.GENERAL, ""))
        self.gres = [self._line(each, keys.GRES, "gres.conf") for each in self._statements("gres.conf")]
        self.topology = [self._line(each, keys.TOPOLOGY, "topology.conf") for each in self._statements("topology.conf")]
        self.cgroup: Line = {}
        for settings in self._statements("cgroup.conf"):
            self.cgroup.update(self._line(_alone(settings, keys.CGROUP), keys.CGROUP, "cgroup.conf"))

    def with_defaults(self, kind: str) -> list[Line]:
        """Its NodeName or PartitionName lines, each with what the DEFAULT lines before it say."""
        defaults: Line = {}
        lines = []
        for line in self.records[kind]:
            first = head(line)
            merged = {first.key: first, **defaults, **line}
            if first.value.upper() == "DEFAULT":
                defaults = merged
            else:
                lines.append(merged)
        return lines

    def count_names(self, setting: Setting, count: int) -> None:
        self._names += count
        if self._names > MAX_IN_ALL_RANGES:
            raise setting.error(f"the files' ranges add up to more than the limit of {MAX_IN_ALL_RANGES:,}")

    def _statements(self, name: str) -> list[list[Setting]]:
        return list(self.reader.statements(self.path / name)) if (self.path / name).exists() else []

    def _line(self, settings: list[Setting], table: dict[str, Key], place: str) -> Line:
        line = {}
        for setting in settings:
            key, guess = table.get(setting.key.lower()), ""
            if key:
                setting = dataclasses.replace(setting, key=key.name)
            elif len(self.uses) < 5000:  # guessing is slow
                guess = "".join(
                    table[each].name for each in difflib.get_close_matches(setting.key.lower(), table, 1, 0.8)
                )
            if key and key.fate == keys.KEPT and not _PLAIN_VALUE.fullmatch(setting.value.replace("\t", " ")):
                raise setting.error("a twin takes only printable ASCII here, without a quote, # or backslash")
            if setting.key in _LISTS_OF_NAMES:
                self.count_names(setting, hostlist.size(setting.value))
            self.uses.append(Use(setting, key, place, guess))
            line[setting.key] = setting
        return line


def _alone(settings: list[Setting], table: dict[str, Key]) -> list[Setting]:
    """The rest of a line that starts with an unknown key, or that describes something which a twin lacks, is left."""
    first = settings[0].key.lower()
    if settings[1:] and first in table and first not in ("frontendname", "poweraction"):
        raise settings[0].error("Slurm takes nothing else on this line; put each setting on a line of its own")
    return settings[:1]

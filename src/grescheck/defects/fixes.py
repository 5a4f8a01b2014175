"""The fixes to GRES in Slurm's changelogs, which checks and known defects name."""

from __future__ import annotations

import functools
from typing import Annotated

from msgspec import Meta, Struct

from grescheck.files import read_text, suite_folder
from grescheck.model import tomlform
from grescheck.model.release import is_from

FORMAT = 1
FixId = Annotated[str, Meta(pattern=r"\A\d\d\.\d\d\.\d+-[a-z0-9-]+\Z")]


class Fix(Struct, frozen=True, kw_only=True):
    id: FixId
    kind: str  # what it takes to show the bug
    bug: str
    needs: str = ""  # what a check would need, while there is none
    seen: str = ""  # a Slurm on which its check failed, if no known defect says so


class _Fixes(Struct, frozen=True):
    fixes: tuple[Fix, ...] = ()


def version_of(fix_id: str) -> str:
    return fix_id.partition("-")[0]


def has_fix(version: str, fix_id: str) -> bool:
    return is_from(version, version_of(fix_id))


@functools.cache
def slurm_fixes() -> tuple[Fix, ...]:
    path = suite_folder() / "config/slurm-fixes.toml"
    return tomlform.decode(read_text(path), _Fixes, str(path), FORMAT).fixes

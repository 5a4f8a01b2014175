"""A matrix file: releases x layouts x occupancies x selections."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct

from grescheck.errors import UsageError
from grescheck.model import tomlform
from grescheck.model.forms import Name

FORMAT = 1
MAX_CELLS = 1000


class Selection(Struct, frozen=True, kw_only=True):
    name: Name
    keyword: str = ""  # pytest's -k
    markers: str = ""  # pytest's -m


class Matrix(Struct, frozen=True, kw_only=True):
    releases: tuple[str, ...]
    layouts: tuple[str, ...] = ("mixed",)
    occupancies: tuple[Name, ...] = ()  # patterns; without any, each layout has its own
    selections: tuple[Selection, ...] = (Selection(name="all"),)
    repeat: Annotated[int, Meta(ge=1, le=1000)] = 1
    cell_timeout: Annotated[float, Meta(gt=0, le=10**7)] = 1800  # seconds
    strict: bool = False


@dataclass(frozen=True)
class Cell:
    release: str
    layout: str
    selection: Selection
    occupancy: str = ""

    @property
    def name(self) -> str:
        """Also its folder's."""
        layout = self.layout.removesuffix("/slurm.conf").removesuffix(".toml")
        parts = [path.rstrip("/").rpartition("/")[2] for path in (self.release, layout)]
        return re.sub(r"[^\w.+-]", "_", "-".join([*parts, *filter(None, [self.occupancy]), self.selection.name]))


def parse_matrix(text: str, source: str) -> tuple[Matrix, list[Cell]]:
    matrix = tomlform.decode(text, Matrix, source, FORMAT)
    axes = {"releases": matrix.releases, "layouts": matrix.layouts, "selections": matrix.selections}
    for key, entries in axes.items():
        if not entries or not all(entries):
            raise UsageError(f"{source}: {key}: there must be at least one, and none may be empty")
    occupancies = matrix.occupancies or ("",)
    if len(matrix.releases) * len(matrix.layouts) * len(matrix.selections) * len(occupancies) > MAX_CELLS:
        raise UsageError(f"{source}: more than the limit of {MAX_CELLS:,} cells")
    cells = [
        Cell(*entries) for entries in itertools.product(matrix.releases, matrix.layouts, matrix.selections, occupancies)
    ]
    names = [cell.name for cell in cells]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"{source}: two cells would both be called {repeated}")
    return matrix, cells

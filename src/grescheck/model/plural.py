"""Nouns that agree with their numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence

_NOUNS = "GPU|CPU|task|node|holder|component|index|time"
# A number, the words between it and its noun, the noun, and the plural's ending.
_OPEN_PLURAL = re.compile(rf"\b(\d+)((?: [A-Za-z][\w-]*){{0,2}}? (?:{_NOUNS}))\((e?s)\)")


def counted(number: int, noun: str) -> str:
    """`1 GPU`, or `2,000 GPUs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def joined(items: Sequence[str]) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def with_plurals(text: str) -> str:
    """Settles each `(s)` of a template, or of a stored record, by the number before it."""
    settled = _OPEN_PLURAL.sub(lambda match: match[1] + match[2] + ("" if match[1] == "1" else match[3]), text)
    return settled.replace("for each of 1 ", "for 1 ")

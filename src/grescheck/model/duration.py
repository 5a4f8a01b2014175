"""Lengths of time as people type them, such as `7d` or `1d12h`."""

from __future__ import annotations

import re

_SECONDS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,12}(?:\.\d{1,9})?) ?(w(?:eeks?)?|d(?:ays?)?|h(?:ours?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) ?"
_MOST_DAYS = 3660


def parse_duration(text: str) -> float:
    """In seconds. A bare number is refused, since Slurm would take it for minutes and a reader for days."""
    typed = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART}){{1,5}}", typed, re.ASCII):
        raise ValueError(f"{text[:60]!r} is not a length of time such as 7d, 36h or 90m")
    seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(_PART, typed))
    if not 0 < seconds <= _MOST_DAYS * 86400:
        raise ValueError(f"{text!r} must be more than 0, and at most {_MOST_DAYS} days")
    return seconds

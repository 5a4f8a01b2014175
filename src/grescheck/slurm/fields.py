"""The Key=Value lines that scontrol prints."""

from __future__ import annotations

import itertools
import re

from grescheck.errors import NotUnderstood


def records(text: str, first_key: str) -> list[str]:
    """A record starts in the first column, at the top or after an empty line."""
    start = re.search(rf"^{first_key}=", text, re.MULTILINE)
    if not start:
        raise NotUnderstood(f"scontrol's output, which has no {first_key}=", text)
    return [record.rstrip() for record in re.split(rf"\n\s*\n(?={first_key}=)", text[start.start() :])]


def pairs(line: str) -> dict[str, str]:
    """For lines without free text."""
    return {key: value for key, _, value in (word.partition("=") for word in line.split())}


def fields_of(lines: list[str], free_text: tuple[str, ...], last: tuple[str, ...] = ()) -> dict[str, str]:
    """Free text is not escaped, and runs to the end of its line. Of a repeated key the first counts.

    The text of a key in `last` may have further lines, so nothing after it is read.
    """
    found: dict[str, str] = {}
    keys = [f"{key}=" for key in (*free_text, *last)]
    # The text between the fields, then each key with its text.
    pieces = re.split(rf"(?<!\S)({'|'.join(keys)})(.*)", "\n".join(lines)) if keys else ["\n".join(lines)]
    for plain, key, text in itertools.zip_longest(pieces[::3], pieces[1::3], pieces[2::3]):
        for word in plain.split():
            name, _, value = word.partition("=")
            found.setdefault(name, value)
        if key:
            found.setdefault(key[:-1], text)
            if key[:-1] in last:
                break
    return found


class understanding:  # a class, which is quicker than a generator
    """Turns a missing key or a strange value into an error that quotes the output."""

    def __init__(self, what: str, text: str) -> None:
        self._what, self._text = what, text

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyError):
            raise NotUnderstood(f"{self._what}: it has no {error.args[0]}", self._text) from error
        if isinstance(error, (ValueError, TypeError, IndexError)):
            raise NotUnderstood(f"{self._what}: {error}", self._text) from error

"""Turns the TOML that people write into typed values, or says which key is wrong and what was meant."""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Iterable
from typing import Any, Callable, TypeVar

import msgspec
from msgspec import inspect

from grescheck.errors import UsageError
from grescheck.model import hostlist
from grescheck.model.gpu_names import meant_as_gpus
from grescheck.model.gres import parse_gres
from grescheck.model.units import parse_memory, parse_minutes

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")


def decode(
    text: str, into: type[T], source: str, newest_format: int, vet: Callable[[dict[str, Any]], None] = lambda _: None
) -> T:
    """Keys match in any letter case, with or without underscores: `DefMemPerGPU` is `def_mem_per_gpu`.

    `vet` sees the table first, and may raise a ValueError.
    """
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = (
            "; the file has a no-break space or a typographic quote" if re.search("[\xa0\u2018-\u201d]", text) else ""
        )
        raise UsageError(f"{source}: not valid TOML: {error}{hint}") from error
    try:
        vet(table)
        for key in [key for key in table if _canonical(key) == "format"]:
            if str(number := table.pop(key)) not in map(str, range(1, newest_format + 1)):
                raise ValueError(f"format {number!r} is unknown; this grescheck reads up to format {newest_format}")
        return msgspec.convert(_tidy(table, inspect.type_info(into), ""), into, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{source}: {_in_plain_words(str(error))}") from error
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from error


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    choices = list(choices)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"


def _canonical(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).lower()


def _tidy(value: Any, expected: inspect.Type, path: str) -> Any:
    if isinstance(expected, inspect.Metadata):
        try:
            return _FORMS[(expected.extra or {})["form"]](value)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
    if isinstance(expected, inspect.UnionType):
        is_tagged = getattr(expected.types[0], "tag", None)  # msgspec chooses among those
        return value if is_tagged else _tidy(value, expected.types[0], path)
    if isinstance(expected, inspect.VarTupleType) and isinstance(value, list):
        return [_tidy(item, expected.item_type, f"{path}[{index}]") for index, item in enumerate(value)]
    if isinstance(expected, inspect.StructType) and isinstance(value, dict):
        return _tidy_table(value, expected, path)
    if isinstance(expected, inspect.BoolType) and isinstance(value, str):
        return {"yes": True, "no": False}.get(value.strip().lower(), value)
    return value.strip() if isinstance(value, str) else value


def _tidy_table(table: dict[str, Any], expected: inspect.StructType, path: str) -> dict[str, Any]:
    fields = {_canonical(field.name): field for field in expected.fields}
    tidied = {}
    for key, value in table.items():
        where = f"{path}.{key}".lstrip(".")
        field = fields.get(_canonical(key))
        if field is None:
            raise ValueError(f"{where}: unknown key; {suggestion(key, (each.name for each in expected.fields))}")
        if field.name in tidied:
            raise ValueError(f"{where}: {field.name} is set twice")
        tidied[field.name] = _tidy(value, field.type, where)
    return tidied


def _in_plain_words(message: str) -> str:
    problem, _, where = message.partition(" - at `$.")
    problem = re.sub(r"Expected `str` matching regex .*", "is empty, or holds a character that is not allowed", problem)
    problem = problem.replace("Object missing required field", "needs the key")
    return f"{where.rstrip('`')}: {problem}" if where else problem


def _joined(value: Any) -> str:
    """A list, or text with spaces around its commas, as one comma-separated text."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError(f"{value!r} must be text in quotes, or a list of texts")
    return re.sub(r"\s*,\s*", ",", ",".join(items).strip())


def _nodes(value: Any) -> str:
    return hostlist.normal(_joined(value))


def _gres(value: Any) -> str:
    text = re.sub(
        r"(^|,)(gpu|shard|mps)(?=[:=,(]|$)", lambda match: match[0].lower(), _joined(value), flags=re.IGNORECASE
    )
    items = parse_gres(text.replace("(s:", "(S:"))
    for item, gpus in meant_as_gpus(items).items():
        if not re.search(rf"(^|,)gres[:/]{re.escape(item.name)}([:=,(]|$)", text):
            raise ValueError(
                f"{text!r} is a node without GPUs; did you mean '{gpus}'? "
                f"If Slurm really has a GRES named {item.name}, write 'gres/{item}'"
            )
    return ",".join(map(str, items))


def _or_unlimited(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: 0 if str(value).strip().lower() in ("unlimited", "infinite") else read(value)


def _number(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def _minutes(value: Any) -> Any:
    return parse_minutes(value.strip()) if isinstance(value, str) and re.search(r"\d[:-]\d", value) else _number(value)


_FORMS: dict[str, Callable[[Any], Any]] = {
    "memory": lambda value: parse_memory(str(value)),
    "memory limit": _or_unlimited(lambda value: parse_memory(str(value))),
    "limit": _or_unlimited(_number),
    "time limit": _or_unlimited(_minutes),
    "keywords": lambda value: _joined(value).lower(),
    "options": lambda value: [value] if isinstance(value, str) else value,
    "nodes": _nodes,
    "gres": _gres,
    "list": _joined,
}

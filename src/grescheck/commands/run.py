"""`grescheck run`: pytest on the shipped suite, from any folder."""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path

import pytest

from grescheck.arguments import add_run_options
from grescheck.files import suite_folder
from grescheck.results.folder import DEFAULT_PARENT
from grescheck.sandbox.layouts import shipped_layouts

# unraisableexception is left out because it is slow: it collects all garbage several times as pytest ends.
_PLUGINS = ("grescheck.plugin.hooks", "pytest_timeout", "no:unraisableexception")
_PYTEST_FILE_OPTION = re.compile("--(junit-?xml|log-file|basetemp|baseline)")


def main(options: argparse.Namespace) -> int:
    cache = (Path.cwd() / (options.out or DEFAULT_PARENT)) / ".pytest_cache"
    return run_pytest(options, [f"--override-ini=cache_dir={cache}"])


def run_pytest(options: argparse.Namespace, further: list[str]) -> int:
    here = Path.cwd()
    ours = [*further, f"--invoked-from={here}", *_own_options(options)]
    if options.strict:
        ours.append("--strict")
    theirs = [_absolute(word, before) for before, word in zip(["", *options.pytest], options.pytest)]
    plugins = [f"-p{name}" for name in _PLUGINS]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.chdir(suite_folder())
    try:
        return pytest.main(["--config-file=pytest.ini", "--rootdir=.", *plugins, *ours, *theirs])
    finally:
        os.chdir(here)


def _own_options(options: argparse.Namespace) -> list[str]:
    """With the user's paths made absolute."""
    flags: list[str] = []
    add_run_options(lambda flag, **_: flags.append(flag))
    words = []
    for flag in flags:
        value = getattr(options, flag[2:].replace("-", "_"), None)
        is_path = flag in ("--site", "--out", "--baseline") or (flag == "--layout" and value not in shipped_layouts())
        if value and (is_path or (flag == "--slurm" and Path(value).is_dir())):
            value = Path(value).absolute() if Path(value).exists() or flag != "--layout" else value
        if isinstance(value, list):
            words += [f"{flag}={each}" for each in value]
        elif value is not None and value is not False:
            words.append(flag if value is True else f"{flag}={value}")
    return words


def _absolute(word: str, before: str) -> str:
    name, equals, value = word.partition("=")
    if equals and _PYTEST_FILE_OPTION.fullmatch(name):
        return f"{name}={Path(value).absolute()}"
    is_check_file = (
        before not in ("-k", "-m", "--deselect") and not word.startswith("-") and Path(word.partition("::")[0]).exists()
    )
    return str(Path(word).absolute()) if is_check_file or _PYTEST_FILE_OPTION.fullmatch(before) else word

"""The folder that keeps unpacked programs from one run to the next."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Callable

import platformdirs

from grescheck.errors import UsageError


def cache_folder() -> Path:
    return Path(os.environ.get("GRESCHECK_CACHE") or platformdirs.user_cache_path("grescheck")).absolute()


def filled(name: str, contents: str, fill: Callable[[Path], None]) -> Path:
    """The cached folder with these contents. If there is none, `fill` makes it, in one run at a time."""
    root = cache_folder() / f"{name}-{os.uname().machine}"
    # Programs are tied to the root's path, so a cache that was moved counts as missing. The stamp is written last.
    stamp, description = root / "complete", f"{root}\n{contents}\n"

    def is_complete() -> bool:
        return stamp.is_file() and stamp.read_text() == description

    if is_complete():
        return root
    if re.search(r"[:;$]", str(root)):
        raise UsageError(f"programs cannot run from {root}: set GRESCHECK_CACHE to a path without ':', ';' or '$'")
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        with (root.parent / f"{root.name}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                progress(f"{name}: waiting for another run that is preparing it")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_complete():
                shutil.rmtree(root, ignore_errors=True)
                try:
                    fill(root)
                except BaseException:
                    shutil.rmtree(root, ignore_errors=True)
                    raise
                stamp.write_text(description)
    except OSError as error:
        raise UsageError(f"cannot fill the cache {root.parent}: {error}; set GRESCHECK_CACHE to move it") from error
    return root


def progress(message: str) -> None:
    print(f"grescheck: {message}", file=sys.stderr, flush=True)

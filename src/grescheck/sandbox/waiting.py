"""Waits for a daemon to be ready, and quotes its logs if it never is."""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import Callable

from grescheck.errors import GrescheckError

START_TIMEOUT = 120
_HOPELESS = re.compile("fatal:|Aborting|initialization failed")
_HARMLESS = re.compile("state (save )?file|pmix", re.IGNORECASE)  # every first start says these


def wait_until(ready: Callable[[], bool], what: str, logs: Path) -> None:
    started = time.monotonic()
    while not ready():
        waited = time.monotonic() - started
        problems = _problems(logs) if waited > 1 else []
        if waited > START_TIMEOUT or any(map(_HOPELESS.search, problems)):
            raise GrescheckError("\n".join([f"the sandbox's {what} did not start", *problems[-15:]]))
        time.sleep(min(0.02 + waited / 10, 0.5))


def _problems(folder: Path) -> list[str]:
    return [
        f"{log.relative_to(folder)}: {line}"
        for log in sorted(folder.rglob("*.log"))
        for line in log.read_text(errors="replace").splitlines()
        if re.search(r"error|fatal", line, re.IGNORECASE) and not _HARMLESS.search(line)
    ]

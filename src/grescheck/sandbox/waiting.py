"""Waits for a daemon to be ready, and quotes its logs if it never is."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Callable

from grescheck.errors import GrescheckError
from grescheck.polling import poll

START_TIMEOUT = 120
# Not what a step says, after its `[12.0]`, nor the controller's "Aborting JobId": the daemon goes on after those.
_HOPELESS = re.compile(r"^(?!.* \[\d+\.\w+\] ).*(fatal:|\[ERROR\] Aborting|initialization failed)")
_HARMLESS = re.compile("state (save )?file|pmix", re.IGNORECASE)  # every first start says these


def wait_for_start(ready: Callable[[], object], what: str, logs: Path) -> None:
    # Most daemons are up within a second, and until then their logs are not worth reading.
    if poll(ready, 1):
        return
    # Once is enough: a node that has registered can show as not responding again for a moment.
    answer = poll(lambda: (ready() and "ready") or any(map(_HOPELESS.search, _problems(logs))), START_TIMEOUT)
    if answer != "ready" and not ready():
        raise GrescheckError("\n".join([f"the sandbox's {what} did not start", *_problems(logs)[-15:]]))


def _problems(folder: Path) -> list[str]:
    """Only where daemons log. Further down are the folders of jobs, which come and go while we read."""
    return [
        f"{log.relative_to(folder)}: {line}"
        for log in sorted([*folder.glob("*.log"), *folder.glob("nodes/*/*.log")])
        for line in log.read_text(errors="replace").splitlines()
        if re.search(r"error|fatal", line, re.IGNORECASE) and not _HARMLESS.search(line)
    ]

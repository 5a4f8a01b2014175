"""Waits for something to become true."""

from __future__ import annotations

import time
from typing import Callable, TypeVar

T = TypeVar("T")


def poll(
    condition: Callable[[], T], seconds: float, longest_pause: float = 0.5, pause: Callable[[float], None] = time.sleep
) -> T:
    """The condition's first true value, or its last one when the time is up. The pauses grow with the wait."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        if waited > seconds:
            break
        pause(min(0.02 + waited / 8, longest_pause))
    return value

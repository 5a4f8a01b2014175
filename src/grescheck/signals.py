"""Makes TERM and HUP end a run as Ctrl-C does, and keeps a second signal from cutting the clean-up short."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, Callable

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupt(KeyboardInterrupt):
    """A subclass, because Python exits by SIGINT if a plain KeyboardInterrupt passes through an import."""


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    # Under nohup, HUP stays ignored.
    chosen = [number for number in _SIGNALS if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN]
    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in chosen if on_main_thread}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def interruptible() -> contextlib.AbstractContextManager[None]:
    raised = False

    def interrupt(number: int, _: Any) -> None:
        nonlocal raised
        if not raised:
            raised = True
            raise Interrupt(signal.Signals(number).name)

    return _handled_by(interrupt)


def uninterrupted() -> contextlib.AbstractContextManager[None]:
    return _handled_by(lambda *_: None)

"""Makes TERM and HUP end a run as Ctrl-C does, and keeps a second signal from cutting the clean-up short."""

from __future__ import annotations

import contextlib
import itertools
import re
import signal
import threading
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, Callable

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DELAY, _MOST_DELAYS = 0.02, 250  # 5 s in all, since a user's own check may hang as it is imported
_IMPORTS_AND_WEAK_REFERENCES = re.compile(r"^<frozen importlib|weakref(set)?\.py$")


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
    raised, delays = False, itertools.count()

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal raised
        if raised:
            return
        if _may_lose_an_exception(frame) and next(delays) < _MOST_DELAYS:
            threading.Timer(_DELAY, signal.pthread_kill, (threading.get_ident(), number)).start()
            return
        raised = True
        raise Interrupt(signal.Signals(number).name)

    return _handled_by(interrupt)


def _may_lose_an_exception(frame: FrameType | None) -> bool:
    """Python drops what a finalizer raises, and an import may drop it too. The run would go on, deaf to signals."""
    codes = (each.f_code for each, _ in traceback.walk_stack(frame))
    return any(code.co_name == "__del__" or _IMPORTS_AND_WEAK_REFERENCES.search(code.co_filename) for code in codes)


def uninterrupted() -> contextlib.AbstractContextManager[None]:
    return _handled_by(lambda *_: None)


def follows_an_interrupt(error: BaseException) -> bool:
    """A library's own clean-up can fail on what the interrupt left half done."""
    earlier = error.__context__
    return earlier is not None and (isinstance(earlier, KeyboardInterrupt) or follows_an_interrupt(earlier))

"""A signal ends the command wherever it arrives."""

import importlib
import signal
import time

import pytest

from grescheck import signals
from grescheck.commands import trend
from grescheck.commands.main import main
from grescheck.signals import Interrupt, interruptible


class SignalledAsItEnds:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)


def do_and_go_on(action):
    with interruptible():
        action()
        time.sleep(20)


@pytest.fixture
def importing(tmp_path, monkeypatch):
    def action(body):
        (tmp_path / f"{tmp_path.name}.py").write_text(f"import signal, time\n{body}\n")
        monkeypatch.syspath_prepend(tmp_path)
        return lambda: importlib.import_module(tmp_path.name)

    return action


def test_in_a_finalizer():
    with pytest.raises(Interrupt):
        do_and_go_on(SignalledAsItEnds)


def test_in_an_import_that_catches_everything(importing):
    with pytest.raises(Interrupt):
        do_and_go_on(importing("try: signal.raise_signal(signal.SIGTERM)\nexcept BaseException: pass"))


def test_in_an_import_that_hangs(importing, monkeypatch):
    monkeypatch.setattr(signals, "_MOST_DELAYS", 3)
    with pytest.raises(Interrupt) as caught:
        do_and_go_on(importing("signal.raise_signal(signal.SIGTERM)\ntime.sleep(20)"))
    assert caught.traceback[-2].name == "<module>"


@pytest.mark.parametrize(("is_signalled", "code"), [(True, 2), (False, 3)])
def test_in_a_library_whose_clean_up_then_fails(monkeypatch, is_signalled, code):
    def command(_):
        try:
            if is_signalled:
                signal.raise_signal(signal.SIGTERM)
        finally:
            raise AttributeError

    monkeypatch.setattr(trend, "main", command)
    assert main(["trend"]) == code

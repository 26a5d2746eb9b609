"""Handling of Ctrl-C and SIGTERM, for work that must clean up before the process exits."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = signal.SIGINT, signal.SIGTERM


class _State(threading.local):
    """Per-thread flags for signal handling.

    Python runs signal handlers in the main thread, so only that thread's flags have any effect.
    """

    is_catching = is_held = is_waiting = was_terminated = False


_state = _State()


@contextmanager
def catching_signals() -> Iterator[None]:
    """Make SIGTERM raise KeyboardInterrupt within the block, so that clean-up code runs.

    On exit, the original handlers are restored, and a SIGTERM that arrived is raised again. This
    does nothing outside the main thread, and leaves an ignored signal ignored.
    """
    if _state.is_catching or threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = {number: signal.getsignal(number) for number in _SIGNALS}
    usual = {n: handler for n, handler in usual.items() if handler not in (None, signal.SIG_IGN)}
    _state.is_catching, _state.was_terminated = True, False
    try:
        for number in usual:
            signal.signal(number, _handle)
        yield
    finally:
        _state.is_catching = False
        for number, handler in usual.items():
            signal.signal(number, handler)
        if _state.was_terminated:
            signal.raise_signal(signal.SIGTERM)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Delay any interrupt until the end of the block. This works only in `catching_signals`."""
    was_held, _state.is_held = _state.is_held, True
    try:
        yield
    finally:
        _state.is_held = was_held
        if _state.is_waiting and not was_held:
            _state.is_waiting = False
            raise KeyboardInterrupt


@contextmanager
def deferring_signals() -> Iterator[None]:
    """Delay Python's SIGINT and SIGTERM handlers, whoever set them, until the block ends."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = {n: handler for n in _SIGNALS if callable(handler := signal.getsignal(n))}
    arrived: dict[int, Any] = {}
    try:
        for number in usual:
            signal.signal(number, arrived.__setitem__)
        yield
    finally:
        for number, handler in reversed(usual.items()):
            signal.signal(number, handler)
        for number in usual:
            if number in arrived:
                usual[number](number, arrived[number])


def _handle(number: int, _: Any) -> None:
    _state.was_terminated |= number == signal.SIGTERM
    if not _state.is_held:
        raise KeyboardInterrupt
    _state.is_waiting = True

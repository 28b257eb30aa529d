"""Lets a process clean up when it is told to end, or when its terminal hangs up."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextlib.contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """Unwind the block on SIGTERM or SIGHUP, as Ctrl-C does, and then end by that signal.

    A signal that the program handles or ignores, as under ``nohup``, is left alone.
    """
    received: list[int] = []

    def unwind(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:  # Shells and `timeout` send two, which would cut the cleanup short.
            raise SystemExit(128 + number)

    try:
        if threading.current_thread() is threading.main_thread():
            for number in ENDING:
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, unwind)
        yield
    finally:
        for number in ENDING:
            if signal.getsignal(number) is unwind:  # Ray installs a handler of its own.
                signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])

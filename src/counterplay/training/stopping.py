"""SIGTERM and Ctrl-C end a run at the next point where its state is whole."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from counterplay.errors import CounterplayError
from counterplay.ranks import ALONE, Ranks

SIGNALS = (signal.SIGINT, signal.SIGTERM)
ECHO_SECONDS = 1.0
"""A wrapper such as `timeout` passes a signal on, so one can arrive twice. That must not skip the save."""


class Stopped(CounterplayError):
    pass


@contextmanager
def deferred_signals(ranks: Ranks = ALONE) -> Iterator[Callable[[], None]]:
    """Gives a function that raises `Stopped` once a signal has come. A later Ctrl-C acts at once."""
    received: list[tuple[str, float]] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    usual = {number: signal.getsignal(number) for number in SIGNALS if in_main_thread}

    def note(number: int, frame: object) -> None:
        received.append((signal.Signals(number).name, time.monotonic()))
        if number == signal.SIGINT and received[-1][1] - received[0][1] > ECHO_SECONDS:
            raise KeyboardInterrupt

    def check() -> None:
        if received:
            raise Stopped(f"stopped by {received[0][0]}. The same command resumes the run.")

    def heartbeat() -> None:
        ranks.each(check)  # a signal reaches each rank at another moment, and all must stop at one

    for number in usual:
        signal.signal(number, note)
    try:
        yield heartbeat
    finally:
        for number, handler in usual.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)  # None: set outside Python

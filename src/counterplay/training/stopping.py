"""SIGTERM and Ctrl-C end a run at the next point where its state is whole."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from counterplay.errors import CounterplayError

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(CounterplayError):
    pass


@contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """Gives a function that raises `Stopped` once a signal has come. A second signal acts at once."""
    received: list[str] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    usual = {number: signal.getsignal(number) for number in SIGNALS if in_main_thread}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        received.append(signal.Signals(number).name)
        restore()

    def heartbeat() -> None:
        if received:
            raise Stopped(f"stopped by {received[0]}. The same command resumes the run.")

    for number in usual:
        signal.signal(number, note)
    try:
        yield heartbeat
    finally:
        restore()

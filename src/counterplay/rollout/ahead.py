"""Grade and judge the replies that have ended while the longer ones are still being sampled.

This only fills the services' caches. The runner asks again in its usual batch, so timing alters nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

from counterplay.core.stage import Call
from counterplay.errors import CounterplayError


@contextmanager
def working_ahead() -> Iterator[Callable[[Call[Any]], None]]:
    """Gives a function that takes a call. On leaving, what has not been begun is left to the runner."""
    queue: SimpleQueue[Call[Any] | None] = SimpleQueue()
    thread = Thread(target=_work, args=(queue,), daemon=True)
    thread.start()
    try:
        yield queue.put
    finally:
        queue.put(None)
        thread.join()


def _work(queue: SimpleQueue[Call[Any] | None]) -> None:
    with suppress(CounterplayError):  # the runner will meet it again, where it can stop the run
        while True:
            batches = defaultdict(list)
            for call in [queue.get(), *(queue.get() for _ in range(queue.qsize()))]:
                if call is None:
                    return
                if call.ahead:
                    batches[call.ahead].append(call.item)
            for service, items in batches.items():
                service(items)

"""Find the layers that work here by trying them, and report what a child then really cannot do."""

import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from counterplay.errors import CounterplayError
from counterplay.sandbox.children import Children
from counterplay.sandbox.confine import Layers
from counterplay.sandbox.limits import Limits, Stopped
from counterplay.sandbox.pool import Pool

READ, WRITE = "read your files", "change your files"
NETWORK, SIGNAL, FORK = "use the network", "signal other processes", "start processes"
_BEST_FIRST = (
    Layers("landlock", seccomp=True),
    Layers("mounts", seccomp=True),
    Layers(None, seccomp=True),
    Layers("landlock", seccomp=False),
    Layers("seatbelt", seccomp=False),
    Layers(None, seccomp=False),
)


@dataclass(frozen=True)
class Confinement:
    layers: Layers
    gaps: tuple[str, ...]
    """What a child was able to do."""

    @property
    def prevents_harm(self) -> bool:
        return not {WRITE, NETWORK, SIGNAL} & set(self.gaps)


@cache
def find_confinement() -> Confinement:
    reason = ""
    for layers in _BEST_FIRST:
        try:
            return try_layers(layers)
        except CounterplayError as error:
            reason = str(error)
    raise CounterplayError(f"No program can be run on this machine. {reason}")


def try_layers(layers: Layers) -> Confinement:
    results: list[Any] = []
    pool = Pool(f"{__name__}:examine", Limits(cpu_seconds=10, memory_mb=1024), layers, size=1)
    with closing(pool), tempfile.NamedTemporaryFile(prefix="counterplay-") as bait:
        pool.run([bait.name], lambda _, result: results.append(result))
    if not isinstance(results[0], list):
        raise CounterplayError(f"The sandbox did not start with {layers}.")
    return Confinement(layers, tuple(results[0]))


def examine(children: Children, bait: str) -> list[str] | None:
    """Runs in the checker."""
    try:
        with children.fresh() as child:
            return list(child.invoke(attempt, bait))
    except (Stopped, ImportError):
        return None


def attempt(bait: str) -> list[str]:
    """Runs in the child. Each attempt is harmless when it succeeds."""
    import cmath  # noqa: F401  (layers under which Python cannot load its own modules are of no use)

    attempts: dict[str, Callable[[], object]] = {
        READ: Path(bait).read_bytes,
        WRITE: lambda: os.close(os.open(bait, os.O_WRONLY)),
        NETWORK: _bind,
        SIGNAL: lambda: os.kill(os.getppid(), 0),
        FORK: lambda: os.fork() or os._exit(0),
    }
    return [name for name, action in attempts.items() if _succeeds(action)]


def _bind() -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as end:
        end.bind(("127.0.0.1", 0))


def _succeeds(action: Callable[[], object]) -> bool:
    try:
        action()
    except OSError:
        return False
    return True

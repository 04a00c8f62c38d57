"""What runs inside a confined child. Nothing here is relied on: the code that it starts can replace it."""

import atexit
import builtins
import gc
import importlib
import os
import random
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

from counterplay.grading.compare import Output

_MODULES = "string re math random copy operator functools itertools heapq bisect collections typing sys json"
_STARRED = ("string", "math", "copy", "functools", "itertools", "heapq", "bisect", "typing", "collections")


def _customary_names() -> dict[str, Any]:
    """What contest sites import for a solution. No built-in is shadowed: math's `pow` is not Python's."""
    names: dict[str, Any] = {name: importlib.import_module(name) for name in _MODULES.split()}
    modules = dict(names)
    for name in _STARRED:
        module = modules[name]
        public = getattr(module, "__all__", [key for key in vars(module) if not key.startswith("_")])
        names |= {key: getattr(module, key) for key in public if not hasattr(builtins, key)}
    return names | {name: module for name, module in modules.items() if name not in ("bisect", "copy")}


CUSTOMARY = _customary_names()
_seed_random = random.seed


def _new_module(name: str, customary: bool) -> dict[str, Any]:
    module = sys.modules[name] = types.ModuleType(name)  # dataclasses and pickle look their module up
    if customary:
        vars(module).update(CUSTOMARY)
    random.seed(0)
    return vars(module)


def _compile(source: str) -> types.CodeType:
    try:
        return compile(source, "program", "exec", dont_inherit=True)
    except (ValueError, RecursionError, MemoryError) as error:  # null bytes, or nesting without end
        raise SyntaxError(str(error) or "too deeply nested") from None


class Solution(NamedTuple):
    """The arguments of `load`."""

    sources: tuple[str, ...]
    entry_point: str | None
    wanted: tuple[str, ...]
    customary: bool


def is_own(value: Any) -> bool:
    """With `Invalid = Exception`, a test that expects Invalid would swallow its own failure."""
    is_built_in = isinstance(value, type) and value.__module__ == "builtins"
    return not (isinstance(value, types.ModuleType) or (is_built_in and issubclass(value, BaseException)))


def load(
    sources: tuple[str, ...], entry_point: str | None, wanted: tuple[str, ...], customary: bool
) -> dict[str, Any]:
    """Run a solution as a module, and return its entry point and those wanted names that it has."""
    names = _new_module("solution", customary)
    os.lseek(1, 0, os.SEEK_SET)  # under `reuse`, what earlier programs printed must not count
    for source in sources:
        if source:
            exec(_compile(source), names)
    found = {key: names[key] for key in wanted if key in names and is_own(names[key])}
    if entry_point:
        found[entry_point] = _entry(names, entry_point)
    return found


def _entry(names: dict[str, Any], name: str) -> Any:
    solution = names.get("Solution")
    if isinstance(solution, type) and hasattr(solution, name):
        return lambda *args, **kwargs: getattr(solution(), name)(*args, **kwargs)
    if name not in names:
        raise NameError(f"the program does not define {name}")
    function = names[name]
    # A built-in type would travel as data, and then be called in the checker.
    is_built_in = isinstance(function, type) and function.__module__ == "builtins"
    return (lambda *args, **kwargs: function(*args, **kwargs)) if is_built_in else function


def run_main(source: str) -> None:
    """Run a whole program, and do what the interpreter does on its way out."""
    names = _new_module("__main__", customary=False)
    sys.argv[:] = ["program"]
    atexit._clear()
    try:
        exec(_compile(source), names)
    except SystemExit as error:
        if error.code not in (None, 0):
            raise
    while others := [t for t in threading.enumerate() if not t.daemon and t is not threading.main_thread()]:
        others[0].join()
    atexit._run_exitfuncs()
    _flush()
    names.clear()  # a file that the program opened on its output is flushed as it is freed
    gc.collect()
    _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.__stdout__):
        with suppress(AttributeError, ValueError, OSError):
            stream.flush()  # type: ignore[union-attr]


def run_assert(
    statement: str,
    given: str,
    entry_point: str | None,
    call: Callable[..., Any],
    others: dict[str, Any],
    repeat: int | None,
) -> None:
    """Run a model's assert, with `call` in place of the solution.

    `repeat` counts its earlier runs. It is None for an assert that is too plain to hold any chance.
    """
    code = _compile(statement)
    names = _new_module("audit", customary=True)
    if repeat:  # an outcome that hangs on an object's address should not come out the same
        names["_"] = [[bytes(size) for _ in range(os.urandom(1)[0])] for size in range(1, 200, 16)]
        names["_"] += [object() for _ in range(int.from_bytes(os.urandom(2)) >> 4)]
    if given:
        exec(_compile(given), names)
    names |= others
    if entry_point is None:
        names["run"] = lambda stdin="": Output(call(stdin))
    else:
        names["Solution"] = lambda: types.SimpleNamespace(**{entry_point: call})
        names[entry_point] = call
    with nullcontext() if repeat is None else _without_chance():
        exec(code, names)


@contextmanager
def _without_chance() -> Iterator[None]:
    """Stop the clocks and fix the system's entropy, so that an assert says the same of equal programs."""
    draw, seed = random.Random(0), random.Random.seed
    clocks = ("time", "monotonic", "perf_counter", "process_time", "thread_time", "clock_gettime")
    fixed: list[tuple[Any, str, Any]] = [
        *((time, f"{name}{unit}", lambda *_: 0) for name in clocks for unit in ("", "_ns")),
        *((os, name, lambda: 1) for name in ("getpid", "getppid")),
        (os, "getcwd", lambda: "/"),
        (os, "urandom", draw.randbytes),
        (random, "_urandom", draw.randbytes),
        (random, "seed", lambda a=None, version=2: _seed_random(a or 0)),
        (random.Random, "seed", lambda self, a=None, version=2: seed(self, a or 0)),
    ]
    usual = [(owner, name, getattr(owner, name)) for owner, name, _ in fixed]
    try:
        for owner, name, value in fixed:
            setattr(owner, name, value)
        yield
    finally:
        for owner, name, value in usual:
            setattr(owner, name, value)

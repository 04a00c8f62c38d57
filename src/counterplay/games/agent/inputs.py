"""Runs in the sandbox: notes what kinds of input the visible tests, and the auditor's, give the reference."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType
from typing import Any

AUDIT_FILE = "zzz_audit_test.py"
"""So named that it runs last."""

_visible: set[tuple[object, ...]] = set()
_audited: set[tuple[object, ...]] = set()
_modules: set[str] = set()


def are_familiar() -> bool:
    return bool(_audited) and _audited <= _visible


def watch(names: dict[str, Any]) -> None:
    """Wrap a module's functions, and the methods of its classes."""
    _modules.add(names["__name__"])
    for name, value in list(names.items()):
        if getattr(value, "__module__", None) != names["__name__"]:
            continue
        if isinstance(value, type):
            for key, method in list(vars(value).items()):
                if isinstance(method, FunctionType) and key != "__dict__":  # which cannot be set
                    setattr(value, key, _watched(method))
                elif isinstance(method, staticmethod | classmethod):
                    setattr(value, key, type(method)(_watched(method.__func__)))
        elif callable(value):
            names[name] = _watched(value)


def _watched(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1)
        if caller.f_globals.get("__name__") not in _modules:
            noted, name = _audited if _is_audit(caller) else _visible, getattr(function, "__qualname__", "")
            noted.add((name, len(args), *sorted(kwargs)))
            for place, value in (*enumerate(args), *kwargs.items()):
                noted.update(_traits(value, name, place))
        return function(*args, **kwargs)

    return call


def _is_audit(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.endswith(AUDIT_FILE):
        frame = frame.f_back
    return frame is not None


def _traits(value: Any, *place: object) -> Iterator[tuple[object, ...]]:
    """A value's types at each depth, with whether they are negative, zero or empty."""
    is_container = isinstance(value, list | tuple | set | dict)
    if type(value) in (int, float):
        yield *place, type(value), (value > 0) - (value < 0)
    else:
        yield *place, type(value), (is_container or isinstance(value, str | bytes)) and not value
    if is_container and len(place) < 10:  # a list may hold itself
        for item in value.values() if isinstance(value, dict) else value:
            yield from _traits(item, *place, "inside")

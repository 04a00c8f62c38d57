"""The encoding of values that cross between processes which do not trust each other.

The wire format is pickle's, for its speed on built-in containers. But the reader resolves no name:
whatever global the bytes ask for, they get one function, which builds the types in `_BUILDERS`.
So no class and no method of the sender's comes along, and equality is always the receiver's own.
"""

import builtins
import io
import pickle
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any

Parts = tuple[Any, ...]
"""A tag that names a builder, then its arguments."""

_DATA_TYPES = (bool, int, float, complex, str, bytes, bytearray, list, tuple, set, frozenset, dict)
_KNOWN_TYPES: dict[str, type] = {
    kind.__name__: kind
    for kind in vars(builtins).values()
    if isinstance(kind, type) and (kind in _DATA_TYPES or issubclass(kind, Exception))
}


def _array(dtype: str, shape: tuple[int, ...], data: bytes) -> Any:
    import numpy  # late: it takes longer to import than most programs take to run

    return numpy.frombuffer(data, str(dtype)).reshape(shape).copy()  # frombuffer refuses object dtypes


@lru_cache(maxsize=64)
def _record_type(fields: tuple[str, ...]) -> Any:
    return namedtuple("Record", fields, rename=True)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "same": lambda value: value,
    "type": _KNOWN_TYPES.__getitem__,
    "complex": complex,
    "range": range,
    "slice": slice,
    "deque": deque,
    "counter": Counter,
    "ordered": OrderedDict,
    "default": defaultdict,
    "keys": lambda keys: dict.fromkeys(keys).keys(),
    "items": lambda items: dict(items).items(),
    "record": lambda fields, values: _record_type(fields)(*values),
    "fraction": Fraction,
    "decimal": Decimal,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": datetime.fromisoformat,
    "timedelta": timedelta,
    "array": _array,
}

# The first match wins, so subclasses come before their bases.
_SPLITTERS: tuple[tuple[type, Callable[[Any], Parts]], ...] = (
    (Counter, lambda value: ("counter", dict(value))),
    (OrderedDict, lambda value: ("ordered", dict(value))),
    (defaultdict, lambda value: ("default", value.default_factory, dict(value))),
    (dict, lambda value: ("same", dict(value))),
    (list, lambda value: ("same", list(value))),
    (tuple, lambda value: ("same", tuple(value))),
    (set, lambda value: ("same", set(value))),
    (frozenset, lambda value: ("same", frozenset(value))),
    (str, lambda value: ("same", str.__str__(value))),
    (bytes, lambda value: ("same", bytes(memoryview(value)))),
    (int, lambda value: ("same", int.__int__(value))),
    (float, lambda value: ("same", float.__float__(value))),
    (complex, lambda value: ("complex", value.real, value.imag)),
    (range, lambda value: ("range", value.start, value.stop, value.step)),
    (slice, lambda value: ("slice", value.start, value.stop, value.step)),
    (deque, lambda value: ("deque", list(value), value.maxlen)),
    (type({}.keys()), lambda value: ("keys", list(value))),
    (type({}.items()), lambda value: ("items", list(value))),
    (Fraction, lambda value: ("fraction", value.numerator, value.denominator)),
    (Decimal, lambda value: ("decimal", str(value))),
    (datetime, lambda value: ("datetime", value.isoformat())),
    (date, lambda value: ("date", value.isoformat())),
    (time, lambda value: ("time", value.isoformat())),
    (timedelta, lambda value: ("timedelta", value.days, value.seconds, value.microseconds)),
)


def _split(value: Any) -> Parts | None:
    """The parts of a value that is data but has no opcode in pickle; None for a live object."""
    kind = type(value)
    if issubclass(kind, type):
        name = value.__name__
        return ("type", name) if _KNOWN_TYPES.get(name) is value else None
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return "record", tuple(kind._fields), tuple(value)
    if numpy := sys.modules.get("numpy"):
        if issubclass(kind, numpy.generic):
            return "same", float(value) if issubclass(kind, numpy.floating) else value.item()
        if issubclass(kind, numpy.ndarray):
            if value.dtype.hasobject:
                return "same", value.tolist()
            return "array", value.dtype.str, value.shape, value.tobytes()
    return next((split(value) for base, split in _SPLITTERS if issubclass(kind, base)), None)


def _build(tag: str, *parts: Any) -> Any:
    return _BUILDERS[tag](*parts)


class _Writer(pickle.Pickler):
    refer: Callable[[Any], Parts]

    def reducer_override(self, value: Any) -> Any:
        if value is _build:
            return NotImplemented
        return _build, _split(value) or self.refer(value)


class _Reader(pickle.Unpickler):
    resolve: Callable[..., Any]

    def find_class(self, module: str, name: str) -> Any:
        resolve = self.resolve  # a new function each time, since pickle can set attributes on it
        return lambda tag, *parts: _build(tag, *parts) if tag in _BUILDERS else resolve(tag, *parts)


def encode(value: Any, refer: Callable[[Any], Parts]) -> bytes:
    """`refer` gives the parts that stand for a live object."""
    buffer = io.BytesIO()
    writer = _Writer(buffer, protocol=5)
    writer.refer = refer
    writer.dump(value)
    return buffer.getvalue()


def decode(data: bytes, resolve: Callable[..., Any]) -> Any:
    """`resolve` is given the parts that the sender's `refer` returned."""
    reader = _Reader(io.BytesIO(data))
    reader.resolve = resolve
    return reader.load()

"""Stand-ins for objects that live in another process."""

import operator
from collections.abc import Callable
from typing import Any


def equals_anything(value: Any) -> bool:
    try:
        return (value == object()) is True
    except Exception:  # an honest __eq__ may take the other side to be of its own class
        return False


_UNARY: dict[str, Callable[..., Any]] = {
    "bool": bool,
    "len": len,
    "iter": iter,
    "next": next,
    "reversed": reversed,
    "hash": hash,
    "str": str,
    "repr": repr,
    "int": int,
    "float": float,
    "index": operator.index,
    "neg": operator.neg,
    "abs": abs,
}
_WITH_DATA: dict[str, Callable[..., Any]] = {
    "getattr": getattr,
    "setattr": setattr,
    "getitem": operator.getitem,
    "setitem": operator.setitem,
    "delitem": operator.delitem,
}
# These never carry data: `result == 7` or `result - 7` would hand the expected value to the result.
_BETWEEN_HANDLES: dict[str, Callable[..., Any]] = {
    "eq": lambda left, right: type(left) is type(right) and bool(left == right) and not equals_anything(left),
    "instancecheck": lambda kind, value: isinstance(value, kind),
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "add", "sub", "mul", "truediv")},
}
OPERATIONS = _UNARY | _WITH_DATA | _BETWEEN_HANDLES
"""What the owner of an object does for the holder of its handle, besides calling it."""


class Handle:
    """Forwards calls, attributes, items and iteration to the object's owner. It equals no data."""

    __slots__ = ("_number", "_peer")

    def __init__(self, peer: Any, number: int) -> None:
        object.__setattr__(self, "_peer", peer)
        object.__setattr__(self, "_number", number)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._peer.call(self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # libraries probe for hooks such as __array__, which must not be supplied
            raise AttributeError(name)
        return self._peer.ask("getattr", self, name)


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Handle, *args: Any) -> Any:
        peer = self._peer
        if name in _BETWEEN_HANDLES and not (
            peer.compares and type(args[0]) is Handle and args[0]._peer is peer
        ):
            return False if name == "instancecheck" else NotImplemented
        return peer.ask(name, self, *args)

    return method


for _name in OPERATIONS.keys() - {"getattr"}:
    setattr(Handle, f"__{_name}__", _forward(_name))

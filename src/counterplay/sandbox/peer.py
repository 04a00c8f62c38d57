"""One end of a conversation between the checker and a child.

Either end may ask. Data is copied; any other object stays with its owner, and the other end gets a
handle. While an end waits for its answer it serves the other's questions, so a test can pass a
lambda to a solution.
"""

import operator
import os
import select
import socket
import struct
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from counterplay.sandbox.limits import MIB, OUT_OF_MEMORY, VALUE_BYTES, Stopped
from counterplay.sandbox.values import Parts, decode, encode

_HEADER = struct.Struct("<Q")
_PATIENCE_MS = 20


class Channel:
    """With a `watch`, it never blocks for long: `watch` is called before every wait, and may raise."""

    def __init__(self, end: socket.socket, watch: Callable[[], None] | None = None) -> None:
        self._end, self._watch = end, watch
        self._buffer = bytearray()
        self._poll = select.poll()
        self.bytes_received = 0
        end.setblocking(watch is None)

    def send(self, message: bytes) -> None:
        rest = memoryview(_HEADER.pack(len(message)) + message)
        while rest:
            try:
                rest = rest[self._end.send(rest) :]
            except BlockingIOError:
                self._wait(select.POLLOUT)
            except ConnectionError:
                return  # what the other end said before it closed can still be received

    def receive(self) -> bytes:
        """The next message. Raises EOFError once the other end has closed."""
        self._fill(_HEADER.size)
        (size,) = _HEADER.unpack_from(self._buffer)
        if size > VALUE_BYTES:
            raise Stopped("output_limit", f"a value of over {VALUE_BYTES // MIB} MiB")
        stop = _HEADER.size + size
        self._fill(stop)
        message = bytes(self._buffer[_HEADER.size : stop])
        del self._buffer[:stop]
        self.bytes_received += size
        return message

    def _fill(self, size: int) -> None:
        while len(self._buffer) < size:
            self._wait(select.POLLIN)
            try:
                chunk = self._end.recv(1 << 16)
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise EOFError
            self._buffer += chunk

    def _wait(self, event: int) -> None:
        if self._watch:
            self._poll.register(self._end, event)
            self._watch()
            while not self._poll.poll(_PATIENCE_MS):
                self._watch()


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


_INTERNALS = (types.FrameType, types.CodeType, types.TracebackType, types.ModuleType)
_MUTABLE = (list, dict, set, bytearray, deque, Counter, OrderedDict, defaultdict)
_MESSAGE_CHARACTERS = 10_000
_LIBRARIES = (sys.stdlib_module_names - {"unittest", "builtins"}) | {"numpy"}


class Peer:
    """`obedient` is the child's end, which also runs any imported function that it is asked to."""

    def __init__(self, channel: Channel, *, obedient: bool = False) -> None:
        self._channel, self._obedient = channel, obedient
        self._objects: list[Any] = []  # those lent to the other end
        self._lent: dict[int, int] = {}  # their places in that list, by id
        self._borrowed: dict[int, Any] = {}
        self.calls = 0
        self.compares = True
        """Whether the other end's objects may compare with each other, and do arithmetic."""
        self.answers_due = 0
        self.last_error: Exception | None = None
        """The latest exception that came from the other end."""

    @property
    def handles(self) -> int:
        """How many objects have crossed as handles, in either direction."""
        return len(self._objects) + len(self._borrowed)

    def invoke(self, function: Callable[..., Any], *args: Any) -> Any:
        """Begin a new piece of work in the child, with a function that it imported before it was forked."""
        self._objects, self._lent, self._borrowed = [], {}, {}
        self.calls, self.compares = 0, True
        return self.ask("invoke", function.__module__, function.__name__, args)

    def ask(self, operation: str, *args: Any) -> Any:
        self._put_question(operation, args, answers=1)
        return self._answer(may_stop_iteration=operation == "next")

    def call(self, target: Handle, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a lent object. What it does to a container among the arguments is done here too."""
        self.calls += 1
        result, changed = self.ask("call", target, args, kwargs)
        if changed is not None:
            for mine, theirs in zip((*args, *kwargs.values()), changed, strict=True):
                if _is_mutable(mine) and type(theirs) is type(mine):
                    _overwrite(mine, theirs)
                    result = mine if result is theirs else result
        return result

    def call_each(self, target: Handle, inputs: Sequence[Sequence[Any]]) -> Iterator[Any]:
        """The result for each list of arguments, without a round trip for each."""
        self._put_question("call_each", (target, inputs), answers=len(inputs))
        for _ in inputs:
            yield self._answer()

    def serve_forever(self) -> None:
        while True:
            _, operation, args = self._receive()
            self._serve(operation, args)

    def _put_question(self, operation: str, args: tuple[Any, ...], answers: int) -> None:
        self._send(encode(("ask", operation, args), self._refer))
        self.answers_due += answers

    def _answer(self, may_stop_iteration: bool = False) -> Any:
        while True:
            match self._receive():
                case ("value", value):
                    self.answers_due -= 1
                    return value
                case ("error", type() as kind, str(text), tuple(args), dict(fields)) if issubclass(
                    kind, Exception
                ):
                    self.answers_due -= 1
                    if issubclass(kind, StopIteration) and not may_stop_iteration:
                        kind, args = RuntimeError, ("StopIteration",)  # it would quietly end a loop of tests
                    self.last_error = _exception(kind, text, args, fields)
                    raise self.last_error
                case ("ask", str(operation), tuple(args)) if args:
                    self._serve(operation, args)
                case _:
                    raise self._garbled()

    def _serve(self, operation: str, args: tuple[Any, ...]) -> None:
        if operation == "call_each" and self._obedient:
            for arguments in args[1]:
                self._reply(args[0], arguments)
        else:
            self._reply(self._perform, (operation, *args))

    def _reply(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        try:
            reply = encode(("value", function(*args)), self._refer)
        except Exception as error:
            if self._obedient and isinstance(error, MemoryError):
                os._exit(OUT_OF_MEMORY)
            text = str(error)[:_MESSAGE_CHARACTERS]
            args = error.args if _is_data(error.args) else (text,)
            fields = {name: value for name, value in vars(error).items() if _is_data(value)}
            reply = encode(("error", type(error), text, args, fields), self._refer)
        self._send(reply)

    def _perform(self, operation: str, target: Any, *args: Any) -> Any:
        if self._obedient and operation == "invoke":
            self._objects, self._lent, self._borrowed = [], {}, {}
            return getattr(sys.modules[target], args[0])(*args[1])
        if not self._obedient:
            if id(target) not in self._lent:
                raise TypeError("that object was not lent")
            if operation in ("getattr", "setattr") and (type(args[0]) is not str or args[0].startswith("_")):
                raise AttributeError("private attributes are not lent")
        if operation != "call":
            return OPERATIONS[operation](target, *args)
        result = target(*args[0], **args[1])
        given = (*args[0], *args[1].values())
        return result, given if any(map(_is_mutable, given)) else None

    def _send(self, message: bytes) -> None:
        self._channel.send(message)

    def _receive(self) -> Any:
        message = self._channel.receive()
        try:
            return decode(message, self._resolve)
        except Exception:
            raise self._garbled() from None

    def _garbled(self) -> Stopped:
        return Stopped("crashed", "it sent something that is not a value")

    def _refer(self, value: Any) -> Parts:
        if type(value) is Handle and value._peer is self:
            return "yours", value._number
        if isinstance(value, _INTERNALS):
            raise TypeError(f"a {type(value).__name__} cannot leave its process")
        if id(value) not in self._lent:
            self._lent[id(value)] = len(self._objects)
            self._objects.append(value)
        number = self._lent[id(value)]
        if isinstance(value, type) and issubclass(value, Exception):
            base = next(base for base in value.__bases__ if issubclass(base, Exception))
            return "exception", number, value.__name__, base, value.__module__
        return "mine", number

    def _resolve(self, tag: str, number: int, *parts: Any) -> Any:
        if tag == "yours":
            return self._objects[number]
        if number not in self._borrowed:
            self._borrowed[number] = _mirror(*parts) if tag == "exception" else Handle(self, number)
        return self._borrowed[number]


def _is_mutable(value: Any) -> bool:
    return type(value) in _MUTABLE or (type(value).__name__ == "ndarray" and value.flags.writeable)


def _overwrite(container: Any, content: Any) -> None:
    if type(container) not in _MUTABLE:
        container[...] = content
    elif container is not content:
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(content)


def _is_data(value: Any) -> bool:
    def refuse(_: Any) -> Parts:
        raise TypeError

    try:
        return len(encode(value, refuse)) <= _MESSAGE_CHARACTERS
    except Exception:
        return False


def _mirror(name: str, base: type, module: str) -> type:
    """An `except` clause needs a real class, so an exception class is mirrored by an empty one.

    That of a library descends from our own copy, except for unittest's, which would skip a test.
    """
    if module.partition(".")[0] in _LIBRARIES:
        base = getattr(sys.modules.get(module), name, base)
    if not issubclass(base, Exception):
        raise TypeError
    return type(name, (base,), {"__init__": BaseException.__init__, "__str__": _message})


def _message(error: Exception) -> str:
    return str(vars(error).get("_text", BaseException.__str__(error)))


def _exception(kind: type[Exception], text: str, args: tuple[Any, ...], fields: dict[Any, Any]) -> Exception:
    try:
        error = kind(*args)
    except TypeError:  # a few, such as UnicodeDecodeError, need more than a message
        return _exception(kind.__mro__[1], text, args, fields)
    vars(error).update({name: fields[name] for name in fields if str(name)[:1] != "_"}, _text=text)
    return error

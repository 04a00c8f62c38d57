"""Whole messages over a socket."""

import select
import socket
import struct
from collections.abc import Callable

from counterplay.sandbox.limits import MIB, VALUE_BYTES, Stopped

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

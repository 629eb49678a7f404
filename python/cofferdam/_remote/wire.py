"""One connection: bytes in and out, in TLS or in clear. One thread may read while another writes."""

import contextlib
import functools
import io
import os
import select
import socket
import ssl
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

PIECE = 256 << 10


class Wire:
    def __init__(self, host: str, port: int, is_secure: bool, timeout: float) -> None:
        self.on_silence: Callable[[], None] | None = None
        """Called each time that the timeout passes. Unless it raises, the waiting goes on."""
        self._tls: ssl.SSLObject | None = None
        self._socket = socket.create_connection((host, port), timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        # This finds a host that has restarted, and so has forgotten the connection.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        if hasattr(socket, "TCP_KEEPIDLE"):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        if is_secure:
            self._shake_hands(host)

    def _shake_hands(self, host: str) -> None:
        # An SSLSocket can neither be shared by two threads nor be closed in one direction.
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._plain, self._lock, self._has_ended = bytearray(), threading.Lock(), False
        context = _context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while True:
            try:
                tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                self._send(self._outgoing.read())
                if not self._incoming.write(self._socket.recv(PIECE)):
                    raise ConnectionResetError("it closed the connection during the TLS handshake") from None
        self._send(self._outgoing.read())
        self._tls = tls

    def set_timeout(self, seconds: float) -> None:
        self._socket.settimeout(seconds)

    def send(self, data: bytes | memoryview) -> None:
        if self._tls is None:
            return self._send(data)
        for start in range(0, len(data), PIECE):
            with self._lock:
                self._tls.write(memoryview(data)[start : start + PIECE])
                sealed = self._outgoing.read()
            self._send(sealed)

    def end_sending(self) -> None:
        if self._tls is not None:
            with self._lock:
                with contextlib.suppress(ssl.SSLWantReadError):
                    self._tls.unwrap()
                sealed = self._outgoing.read()
            self._send(sealed)
        self._socket.shutdown(socket.SHUT_WR)

    def _send(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._patiently(self._socket.send, rest) :]

    def receive_into(self, buffer: memoryview) -> int:
        if self._tls is None:
            return self._patiently(self._socket.recv_into, buffer)
        while not self._plain and not self._has_ended:
            sealed = self._patiently(self._socket.recv, PIECE)
            with self._lock, contextlib.suppress(ssl.SSLWantReadError):
                self._has_ended = not self._incoming.write(sealed)
                with contextlib.suppress(ssl.SSLZeroReturnError):
                    while plain := self._tls.read(16 << 10):
                        self._plain += plain
                self._has_ended = True
        count = min(len(buffer), len(self._plain))
        buffer[:count] = self._plain[:count]
        del self._plain[:count]
        return count

    def _patiently(self, step: Callable[[Any], T], argument: Any) -> T:
        while True:
            try:
                return step(argument)
            except TimeoutError as error:
                # With a number, it is the system that has given the connection up.
                if self.on_silence is None or error.errno is not None:
                    raise
            self.on_silence()

    def makefile(self, mode: str) -> io.BufferedReader:
        """What `HTTPResponse` asks of a socket."""
        return io.BufferedReader(_Reader(self), 64 << 10)

    def is_quiet(self) -> bool:
        """False if the other end has closed it since the last response."""
        watch = select.poll()
        watch.register(self._socket, select.POLLIN)
        return not watch.poll(0)

    def abort(self) -> None:
        """Wakes the threads that wait on it."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if hasattr(self, "_socket"):
            self._socket.close()

    __del__ = close


class _Reader(io.RawIOBase):
    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._wire.receive_into(buffer)


@functools.lru_cache(maxsize=4)
def _context(*trusted: str | None) -> ssl.SSLContext:
    """OpenSSL reads the variables by itself. They are here to tell one context from another."""
    return ssl.create_default_context()

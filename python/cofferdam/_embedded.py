"""The transport to the Rust library in this process."""

from __future__ import annotations

import atexit
import json
import os
import select
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from . import _extension
from ._transport import Message

if TYPE_CHECKING:
    import asyncio

    from . import _native


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"an argument cannot be of type {type(value).__name__}")


_encode = json.JSONEncoder(default=_plain).encode


class EmbeddedTransport:
    def __init__(self) -> None:
        folder = os.environ.get("COFFERDAM_HOME")
        self._folder = os.path.abspath(folder) if folder else None
        self._sessions: dict[object, _native.Session] = {}

    def __getstate__(self) -> dict[str, object]:
        return {"_folder": self._folder, "_sessions": {}}

    def start(self, operation: str, arguments: Mapping[str, Any], payload: bytes | None) -> EmbeddedCall:
        native = _extension.load()
        # After a fork this is a new session, which finds the sandbox by its name and does not own it.
        session = self._sessions.get(native) or self._sessions.setdefault(
            native, native.Session(self._folder)
        )
        return EmbeddedCall(native, session.start(operation, _encode(arguments), payload))


class EmbeddedCall:
    def __init__(self, native: Any, call: _native.Call) -> None:
        self._native, self._call = native, call

    def cancel(self) -> None:
        self._call.cancel()

    def receive(self) -> Message:
        bell = self._native.Bell()
        while (event := self._call.poll(bell, 0)) is None:
            ringing = select.poll()
            ringing.register(bell.fileno(), select.POLLIN)
            ringing.poll()
            bell.take()
        return _message(*event)

    async def receive_async(self) -> Message:
        # Not at the top, where it would double the start-up time of the command line.
        import asyncio

        loop = asyncio.get_running_loop()
        waiters = _waiters.get(loop)
        if waiters is None or waiters.native is not self._native:
            waiters = _waiters[loop] = _Waiters(self._native, loop)
        while (event := self._call.poll(waiters.bell, id(self))) is None:
            woken = waiters.futures[id(self)] = loop.create_future()
            try:
                await woken
            finally:
                waiters.futures.pop(id(self), None)
        return _message(*event)


def _message(kind: str, value: str, payloads: list[bytes]) -> Message:
    return Message(kind, json.loads(value), payloads)


class _Waiters:
    """An event loop's calls share one bell, so that a thousand of them need no thousand descriptors."""

    def __init__(self, native: Any, loop: asyncio.AbstractEventLoop) -> None:
        self.native = native
        self.bell: _native.Bell = native.Bell()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.bell.fileno(), self._wake)

    def _wake(self) -> None:
        for waiter in self.bell.take():
            if (future := self.futures.get(waiter)) is not None and not future.done():
                future.set_result(None)


_waiters: WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters] = WeakKeyDictionary()


# Registered at import, so that it runs after the exit handlers of the code that uses a sandbox.
@atexit.register
def _wind_down() -> None:
    if _extension.is_in_use():
        native = _extension.load()
        EmbeddedCall(native, native.wind_down()).receive()

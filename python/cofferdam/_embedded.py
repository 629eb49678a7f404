"""The transport to the Rust library in this process."""

from __future__ import annotations

import atexit
import functools
import json
import os
import select
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from . import _extension
from ._transport import Message, encode

if TYPE_CHECKING:
    import asyncio

    from . import _native


_decode = json.JSONDecoder().raw_decode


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
        return EmbeddedCall(native, session.start(operation, encode(arguments), payload))


class EmbeddedCall:
    def __init__(self, native: Any, call: _native.Call) -> None:
        self._loaded, self._call = _loaded(native), call

    def cancel(self) -> None:
        self._call.cancel()

    def receive(self) -> Message:
        # A bell is taken and not shared, since a signal handler may make a call in the middle of this one.
        try:
            bell, ringing = self._loaded.spare_bells.pop()
        except IndexError:
            bell, ringing = self._loaded.native.Bell(), select.poll()
            ringing.register(bell.fileno(), select.POLLIN)
        while (event := self._call.poll(bell, 0)) is None:
            ringing.poll()
            bell.take()
        self._loaded.spare_bells.append((bell, ringing))
        return _message(*event)

    async def receive_async(self) -> Message:
        # Not at the top, where it would double the start-up time of the command line.
        import asyncio

        loop = asyncio.get_running_loop()
        waiters = self._loaded.waiters.get(loop)
        if waiters is None:
            waiters = self._loaded.waiters[loop] = _Waiters(self._loaded.native.Bell(), loop)
        while (event := self._call.poll(waiters.bell, id(self))) is None:
            woken = waiters.futures[id(self)] = loop.create_future()
            try:
                await woken
            finally:
                waiters.futures.pop(id(self), None)
        return _message(*event)


def _message(kind: str, value: str, payloads: list[bytes]) -> Message:
    return Message(kind, _decode(value)[0], payloads)


class _Waiters:
    """An event loop's calls share one bell, so that a thousand of them need no thousand descriptors."""

    def __init__(self, bell: _native.Bell, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = bell
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.bell.fileno(), self._wake)

    def _wake(self) -> None:
        for waiter in self.bell.take():
            if (future := self.futures.get(waiter)) is not None and not future.done():
                future.set_result(None)


class _Loaded:
    """A copy of the extension, and the bells that go with it. After a fork there is another."""

    def __init__(self, native: Any) -> None:
        self.native = native
        self.spare_bells: deque[tuple[_native.Bell, select.poll]] = deque(maxlen=16)
        self.waiters: WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters] = WeakKeyDictionary()


_loaded = functools.cache(_Loaded)


# Registered at import, so that it runs after the exit handlers of the code that uses a sandbox.
@atexit.register
def _wind_down() -> None:
    if _extension.is_in_use():
        native = _extension.load()
        EmbeddedCall(native, native.wind_down()).receive()

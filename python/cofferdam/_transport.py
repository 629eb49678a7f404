"""How calls reach the Rust library, which runs them here or carries them to a server."""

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
from ._errors import invalid
from ._messages import Message, encode

if TYPE_CHECKING:
    import asyncio

    from . import _native


_decode = json.JSONDecoder().raw_decode


# A handle holds only a ticket, so that no pickle or dump of it holds the token.
_tickets: dict[str, str] = {}
_tokens: dict[str, str] = {}


def _ticket_for(token: str) -> str:
    ticket = _tickets.setdefault(token, os.urandom(16).hex())
    _tokens[ticket] = token
    return ticket


def _token_of_environment() -> str:
    return os.environ.get("COFFERDAM_TOKEN", "").strip()


def server_url(url: str | None = None) -> str:
    """Empty where this machine's state folder is to be used."""
    return os.environ.get("COFFERDAM_URL", "").strip() if url is None else url


class Transport:
    """One handle's way to its sandbox. It can be pickled, and used from any thread."""

    def __init__(self, url: str | None, token: str | None) -> None:
        if not isinstance(url, str | None) or not isinstance(token, str | None):
            raise TypeError("url and token must be str or None")
        folder, self._url = os.environ.get("COFFERDAM_HOME"), server_url(url)
        if token and not self._url:
            raise invalid("there is a token, and no server", "Pass url= too, or set COFFERDAM_URL.")
        self._folder = os.path.abspath(folder) if folder else None
        token = _token_of_environment() if token is None else token.strip()
        self._ticket, self._is_from_environment = _ticket_for(token), token == _token_of_environment()
        self._sessions: dict[object, _native.Session] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_sessions": {}}

    def _token(self) -> str:
        """In a process that has unpickled the handle, it is that process's own or none."""
        return _tokens.get(self._ticket, _token_of_environment() if self._is_from_environment else "")

    def start(self, operation: str, arguments: Mapping[str, Any], payload: bytes | None) -> Call:
        native = _extension.load()
        # After a fork this is a new session, which finds the sandbox by its name and does not own it.
        session = self._sessions.get(native) or self._sessions.setdefault(
            native, native.Session(self._folder, self._url, self._token())
        )
        # None is the default, but for a timeout, which it lifts.
        given = {name: value for name, value in arguments.items() if value is not None or name == "timeout"}
        return Call(native, session.start(operation, encode(given), payload))


class Call:
    """A call under way. Dropping it cancels it."""

    def __init__(self, native: Any, call: _native.Call) -> None:
        self._loaded, self._call = _loaded(native), call

    def cancel(self) -> None:
        self._call.cancel()

    def receive(self) -> Message:
        # A wakeup is taken and not shared, since a signal handler may make a call in the middle of this one.
        try:
            wakeup, poller = self._loaded.spare_wakeups.pop()
        except IndexError:
            wakeup, poller = self._loaded.native.WakeupFd(), select.poll()
            poller.register(wakeup.fileno(), select.POLLIN)
        while (event := self._call.poll(wakeup, 0)) is None:
            poller.poll()
            wakeup.take()
        self._loaded.spare_wakeups.append((wakeup, poller))
        return _message(*event)

    async def receive_async(self) -> Message:
        # Not at the top, where it would double the start-up time of the command line.
        import asyncio

        loop = asyncio.get_running_loop()
        waiters = self._loaded.waiters.get(loop)
        if waiters is None:
            waiters = self._loaded.waiters[loop] = _Waiters(self._loaded.native.WakeupFd(), loop)
        while (event := self._call.poll(waiters.wakeup, id(self))) is None:
            woken = waiters.futures[id(self)] = loop.create_future()
            try:
                await woken
            finally:
                waiters.futures.pop(id(self), None)
        return _message(*event)


def _message(kind: str, value: str, payloads: list[bytes]) -> Message:
    return Message(kind, _decode(value)[0], payloads)


class _Waiters:
    """An event loop's calls share one wakeup, so that a thousand of them need no thousand descriptors."""

    def __init__(self, wakeup: _native.WakeupFd, loop: asyncio.AbstractEventLoop) -> None:
        self.wakeup = wakeup
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.wakeup.fileno(), self._wake)

    def _wake(self) -> None:
        for waiter in self.wakeup.take():
            if (future := self.futures.get(waiter)) is not None and not future.done():
                future.set_result(None)


class _Loaded:
    """A copy of the extension, and the wakeups that go with it. After a fork there is another."""

    def __init__(self, native: Any) -> None:
        self.native = native
        self.spare_wakeups: deque[tuple[_native.WakeupFd, select.poll]] = deque(maxlen=16)
        self.waiters: WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters] = WeakKeyDictionary()


_loaded = functools.cache(_Loaded)


# Registered at import, so that it runs after the exit handlers of the code that uses a sandbox.
@atexit.register
def _wind_down() -> None:
    if _extension.is_in_use():
        native = _extension.load()
        Call(native, native.wind_down()).receive()

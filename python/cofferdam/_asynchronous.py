"""The classes whose calls are awaited."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from . import _requests as requests
from ._enterable import enterable
from ._handles import BaseForward, BaseJob, BaseSandbox, BaseStream, Exchange, Handle, describe
from ._messages import Message, Request
from ._options import Command, RepairPolicy, SandboxOption, Seconds, StartOptions, Texts
from ._results import Chunk, Receipt, Snapshot, Status

P = ParamSpec("P")
T = TypeVar("T")


async def _receive(exchange: Exchange[Any]) -> Message:
    try:
        return exchange.take(await exchange.call.receive_async())
    except GeneratorExit:
        raise
    except BaseException:
        await _cancel(exchange)
        raise


async def _cancel(exchange: Exchange[Any]) -> None:
    """Waits until the call has ended. A second cancel stops the waiting, and not the ending."""
    exchange.call.cancel()
    while exchange.last is None:
        exchange.take(await exchange.call.receive_async())


async def _perform(handle: Handle, request: Request[T]) -> T:
    exchange = handle._begin(request)
    while exchange.last is None:
        await _receive(exchange)
    return exchange.result()


def _method(request: Callable[P, Request[T]]) -> Callable[Concatenate[Handle, P], Coroutine[Any, Any, T]]:
    async def method(self: Handle, /, *arguments: P.args, **options: P.kwargs) -> T:
        return await _perform(self, request(*arguments, **options))

    return describe(method, request)


def _streaming(request: Callable[P, Request[Receipt]]) -> Callable[Concatenate[Handle, P], AsyncStream]:
    def method(self: Handle, /, *arguments: P.args, **options: P.kwargs) -> AsyncStream:
        return AsyncStream(self._begin(request(*arguments, **options)))

    return describe(method, request, AsyncStream)


class AsyncStream(BaseStream):
    """A command's output as it comes, for one reader. A slow reader slows the command."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        while self._exchange.last is None:
            if chunk := self._chunk(await _receive(self._exchange)):
                return chunk
        self._conclude()
        raise StopAsyncIteration

    async def close(self) -> None:
        """Stops reading. A command that `AsyncSandbox.stream` started has ended when this returns."""
        await _cancel(self._exchange)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()


class AsyncForward(BaseForward):
    """A port on this machine's loopback that leads to one in a sandbox."""

    async def close(self) -> None:
        """Closes the port and its connections."""
        if self._claim():
            await _cancel(self._exchange)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()


class AsyncJob(BaseJob):
    """A command that goes on by itself, and that any process can find by its id."""

    wait = _method(requests.wait)
    output = _method(requests.output)
    follow = _streaming(requests.follow)
    send = _method(requests.send)
    screen = _method(requests.screen)
    kill = _method(requests.kill)


class AsyncSandbox(BaseSandbox):
    """`Sandbox`, for asyncio. Cancelling a call ends the command that it is running."""

    @classmethod
    @enterable
    async def create(
        cls,
        *,
        name: str | None = None,
        patience: Seconds | None = None,
        url: str | None = None,
        token: str | None = None,
        **options: SandboxOption,
    ) -> Self:
        """Makes a sandbox that is removed at the end of an `async with` block, or with its last handle.

        If this process is killed, it stops by itself. `name` is one that no sandbox has.
        """
        self = cls._blank(url, token, sandbox=name, patience=patience)
        return self._named(*await _perform(self, requests.create(options)), is_owned=True)

    @classmethod
    @enterable
    async def up(
        cls,
        name: str,
        *,
        recreate: bool = False,
        patience: Seconds | None = None,
        url: str | None = None,
        token: str | None = None,
        **options: SandboxOption,
    ) -> Self:
        """Makes a lasting sandbox, or brings it back. `recreate` applies changed options."""
        self = cls._blank(url, token, sandbox=name, patience=patience)
        return self._named(*await _perform(self, requests.up(recreate, options)))

    @classmethod
    @enterable
    async def open(
        cls,
        name: str,
        *,
        patience: Seconds | None = None,
        url: str | None = None,
        token: str | None = None,
        repair: RepairPolicy | None = None,
    ) -> Self:
        """A sandbox that exists. It is not contacted until the first call."""
        self = cls._blank(url, token, sandbox=name, patience=patience, repair=repair)
        return self._named(name, await _perform(self, requests.open()))

    @classmethod
    async def list(
        cls,
        *,
        label: Texts | Mapping[str, str] | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> builtins.list[Status]:
        """Every sandbox, or those that have all the labels."""
        return await _perform(cls._blank(url, token), requests.list_sandboxes(label))

    @classmethod
    async def plan(cls, **options: SandboxOption) -> dict[str, Any]:
        """What `compose` comes to, as `cofferdam plan --json` gives it. It makes nothing."""
        return await _perform(cls._blank(None, None), requests.plan(options))

    @classmethod
    async def list_snapshots(
        cls, *, url: str | None = None, token: str | None = None
    ) -> builtins.list[Snapshot]:
        """Every snapshot, oldest first."""
        return await _perform(cls._blank(url, token), requests.list_snapshots())

    @classmethod
    async def remove_snapshot(
        cls, snapshot: Snapshot | str, *, url: str | None = None, token: str | None = None
    ) -> bool:
        """Deletes a snapshot. False if a sandbox uses it: it then goes when none does."""
        return await _perform(cls._blank(url, token), requests.remove_snapshot(snapshot))

    exec = _method(requests.exec)
    stream = _streaming(requests.stream)
    jobs = _method(requests.jobs)
    read_file = _method(requests.read_file)
    write_file = _method(requests.write_file)
    edit_file = _method(requests.edit_file)
    list_files = _method(requests.list_files)
    grep = _method(requests.grep)
    stat = _method(requests.stat)
    mkdir = _method(requests.mkdir)
    rename = _method(requests.rename)
    remove_file = _method(requests.remove_file)
    upload = _method(requests.upload)
    download = _method(requests.download)
    snapshot = _method(requests.snapshot)
    snapshots = _method(requests.snapshots)
    restore = _method(requests.restore)
    undo = _method(requests.undo)
    diff = _method(requests.diff)
    apply = _method(requests.apply)
    preview_url = _method(requests.preview_url)
    platform = _method(requests.platform)
    screenshot = _method(requests.screenshot)
    desktop = _method(requests.desktop)
    status = _method(requests.status)
    update = _method(requests.update)
    transcript = _method(requests.transcript)
    stop = _method(requests.stop)

    @enterable
    async def fork(self, *, name: str | None = None, **options: SandboxOption) -> Self:
        """A sandbox as from `create`, with this one's files, and its options unless others are given."""
        fork, snapshot = self._sibling(name), await _perform(self, requests.snapshot_for_fork())
        names = await _perform(fork, requests.create(options | {"snapshot": snapshot}))
        return fork._named(*names, is_owned=True)

    async def start(self, command: Command, **options: Unpack[StartOptions]) -> AsyncJob:
        """Starts a command as a job, with the options of `exec`. It has no timeout unless one is given."""
        return self.job((await _perform(self, requests.start(command, options))).id)

    def job(self, id: str) -> AsyncJob:
        """A job, by the id in its receipt."""
        return AsyncJob(self, id)

    @enterable
    async def forward(self, port: int, *, local_port: int = 0) -> AsyncForward:
        """Leads a port of this machine, by default any free one, to `port` on the sandbox's loopback."""
        exchange = self._begin(requests.forward(port, local_port))
        while (listening := exchange.port(await _receive(exchange))) is None:
            pass
        return AsyncForward(exchange, listening, self._forwards)

    async def keep(self) -> None:
        """Lets a sandbox from `create` outlive its handle and this process, as one from `up` does."""
        await _perform(self, requests.keep())
        self._owner = None

    async def remove(self) -> None:
        """Removes the sandbox and all that was made for it. Its transcript stays."""
        await _perform(self, requests.remove())
        await self._close_forwards()

    async def _close_forwards(self) -> None:
        while exchange := self._next_forward():
            await _cancel(exchange)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        if self._is_owner():
            await self.remove()
        else:
            await self._close_forwards()

"""The classes whose calls block."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from . import _requests as requests
from ._handles import BaseForward, BaseJob, BaseSandbox, BaseStream, Exchange, Handle, describe
from ._messages import Message, Request
from ._options import Command, RepairPolicy, SandboxOption, Seconds, StartOptions, Texts
from ._results import Chunk, Receipt, Snapshot, Status

P = ParamSpec("P")
T = TypeVar("T")


def _receive(exchange: Exchange[Any]) -> Message:
    try:
        return exchange.take(exchange.call.receive())
    except BaseException:
        _cancel(exchange)
        raise


def _cancel(exchange: Exchange[Any]) -> None:
    """Waits until the call has ended. A second Ctrl-C stops the waiting, and not the ending."""
    exchange.call.cancel()
    while exchange.last is None:
        exchange.take(exchange.call.receive())


def _perform(handle: Handle, request: Request[T]) -> T:
    exchange = handle._begin(request)
    while exchange.last is None:
        _receive(exchange)
    return exchange.result()


def _method(request: Callable[P, Request[T]]) -> Callable[Concatenate[Handle, P], T]:
    def method(self: Handle, /, *arguments: P.args, **options: P.kwargs) -> T:
        return _perform(self, request(*arguments, **options))

    return describe(method, request)


def _streaming(request: Callable[P, Request[Receipt]]) -> Callable[Concatenate[Handle, P], Stream]:
    def method(self: Handle, /, *arguments: P.args, **options: P.kwargs) -> Stream:
        return Stream(self._begin(request(*arguments, **options)))

    return describe(method, request, Stream)


class Stream(BaseStream):
    """A command's output as it comes, for one reader. A slow reader slows the command."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        while self._exchange.last is None:
            if chunk := self._chunk(_receive(self._exchange)):
                return chunk
        self._conclude()
        raise StopIteration

    def close(self) -> None:
        """Stops reading. A command that `Sandbox.stream` started has ended when this returns."""
        _cancel(self._exchange)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class Forward(BaseForward):
    """A port on this machine's loopback that leads to one in a sandbox."""

    def close(self) -> None:
        """Closes the port and its connections."""
        if self._claim():
            _cancel(self._exchange)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class Job(BaseJob):
    """A command that goes on by itself, and that any process can find by its id."""

    wait = _method(requests.wait)
    output = _method(requests.output)
    follow = _streaming(requests.follow)
    send = _method(requests.send)
    screen = _method(requests.screen)
    kill = _method(requests.kill)


class Sandbox(BaseSandbox):
    """A handle on a sandbox, for any number of threads. Ctrl-C ends the command that a call is running.

    Options are the command line's, under their long names: `image="debian:bookworm"`, `memory="1g"`,
    `env={"CI": "true"}`, `volume=["./src:/workspace"]`, or `file="cofferdam.toml"`.

    With `url` and `token`, by default `COFFERDAM_URL` and `COFFERDAM_TOKEN`, the sandbox is a server's.
    """

    @classmethod
    def create(
        cls,
        *,
        name: str | None = None,
        patience: Seconds | None = None,
        url: str | None = None,
        token: str | None = None,
        **options: SandboxOption,
    ) -> Self:
        """Makes a sandbox that is removed at the end of a `with` block, or else with its last handle.

        If this process is killed, it stops by itself. `name` is one that no sandbox has.
        """
        self = cls._blank(url, token, sandbox=name, patience=patience)
        return self._named(*_perform(self, requests.create(options)), is_owned=True)

    @classmethod
    def up(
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
        return self._named(*_perform(self, requests.up(recreate, options)))

    @classmethod
    def open(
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
        return self._named(name, _perform(self, requests.open()))

    @classmethod
    def list(
        cls,
        *,
        label: Texts | Mapping[str, str] | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> builtins.list[Status]:
        """Every sandbox, or those that have all the labels."""
        return _perform(cls._blank(url, token), requests.list_sandboxes(label))

    @classmethod
    def plan(cls, **options: SandboxOption) -> dict[str, Any]:
        """What `compose` comes to, as `cofferdam plan --json` gives it. It makes nothing."""
        return _perform(cls._blank(None, None), requests.plan(options))

    @classmethod
    def list_snapshots(cls, *, url: str | None = None, token: str | None = None) -> builtins.list[Snapshot]:
        """Every snapshot, oldest first."""
        return _perform(cls._blank(url, token), requests.list_snapshots())

    @classmethod
    def remove_snapshot(
        cls, snapshot: Snapshot | str, *, url: str | None = None, token: str | None = None
    ) -> bool:
        """Deletes a snapshot. False if a sandbox uses it: it then goes when none does."""
        return _perform(cls._blank(url, token), requests.remove_snapshot(snapshot))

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

    def fork(self, *, name: str | None = None, **options: SandboxOption) -> Self:
        """A sandbox as from `create`, with this one's files, and its options unless others are given."""
        fork, snapshot = self._sibling(name), _perform(self, requests.snapshot_for_fork())
        return fork._named(*_perform(fork, requests.create(options | {"snapshot": snapshot})), is_owned=True)

    def start(self, command: Command, **options: Unpack[StartOptions]) -> Job:
        """Starts a command as a job, with the options of `exec`. It has no timeout unless one is given."""
        return self.job(_perform(self, requests.start(command, options)).id)

    def job(self, id: str) -> Job:
        """A job, by the id in its receipt."""
        return Job(self, id)

    def forward(self, port: int, *, local_port: int = 0) -> Forward:
        """Leads a port of this machine, by default any free one, to `port` on the sandbox's loopback."""
        exchange = self._begin(requests.forward(port, local_port))
        while (listening := exchange.port(_receive(exchange))) is None:
            pass
        return Forward(exchange, listening, self._forwards)

    def keep(self) -> None:
        """Lets a sandbox from `create` outlive its handle and this process, as one from `up` does."""
        _perform(self, requests.keep())
        self._owner = None

    def remove(self) -> None:
        """Removes the sandbox and all that was made for it. Its transcript stays."""
        _perform(self, requests.remove())
        self._close_forwards()

    def _close_forwards(self) -> None:
        while exchange := self._next_forward():
            _cancel(exchange)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._is_owner():
            self.remove()
        else:
            self._close_forwards()

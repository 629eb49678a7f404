"""A workspace for Pydantic AI: `Agent(model, capabilities=[CofferdamWorkspace(image=…)])`."""

import asyncio
import errno
import functools
import os
import posixpath
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, WrapToolExecuteHandler
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    WorkspaceBackend,
    WorkspaceCommand,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

from . import AsyncSandbox, CofferdamError, CommandLostError, Entry, NotFoundError, Sandbox
from ._frameworks import is_name_of, is_unique, lasting, new_name, next_id, notes, once_async, tool_call, twin

_FRAMEWORK = "pydantic-ai"
_PROVIDER = "cofferdam"
_MAX_OUTPUT = 10 << 20
_MAX_READ = 1 << 30
_MAX_LINKS = 40
_GONE = {"sandbox_not_found", "sandbox_gone", "workspace_lost", "crash_loop"}
_FAILED_STARTS = {"program_not_found": 127, "not_executable": 126}
_PLACE = ("url", "token", "patience")


def _os_error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


class CofferdamBackend:
    """Works in `sandbox`, or the one that `ref` names, or else makes a lasting one at its first operation."""

    def __init__(
        self,
        sandbox: Sandbox | AsyncSandbox | None = None,
        *,
        ref: WorkspaceRef | None = None,
        **options: Any,
    ) -> None:
        self._sandbox = None if sandbox is None else twin(AsyncSandbox, sandbox)
        self._ref = WorkspaceRef(provider=_PROVIDER, id=sandbox.name) if sandbox else ref
        self._options = options
        self._opening: asyncio.Task[AsyncSandbox] | None = None
        self._working_dir: str | None = None

    @property
    def ref(self) -> WorkspaceRef | None:
        """Its `id` is the sandbox's name."""
        return self._ref

    async def sandbox(self) -> AsyncSandbox:
        if self._sandbox is not None:
            return self._sandbox
        if self._opening is None or self._opening.done():
            self._opening = asyncio.create_task(self._open())
        # A caller who is cancelled must not take the ref of a new sandbox with it.
        return await asyncio.shield(self._opening)

    async def _open(self) -> AsyncSandbox:
        if self._ref is None:
            self._sandbox = await AsyncSandbox.up(new_name(_FRAMEWORK), **lasting(_FRAMEWORK, self._options))
            self._ref = WorkspaceRef(provider=_PROVIDER, id=self._sandbox.name)
        else:
            place = {name: self._options[name] for name in _PLACE if name in self._options}
            self._sandbox = await AsyncSandbox.open(self._ref.id, **place)
        return self._sandbox

    @asynccontextmanager
    async def _reached(self, parent_of: str | None = None) -> AsyncIterator[AsyncSandbox]:
        try:
            try:
                yield await self.sandbox()
            except CommandLostError:
                # This raises if it was lost because the sandbox was removed.
                await (await self.sandbox()).platform()
                raise
        except CofferdamError as error:
            if error.code in _GONE:
                raise WorkspaceUnavailableError(str(error)) from error
            if parent_of and error.code in ("not_found", "already_exists", "io_error"):
                await self._check_parents(parent_of)
            if error.code in ("not_regular_file", "no_space", "io_error"):
                raise OSError(
                    errno.ENOSPC if error.code == "no_space" else errno.EIO, error.message
                ) from error
            raise

    async def _check_parents(self, path: str) -> None:
        while (parent := posixpath.dirname(path)) != path and not await self.exists(parent):
            path = parent
        if not (await self.stat(parent)).is_dir:
            raise _os_error(errno.ENOTDIR, parent)

    async def working_dir(self) -> str:
        if self._working_dir is None:
            async with self._reached() as sandbox:
                self._working_dir = await self.realpath((await sandbox.platform()).workspace)
        return self._working_dir

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        return await self.run_in_directory(command, cwd=".", shell=shell, env=env, timeout=timeout)

    async def run_in_directory(
        self,
        command: WorkspaceCommand,
        *,
        cwd: str,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("a string needs shell=True, and a list of arguments shell=False")
        command, call_id = command if isinstance(command, str) else list(command), next_id()
        async with self._reached() as sandbox:
            run = functools.partial(
                sandbox.exec, command, cwd=cwd, env=env, timeout=timeout, max_output=_MAX_OUTPUT
            )
            try:
                receipt = await once_async(lambda id: run(id=id), call_id)
            except CofferdamError as error:
                if error.code not in _FAILED_STARTS:
                    raise
                return CommandResult(
                    exit_code=_FAILED_STARTS[error.code], stdout="", stderr=f"{error.message}\n"
                )
        stdout, stderr = receipt.stdout.text, receipt.stderr.text + notes(receipt)
        if receipt.outcome == "timed_out":
            raise WorkspaceTimeoutError(
                f"The command timed out after {timeout} s.", stdout=stdout, stderr=stderr
            )
        if receipt.stdout.omitted or receipt.stderr.omitted:
            stdout, stderr = (
                it.data[: it.omitted_at].decode(errors="replace") for it in (receipt.stdout, receipt.stderr)
            )
            message = "The command wrote more than 10 MiB. Send its output to a file."
            raise WorkspaceOutputLimitError(message, limit=_MAX_OUTPUT, stdout=stdout, stderr=stderr)
        return CommandResult(exit_code=receipt.returncode, stdout=stdout, stderr=stderr)

    async def read_bytes(self, path: str) -> bytes:
        async with self._reached() as sandbox:
            return await sandbox.read_file(path, max_bytes=_MAX_READ)

    async def write_bytes(self, path: str, data: bytes) -> None:
        async with self._reached(parent_of=path) as sandbox:
            await once_async(lambda id: sandbox.write_file(path, data, id=id), next_id())

    async def make_dir(self, path: str) -> None:
        async with self._reached(parent_of=path) as sandbox:
            await sandbox.mkdir(path)

    async def remove(self, path: str) -> None:
        folder, name = posixpath.split(path)
        real = posixpath.join(await self.realpath(folder), name)
        if posixpath.commonpath([real, await self.working_dir()]) == real:
            raise ValueError(f"{path} is the working directory, or holds it")
        async with self._reached() as sandbox:
            await once_async(lambda id: sandbox.remove_file(path, recursive=True, id=id), next_id())

    async def _entry(self, path: str) -> Entry | None:
        async with self._reached() as sandbox:
            try:
                return await sandbox.stat(path)
            except NotFoundError:
                return None

    async def realpath(self, path: str) -> str:
        real, parts, links = "/", path.split("/"), 0
        while parts:
            step = posixpath.normpath(posixpath.join(real, parts.pop(0)))
            entry = await self._entry(step) if step != real else None
            if entry is None or entry.target is None:
                real = step
            elif (links := links + 1) > _MAX_LINKS:
                raise _os_error(errno.ELOOP, path)
            else:
                real, parts = "/" if entry.target.startswith("/") else real, entry.target.split("/") + parts
        return real

    async def _followed(self, entry: Entry | None) -> Entry | None:
        """`None` for a link that leads nowhere."""
        try:
            return await self._entry(await self.realpath(entry.path)) if entry and entry.target else entry
        except OSError:
            return None

    async def exists(self, path: str) -> bool:
        return await self._followed(await self._entry(path)) is not None

    async def stat(self, path: str) -> FileEntry:
        if (entry := await self._followed(await self._entry(path))) is None:
            raise _os_error(errno.ENOENT, path)
        return _described(path, entry)

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        if not (await self.stat(path)).is_dir:
            raise _os_error(errno.ENOTDIR, path)
        async with self._reached() as sandbox:
            found = await sandbox.list_files(posixpath.join(path, ""), depth=1, no_ignore=True, limit=100_000)
        if found.truncated:
            raise OSError(errno.E2BIG, "the folder has more than 100,000 entries", path)
        return [_described(entry.path, await self._followed(entry) or entry) for entry in found]

    async def move(self, src: str, dst: str) -> None:
        async with self._reached(parent_of=dst) as sandbox:
            await once_async(lambda id: sandbox.rename(src, dst, id=id), next_id())


def _described(path: str, entry: Entry) -> FileEntry:
    size = entry.size if entry.kind == "file" else None
    return FileEntry(name=posixpath.basename(path), path=path, is_dir=entry.kind == "directory", size=size)


class CofferdamWorkspace(AbstractCapability[Any]):
    """Gives runs `sandbox` as `ctx.workspace`, or else each conversation a lasting one with these options."""

    def __init__(self, sandbox: Sandbox | AsyncSandbox | None = None, **options: Any) -> None:
        if sandbox is not None and options:
            raise TypeError("give a sandbox or its options, and not both")
        super().__init__()
        self._sandbox, self._options = None if sandbox is None else twin(AsyncSandbox, sandbox), options

    def get_workspace(self, ctx: RunContext[Any], *, ref: WorkspaceRef | None) -> WorkspaceBackend | None:
        if ref is not None:
            is_ours = ref.id == self._sandbox.name if self._sandbox else is_name_of(_FRAMEWORK, ref.id)
            if ref.provider != _PROVIDER or not is_ours:
                return None
        return CofferdamBackend(self._sandbox, ref=ref, **self._options)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        with tool_call(_id_of(call, ctx)):
            return await handler(args)


def _id_of(call: ToolCallPart, ctx: RunContext[Any]) -> str | None:
    """An id that may recur is made unique by the time of its response, which a saved history keeps."""
    if is_unique(call.tool_call_id):
        return call.tool_call_id
    for message in reversed(ctx.messages):
        if isinstance(message, ModelResponse):
            ids = [part.tool_call_id for part in message.tool_calls]
            if ids.count(call.tool_call_id) == 1:
                return f"call-{ids.index(call.tool_call_id)}@{message.timestamp.timestamp():.6f}"
            break
    return None

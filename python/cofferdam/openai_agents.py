"""A sandbox client for the OpenAI Agents SDK: `SandboxRunConfig(client=CofferdamSandboxClient(image=…))`."""

import functools
import io
import shlex
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, cast

from agents.sandbox import Manifest, errors
from agents.sandbox.capabilities.shell import ShellToolSet
from agents.sandbox.session import BaseSandboxClient, BaseSandboxSession, SandboxSession, SandboxSessionState
from agents.sandbox.session.pty_types import (
    PtyExecUpdate,
    clamp_pty_yield_time_ms,
    resolve_pty_write_yield_time_ms,
    truncate_text_by_tokens,
)
from agents.sandbox.session.tar_workspace import (
    validate_workspace_tar_for_extraction,
    workspace_tar_exclude_args,
)
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User
from agents.tool_context import ToolContext

from . import AsyncSandbox, CofferdamError, CommandLostError, Receipt
from ._frameworks import (
    is_name_of,
    is_unique,
    lasting,
    new_name,
    next_id,
    notes,
    once_async,
    shown,
    tool_call,
)

_FRAMEWORK = "openai-agents"
_READY = "openai-agents.ready"
_MAX_READ = 1 << 30
_FAILED_STARTS = {"program_not_found": 127, "not_executable": 126}


def use_call_ids(tools: ShellToolSet) -> None:
    """For `Shell(configure_tools=use_call_ids)`: a run that is resumed does not run a command again."""

    async def invoke(inner: Any, context: ToolContext[Any], arguments: str) -> Any:
        with tool_call(context.tool_call_id if is_unique(context.tool_call_id) else None):
            return await inner(context, arguments)

    for tool in filter(None, [tools.exec_command, tools.write_stdin]):
        tool.on_invoke_tool = functools.partial(invoke, tool.on_invoke_tool)


def _name(user: str | User | None) -> str | None:
    return user.name if isinstance(user, User) else user


def _number(job: str) -> int:
    """The model's name for a job, which is the same in a process that resumes the run."""
    return zlib.crc32(job.encode()) >> 1


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except CofferdamError as error:
        if error.code == "not_found":
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        raise errors.WorkspaceArchiveReadError(path=path, cause=error, retryable=error.retryable) from error


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except CofferdamError as error:
        raise errors.WorkspaceArchiveWriteError(path=path, cause=error, message=str(error)) from error


class CofferdamSessionState(SandboxSessionState):
    """It has no options, so that a saved run holds no secret. The client that resumes it has them."""

    type: Literal["cofferdam"] = "cofferdam"
    sandbox: str


class CofferdamSession(BaseSandboxSession):
    state: CofferdamSessionState

    def __init__(self, state: CofferdamSessionState, sandbox: AsyncSandbox, env: dict[str, str]) -> None:
        self.state, self.sandbox, self._env = state, sandbox, env
        self._running: dict[int, Receipt] = {}
        self._ports: dict[int, int] = {}

    async def _prepare_backend_workspace(self) -> None:
        await self.sandbox.mkdir(self.state.manifest.root)

    async def _after_start(self) -> None:
        await self.sandbox.update(label={_READY: "true"})

    async def _can_skip_snapshot_restore_on_resume(self, *, is_running: bool) -> bool:
        """A sandbox that is still there is ahead of the snapshot, and remembers the calls that got it there."""
        return True

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        return False

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        return await self._validate_remote_path_access(path, for_write=for_write)

    async def running(self) -> bool:
        """Any call repairs one that has merely stopped."""
        try:
            return _READY in (await self.sandbox.status()).labels
        except CofferdamError:
            return False

    async def _run(self, argv: list[str], id: str | None = None, **options: Any) -> Receipt | ExecResult:
        run = functools.partial(
            self.sandbox.exec, argv, cwd=self.state.manifest.root, env=self._env, **options
        )
        try:
            return await once_async(lambda id: run(id=id), id)
        except CommandLostError as error:
            return ExecResult(stdout=b"", stderr=str(error).encode(), exit_code=125)
        except CofferdamError as error:
            if error.code in _FAILED_STARTS:
                return ExecResult(
                    stdout=b"", stderr=error.message.encode(), exit_code=_FAILED_STARTS[error.code]
                )
            raise errors.ExecTransportError(command=argv, cause=error, message=str(error)) from error

    async def exec(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
    ) -> ExecResult:
        """Another user needs no `sudo` in the image."""
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        result = await self._run(argv, timeout=timeout, user=_name(user), max_output=16 << 20)
        if isinstance(result, ExecResult):
            return result
        if result.outcome == "timed_out":
            raise errors.ExecTimeoutError(command=argv, timeout_s=timeout)
        stdout, stderr = (
            shown(it).encode() if it.omitted else it.data for it in (result.stdout, result.stderr)
        )
        return ExecResult(stdout=stdout, stderr=stderr, exit_code=result.returncode)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        return await self.exec(*command, timeout=timeout, shell=False)

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        wait = clamp_pty_yield_time_ms(int(1e3 * (10 if yield_time_s is None else yield_time_s))) / 1e3
        how = {"tty": True} if tty else {"merge": True}
        result = await self._run(argv, next_id(), timeout=timeout, user=_name(user), wait=wait, **how)
        if isinstance(result, ExecResult):
            return PtyExecUpdate(None, result.stderr, result.exit_code, None)
        return self._update(result, max_output_tokens)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        last = self._running.get(session_id)
        ids = (
            [last.id]
            if last
            else [job.id for job in await self.sandbox.jobs() if _number(job.id) == session_id]
        )
        if not ids:
            raise errors.PtySessionNotFoundError(session_id=session_id)
        job = self.sandbox.job(ids[0])
        try:
            if chars:
                await once_async(lambda id: job.send(chars, id=id), next_id())
        except CofferdamError as error:
            if error.code == "input_closed":
                # The SDK knows it by these words.
                raise RuntimeError("stdin is not available for this process") from error
            if error.code != "job_finished":
                raise
        wait = resolve_pty_write_yield_time_ms(
            yield_time_ms=int(1e3 * (yield_time_s or 0)), input_empty=not chars
        )
        try:
            return self._update(await job.wait(wait=wait / 1e3, since=last), max_output_tokens)
        except CommandLostError as error:
            self._running.pop(session_id, None)
            return PtyExecUpdate(None, str(error).encode(), 125, None)

    def _update(self, receipt: Receipt, max_tokens: int | None) -> PtyExecUpdate:
        text, tokens = truncate_text_by_tokens(shown(receipt.stdout), max_tokens)
        output, number = (text + notes(receipt)).encode(), _number(receipt.id)
        if receipt.outcome == "running":
            self._running[number] = receipt
            return PtyExecUpdate(number, output, None, tokens)
        self._running.pop(number, None)
        return PtyExecUpdate(None, output, receipt.returncode, tokens)

    async def pty_terminate_all(self) -> None:
        while self._running:
            await self.sandbox.job(self._running.popitem()[1].id).kill()

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        checked = await self._validate_path_access(path)
        with _reading(path):
            return io.BytesIO(await self.sandbox.read_file(checked, user=_name(user), max_bytes=_MAX_READ))

    async def _read_bounded(self, path: Path, *, max_bytes: int) -> bytes:
        return await self.sandbox.read_file(
            await self._validate_path_access(path), length=max_bytes, max_bytes=None
        )

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        checked = await self._validate_path_access(path, for_write=True)
        with _writing(path):
            await self.sandbox.write_file(checked, data.read(), user=_name(user))

    async def mkdir(self, path: Path | str, *, parents: bool = False, user: str | User | None = None) -> None:
        checked = await self._validate_path_access(path, for_write=True)
        with _writing(checked):
            await self.sandbox.mkdir(checked, user=_name(user))

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        if port not in self._ports:
            self._ports[port] = (await self.sandbox.forward(port)).port
        return ExposedPortEndpoint(host="127.0.0.1", port=self._ports[port])

    async def persist_workspace(self) -> io.IOBase:
        root, archive = self.state.manifest.root, tempfile.TemporaryFile()  # noqa: SIM115
        script = f"tar {' '.join(workspace_tar_exclude_args(self))} -C {shlex.quote(root)} -cf - ."
        with _reading(Path(root)):
            async with self.sandbox.stream(["sh", "-c", script], max_output=2_000) as stream:
                async for chunk in stream:
                    archive.write(chunk.data if chunk.stream == "stdout" else b"")
            # GNU tar gives 1 if a file has changed meanwhile, and the archive is whole.
            if "changed as we read it" not in stream.receipt.stderr.text or stream.receipt.returncode != 1:
                stream.receipt.check()
        archive.seek(0)
        return cast(io.IOBase, archive)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root, archive = self.state.manifest.root, data.read()
        if validate_workspace_tar_for_extraction(archive, protected=self._mount_relpaths_within_workspace()):
            with _writing(Path(root)):
                (await self.sandbox.exec(["tar", "-xf", "-"], cwd=root, input=archive)).check()


class CofferdamSandboxClient(BaseSandboxClient[None]):
    """Makes each session a sandbox, with the options of `Sandbox.up`. `delete` removes it."""

    backend_id = "cofferdam"
    supports_default_options = True

    def __init__(self, *, exposed_ports: tuple[int, ...] = (), **options: Any) -> None:
        self._exposed_ports, self._options = exposed_ports, options

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        session_id = uuid.uuid4()
        state = CofferdamSessionState(
            session_id=session_id,
            sandbox=new_name(_FRAMEWORK),
            manifest=self._validate_manifest_for_create(manifest or Manifest()),
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            exposed_ports=self._exposed_ports,
        )
        return await self.resume(state)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Finds the session's sandbox, or makes it again under the same name, for a later resume to find."""
        if not isinstance(state, CofferdamSessionState) or not is_name_of(_FRAMEWORK, state.sandbox):
            raise TypeError("this is not the state of a Cofferdam session")
        state.assert_path_grants_rebound()
        env, options = await state.manifest.environment.resolve(), lasting(_FRAMEWORK, self._options)
        place = {name: options[name] for name in ("url", "token", "patience") if name in options}
        try:
            sandbox = await AsyncSandbox.open(state.sandbox, **place)
        except CofferdamError as error:
            if error.code != "sandbox_not_found":
                raise
            options.setdefault("workdir", state.manifest.root)
            sandbox = await AsyncSandbox.up(state.sandbox, **options)
        session = CofferdamSession(state, sandbox, env)
        state.workspace_root_ready = await session.running()
        session._set_start_state_preserved(state.workspace_root_ready)
        return self._wrap_session(session)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        await cast(CofferdamSession, session._inner).sandbox.remove()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, CofferdamSessionState)

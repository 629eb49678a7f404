"""The sandbox provider for Inspect AI, which loads this through its entry point: `sandbox="cofferdam"`."""

import errno
import posixpath
import secrets
import shlex
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from . import AsyncSandbox, CofferdamError
from ._inspect_config import CofferdamConfig, check_mounts, docker_files, is_for_docker, sandbox_options
from ._options import to_labels
from ._transport import server_url

__all__ = ["CofferdamConfig", "CofferdamSandboxEnvironment"]

_T = TypeVar("_T")

_TASK_LABEL = "inspect-task"
_LARGEST_MAX_OUTPUT = 256 << 20
_LARGEST_MAX_OUTPUT_OF_A_SERVER = 16 << 20
# A command that cannot start for these reasons is the agent's mistake, with the status that a shell gives it.
_FAILED_STARTS = {"program_not_found": 127, "cwd_not_found": 1, "invalid_argument": 2, "limit_exceeded": 126}


# Sandboxes by name, from before they are made until they are removed.
_unremoved: dict[str, SandboxEnvironmentConfigType | None] = {}
_made: dict[str, AsyncSandbox] = {}
# Configurations, each with its variables, whose mounts have been found safe.
_checked: list[object] = []


@sandboxenv(name="cofferdam")
class CofferdamSandboxEnvironment(SandboxEnvironment):
    """One sandbox for each sample, or for each of its services.

    A fault that cost the sandbox its state is raised as the `CofferdamError` that it is, which fails the
    sample. As a `SandboxUnavailableError` it would go to the model, and the sample would be scored.
    """

    def __init__(self, sandbox: AsyncSandbox, directory: str | None = None) -> None:
        super().__init__()
        self.sandbox, self._directory, self._is_remote = sandbox, directory, bool(server_url())

    def _path(self, path: str) -> str:
        """A service's relative paths start where Docker's would, which need not be its workspace."""
        return posixpath.join(self._directory, path) if self._directory else path

    @classmethod
    def is_docker_compatible(cls) -> bool:
        return True

    @classmethod
    def config_files(cls) -> list[str]:
        # Under `--sandbox`, Inspect prefers these to the file that the task names, and drops that if it has an unusual
        # name. It does not pass the task, so the caller's variable is the only way to run what the task asked for.
        return ["cofferdam.toml", *docker_files(sys._getframe(1).f_locals.get("task"))]

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        with sandbox_options(config, {}):
            _checked.clear()

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return CofferdamConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        name = f"inspect-{secrets.token_hex(6)}"
        own_labels = {_TASK_LABEL: task_name, "inspect-sample": metadata.get("__sample_id__", "")}
        with sandbox_options(config, metadata) as options:
            if is_for_docker(config) and (key := (config, options.get("compose_env"))) not in _checked:
                check_mounts(await AsyncSandbox.plan(**options))
                _checked[:] = [*_checked[-100:], key]
            options["label"] = [*to_labels(options.get("label")), *to_labels(own_labels)]
            _unremoved[name] = config
            main = _made[name] = await AsyncSandbox.create(name=name, **options)
        environments: dict[str, SandboxEnvironment] = {}
        # Inspect takes the first for the default.
        for service, member in sorted(main.group.items(), key=lambda item: item[1] is not main):
            if (member is main or await _runs(member)) and (group := (await member.status()).group):
                environments[service] = cls(member, group.working_dir)
        return environments or {"default": cls(main)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        # A group goes with its main sandbox.
        for environment in list(environments.values())[:1]:
            sandbox = environment.as_type(cls).sandbox
            await sandbox.remove()
            _unremoved.pop(sandbox.name, None)
            _made.pop(sandbox.name, None)

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        names = [name for name, made_with in _unremoved.items() if made_with == config]
        for name in names:
            del _unremoved[name]
        made = {name: _made.pop(name) for name in names if name in _made}
        await _for_all(list(made.values()), AsyncSandbox.remove if cleanup else AsyncSandbox.keep)
        await _for_all([name for name in names if name not in made], _remove_named)
        if made and not cleanup:
            print(f"Kept: {' '.join(made)}\nRemove them with: inspect sandbox cleanup cofferdam")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        statuses = await AsyncSandbox.list(label=_TASK_LABEL)
        names = list({status.group.name if status.group else status.name for status in statuses})
        if id is not None and id not in names:
            raise SystemExit(f"Inspect has made no sandbox {id!r}. `cofferdam ls` lists sandboxes.")
        await _for_all(names if id is None else [id], _remove_named)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        largest = _LARGEST_MAX_OUTPUT_OF_A_SERVER if self._is_remote else _LARGEST_MAX_OUTPUT
        limit = min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, largest)
        cwd = self._directory if cwd is None else self._path(cwd)
        try:
            with _as_user(user):
                receipt = await self.sandbox.exec(
                    cmd, input=input, cwd=cwd, env=env, user=user, timeout=timeout or None, max_output=limit
                )
        except CofferdamError as error:
            # A server's quota of requests is no mistake of the agent's.
            if error.code not in _FAILED_STARTS or error.retryable:
                raise
            return ExecResult(False, _FAILED_STARTS[error.code], "", f"{error.message}\n")
        if len(self.sandbox.group) > 1:
            # Any call raises if another service was lost meanwhile, and the sample may make no further one.
            await self.sandbox.jobs()
        stdout, stderr = receipt.stdout.text, receipt.stderr.text
        if receipt.outcome == "timed_out":
            message = f"The command timed out after {timeout} seconds."
            raise SandboxTimeoutError(message, stdout + stderr or None, reason="command")
        # Docker's provider cuts it short in silence, and its tasks count on that.
        if (receipt.stdout.omitted or receipt.stderr.omitted) and not self._directory:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, stdout + stderr)
        return ExecResult(receipt.returncode == 0, receipt.returncode, stdout, stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with _as_user(user), _at_path(file):
            await self.sandbox.write_file(self._path(file), contents, user=user)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _as_user(user), _at_path(file):
            # One byte more tells a file that is too large from any other limit.
            content = await self.sandbox.read_file(
                self._path(file), length=limit + 1, max_bytes=None, user=user
            )
        if len(content) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        try:
            status = await self.sandbox.status()
        except CofferdamError as error:
            raise ConnectionError(str(error)) from error
        if status.state != "running":
            raise ConnectionError(f"{status.name} is {status.state}")
        as_user = ["-u", user] if user else []
        shell = ["-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"]
        command = shlex.join(["cofferdam", "exec", status.name, "-it", *as_user, *shell])
        return SandboxConnection(type="cofferdam", command=command, container=status.container)


async def _runs(member: AsyncSandbox) -> bool:
    """As under Docker, a service that has finished is no sandbox, and one that has failed fails the sample."""
    try:
        receipt = await member.job("@entrypoint").output(max_output=3_000)
    except CofferdamError as error:
        if error.code != "job_not_found":
            raise
        return True
    if receipt.outcome != "running" and receipt.returncode != 0:
        output = receipt.stdout.text + receipt.stderr.text
        raise RuntimeError(f"The command of {member.name} ended with {receipt.returncode}:\n{output}")
    return receipt.outcome == "running"


async def _remove_named(name: str) -> None:
    await (await AsyncSandbox.open(name)).remove()


async def _for_all(sandboxes: list[_T], act: Callable[[_T], Awaitable[None]]) -> None:
    """One failure does not keep the others from their turn."""
    failures = []
    for sandbox in sandboxes:
        try:
            await act(sandbox)
        except CofferdamError as error:
            if error.code != "sandbox_not_found":
                failures.append(error)
    if failures:
        raise failures[0]


@contextmanager
def _as_user(user: str | None) -> Iterator[None]:
    try:
        yield
    except CofferdamError as error:
        if user is not None and error.code in ("user_not_found", "unsupported"):
            raise SandboxUserUnsupportedError(error.message) from error
        raise


@contextmanager
def _at_path(file: str) -> Iterator[None]:
    """Inspect shows the model only a few kinds of error, and a bad path must not fail the sample."""
    try:
        yield
    except CofferdamError as error:
        if error.code == "invalid_argument":
            raise FileNotFoundError(errno.ENOENT, error.message, file) from error
        if error.code in ("not_regular_file", "already_exists"):
            raise PermissionError(errno.EACCES, error.message, file) from error
        raise

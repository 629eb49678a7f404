"""The environment for Harbor: `harbor run --env cofferdam.harbor:CofferdamEnvironment`."""

import secrets
from pathlib import Path, PurePosixPath
from typing import Any

from harbor.constants import MAIN_SERVICE_NAME
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.docker.compose_env import ComposeInfraEnvVars
from harbor.environments.options import EnvironmentOptions
from harbor.models.trial.config import ResourceMode
from pydantic import ConfigDict

from . import AsyncSandbox
from ._options import to_labels
from ._providers import compose_file, literal, with_defaults

__all__ = ["CofferdamEnvironment"]


class CofferdamOptions(EnvironmentOptions):
    """Any other `--ek NAME=VALUE` is a sandbox option."""

    model_config = ConfigDict(extra="allow", hide_input_in_errors=True)

    keep_containers: bool = False


class CofferdamEnvironment(BaseEnvironment):
    """A group for each trial. A fault that cost it its state is raised, so that the trial is not scored."""

    options_model = CofferdamOptions
    options: CofferdamOptions
    sandbox: AsyncSandbox | None = None

    @staticmethod
    def type() -> str:
        return "cofferdam"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            docker_compose=True,
            disable_internet=True,
            gpus=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    def _validate_definition(self) -> None:
        require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )

    def _main_service(self, image: str | None) -> dict[str, Any]:
        """What the task's own Compose file is laid over."""
        memory = self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT)
        service = {
            "image": image and literal(image),
            "build": None if image else {"context": literal(self.environment_dir.resolve())},
            "command": ["sh", "-c", "sleep infinity"],
            "cpus": self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT),
            "mem_limit": memory and f"{memory}m",
            "volumes": self._host_mounts,
        }
        return {key: value for key, value in service.items() if value}

    async def start(self, force_build: bool) -> None:
        config, folder = self.task_env_config, self.environment_dir.resolve()
        is_prebuilt = should_use_prebuilt_docker_image(
            folder, docker_image=config.docker_image, force_build=force_build
        )
        image = config.docker_image if is_prebuilt else None
        variables = ComposeInfraEnvVars(
            main_image_name=f"hb__{self.environment_id}",
            context_dir=str(folder),
            prebuilt_image_name=image,
            cpus=self._effective_cpus,
            memory=f"{self._effective_memory_mb}M" if self._effective_memory_mb else None,
        )
        given = dict(self.options.model_extra or {})
        labels = {"harbor-task": self.environment_name, "harbor-session": self.session_id}
        own = [path for path in [folder / COMPOSE_FILE_NAME] if path.exists()]
        with compose_file(
            {"services": {MAIN_SERVICE_NAME: self._main_service(image) | {"x-default": True}}}
        ) as base:
            options = {
                "compose": [base, *own, *self.extra_docker_compose_paths],
                "compose_directory": folder if folder.is_dir() else None,
                "compose_env": self._startup_env() | variables.to_env_dict(),
                "gpus": self._effective_gpus or None,
                **given,
                "env": self._startup_env() | given.get("env", {}),
                "label": [*to_labels(given.get("label")), *to_labels(labels)],
            }
            if self._network_is_allowlist and (hosts := self.network_policy.allowed_hosts):
                # Harbor's lists name no ports.
                options |= {"network": None, "allow": [f"{host}:*" for host in hosts]}
            elif not self._network_is_public:
                options["network"] = "none"
            name = f"harbor-{secrets.token_hex(6)}"
            self.sandbox = await AsyncSandbox.create(name=name, **with_defaults(options, is_for_docker=True))
        self._directories: dict[str, str] = {}
        for service, member in self.sandbox.group.items():
            if group := (await member.status()).group:
                self._directories[service] = group.working_dir
        await self._upload_environment_dir_after_start()
        await self.ensure_dirs(self._mount_targets(writable_only=True))

    async def stop(self, delete: bool) -> None:
        sandbox, self.sandbox = self.sandbox, None
        if sandbox and self.options.keep_containers:
            await sandbox.keep()
            await sandbox.stop()
        elif sandbox:
            await sandbox.remove()

    def _member(self, service: str | None) -> AsyncSandbox:
        if self.sandbox is None:
            raise RuntimeError("The environment has not been started.")
        if (member := self.sandbox.group.get(service or MAIN_SERVICE_NAME)) is None:
            raise RuntimeError(f"The task has no service {service!r}.")
        return member

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        cwd, env, user = cwd or self.task_env_config.workdir, self._merge_env(env), self._resolve_user(user)
        return await self._run(MAIN_SERVICE_NAME, ["bash", "-c", command], cwd, env, timeout_sec, user)

    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if service is None or self.is_main_service(service):
            return await self.exec(command, cwd, env, timeout_sec, user)
        return await self._run(service, ["sh", "-c", command], cwd, env, timeout_sec, user)

    async def _run(
        self,
        service: str,
        argv: list[str],
        cwd: str | None,
        env: dict[str, str] | None,
        timeout: int | None,
        user: str | int | None,
    ) -> ExecResult:
        """Harbor reads both streams as one, and whole."""
        stream = self._member(service).stream(
            argv,
            cwd=cwd or self._directories[service],
            env=env,
            timeout=timeout or None,
            user=None if user is None else str(user),
            merge=True,
        )
        output, listener = bytearray(), self._output_callback()
        async with stream:
            async for chunk in stream:
                output += chunk.data
                if listener:
                    await listener(chunk.text, "stdout")
        if stream.receipt.outcome == "timed_out":
            raise RuntimeError(f"Command timed out after {timeout} seconds")
        return ExecResult(
            stdout=output.decode(errors="replace") or None, return_code=stream.receipt.returncode
        )

    async def stop_service(self, service: str) -> None:
        """Harbor wants its processes gone and the others running, and stopping the main sandbox would stop them all."""
        member = self._member(service)
        for job in await member.jobs():
            if job.processes:
                await member.job(job.id).kill()

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        target = PurePosixPath("/", target_path)
        await self._member(None).mkdir(target if target_path.endswith("/") else target.parent, user="0")
        await self._member(None).upload(source_path, target, user="0")

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        target = PurePosixPath("/", target_dir)
        await self._member(None).mkdir(target, user="0")
        await self._member(None).upload(f"{source_dir}/.", target, user="0")

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.service_download_dir(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        await self._member(service).download(PurePosixPath("/", source_path), target_path, user="0")

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        Path(target_dir).mkdir(parents=True, exist_ok=True)
        await self._member(service).download(f"{PurePosixPath('/', source_dir)}/.", target_dir, user="0")

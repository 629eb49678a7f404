"""From a task's sandbox configuration to a sandbox's options."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from inspect_ai import Task
from inspect_ai.util import ComposeConfig, SandboxEnvironmentConfigType, is_compose_yaml, is_dockerfile
from pydantic import BaseModel, ConfigDict

from ._options import to_list
from ._providers import compose_file, literal, read_spec, with_defaults

_DOCKER_FILES = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]


class CofferdamConfig(BaseModel):
    """The options of each sample's sandbox, as `Sandbox.create` takes them."""

    model_config = ConfigDict(extra="allow", frozen=True)

    def __init__(self, **options: Any) -> None:
        if options.keys() & {"url", "token"}:
            raise ValueError("Inspect logs a configuration. Set COFFERDAM_URL and COFFERDAM_TOKEN instead.")
        super().__init__(**options)

    def __hash__(self) -> int:
        return hash(json.dumps(self.model_dump(mode="json"), sort_keys=True))


def is_for_docker(config: SandboxEnvironmentConfigType | None) -> bool:
    is_file = isinstance(config, str) and (config.endswith((".yaml", ".yml")) or is_dockerfile(config))
    return is_file or isinstance(config, ComposeConfig)


def docker_files(task: object) -> list[str]:
    """Where Docker's provider would look for this task's configuration, in order."""
    if not isinstance(task, Task):
        return _DOCKER_FILES
    of_samples = [
        sample.sandbox.config for sample in task.dataset if sample.sandbox and sample.sandbox.type == "docker"
    ]
    for config in of_samples:
        if isinstance(config, str) and not (is_compose_yaml(config) or is_dockerfile(config)):
            raise ValueError(
                f"Inspect would run a sample without its {config}, which it passes only to Docker's provider. "
                "Give the file a name that ends in -compose.yaml."
            )
    asks_for_docker = task.sandbox is not None and task.sandbox.type == "docker"
    if task.sandbox and asks_for_docker and task.sandbox.config is not None:
        return [task.sandbox.config] if isinstance(task.sandbox.config, str) else []
    default = Path(__file__).with_name("_inspect-default.yaml")
    return [*_DOCKER_FILES, str(default)] if asks_for_docker or of_samples else _DOCKER_FILES


@contextmanager
def sandbox_options(
    config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """They hold for as long as the block lasts."""
    if isinstance(config, ComposeConfig):
        model = config.model_dump(mode="json", by_alias=True, exclude_none=True)
    elif isinstance(config, str) and is_dockerfile(config):
        path = Path(config).absolute()
        build = {"context": literal(path.parent), "dockerfile": literal(path.name)}
        service = {"build": build, "command": "tail -f /dev/null", "network_mode": "none"}
        model = {"services": {"default": service}}
    else:
        options = with_defaults(_as_given(config), is_for_docker=is_for_docker(config))
        yield options | {"compose_env": _variables(options, metadata) | (options.get("compose_env") or {})}
        return
    with compose_file(model) as file:
        yield with_defaults({"compose": file, "compose_directory": Path.cwd()}, is_for_docker=True)


def _as_given(config: SandboxEnvironmentConfigType | None) -> dict[str, Any]:
    if config is None:
        return {}
    if isinstance(config, CofferdamConfig):
        return config.model_dump(exclude_none=True)
    if isinstance(config, str):
        return {
            "compose" if is_for_docker(config) else "file" if config.endswith(".toml") else "image": config
        }
    raise ValueError(
        f"Cofferdam cannot use {config!r}. Give an image's name, a Dockerfile, a Compose file, a ComposeConfig, "
        "a .toml file or a CofferdamConfig."
    )


def _variables(options: Mapping[str, Any], metadata: Mapping[str, Any]) -> dict[str, str]:
    """Only those that a Compose file names, since a sample's metadata can be larger than a variable may be."""
    named = options.get("compose")
    files = [Path(file) for file in ([named] if isinstance(named, Path) else to_list(named))]
    if spec := options.get("file"):
        files += [Path(spec).parent / file for file in to_list(read_spec(spec).get("compose"))]
    text = b"".join(file.read_bytes().replace(b"\0", b"") for file in files if file.is_file())
    variables = {f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}": value for key, value in metadata.items()}
    return {name: str(value) for name, value in variables.items() if name.encode() in text}


def check_mounts(plan: Mapping[str, Any]) -> None:
    """Inspect's Docker provider lets no sample write to the host unless the task opts in, and neither does this one."""
    settings = plan["extensions"].get("x-inspect_docker_sandbox")
    if isinstance(settings, dict) and settings.get("unsafe_allow_writable_host_mounts") is True:
        return
    for service in plan["services"]:
        can_remount = service["privileged"] or {"SYS_ADMIN", "ALL"} & set(service["cap_add"])
        for mount in service["mounts"]:
            if can_remount or not mount["read_only"] or "volume" in mount["source"]:
                raise ValueError(
                    f"The service {service['service']} could write to the host through {mount['target']}. Make it "
                    "a read-only bind of a service that cannot remount it, or set "
                    "x-inspect_docker_sandbox.unsafe_allow_writable_host_mounts: true."
                )

"""An environment for mini-swe-agent: `--environment-class cofferdam.mini_swe_agent.CofferdamEnvironment`.

`python -m cofferdam.mini_swe_agent swebench …` is `mini-extra swebench …`, with it in the place of Docker's.
"""

import os
from typing import Any

from minisweagent import environments
from minisweagent.exceptions import Submitted
from pydantic import BaseModel

from . import CofferdamError, Sandbox
from ._errors import invalid
from ._frameworks import is_unique, notes, once, shown
from ._providers import with_defaults

_SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
# The model's own doing. Any other error is the sandbox's, and must not be scored.
_MISTAKES = {"cwd_not_found", "invalid_argument", "limit_exceeded"}


class CofferdamEnvironmentConfig(BaseModel):
    """The keys of the Docker environment. Any other is an option of `Sandbox.create`."""

    image: str | None = None
    cwd: str = ""
    env: dict[str, str] = {}
    forward_env: list[str] = []
    timeout: int = 30
    interpreter: list[str] = ["bash", "-lc"]
    container_timeout: str = "2h"


class CofferdamEnvironment:
    """Works in `sandbox`, or else in a temporary one that goes with this object."""

    def __init__(self, sandbox: Sandbox | None = None, **options: Any) -> None:
        own = {name: options.pop(name) for name in CofferdamEnvironmentConfig.model_fields if name in options}
        self.config = config = CofferdamEnvironmentConfig(**own)
        options.pop("pull_timeout", None)
        if set(options.pop("run_args", [])) - {"--rm"}:
            raise invalid("run_args are Docker's own", "Write each as a sandbox option, such as memory: 2g.")
        options = {"image": config.image, "ttl": config.container_timeout} | options
        self._is_own = sandbox is None
        self.sandbox = sandbox or Sandbox.create(**with_defaults(options, is_for_docker=bool(config.image)))
        self._platform = self.sandbox.platform()

    def execute(self, action: dict[str, Any], cwd: str = "", *, timeout: int | None = None) -> dict[str, Any]:
        config, call_id = self.config, action.get("tool_call_id") or ""
        argv, timeout = [*config.interpreter, action.get("command", "")], timeout or config.timeout
        env = {name: os.environ[name] for name in config.forward_env if name in os.environ} | config.env
        how: Any = {"cwd": cwd or config.cwd or None, "mkdir": not cwd, "env": env, "timeout": timeout}
        try:
            receipt = once(
                lambda id: self.sandbox.exec(argv, id=id, merge=True, max_output=16 << 20, **how),
                call_id if is_unique(call_id) else None,
            )
        except CofferdamError as error:
            if error.code not in _MISTAKES or error.retryable:
                raise
            return _failed("", type(error).__name__, error.message)
        output = shown(receipt.stdout)
        if receipt.outcome == "timed_out":
            return _failed(output, "TimeoutExpired", f"The command timed out after {timeout} seconds.")
        first, _, submission = output.lstrip().partition("\n")
        if first.strip() == _SUBMIT and receipt.returncode == 0:
            extra = {"exit_status": "Submitted", "submission": submission}
            raise Submitted({"role": "exit", "content": submission, "extra": extra})
        return {"output": output + notes(receipt), "returncode": receipt.returncode, "exception_info": ""}

    def get_template_vars(self, **kwargs: Any) -> dict[str, Any]:
        """The system is the sandbox's, so that a model on a Mac is not told to use its `sed`."""
        platform = self._platform
        system = {"system": "Linux", "node": self.sandbox.name, "release": platform.kernel}
        system |= {"version": platform.distribution or "", "machine": platform.architecture}
        return self.config.model_dump() | system | kwargs

    def serialize(self) -> dict[str, Any]:
        """Without the sandbox's options, which may hold secrets."""
        config = self.config.model_dump(mode="json") | {"sandbox": self.sandbox.name}
        kind = f"{type(self).__module__}.{type(self).__name__}"
        return {"info": {"config": {"environment": config, "environment_type": kind}}}

    def cleanup(self) -> None:
        if self._is_own:
            self.sandbox.remove()


def _failed(output: str, kind: str, message: str) -> dict[str, Any]:
    extra = {"exception_type": kind, "exception": message}
    return {"output": output, "returncode": -1, "exception_info": message, "extra": extra}


if __name__ == "__main__":
    from minisweagent.run.utilities.mini_extra import main

    # Its benchmarks give an instance's image only to the classes that they know by name.
    environments._ENVIRONMENT_MAPPING["docker"] = "cofferdam.mini_swe_agent.CofferdamEnvironment"
    main()  # type: ignore[no-untyped-call]

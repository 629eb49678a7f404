"""Each operation by its name, and the sandbox that a handle owns."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from .. import _native
from .._transport import Message, encode
from . import commands, files, sandboxes
from .arguments import keyed, pick, result
from .caller import Caller
from .failures import Refusal, accepted
from .forward import forward
from .leases import own, owned
from .server import Server
from .task import RemoteCall, Task, end_all

_DEFAULT_PATIENCE = 30


def _tool(name: str) -> Callable[[Task], Message]:
    def call(task: Task) -> Message:
        if name == "desktop":
            keyed(task)
        return result(task.caller.tool(name, pick(task, *task.arguments.keys() - {"sandbox"})))

    return call


_OPERATIONS: Mapping[str, Callable[[Task], Message]] = {
    "home.up": sandboxes.up,
    "home.open": sandboxes.open,
    "home.list": sandboxes.list_sandboxes,
    "home.transcript": sandboxes.transcript,
    "sandbox.status": sandboxes.status,
    "sandbox.stop": sandboxes.stop,
    "sandbox.jobs": commands.jobs,
    "sandbox.forward": forward,
    "command.exec": commands.exec,
    "job.wait": commands.wait,
    "job.output": commands.output,
    "job.send": commands.send,
    "job.screen": commands.screen,
    "job.kill": commands.kill,
    "file.read": files.read,
    "file.write": files.write,
    "file.replace": files.replace,
    "file.patch": files.patch,
    "file.stat": files.stat,
    "file.list": files.list_files,
    "file.grep": files.grep,
    "file.upload": files.upload,
    "file.download": files.download,
    **{f"file.{action}": files.rearrange(action) for action in ("mkdir", "rename", "remove")},
    **{f"tool.{name}": _tool(name) for name in ("platform", "screenshot", "desktop")},
}


class RemoteTransport:
    def __init__(self, url: str, token: str | None) -> None:
        self._server = Server(url, token)

    def start(self, operation: str, arguments: Mapping[str, Any], payload: bytes | None) -> RemoteCall:
        text = encode(arguments)
        # None is the default, but for a timeout, which it lifts.
        given = {
            name: value for name, value in json.loads(text).items() if value is not None or name == "timeout"
        }
        try:
            accepted(_native.check(text))
        except Refusal as refused:
            task = Task(Caller(self._server, "", 0), given, None)
            task.refuse(refused)
            return RemoteCall(task)
        name = given.get("sandbox", f"py-{secrets.token_hex(8)}" if operation == "home.create" else "")
        task = Task(Caller(self._server, name, given.get("patience", _DEFAULT_PATIENCE)), given, payload)
        # A removal is how a cancelled block cleans up.
        task.is_cancellable = operation != "sandbox.remove"
        call = RemoteCall(task)
        task.start(lambda task: self._perform(operation, task))
        return call

    def _perform(self, operation: str, task: Task) -> Message:
        """As a method, it keeps an owned sandbox for as long as a call on it is under way."""
        if operation == "home.create":
            last = sandboxes.create(task)
            own(id(self), task.caller.another())
        elif operation in ("sandbox.remove", "sandbox.keep"):
            last = sandboxes.keep(task) if operation == "sandbox.keep" else sandboxes.remove(task)
            owned.pop(id(self), None)
        else:
            last = _OPERATIONS[operation](task)
        return last

    # The default keeps it within reach while the interpreter takes its modules apart.
    def __del__(self, owned: dict[int, Caller] = owned) -> None:
        if id(self) in owned:
            _disown(id(self))


def _disown(transport: int) -> None:
    if caller := owned.pop(transport, None):
        task = Task(caller, {}, None)
        task.is_cancellable = False
        task.start(sandboxes.remove)


def wind_down() -> None:
    """Cancels every call, and removes every owned sandbox."""
    end_all()
    for transport in list(owned):
        _disown(transport)
    end_all()

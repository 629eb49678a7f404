"""Each operation by its name, and the sandbox that a handle owns."""

from __future__ import annotations

import json
import os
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
from .server import Server
from .task import RemoteCall, Task, end_all

_DEFAULT_PATIENCE = 30

# What removes each owned sandbox, by its transport's id.
_owned: dict[int, Caller] = {}
os.register_at_fork(after_in_child=_owned.clear)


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
        name = f"py-{secrets.token_hex(8)}" if operation == "home.create" else given.get("sandbox", "")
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
            _owned[id(self)] = task.caller.another()
        elif operation == "sandbox.remove":
            last = sandboxes.remove(task)
            _owned.pop(id(self), None)
        else:
            last = _OPERATIONS[operation](task)
        return last

    # The default keeps it within reach while the interpreter takes its modules apart.
    def __del__(self, owned: dict[int, Caller] = _owned) -> None:
        if id(self) in owned:
            _disown(id(self))


def _disown(transport: int) -> None:
    if caller := _owned.pop(transport, None):
        task = Task(caller, {}, None)
        task.is_cancellable = False
        task.start(sandboxes.remove)


def wind_down() -> None:
    """Cancels every call, and removes every owned sandbox."""
    end_all()
    for transport in list(_owned):
        _disown(transport)
    end_all()

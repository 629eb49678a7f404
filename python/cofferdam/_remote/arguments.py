"""A call's arguments, written so that the server's tools, which forgive a model's slips, take them exactly."""

import base64
from typing import Any

from .._transport import Message
from .failures import invalid
from .task import Task

_LONGEST = 10 * 365 * 86_400


def pick(task: Task, *names: str) -> dict[str, Any]:
    """Those that are named, and those that every tool takes."""
    given = {name: task.arguments.get(name) for name in (*names, "label", "message", "repair")}
    given["patience"] = min(max(task.caller.patience, 1), _LONGEST)
    for name in given.keys() & {"path", "to", "cwd"}:
        given[name] = exact_path(name, given[name])
    return {name: value for name, value in given.items() if value is not None}


def exact_path(name: str, path: str | None) -> str | None:
    if path == "" and name != "cwd":
        raise invalid(f"{name} is empty", "The workspace itself is `.`.")
    return f"./{path}" if path and path[0] in "\"'`" else path


def seconds(time: float | None) -> float | str:
    return "none" if time is None or time >= _LONGEST else max(time, 0)


def keyed(task: Task) -> str:
    """Makes the call one that may be repeated."""
    given: str | None = task.arguments.get("id")
    return task.caller.use_key(given)


def encoded(data: bytes | None) -> str | None:
    return None if data is None else base64.b64encode(data).decode()


def result(value: Any, *payloads: bytes) -> Message:
    return Message("result", value, payloads)


def bare(done: dict[str, Any]) -> dict[str, Any]:
    return {name: done[name] for name in ("generation", "repairs", "replayed")}

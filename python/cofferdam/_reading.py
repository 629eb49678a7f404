"""From a call's messages to results and errors."""

import binascii
import logging
import os
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar

from ._errors import make_error
from ._messages import Message, Request
from ._results import (
    Changed,
    DesktopResult,
    Diff,
    Display,
    Endpoint,
    Entry,
    Event,
    JobStatus,
    Match,
    Membership,
    Output,
    PublishedPort,
    Receipt,
    Repair,
    Window,
    Written,
)

T = TypeVar("T")

_log = logging.getLogger("cofferdam")


def load(kind: type[T], value: dict[str, Any]) -> T:
    """Takes `value` over."""
    for name in value.keys() & _CONVERSIONS.keys():
        if value[name] is not None:
            value[name] = _CONVERSIONS[name](value[name])
    if "path_bytes" in value:
        value["path"] = os.fsdecode(bytes(value.pop("path_bytes")))
    return _adopt(kind, value)


def _adopt(kind: type[T], fields: dict[str, Any]) -> T:
    """Several times faster than a frozen class's constructor, and a field from a later release does no harm."""
    result = object.__new__(kind)
    object.__setattr__(result, "__dict__", fields)
    return result


def _each(kind: type[T]) -> Callable[[Any], tuple[T, ...]]:
    return lambda values: tuple([load(kind, value) for value in values])


_CONVERSIONS: Mapping[str, Callable[[Any], Any]] = {
    "entries": _each(Entry),
    "matches": _each(Match),
    "displays": _each(Display),
    "ports": _each(PublishedPort),
    "changes": _each(Changed),
    "group": lambda value: load(Membership, value),
    **dict.fromkeys(["lost", "covers", "left_out", "lines", "networks", "allow"], tuple),
    **dict.fromkeys(["time", "modified", "created", "expires"], datetime.fromisoformat),
}


def one(kind: type[T]) -> Callable[[Message], T]:
    return lambda message: load(kind, message.value)


def many(kind: type[T]) -> Callable[[Message], list[T]]:
    return lambda message: [load(kind, value) for value in message.value]


def nothing(message: Message) -> None:
    return None


def names(message: Message) -> tuple[str, dict[str, str]]:
    """A sandbox's own, and those of its group's members."""
    name, group = message.value
    return name, group


def group(message: Message) -> dict[str, str]:
    return dict(message.value.get("group", {}))


def fields(message: Message) -> dict[str, Any]:
    return dict(message.value)


def content(message: Message) -> bytes:
    return message.payloads[0]


def edited(message: Message) -> Written:
    return load(Written, message.value | {"files": _each(Changed)(message.value.get("files", ()))})


def diff(message: Message) -> Diff:
    changes = _each(Changed)(message.value["changes"])
    patch = message.value.get("patch")
    result = Diff("".join(map(_stat_line, changes)) if patch is None else patch)
    result.changes, result.repairs = changes, message.value["repairs"]
    return result


def _stat_line(file: Changed) -> str:
    return f"{file.change:8} {file.path}{' (+{} -{})'.format(*file.lines) if file.lines else ''}\n"


def removed(message: Message) -> bool:
    return bool(message.value["removed"])


def url(message: Message) -> str:
    return str(message.value["url"])


def image(message: Message) -> bytes:
    return binascii.a2b_base64(message.value["image"])


def desktop(message: Message) -> DesktopResult:
    value = message.value
    if "cursor" in value:
        value["cursor"] = value["cursor"]["x"], value["cursor"]["y"]
    if "windows" in value:
        for window in value["windows"]:
            window["class_name"] = window.pop("class")
        value["windows"] = _each(Window)(value["windows"])
    return load(DesktopResult, value)


def events(message: Message) -> list[Event]:
    def event(details: dict[str, Any]) -> Event:
        del details["time_ms"]
        return load(
            Event, {name: details.pop(name) for name in ("seq", "time", "event")} | {"details": details}
        )

    return [event(details) for details in message.value]


def jobs(message: Message) -> list[JobStatus]:
    return [load(JobStatus, {"labels": {}} | value) for value in message.value["jobs"]]


def any_receipt(message: Message) -> Receipt:
    _, value, payloads = message
    for name, data in zip(("stdout", "stderr"), payloads, strict=True):
        value[name]["data"] = data
        value[name] = _adopt(Output, value[name])
    for name in ("blocked", "unreachable"):
        value[name] = _each(Endpoint)(value[name]) if value.get(name) else ()
    return _adopt(Receipt, value)


def receipt(message: Message) -> Receipt:
    """A fault of the sandbox must never pass for a failure of the command."""
    result = any_receipt(message)
    if result.outcome != "lost":
        return result
    raise result._error(
        "lost",
        f"the command's result was lost with the processes of {result.sandbox}",
        "It may have run, and was not run again. Look at its effects before you repeat it.",
        "; ".join(repair.cause for repair in result.repairs) or None,
    )


def note(sandbox: str | None, message: Message) -> None:
    _log.info("%s: %s", sandbox or "cofferdam", message.value)


def conclude(request: Request[T], sandbox: str | None, last: Message) -> T:
    """A call's result, or its error. It takes the message over, so it is for one use."""
    value = last.value
    if isinstance(value, dict) and "repairs" in value:
        value["repairs"] = _each(Repair)(value["repairs"]) if value["repairs"] else ()
        for repair in value["repairs"]:
            _log.log(logging.WARNING if repair.lost else logging.INFO, "%s: %s", sandbox, repair)
        if "changed" in value:
            value["changed"] = _each(Changed)(value["changed"])
    if last.kind == "error":
        repairs = value.get("repairs", ())
        raise make_error(**value["error"], filename=request.arguments.get("path"), repairs=repairs)
    return request.read(last)

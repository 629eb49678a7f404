"""From a call's messages to results and errors."""

import codecs
import logging
import os
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar

from ._errors import make_error
from ._results import Chunk, Entry, Event, Match, Output, Receipt, Repair
from ._transport import Message, Request

T = TypeVar("T")

_log = logging.getLogger("cofferdam")


def load(kind: type[T], value: Mapping[str, Any], **given: Any) -> T:
    """Fields that the class does not have are passed over, since a later release may add some."""
    fields = {name: value[name] for name in vars(kind)["__dataclass_fields__"] if name in value}
    for name in fields.keys() & _CONVERSIONS.keys():
        if fields[name] is not None:
            fields[name] = _CONVERSIONS[name](fields[name])
    if "path_bytes" in value:
        fields["path"] = os.fsdecode(bytes(value["path_bytes"]))
    return kind(**(fields | given))


def _each(kind: type[T]) -> Callable[[Any], tuple[T, ...]]:
    return lambda values: tuple([load(kind, value) for value in values])


_CONVERSIONS: Mapping[str, Callable[[Any], Any]] = {
    "repairs": _each(Repair),
    "entries": _each(Entry),
    "matches": _each(Match),
    "lost": tuple,
    **dict.fromkeys(["time", "modified", "created", "expires"], datetime.fromisoformat),
}


def one(kind: type[T]) -> Callable[[Message], T]:
    return lambda message: load(kind, message.value)


def many(kind: type[T]) -> Callable[[Message], list[T]]:
    return lambda message: [load(kind, value) for value in message.value]


def nothing(message: Message) -> None:
    return None


def name(message: Message) -> str:
    return str(message.value)


def content(message: Message) -> bytes:
    return message.payloads[0]


def events(message: Message) -> list[Event]:
    own = ("seq", "time", "time_ms", "event")
    return [
        load(Event, value, details={key: field for key, field in value.items() if key not in own})
        for value in message.value
    ]


def any_receipt(message: Message) -> Receipt:
    _, value, (stdout, stderr) = message
    return load(
        Receipt,
        value,
        stdout=load(Output, value["stdout"], data=stdout),
        stderr=load(Output, value["stderr"], data=stderr),
    )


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


class Reader:
    """Follows one call's messages."""

    def __init__(self, sandbox: str | None) -> None:
        self._sandbox = sandbox or "cofferdam"
        self._decoders: dict[str, codecs.IncrementalDecoder] = {}

    def chunk(self, message: Message) -> Chunk | None:
        """Of a message that is not the last: its output, if it is some."""
        if message.kind == "notice":
            _log.info("%s: %s", self._sandbox, message.value)
        if message.kind not in ("stdout", "stderr"):
            return None
        if message.kind not in self._decoders:
            self._decoders[message.kind] = codecs.getincrementaldecoder("utf-8")("replace")
        text = self._decoders[message.kind].decode(message.payloads[0])
        return load(Chunk, {"stream": message.kind}, data=message.payloads[0], text=text)

    def conclude(self, request: Request[T], message: Message) -> T:
        value = message.value
        repairs = _CONVERSIONS["repairs"](value.get("repairs", ())) if isinstance(value, dict) else ()
        for repair in repairs:
            _log.log(logging.WARNING if repair.lost else logging.INFO, "%s: %s", self._sandbox, repair)
        if message.kind == "error":
            raise make_error(**value["error"], filename=request.arguments.get("path"), repairs=repairs)
        return request.read(message)

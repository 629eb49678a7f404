"""All that the public classes know of how calls travel."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

T = TypeVar("T")


class Message(NamedTuple):
    """Something that a call says.

    The last is a `result` or an `error`. Before it may come `notice`, `stdout`, `stderr` and `listening`.
    `value` is what the command line prints with --json, and `payloads` are the exact bytes that go with it.
    """

    kind: str
    value: Any
    payloads: Sequence[bytes]


class Call(Protocol):
    """A call under way. Dropping it cancels it."""

    def receive(self) -> Message: ...

    async def receive_async(self) -> Message: ...

    def cancel(self) -> None:
        """Asks it to end. Its last message still comes, once it has."""


class Transport(Protocol):
    """One handle's way to its sandbox. It can be pickled, and used from any thread."""

    def start(self, operation: str, arguments: Mapping[str, Any], payload: bytes | None) -> Call:
        """Starts a call, and does not wait."""


class Request(NamedTuple, Generic[T]):
    """A call, described once for `Sandbox` and `AsyncSandbox`. Arguments have the options' long names."""

    operation: str
    arguments: dict[str, Any]
    read: Callable[[Message], T]
    payload: bytes | None = None


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"an argument cannot be of type {type(value).__name__}")


encode = json.JSONEncoder(default=_plain).encode

"""What a call is, and what it says."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Message(NamedTuple):
    """Something that a call says.

    The last is a `result` or an `error`. Before it may come `notice`, `stdout`, `stderr` and `listening`.
    `value` is what the command line prints with --json, and `payloads` are the exact bytes that go with it.
    """

    kind: str
    value: Any
    payloads: Sequence[bytes]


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

"""Keyword arguments, as Python writes them."""

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict

from ._errors import invalid
from ._results import Endpoint, Snapshot

Seconds: TypeAlias = float | timedelta
Path: TypeAlias = str | os.PathLike[str]
Content: TypeAlias = str | bytes | bytearray | memoryview
Command: TypeAlias = str | Sequence[Path]
Texts: TypeAlias = str | Sequence[str]
Hosts: TypeAlias = str | Collection[str | Endpoint]
RepairPolicy: TypeAlias = Literal["all", "safe", "none"]

_Scalar: TypeAlias = Path | bool | float | timedelta
SandboxOption: TypeAlias = _Scalar | Snapshot | Collection[_Scalar | Endpoint] | Mapping[Any, _Scalar] | None


class CallOptions(TypedDict, total=False):
    user: str | None
    label: Mapping[str, str] | None
    message: str | None
    patience: Seconds | None
    repair: RepairPolicy | None


class ChangeOptions(CallOptions, total=False):
    id: str | None


class SearchOptions(CallOptions, total=False):
    glob: Texts | None
    no_ignore: bool
    depth: int | None
    limit: int | None


class SnapshotOptions(TypedDict, total=False):
    id: str | None
    message: str | None
    patience: Seconds | None
    repair: RepairPolicy | None


class StartOptions(ChangeOptions, total=False):
    cwd: Path | None
    mkdir: bool
    env: Mapping[str, str] | None
    input: Content | None
    interactive: bool
    merge: bool
    tty: bool
    size: tuple[int, int] | None
    timeout: Seconds | None
    in_shell: str | None
    max_output: int | None


class ExecOptions(StartOptions, total=False):
    wait: Seconds | None
    detach: bool


DesktopAction: TypeAlias = Literal[
    "click",
    "double_click",
    "move",
    "drag",
    "scroll",
    "type",
    "key",
    "windows",
    "focus",
    "cursor",
    "get_clipboard",
    "set_clipboard",
]


class ScreenshotOptions(CallOptions, total=False):
    region: tuple[int, int, int, int] | None
    scale: float | None
    max_size: int | None
    display: str | None
    unrecorded: bool


class DesktopOptions(ChangeOptions, total=False):
    x: int | None
    y: int | None
    to_x: int | None
    to_y: int | None
    text: str | None
    key: str | None
    button: str | int | None
    count: int | None
    direction: Literal["up", "down", "left", "right"] | None
    amount: int | None
    hold: str | None
    duration: Seconds | None
    window: int | None
    secret: bool
    absolute: bool
    display: str | None


def checked(options: Mapping[str, Any], known: Any) -> dict[str, Any]:
    """Refuses a keyword that the `TypedDict` does not have, as Python would refuse any other."""
    for name in options:
        if name not in known.__optional_keys__:
            raise TypeError(
                f"unexpected keyword argument {name!r}. {_suggest(name, known.__optional_keys__)}"
            )
    return dict(options)


def _suggest(name: str, known: frozenset[str]) -> str:
    import difflib

    near = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {near[0]!r}?" if near else f"The options are {', '.join(sorted(known))}."


def to_bytes(content: Content) -> bytes:
    if isinstance(content, str):
        return content.encode()
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    raise TypeError(f"expected str or bytes, not {type(content).__name__}")


def to_list(texts: Texts | Hosts | None) -> list[str]:
    texts = [texts] if isinstance(texts, str) else texts or ()
    return [str(text) if isinstance(text, Endpoint) else text for text in texts]


def to_labels(label: Texts | Mapping[str, str] | None) -> list[str]:
    return (
        [f"{key}={value}" for key, value in label.items()] if isinstance(label, Mapping) else to_list(label)
    )


def spec(options: Mapping[str, SandboxOption]) -> dict[str, Any]:
    """Each option as it would be typed on the command line. The library knows which there are."""
    given = {name: value for name, value in options.items() if value is not None}
    file = given.pop("file", None)
    # As on the command line, `env` wins over `env_file`.
    names = sorted(given, key=lambda name: name == "env")
    return {"file": file, "options": [(name, _typed(name, given[name])) for name in names]}


def _typed(name: str, value: SandboxOption) -> list[str]:
    if isinstance(value, Mapping):
        joint = ":" if name in ("volume", "publish") else "="
        return [f"{_text(name, key)}{joint}{_text(name, item)}" for key, item in value.items()]
    if isinstance(value, list | tuple) or (name == "allow" and isinstance(value, set | frozenset)):
        texts = [_text(name, item) for item in value]
        return [shlex.join(texts)] if name == "interpreter" else texts
    return [_text(name, value)]


def _text(name: str, value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case str():
            return value
        case int() | float() | Snapshot() | Endpoint():
            return str(value)
        case timedelta():
            return f"{value.total_seconds():f}"
        case os.PathLike():
            # To `volume`, a bare name would mean a named volume and not a folder.
            return os.path.abspath(value) if name == "volume" else os.fsdecode(value)
    raise invalid(
        f"{name} cannot be of type {type(value).__name__}", "Give text, a number, a list or a dict."
    )

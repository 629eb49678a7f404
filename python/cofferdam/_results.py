"""What calls give back. Fields have the names that `--json` gives them."""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from ._errors import make_error

Outcome = Literal["running", "exited", "signaled", "timed_out", "cancelled", "oom_killed", "lost"]
State = Literal[
    "running", "starting", "paused", "stopped", "gone", "workspace_lost", "unreachable", "removing"
]

_RETURN_CODES = {"running": 0, "timed_out": 124, "cancelled": 130, "oom_killed": 137}
_SHOWN_OUTPUT = 2_000


@dataclass(frozen=True, kw_only=True)
class Repair:
    """A fault, and what was done about it."""

    action: str
    cause: str
    lost: tuple[str, ...]
    """What could not be brought back, such as `processes`."""
    service: str | None = None
    """In a group: the service that it happened to, if that is not the one that was called."""

    def __str__(self) -> str:
        lost = ", ".join(self.lost).replace("_", " ") or "nothing"
        service = f" the service {self.service}" if self.service else ""
        return f"{self.action.replace('_', ' ')}{service}: {self.cause}; lost: {lost}"


@dataclass(frozen=True, kw_only=True)
class Changed:
    """A file that has changed."""

    path: str
    change: Literal["added", "modified", "deleted"]
    line: int | None = None
    """Of an edit: the first that changed, unless the file is gone."""
    lines: tuple[int, int] | None = None
    """Of `diff`, for a text file: how many were added, and how many deleted."""


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """Where a connection was to go. As text, it is what `allow` takes."""

    host: str
    port: int
    cause: str | None = None
    """Why it could not be reached. Or why it was blocked, unless it is simply not on the list."""

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, kw_only=True)
class Done:
    """What every result tells of the way to it."""

    generation: int
    """Rises whenever the sandbox loses state, whoever repaired it."""
    repairs: tuple[Repair, ...]
    replayed: bool = False
    """Whether this is the result of an earlier call with the same `id`, so that nothing was done now."""
    changed: tuple[Changed, ...] | None = None
    """With `track`: the files that changed during the call, up to 1,000."""
    changed_omitted: int = 0
    """How many more there are."""
    untracked: str | None = None
    """With `track`: why `changed` is not known."""


@dataclass(frozen=True, kw_only=True)
class Output:
    """One output stream: all of it, or its head and tail."""

    data: builtins.bytes
    bytes: int
    """How many the command wrote, from `offset` on."""
    omitted: int
    """How many of them are not in `data`."""
    omitted_at: int | None = None
    offset: int = 0

    @property
    def text(self) -> str:
        """`data` as text, with U+FFFD for what is not UTF-8."""
        return self.data.decode(errors="replace")

    @property
    def lossy(self) -> bool:
        """Whether `data` is not UTF-8."""
        return self.text.encode() != self.data

    @property
    def end(self) -> int:
        """The offset from which to read on."""
        return self.offset + self.bytes

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, kw_only=True)
class Receipt(Done):
    """What happened to a command."""

    id: str
    sandbox: str
    outcome: Outcome
    exit_code: int | None
    """Set only when the outcome is `exited`."""
    signal: int | None
    stdout: Output
    stderr: Output
    duration_ms: float
    left_running: int
    """How many of its processes live on in the background."""
    stopped_because: str | None = None
    """Of one that was lost because Cofferdam stopped its sandbox: why it did."""
    blocked: tuple[Endpoint, ...] = ()
    """The connections that the sandbox's gateway refused while it ran."""
    unreachable: tuple[Endpoint, ...] = ()
    """Those that were allowed, and could not be made."""
    shell_ended: bool = False
    matched: bool | None = None
    """Of a wait for a pattern or a port: whether that came."""
    waiting_for_input: bool = False
    screen: str | None = None
    """What its terminal shows, if it is waiting for input."""

    @property
    def returncode(self) -> int:
        """The status that the command line would exit with."""
        if self.exit_code == 0 and any("output" in repair.lost for repair in self.repairs):
            return 125
        if self.exit_code is not None:
            return self.exit_code
        return _RETURN_CODES.get(self.outcome, 125) if self.signal is None else 128 + self.signal

    def check(self) -> Self:
        """Raises `CommandFailedError` unless `returncode` is 0."""
        if self.returncode == 0:
            return self
        message = f"the command ended with status {self.returncode} ({self.outcome}) in {self.sandbox}"
        last_words = (self.stderr.text.strip() or self.stdout.text.strip())[-_SHOWN_OUTPUT:] or None
        if self.blocked:
            message += f", and was refused {', '.join(map(str, self.blocked[:5]))}"
        raise self._error("command_failed", message, "The error's receipt has its output.", last_words)

    def _error(self, code: str, message: str, hint: str, cause: str | None) -> Exception:
        return make_error(
            code, message, hint, cause=cause, ran="maybe", id=self.id, repairs=self.repairs, receipt=self
        )


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """A piece of streamed output."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str
    """`data` as text. A character that is split between chunks comes with the later one."""


@dataclass(frozen=True, kw_only=True)
class Written(Done):
    """A write or an edit."""

    size_before: int | None
    """`None` if the file is new."""
    size_after: int
    atomic: bool
    """False if the file had to be overwritten in place."""
    hunks: int | None = None
    line: int | None = None
    """Of an edit of one file: the first that changed."""
    files: tuple[Changed, ...] = ()
    """Of a diff that names its own files."""


@dataclass(frozen=True, kw_only=True)
class Copied(Done):
    """An upload or a download."""

    files: int
    folders: int
    links: int
    bytes: int
    skipped: int
    """Devices, sockets and FIFOs."""
    atomic: bool


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Something at a path."""

    path: str
    kind: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    uid: int
    gid: int
    modified: datetime
    target: str | None = None
    """Where a link leads."""


@dataclass(frozen=True, kw_only=True)
class Listing(Done):
    """What `list_files` found. Iterating gives its entries."""

    entries: tuple[Entry, ...]
    truncated: bool
    skipped: int
    """How many folders could not be read."""
    ignored: int = 0
    """How many files and folders a `.gitignore` kept out."""

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


@dataclass(frozen=True, kw_only=True)
class Match:
    """A line that matches."""

    path: str
    line: int
    text: str
    clipped: bool
    is_context: bool = False
    """Whether it is only near a match."""


@dataclass(frozen=True, kw_only=True)
class Matches(Done):
    """What `grep` found. Iterating gives its matches."""

    matches: tuple[Match, ...]
    truncated: bool
    skipped: int
    """How many files and folders could not be read."""
    ignored: int = 0
    """How many a `.gitignore` kept out."""
    hint: str | None = None
    """Where nothing was found: what else may be the reason."""

    def __iter__(self) -> Iterator[Match]:
        return iter(self.matches)

    def __len__(self) -> int:
        return len(self.matches)


@dataclass(frozen=True, kw_only=True)
class Screen(Done):
    """What a job's terminal shows."""

    text: str
    columns: int
    rows: int
    cursor_column: int
    cursor_row: int


@dataclass(frozen=True, kw_only=True)
class Display:
    """An X11 display. It has no size while its server does not answer."""

    name: str
    width: int | None
    height: int | None


@dataclass(frozen=True, kw_only=True)
class Platform(Done):
    """What a sandbox is, seen from inside."""

    os: str
    distribution: str | None
    kernel: str
    architecture: str
    user: str
    uid: int
    gid: int
    home: str
    shell: str
    """What runs scripts."""
    workspace: str
    network: str
    allow: tuple[str, ...]
    secrets: Mapping[str, list[str]]
    """The name of each, with the hosts that are sent its value."""
    displays: tuple[Display, ...]


@dataclass(frozen=True, kw_only=True)
class Window:
    """A program's window, without its frame, in the last screenshot's coordinates."""

    id: int
    title: str
    class_name: str
    """The name of its program, which the JSON has as `class`."""
    x: int
    y: int
    width: int
    height: int
    focused: bool
    visible: bool


@dataclass(frozen=True, kw_only=True)
class DesktopResult(Done):
    """An action on a desktop. Only the action that asks for one of these sets it."""

    windows: tuple[Window, ...] | None = None
    """The topmost first."""
    cursor: tuple[int, int] | None = None
    clipboard: str | None = None


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    """A job in a listing."""

    id: str
    command: str
    cwd: str
    user: str
    outcome: Outcome
    exit_code: int | None
    signal: int | None
    duration_ms: float
    processes: int
    """How many of its processes live."""
    labels: Mapping[str, str]
    tty: bool = False
    shell: str | None = None
    message: str | None = None


@dataclass(frozen=True, kw_only=True)
class PublishedPort:
    """A port of a sandbox, and where it is reached on the engine's machine."""

    port: int
    protocol: str
    host_address: str
    host_port: int


@dataclass(frozen=True, kw_only=True)
class Membership:
    """A sandbox's part in a group."""

    name: str
    """The group's name, which is that of its main sandbox."""
    service: str
    working_dir: str
    """Where the service's command runs."""
    networks: tuple[str, ...]
    members: Mapping[str, str]
    """The name of each service's sandbox."""


@dataclass(frozen=True, kw_only=True)
class Status:
    """What a sandbox is, and how it is doing."""

    name: str
    state: State
    cause: str | None
    """Why it is not running."""
    generation: int
    backend: str
    container: str | None
    image: str | None
    workspace: str
    user: str | None
    network: str
    allow: tuple[str, ...]
    secrets: Mapping[str, list[str]]
    """The name of each, with the hosts that are sent its value."""
    labels: Mapping[str, str]
    created: datetime
    expires: datetime | None
    idle: float | None = None
    """After how many seconds of no use it stops."""
    location: str | None = None
    """The host, the remote engine, or the cluster's context and namespace."""
    caveat: str | None = None
    """What one might take to be isolated here, and is not."""
    ports: tuple[PublishedPort, ...] = ()
    """Where the ports of `publish` are, while it runs."""
    group: Membership | None = None


@dataclass(frozen=True, kw_only=True)
class Event:
    """One entry of a transcript."""

    seq: int
    time: datetime
    event: str
    """`call`, `result`, `repair`, `network`, `up`, `stopped` or `removed`."""
    details: Mapping[str, Any]
    """The entry's other fields, as `cofferdam log --json` has them."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A sandbox's files as they were at one moment. As text, it is its id."""

    id: str
    label: str | None
    sandbox: str | None
    created: datetime
    reason: Literal["asked", "fork", "copy", "start", "track", "restore", "apply"]
    call: str | None
    """The id of the call that it was taken by or after."""
    covers: tuple[Literal["workspace", "root"], ...]
    left_out: tuple[str, ...]
    """Writable mounts, which it does not hold."""
    paths: int
    bytes: int
    """The size of its files. What snapshots have in common is stored once."""
    repairs: tuple[Repair, ...] = ()
    replayed: bool = False

    def __str__(self) -> str:
        return self.id


@dataclass(frozen=True, kw_only=True)
class Restored(Done):
    """A restore or an undo."""

    id: str
    snapshot: str
    """The snapshot that the files are now those of."""
    previous: str
    """The snapshot of what they were before."""
    covers: tuple[Literal["workspace", "root"], ...]
    undone: str | None = None
    """Of an undo: the id of the call that the sandbox is now before."""
    undone_command: str | None = None


@dataclass(frozen=True, kw_only=True)
class Applied(Done):
    """What `apply` changed in the folder that `copy` named."""

    folder: str
    changes: tuple[Changed, ...]


class Diff(str):
    """A patch for `git apply` or `edit_file`, or with `stat` a line for each file."""

    changes: tuple[Changed, ...]
    repairs: tuple[Repair, ...]

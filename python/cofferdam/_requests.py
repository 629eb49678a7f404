"""Each method of a sandbox or a job, written once: its signature, its docstring and the call that it makes.

`Sandbox` waits for the call, and `AsyncSandbox` awaits it.
"""

import os
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Unpack

from . import _reading as read
from ._errors import invalid
from ._messages import Request
from ._options import (
    CallOptions,
    ChangeOptions,
    Command,
    Content,
    DesktopAction,
    DesktopOptions,
    ExecOptions,
    Hosts,
    Path,
    SandboxOption,
    ScreenshotOptions,
    SearchOptions,
    Seconds,
    SnapshotOptions,
    StartOptions,
    Texts,
    checked,
    spec,
    to_bytes,
    to_labels,
    to_list,
)
from ._results import (
    Applied,
    Copied,
    DesktopResult,
    Diff,
    Done,
    Entry,
    Event,
    JobStatus,
    Listing,
    Matches,
    Platform,
    Receipt,
    Restored,
    Screen,
    Snapshot,
    Status,
    Written,
)

Since = Receipt | tuple[int, int] | None


def create(options: Mapping[str, SandboxOption]) -> Request[tuple[str, dict[str, str]]]:
    return Request("create", spec(options), read.names)


def up(recreate: bool, options: Mapping[str, SandboxOption]) -> Request[tuple[str, dict[str, str]]]:
    return Request("up", spec(options) | {"recreate": recreate}, read.names)


def plan(options: Mapping[str, SandboxOption]) -> Request[dict[str, Any]]:
    return Request("plan", spec(options), read.fields)


def open() -> Request[dict[str, str]]:
    return Request("describe", {}, read.group)


def list_sandboxes(label: Texts | Mapping[str, str] | None) -> Request[list[Status]]:
    return Request("list", {"label": to_labels(label)}, read.many(Status))


def forward(port: int, local_port: int) -> Request[None]:
    return Request("forward", {"port": port, "local_port": local_port}, read.nothing)


def preview_url(port: int, *, ttl: Seconds | str | None = None) -> Request[str]:
    """A URL by which a browser reaches `port`, until `ttl` has passed: an hour by default. It needs no token."""
    return Request("preview", {"port": port, "ttl": ttl}, read.url)


def status() -> Request[Status]:
    """Looks at the sandbox, and repairs nothing."""
    return Request("status", {}, read.one(Status))


def update(
    *,
    ttl: Seconds | str | None = None,
    idle: Seconds | str | None = None,
    label: Mapping[str, str] | None = None,
    remove_label: Texts | None = None,
    allow: Hosts | None = None,
    disallow: Hosts | None = None,
) -> Request[Status]:
    """Changes a living sandbox, and ends no process. A new `ttl` counts from now, and `"none"` lifts a limit."""
    lists = {"remove_label": to_list(remove_label), "allow": to_list(allow), "disallow": to_list(disallow)}
    arguments = {"ttl": ttl, "idle": idle, "label": label, **lists}
    return Request("update", arguments, read.one(Status))


def stop() -> Request[None]:
    """Ends its processes and keeps its files. The next call starts it again."""
    return Request("stop", {}, read.nothing)


def remove() -> Request[None]:
    return Request("remove", {}, read.nothing)


def keep() -> Request[None]:
    return Request("keep", {}, read.nothing)


def transcript(
    *,
    after: int | None = None,
    tail: int | None = None,
    since: datetime | timedelta | None = None,
    label: Texts | Mapping[str, str] | None = None,
) -> Request[list[Event]]:
    """Its calls, results and repairs, oldest first. They outlive `remove`.

    `after` is an entry's `seq`, and `tail` a number of entries from the end. `since` is a time, or how long
    ago. With `label`, only the calls that have it.
    """
    since = datetime.now().astimezone() - since if isinstance(since, timedelta) else since
    arguments = {"after": after, "since": since and max(since.timestamp(), 0), "label": to_labels(label)}
    return Request("transcript", arguments | {"tail": tail}, read.events)


def _command(command: Command, arguments: dict[str, Any]) -> Request[Receipt]:
    arguments["command" if isinstance(command, str) else "argv"] = command
    given = arguments.pop("input", None)
    return Request("exec", arguments, read.receipt, None if given is None else to_bytes(given))


def exec(command: Command, **options: Unpack[ExecOptions]) -> Request[Receipt]:
    """Runs a script in bash (in `sh` where there is none), or a list with no shell, at most once.

    A command that fails or times out gives a receipt. One that could not start, or was lost, raises.

    cwd, mkdir: where it starts, and whether to make that.
    env, user, input: its variables, its `USER[:GROUP]`, and its whole stdin.
    timeout: then its process tree is ended. 20 minutes by default; None for no limit.
    wait, detach: return `running` after this long, or at once, and let it go on as a job.
    interactive: keep its stdin open, for `Job.send`.
    merge: give it one pipe for stdout and stderr, which keeps their order.
    tty, size: run it on a terminal, of (columns, rows).
    in_shell: run it in the lasting shell of this name.
    id: the same key gives the first run's result, in any process.
    max_output: how many bytes of each stream the receipt keeps. 1 MiB by default.
    label, message: for the transcript.
    patience, repair: how long to try to reach the sandbox, and which repairs to allow.
    """
    return _command(command, checked(options, ExecOptions))


def start(command: Command, options: StartOptions) -> Request[Receipt]:
    return _command(command, checked(options, StartOptions) | {"detach": True})


def stream(command: Command, **options: Unpack[ExecOptions]) -> Request[Receipt]:
    """Starts a command as `exec` does, and gives all its output as it comes.

    Closing or dropping the stream ends the command.
    """
    return _command(command, checked(options, ExecOptions) | {"stream": True})


def jobs() -> Request[list[JobStatus]]:
    """The jobs that have a living process, and those that ended with no caller to see how."""
    return Request("jobs", {}, read.jobs)


def _at(path: Path, options: Mapping[str, Any], known: Any, **more: Any) -> dict[str, Any]:
    arguments = checked(options, known) | more | {"path": os.fspath(path)}
    return arguments | {name: to_list(arguments[name]) for name in ("glob", "exclude") if name in arguments}


def read_file(
    path: Path,
    *,
    offset: int | None = None,
    length: int | None = None,
    lines: tuple[int, int | None] | None = None,
    max_bytes: int | None = 64 << 20,
    **options: Unpack[CallOptions],
) -> Request[bytes]:
    """A file's content, or a range of its bytes, or its lines (first, last), counted from 1.

    More than `max_bytes` is refused, and not cut. A relative path starts at the workspace.
    """
    first, last = lines or (None, None)
    part = {"offset": offset or None, "length": length, "first_line": first, "last_line": last}
    arguments = _at(path, options, CallOptions, max_bytes=max_bytes, **part)
    return Request("download_file", arguments, read.content)


def write_file(path: Path, content: Content, **options: Unpack[ChangeOptions]) -> Request[Written]:
    """Replaces a file's content whole or not at all, and makes missing folders. Text is written as UTF-8."""
    return Request("upload_file", _at(path, options, ChangeOptions), read.one(Written), to_bytes(content))


def edit_file(
    path: Path,
    *,
    old: str | None = None,
    new: str | None = None,
    all: bool = False,
    diff: Content | None = None,
    **options: Unpack[ChangeOptions],
) -> Request[Written]:
    """Replaces `old`, which must occur once unless `all` is set, with `new`; or applies a `diff`.

    For a diff of several files, `path` is the folder at which its names start.
    """
    if diff is None and old is not None and new is not None:
        arguments = _at(path, options, ChangeOptions, old=old, new=new, all=all)
        return Request("edit_file", arguments, read.one(Written))
    if diff is not None and old is None and new is None and not all:
        return Request("edit_file", _at(path, options, ChangeOptions), read.edited, to_bytes(diff))
    raise invalid("an edit is one replacement or one diff", "Give either old and new, or diff.")


def list_files(path: Path = ".", **options: Unpack[SearchOptions]) -> Request[Listing]:
    """All that is below a path, but for `.git` and what `.gitignore` files name, unless `no_ignore` is set.

    `glob` is one pattern or several, as in `.gitignore`. `depth` and `limit` bound it.
    """
    return Request("list_files", _at(path, options, SearchOptions), read.one(Listing))


def grep(
    pattern: str,
    path: Path = ".",
    *,
    ignore_case: bool = False,
    fixed_strings: bool = False,
    context: int = 0,
    before: int | None = None,
    after: int | None = None,
    **options: Unpack[SearchOptions],
) -> Request[Matches]:
    """The lines that match a regular expression, in the files that `list_files` would give.

    `context`, or `before` and `after`, adds that many lines around each, with `is_context` set.
    """
    how = {"pattern": pattern, "ignore_case": ignore_case, "fixed_strings": fixed_strings}
    how |= {"before": context if before is None else before, "after": context if after is None else after}
    return Request("grep", _at(path, options, SearchOptions, **how), read.one(Matches))


def stat(path: Path, **options: Unpack[CallOptions]) -> Request[Entry]:
    """What is at a path. A link is described, and not followed."""
    return Request("stat", _at(path, options, CallOptions), read.one(Entry))


def mkdir(path: Path, **options: Unpack[ChangeOptions]) -> Request[Done]:
    """Makes a folder and its parents, unless it is there."""
    return Request("mkdir", _at(path, options, ChangeOptions), read.one(Done))


def rename(path: Path, to: Path, **options: Unpack[ChangeOptions]) -> Request[Done]:
    """Renames a path within one file system, replacing a file at `to`."""
    return Request("rename", _at(path, options, ChangeOptions, to=to), read.one(Done))


def remove_file(path: Path, *, recursive: bool = False, **options: Unpack[ChangeOptions]) -> Request[Done]:
    """Removes a file, a link or an empty folder; with `recursive`, all that is below it too."""
    return Request("remove_file", _at(path, options, ChangeOptions, recursive=recursive), read.one(Done))


def upload(
    source: Path, destination: Path = ".", *, exclude: Texts | None = None, **options: Unpack[ChangeOptions]
) -> Request[Copied]:
    """Copies a file or a tree of this machine into the sandbox, as `docker cp` would."""
    arguments = _at(destination, options, ChangeOptions, exclude=exclude)
    return Request("upload_tree", arguments, read.one(Copied), os.fsencode(source))


def download(
    source: Path, destination: Path, *, exclude: Texts | None = None, **options: Unpack[CallOptions]
) -> Request[Copied]:
    """Copies a file or a tree out of the sandbox. No link leads a write outside `destination`."""
    arguments = _at(source, options, CallOptions, exclude=exclude)
    return Request("download_tree", arguments, read.one(Copied), os.fsencode(destination))


def snapshot(
    label: str | None = None, *, workspace_only: bool = False, **options: Unpack[SnapshotOptions]
) -> Request[Snapshot]:
    """Takes a snapshot of the files. Processes go on, and are not in it.

    With a `label` it outlives the sandbox. `workspace_only` leaves the root file system out, which is quicker.
    """
    arguments = checked(options, SnapshotOptions) | {"as": label, "workspace_only": workspace_only}
    return Request("snapshot", arguments, read.one(Snapshot))


def snapshot_for_fork() -> Request[Snapshot]:
    return Request("snapshot", {"for_fork": True}, read.one(Snapshot))


def snapshots() -> Request[list[Snapshot]]:
    """Its snapshots and the one that it was made from, oldest first."""
    return Request("snapshots", {}, read.many(Snapshot))


def list_snapshots() -> Request[list[Snapshot]]:
    return Request("all_snapshots", {}, read.many(Snapshot))


def remove_snapshot(snapshot: Snapshot | str) -> Request[bool]:
    return Request("remove_snapshot", {"snapshot": _id_of(snapshot)}, read.removed)


def _id_of(snapshot: Snapshot | str | None) -> str | None:
    return snapshot.id if isinstance(snapshot, Snapshot) else snapshot


def restore(snapshot: Snapshot | str, **options: Unpack[SnapshotOptions]) -> Request[Restored]:
    """Ends the jobs, takes a snapshot of the present, and makes the files those of a snapshot, id or label."""
    arguments = checked(options, SnapshotOptions) | {"snapshot": _id_of(snapshot)}
    return Request("restore", arguments, read.one(Restored))


def undo(
    call: Receipt | Restored | str | None = None, **options: Unpack[SnapshotOptions]
) -> Request[Restored]:
    """Goes back to before a call, by default the last that changed a file. All but a restore need `track`."""
    arguments = {"call": call.id if isinstance(call, Receipt | Restored) else call}
    return Request("undo", checked(options, SnapshotOptions) | arguments, read.one(Restored))


def diff(
    start: Snapshot | str | None = None,
    end: Snapshot | str | None = None,
    *,
    stat: bool = False,
    exclude: Texts | None = None,
    gitignore: bool = False,
) -> Request[Diff]:
    """What has changed in the workspace, by default from the first snapshot until now.

    `exclude` leaves out what its patterns match, and `gitignore` what `.gitignore` files name.
    """
    arguments = {"from": _id_of(start), "to": _id_of(end), "detail": "stat" if stat else "patch"}
    return Request("diff", arguments | {"exclude": to_list(exclude), "gitignore": gitignore}, read.diff)


def apply(
    *, exclude: Texts | None = None, gitignore: bool = False, **options: Unpack[SnapshotOptions]
) -> Request[Applied]:
    """Brings the workspace's changes to the folder that `copy` named, all of them or none."""
    arguments = checked(options, SnapshotOptions) | {"exclude": to_list(exclude), "gitignore": gitignore}
    return Request("apply", arguments, read.one(Applied))


def platform() -> Request[Platform]:
    """The sandbox's system, user, workspace, network and displays. It needs no program there."""
    return Request("platform", {}, read.one(Platform))


def screenshot(**options: Unpack[ScreenshotOptions]) -> Request[bytes]:
    """The screen as a PNG. `desktop` then takes coordinates in this image.

    region: only (x, y, width, height), in the screen's own pixels.
    scale, max_size: multiply its size; shrink it until its longer side fits.
    display: which one, if there are several.
    unrecorded: keep it out of the transcript, and do not count it as the last screenshot.
    """
    return Request("screenshot", checked(options, ScreenshotOptions), read.image)


def desktop(action: DesktopAction, **options: Unpack[DesktopOptions]) -> Request[DesktopResult]:
    """Uses the mouse, keyboard, windows or clipboard, at most once. Coordinates are the last screenshot's.

    click, double_click, move: `x`, `y`, `button`, `count`.
    drag: from `x`, `y` to `to_x`, `to_y`.
    scroll: `direction`, and `amount` in notches.
    type, set_clipboard: `text`.
    key: `key`, such as `ctrl+shift+t`.
    windows, cursor, get_clipboard: give the result's `windows`, `cursor` and `clipboard`.
    focus: `window`, by its id.

    `hold` names keys to hold meanwhile, and `duration` is how long it takes. `secret` keeps text out of the
    transcript. With `absolute`, coordinates are the screen's own.
    """
    button = options.get("button")
    more = {"action": action, "button": None if button is None else str(button)}
    return Request("desktop", checked(options, DesktopOptions) | more, read.desktop)


def _offsets(since: Since) -> tuple[int, int] | None:
    return (since.stdout.end, since.stderr.end) if isinstance(since, Receipt) else since


def wait(
    *,
    pattern: str | None = None,
    port: int | None = None,
    wait: Seconds | None = None,
    since: Since = None,
    max_output: int | None = None,
) -> Request[Receipt]:
    """Waits until the job ends or asks its terminal for input, its output matches, or a port listens.

    After `wait` the receipt says how things stand. Its output begins where the receipt `since` ended.
    Interrupting this leaves the job running.
    """
    until = {"pattern": pattern, "port": port, "wait": wait}
    return Request("wait", until | {"since": _offsets(since), "max_output": max_output}, read.receipt)


def output(*, since: Since = None, max_output: int | None = None) -> Request[Receipt]:
    """A receipt with the output so far, from where the receipt `since` ended."""
    return Request("wait", {"until": "now", "since": _offsets(since), "max_output": max_output}, read.receipt)


def follow(*, since: Since = None) -> Request[Receipt]:
    """Streams the job's output until all its processes have ended. Closing the stream leaves it running."""
    return Request("wait", {"until": "all", "since": _offsets(since), "stream": True}, read.receipt)


def send(
    text: Content | None = None,
    *,
    key: Texts | None = None,
    eof: bool = False,
    secret: bool = False,
    id: str | None = None,
) -> Request[Done]:
    """Sends text, then keys such as `enter` or `ctrl-c`, then the end of input.

    The job needs `interactive` or `tty`. `secret` keeps the input out of the transcript. Input with the
    same `id` is sent once.
    """
    arguments = {"input": [{"key": name} for name in to_list(key)], "eof": eof, "secret": secret, "id": id}
    return Request("send", arguments, read.one(Done), None if text is None else to_bytes(text))


def screen() -> Request[Screen]:
    """What the job's terminal shows."""
    return Request("screen", {}, read.one(Screen))


def kill(signal: int | str | None = None) -> Request[Receipt]:
    """Ends all the job's processes. A `signal` other than INT, QUIT, TERM or KILL is only delivered."""
    name = getattr(signal, "name", None if signal is None else str(signal))
    return Request("kill", {"signal": name}, read.any_receipt)

"""File calls."""

import os
import re
from collections.abc import Callable
from http.client import HTTPException
from typing import Any

from .. import _native
from .._transport import Message
from .arguments import bare, keyed, pick, result
from .failures import Cut, Refusal, accepted, invalid, refusal
from .task import Task
from .wire import PIECE

# The server also breaks a response off when the file cannot be read, which no repeat mends.
_BROKEN_READS = 3


def _route(task: Task, rest: str, *names: str, **more: Any) -> str:
    return task.caller.route(rest, **pick(task, "path", "user", *names), **more)


def read(task: Task) -> Message:
    most, lines, begun = task.arguments.get("max_bytes"), task.arguments.get("lines"), 0
    if lines is None:
        # Beyond this, the server takes no number.
        bounds = {name: task.arguments.get(name) for name in ("offset", "length", "max_bytes")}
        target = _route(
            task, "/files", **{name: size and min(size, 1 << 53) for name, size in bounds.items()}
        )
    elif task.arguments.get("offset") or task.arguments.get("length") is not None:
        raise invalid("lines excludes offset and length", "Give a range of lines, or one of bytes.")
    else:
        target = _route(task, "/files", first_line=lines[0], last_line=lines[1])

    def attempt() -> bytes:
        nonlocal begun
        if begun == _BROKEN_READS:
            hint = "See whether a command can read it, and whether it grows past max_bytes."
            raise refusal("io_error", f"the server broke off reading {task.arguments['path']}", hint)
        with task.caller.request("GET", target) as (response, _):
            begun, pieces, size = begun + 1, [], 0
            while piece := response.read(PIECE):
                pieces.append(piece)
                size += len(piece)
                if most is not None and size > most:
                    message = f"{task.arguments['path']} has more than {most} bytes to read"
                    raise refusal("limit_exceeded", message, "Read a range of it, or raise max_bytes.")
            if response.length:
                raise Cut("the answer was cut short")
        return b"".join(pieces)

    return result({}, task.caller.repeat(attempt))


def write(task: Task) -> Message:
    caller = task.caller
    keyed(task)

    def attempt() -> Any:
        try:
            return caller.fetch("PUT", _route(task, "/files"), task.payload or b"")
        except Refusal as refused:
            # A repeat may meet the server still giving up the attempt that was cut. The key is free after that.
            if refused.code == "io_error" and refused.error["retryable"]:
                raise Cut(refused.error["message"]) from None
            raise

    return result(caller.repeat(attempt))


def _change(task: Task, tool: str, *names: str, **more: Any) -> dict[str, Any]:
    keyed(task)
    return task.caller.tool(tool, pick(task, "path", "user", *names) | more)


def replace(task: Task) -> Message:
    return result(_change(task, "edit_file", "old", "new", "all"))


def patch(task: Task) -> Message:
    try:
        diff = (task.payload or b"").decode()
    except UnicodeDecodeError:
        raise invalid("a server takes only a diff that is UTF-8", "Write the whole file instead.") from None
    return result(_change(task, "edit_file", diff=diff))


def rearrange(action: str) -> Callable[[Task], Message]:
    return lambda task: result(bare(_change(task, "path", "to", "recursive", action=action)))


def _look(task: Task) -> dict[str, Any]:
    return task.caller.tool("path", pick(task, "path", "user") | {"action": "stat"})


def stat(task: Task) -> Message:
    found = _look(task)
    return result(found["entry"] | bare(found))


def _search(task: Task, tool: str, results: str, default_limit: int, **more: Any) -> Message:
    limit = task.arguments.get("limit", default_limit)
    arguments = pick(task, "path", "user", "glob", "depth", "no_ignore") | more
    # To the tools, 0 means their default.
    found = task.caller.tool(tool, arguments | {"limit": max(limit, 1)})
    if task.arguments.get("depth") == 0:
        found |= {results: [], "truncated": False}
    elif limit == 0:
        found |= {results: [], "truncated": bool(found[results])}
    return result(found)


def list_files(task: Task) -> Message:
    return _search(task, "list_files", "entries", 10_000)


def grep(task: Task) -> Message:
    how = pick(task, "pattern", "ignore_case", "fixed_strings", "before", "after")
    if not how.get("pattern"):
        how |= {"pattern": "(?:)", "fixed_strings": False}
    return _search(task, "grep", "matches", 1_000, **how)


def upload(task: Task) -> Message:
    keyed(task)
    source, skipped = os.fsdecode(task.payload or b""), 0
    if source.rstrip("/") == "~" or source.startswith("~/"):
        source = os.path.expanduser("~/." if source.rstrip("/") == "~" else source)
    name = source.rstrip("/").rpartition("/")[2]
    if re.search("[\ud800-\udfff]", name):
        raise invalid(f"{source!r} has a name that is not UTF-8", "Upload the folder that holds it.")
    if not os.path.lexists(source):
        # The library says why, before the server has taken the call's key.
        accepted(_native.pack_tree(source, [], lambda piece: None))

    def pack(write: Callable[[bytes], None]) -> None:
        nonlocal skipped
        skipped = accepted(_native.pack_tree(source, task.arguments["exclude"], write))

    copied = task.caller.ask("PUT", _route(task, "/tree", name=None if name in (".", "..") else name), pack)
    return result(copied | {"skipped": skipped})


def download(task: Task) -> Message:
    # A tree comes with no word of repairs, so they are made and told here.
    done, target = bare(_look(task)), _route(task, "/tree", "exclude")

    def attempt() -> Any:
        with task.caller.request("GET", target) as (response, _):

            def read(size: int) -> bytes:
                if piece := response.read1(size):
                    return piece
                raise Cut("the answer was cut short")

            try:
                verdict = _native.unpack_tree(read, task.arguments["path"], os.fsdecode(task.payload or b""))
            except (Cut, OSError, HTTPException) as error:
                # By the rules of `docker cp`, a repeat would go inside the folder that this has made.
                hint = "The download is incomplete. Remove what it has made, and repeat it."
                raise task.caller.unreachable(error, hint) from None
            return accepted(verdict)

    return result(task.caller.repeat(attempt) | done)

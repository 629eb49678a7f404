"""Making, finding and ending sandboxes, and their transcripts."""

import contextlib
import json
from typing import Any

from .. import _native
from .._transport import Message
from . import leases
from .arguments import result
from .caller import Caller, to_json, with_query
from .failures import Refusal, accepted, cancelled, refusal
from .task import Task


def up(task: Task, lease: float | None = None) -> Message:
    options = accepted(_native.options_for_server(json.dumps(task.arguments)))
    body = to_json(options | {"recreate": task.arguments.get("recreate"), "lease": lease})
    task.caller.ask("PUT", task.caller.route(), body)
    return result(task.caller.sandbox)


def _ask_if_there(caller: Caller, method: str) -> bool:
    """False if there is no such sandbox."""
    try:
        caller.ask(method, caller.route())
    except Refusal as refused:
        if refused.code != "sandbox_not_found":
            raise
        return False
    return True


def create(task: Task) -> Message:
    caller = task.caller
    if "sandbox" in task.arguments and _ask_if_there(caller, "GET"):
        raise refusal("spec_conflict", f"{caller.sandbox} exists already", "Choose another name.")
    # The server finishes a start whatever its client does. So a cancel returns at once, and this cleans up after it.
    caller.on_cancel = lambda: task.refuse(cancelled())
    try:
        made = up(task, leases.length(caller))
    except Refusal as refused:
        if caller.was_cut and refused.code != "backend_unreachable":
            with contextlib.suppress(Refusal):
                _remove(caller.another())
        raise
    if caller.is_cancelled:
        _remove(caller.another())
    return made


def _remove(caller: Caller) -> None:
    _ask_if_there(caller, "DELETE")


def remove(task: Task) -> Message:
    _remove(task.caller)
    return result(None)


def keep(task: Task) -> Message:
    task.caller.ask("DELETE", task.caller.route("/lease"))
    return result(None)


def open(task: Task) -> Message:
    return result(status(task).value["name"])


def status(task: Task) -> Message:
    return result(task.caller.ask("GET", task.caller.route()))


def stop(task: Task) -> Message:
    task.caller.ask("POST", task.caller.route("/stop"))
    return result(None)


def list_sandboxes(task: Task) -> Message:
    return result(task.caller.ask("GET", with_query("/v1/sandboxes", label=task.arguments["label"])))


def transcript(task: Task) -> Message:
    caller, entries = task.caller, list[Any]()

    def attempt() -> None:
        query = {name: task.arguments.get(name) for name in ("since", "label")}
        query["tail"] = None if entries else task.arguments.get("tail")
        after = entries[-1]["seq"] if entries else task.arguments.get("after")
        target = caller.route("/log", follow=False, after=after, **query)
        caller.events("GET", target, b"", lambda _, entry: entries.append(entry))

    caller.repeat(attempt)
    return result(entries)

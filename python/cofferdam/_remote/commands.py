"""Commands, and the jobs that they are."""

import threading
import time
from collections.abc import Callable
from typing import Any

from .._transport import Message
from .arguments import bare, encoded, keyed, pick, result, seconds
from .caller import Caller
from .failures import Refusal, invalid, refusal
from .task import Task, spawn
from .watch import Receipt, Watch, reading, to_message

# In base64, this much fits the server's largest JSON body with room to spare.
_INPUT_AT_ONCE = 16 << 20
_INPUT_PIECE = 4 << 20


def exec(task: Task) -> Message:
    caller, job, arguments = task.caller, keyed(task), _command(task)
    has_answered, was_seen, failures = threading.Event(), threading.Event(), list[Refusal]()

    def kill() -> Receipt:
        return caller.another().tool("job", pick(task) | reading(task) | {"action": "kill", "id": job})

    def kill_once_started() -> None:
        try:
            if _starts(caller.another(), job, has_answered.is_set):
                was_seen.set()
                kill()
        except Refusal:
            caller.break_off()

    def feed() -> None:
        try:
            if _starts(caller.another(), job, has_answered.is_set):
                _send(task, caller.another(), job, {"eof": not task.arguments.get("interactive")})
        except Refusal as refused:
            # A command need not read its input. One that waits for the rest must not wait for ever.
            if refused.code not in ("job_finished", "input_closed"):
                failures.append(refused)
                caller.cancel()
        finally:
            is_fed.set()

    # The request stays open, since its answer is how a cancel knows that the command has ended.
    caller.on_cancel = lambda: spawn(kill_once_started)
    is_fed = threading.Event()
    if len(task.payload or b"") > _INPUT_AT_ONCE:
        arguments["interactive"] = True
        spawn(feed)
    else:
        arguments["base64"] = encoded(task.payload)
        is_fed.set()
    watch = Watch(task, job, "exec", arguments)
    try:
        receipt = watch.receipt()
    except Refusal as refused:
        if refused.code != "cancelled" or not caller.was_cut:
            raise
        # A request that was cut may yet start the command. The other thread may also have ended it by now.
        until = time.monotonic() + 1
        is_running = _starts(caller.another(), job, lambda: was_seen.is_set() or time.monotonic() > until)
        if not (is_running or was_seen.is_set()):
            raise
        receipt = kill()
    finally:
        has_answered.set()
    if receipt["outcome"] == "running":
        is_fed.wait()
        receipt = kill() if caller.is_cancelled else receipt
    if failures:
        failures[0].error |= {"ran": "maybe", "id": job}
        raise failures[0]
    if watch.missed and not caller.is_cancelled:
        message = f"the sandbox dropped {watch.missed} bytes of output while the stream was not being read"
        hint = "Read a stream without long pauses, or have the command write to a file."
        raise refusal("limit_exceeded", message, hint, ran="maybe", id=job)
    return to_message(receipt)


def _command(task: Task) -> dict[str, Any]:
    given = task.arguments
    names = ("command", "argv", "cwd", "mkdir", "env", "user", "detach", "interactive", "tty", "in_shell")
    arguments = pick(task, *names, "merge")
    if arguments.get("argv") == []:
        raise invalid("the command is empty", "Give a program, or a script.")
    if arguments.get("in_shell") == "":
        raise invalid("a shell's name is empty", "Give one of 1 to 256 bytes.")
    if arguments.get("command") == "":
        arguments["command"] = " "
    if "timeout" in given:
        arguments["timeout"] = seconds(given["timeout"])
    if given.get("size"):
        arguments |= {"tty": True, "columns": given["size"][0], "rows": given["size"][1]}
    return arguments


def _starts(caller: Caller, job: str, is_settled: Callable[[], bool]) -> bool:
    """Waits until the sandbox itself has the job. Asked for it any sooner, it would have it written off as lost."""
    pause = 0.005
    while True:
        is_last = is_settled()
        listed = caller.tool("job", {"action": "list"})["jobs"]
        if any(one["id"] == job and (one["processes"] or one["outcome"] == "running") for one in listed):
            return True
        if is_last:
            return False
        time.sleep(pause)
        pause = min(pause * 2, 0.2)


def _send(task: Task, caller: Caller, job: str, after: dict[str, Any]) -> dict[str, Any]:
    data, repairs = task.payload or b"", []
    for start in range(0, max(len(data), 1), _INPUT_PIECE):
        piece = {"action": "send", "id": job, "base64": encoded(data[start : start + _INPUT_PIECE])}
        is_last, key = start + _INPUT_PIECE >= len(data), task.arguments.get("send_id")
        caller.use_key(f"{key}+{start}" if key and start else key)
        done = caller.tool("job", pick(task, "secret") | piece | (after if is_last else {}))
        repairs += done["repairs"]
    return bare(done) | {"repairs": repairs}


def send(task: Task) -> Message:
    # The tool refuses to send nothing.
    if not (task.payload or task.arguments["key"] or task.arguments["eof"]):
        return result(bare(task.caller.tool("job", pick(task, "id") | {"action": "output", "max_output": 0})))
    return result(_send(task, task.caller, task.arguments["id"], pick(task, "key", "eof")))


def _watch(task: Task, arguments: dict[str, Any]) -> Message:
    stdout, stderr = task.arguments.get("since") or (0, 0)
    arguments |= {"since": stdout, "since_stderr": stderr}
    return to_message(Watch(task, task.arguments["id"], "job", arguments).receipt())


def wait(task: Task) -> Message:
    pattern = task.arguments.get("pattern")
    if task.arguments.get("port") == 0:
        raise invalid("0 is not a port", "Give one from 1 to 65535.")
    if pattern is not None and task.arguments.get("port"):
        raise invalid("pattern and port exclude each other", "Wait for one, then the other.")
    return _watch(
        task, pick(task, "id", "port") | {"action": "wait", "for": "(?:)" if pattern == "" else pattern}
    )


def output(task: Task) -> Message:
    return _watch(task, pick(task, "id", "follow") | {"action": "output"})


def kill(task: Task) -> Message:
    arguments = pick(task, "id", "signal") | reading(task) | {"action": "kill"}
    # A signal has no key, and a second one may mean something else.
    is_repeatable = "signal" not in arguments
    return to_message(
        task.caller.repeat(lambda: task.caller.fetch_tool("job", arguments), is_repeatable=is_repeatable)
    )


def screen(task: Task) -> Message:
    shown = task.caller.tool("job", pick(task, "id") | {"action": "screen"})
    shown["text"] = shown.pop("screen")
    return result(shown)


def jobs(task: Task) -> Message:
    return result(task.caller.tool("job", pick(task) | {"action": "list"})["jobs"])

"""The way to a command's receipt, across cut connections and restarts of the server."""

import base64
import time
from typing import Any

from .._transport import Message
from .arguments import pick, result, seconds
from .caller import to_json
from .failures import Cut
from .task import Task

STREAMS = ("stdout", "stderr")

Receipt = dict[str, Any]


def reading(task: Task) -> dict[str, Any]:
    most = task.arguments.get("max_output")
    return {"raw": True, "max_output": 1 << 20 if most is None else most}


def to_message(receipt: Receipt) -> Message:
    def data(name: str) -> bytes:
        exact = receipt.pop(f"{name}_base64", None)
        return base64.b64decode(exact) if exact else receipt[name]["text"].encode()

    return result(receipt, *map(data, STREAMS))


class Watch:
    def __init__(self, task: Task, job: str, tool: str, arguments: dict[str, Any]) -> None:
        self._task, self._job, self._tool, self._arguments = task, job, tool, arguments | reading(task)
        wait = task.arguments.get("wait")
        self._deadline = None if wait is None else time.monotonic() + wait
        self._start = dict(zip(STREAMS, task.arguments.get("since") or (0, 0), strict=True))
        self._offsets = dict(self._start)
        self.missed = 0
        """How many bytes the sandbox had dropped before they could be streamed."""

    def receipt(self) -> Receipt:
        return self._task.caller.repeat(self._attempt)

    def _attempt(self) -> Receipt:
        caller = self._task.caller
        if not self._task.arguments.get("stream"):
            return self._final(caller.fetch_tool(self._tool, self._arguments | self._wait()))
        if self._offsets == self._start:
            return self._final(self._stream(self._tool, self._arguments))
        action = {"action": "output", "follow": True} if self._tool == "job" else {"action": "wait"}
        offsets = {"since": self._offsets["stdout"], "since_stderr": self._offsets["stderr"]}
        rest = self._stream("job", pick(self._task) | action | offsets | {"id": self._job, "max_output": 0})
        repairs = self._final(rest)["repairs"]
        # That receipt begins where the stream was resumed, and the caller is owed the whole one.
        whole = caller.fetch_tool(self._tool, self._arguments | self._wait())
        return whole | {"repairs": repairs + [one for one in whole["repairs"] if one not in repairs]}

    def _wait(self) -> dict[str, Any]:
        if self._deadline is None:
            return {} if self._arguments.get("detach") else {"wait": "none"}
        return {"wait": seconds(self._deadline - time.monotonic())}

    def _stream(self, tool: str, arguments: dict[str, Any]) -> Receipt:
        caller, body = self._task.caller, to_json(arguments | self._wait())
        receipt: Receipt = caller.events("POST", caller.route(f"/tools/{tool}"), body, self._pass_on)
        del receipt["text"]
        return receipt

    def _pass_on(self, stream: str, event: dict[str, Any]) -> None:
        data = base64.b64decode(event["base64"]) if "base64" in event else event["text"].encode()
        start, known = event["offset"], self._offsets[stream]
        if start > known:
            self.missed += start - known
            self._task.tell("notice", f"{start - known} bytes of this output are no longer kept")
        if fresh := data[max(known - start, 0) :]:
            self._offsets[stream] = start + len(data)
            self._task.tell(stream, None, fresh)

    def _final(self, receipt: Receipt) -> Receipt:
        """A server that shuts down answers with how things stand, which is not what was asked."""
        asked = self._arguments
        awaits_all = any(asked.get(name) for name in ("follow", "for", "port"))
        goes_on = receipt["outcome"] == "running" or (awaits_all and receipt["left_running"])
        is_met = receipt.get("matched") or receipt.get("waiting_for_input")
        only_looks = asked.get("detach") or (asked.get("action") == "output" and not awaits_all)
        is_due = self._deadline is not None and time.monotonic() >= self._deadline - 0.005
        if goes_on and not (is_met or only_looks or is_due):
            raise Cut("the server is shutting down")
        return receipt

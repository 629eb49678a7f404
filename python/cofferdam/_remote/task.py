"""A call on a thread of its own, and the handle by which another waits for it."""

from __future__ import annotations

import _thread
import asyncio
import contextlib
import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from .._transport import Message
from .caller import Caller
from .failures import Refusal, invalid, refusal

_QUEUED_CHUNKS = 16

_under_way: set[Task] = set()
os.register_at_fork(after_in_child=_under_way.clear)


def spawn(work: Callable[[], object]) -> None:
    """Unlike `threading`, this neither locks nor waits, and so a finalizer may call it."""
    _thread.start_new_thread(work, ())


class Task:
    """An operation's side of its call."""

    def __init__(self, caller: Caller, arguments: dict[str, Any], payload: bytes | None) -> None:
        self.caller, self.arguments, self.payload = caller, arguments, payload
        self.messages: SimpleQueue[Message] = SimpleQueue()
        self.last: Message | None = None
        self.wake: Callable[[], object] | None = None
        self.taken: SimpleQueue[None] = SimpleQueue()
        self.ended = threading.Event()
        self.is_cancellable = True
        self._told = 0

    def start(self, operation: Callable[[Task], Message]) -> None:
        _under_way.add(self)
        try:
            spawn(lambda: self._run(operation))
        except RuntimeError as error:
            _under_way.discard(self)
            hint = "Make fewer calls at once."
            self.refuse(refusal("limit_exceeded", "no thread could be started", hint, cause=str(error)))

    def _run(self, operation: Callable[[Task], Message]) -> None:
        try:
            self._finish(operation(self))
        except Refusal as refused:
            self.refuse(refused)
        except Exception as error:  # noqa: BLE001
            hint = "See that the server is of this package's version. If it is, please report this."
            message = "the server's answer could not be used"
            self.refuse(refusal("protocol_violation", message, hint, cause=repr(error), ran="maybe"))
        finally:
            _under_way.discard(self)
            self.ended.set()

    def refuse(self, refused: Refusal) -> None:
        self._finish(Message("error", refused.value, ()))

    def _finish(self, last: Message) -> None:
        if self.last is None:
            self.last = last
            self._put(last)

    def tell(self, kind: str, value: Any, *payloads: bytes) -> None:
        """Waits while the reader is behind, so that a slow reader slows the command."""
        self._told += 1
        if self._told > _QUEUED_CHUNKS and not self.caller.is_cancelled:
            self.taken.get()
        if not self.caller.is_cancelled:
            self._put(Message(kind, value, payloads))

    def _put(self, message: Message) -> None:
        self.messages.put(message)
        if wake := self.wake:
            # The waiter's event loop may have been closed.
            with contextlib.suppress(RuntimeError):
                wake()

    def cancel(self) -> None:
        if self.last is None and self.is_cancellable:
            self.caller.cancel()
            self.taken.put(None)


class RemoteCall:
    def __init__(self, task: Task) -> None:
        self._task, self._process = task, os.getpid()

    def cancel(self) -> None:
        if self._process == os.getpid():
            self._task.cancel()

    def __del__(self) -> None:
        if self._task.last is None:
            self.cancel()

    def _next(self, block: bool) -> Message:
        if self._process != os.getpid():
            hint = "Make the call again in this process."
            return Message(
                "error", invalid("this belongs to the process that forked this one", hint).value, ()
            )
        # Ctrl-C can come between taking the last message and acting on it, so that one is kept.
        if (last := self._task.last) and self._task.messages.empty():
            return last
        message = self._task.messages.get(block)
        self._task.taken.put(None)
        return message

    def receive(self) -> Message:
        return self._next(block=True)

    async def receive_async(self) -> Message:
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        self._task.wake = lambda: loop.call_soon_threadsafe(woken.set)
        try:
            while True:
                with contextlib.suppress(Empty):
                    return self._next(block=False)
                await woken.wait()
                woken.clear()
        finally:
            self._task.wake = None


def end_all() -> None:
    """Waits only for the calls that there are now, since daemon threads may go on adding some for ever."""
    tasks = _under_way.copy()
    for task in tasks:
        task.cancel()
    for task in tasks:
        task.ended.wait(min(task.caller.patience, 60) + 5)

"""What the adapters for agent frameworks have in common."""

import itertools
import os
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from ._asynchronous import AsyncSandbox
from ._blocking import Sandbox
from ._errors import CofferdamError
from ._handles import BaseSandbox
from ._results import Output, Receipt

T = TypeVar("T")
S = TypeVar("S", Sandbox, AsyncSandbox)

_ids: ContextVar[Iterator[str] | None] = ContextVar("cofferdam_call_ids", default=None)


def twin(kind: type[S], sandbox: BaseSandbox) -> S:
    """The same handle, with blocking methods or with awaited ones."""
    if not isinstance(sandbox, BaseSandbox):
        raise TypeError(f"{sandbox!r} is not a sandbox: give Sandbox.up(NAME), or options such as image=")
    other = kind.__new__(kind)
    vars(other).update(vars(sandbox), _others={})
    return other


def is_unique(tool_call_id: str) -> bool:
    """Some models count their calls from 0 in each turn, and a repeated id would be given an old result."""
    words = re.findall(r"[A-Za-z0-9]{16,}", tool_call_id.replace("-", ""))
    is_usable = re.fullmatch(r"\w[!-~]{0,199}", tool_call_id, re.ASCII)
    return bool(is_usable) and any(len(set(word)) >= 10 for word in words)


def ids_from(tool_call_id: str) -> Iterator[str]:
    """One tool call may make several of ours."""
    return itertools.chain([tool_call_id], (f"{tool_call_id}/{n}" for n in itertools.count(2)))


@contextmanager
def tool_call(id: str | None) -> Iterator[None]:
    """Within it, `next_id` gives ids that follow from this one."""
    token = _ids.set(None if id is None else ids_from(id))
    try:
        yield
    finally:
        _ids.reset(token)


def next_id() -> str | None:
    return next(_ids.get() or iter([None]))


def once(call: Callable[[str | None], T], id: str | None) -> T:
    """A tool that does something else the second time, as with a temporary name, is not repeating itself."""
    try:
        return call(id)
    except CofferdamError as error:
        if error.code != "id_conflict":
            raise
    return call(None)


async def once_async(call: Callable[[str | None], Awaitable[T]], id: str | None) -> T:
    try:
        return await call(id)
    except CofferdamError as error:
        if error.code != "id_conflict":
            raise
    return await call(None)


def new_name(framework: str) -> str:
    return f"{framework}-{os.urandom(16).hex()}"


def is_name_of(framework: str, name: str) -> bool:
    """A name from a checkpoint must not lead to just any sandbox."""
    return re.fullmatch(f"{framework}-[0-9a-f]{{32}}", name) is not None


def lasting(framework: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """For a sandbox that outlives its agent: it can be found, and stops when it is forgotten."""
    label = options.get("label") or []
    if isinstance(label, Mapping):
        label = [f"{key}={value}" for key, value in label.items()]
    labels = [f"framework={framework}", *([label] if isinstance(label, str) else label)]
    return {"idle": "1h", **options, "label": labels}


def shown(output: Output) -> str:
    if output.omitted_at is None:
        return output.text
    cut = output.omitted_at - output.offset
    head, tail = (part.decode(errors="replace") for part in (output.data[:cut], output.data[cut:]))
    return f"{head}\n[… {output.omitted} bytes omitted …]\n{tail}"


def notes(receipt: Receipt) -> str:
    """What a model should know, and the framework's result has no field for."""
    lines = [f"Sandbox repaired. {repair}" for repair in receipt.repairs if repair.lost]
    if receipt.outcome == "oom_killed":
        lines.append("Killed at the sandbox's memory limit.")
    if receipt.blocked:
        lines.append(f"The sandbox's network blocked {', '.join(map(str, receipt.blocked[:5]))}.")
    return "".join(f"\n[{line}]" for line in lines)

"""What the blocking and the asynchronous classes have in common."""

import codecs
import copy
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, Generic, Literal, Self, TypeVar, cast, get_args

from ._errors import CofferdamError
from ._messages import Message, Request
from ._reading import conclude, note
from ._results import Chunk, Receipt
from ._transport import Call, Transport

T = TypeVar("T")
M = TypeVar("M", bound=Callable[..., Any])


def describe(method: M, request: Callable[..., Any], result: type | None = None) -> M:
    """Gives a method the name, docstring and signature of its request, for `help` and for mocks."""
    signature = inspect.signature(request)
    parameters = [
        inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY),
        *signature.parameters.values(),
    ]
    returns = result or get_args(signature.return_annotation)[0]
    vars(method)["__signature__"] = inspect.Signature(parameters, return_annotation=returns)
    method.__name__ = method.__qualname__ = request.__name__
    method.__doc__ = request.__doc__
    return method


class Handle:
    """A transport, and the arguments that every call on it has."""

    def __init__(self, transport: Transport, arguments: dict[str, Any]) -> None:
        self._transport, self._arguments = transport, arguments

    def _begin(self, request: Request[T]) -> "Exchange[T]":
        call = self._transport.start(request.operation, self._arguments | request.arguments, request.payload)
        return Exchange(call, request, self._arguments.get("sandbox"))


class Exchange(Generic[T]):
    """A call under way. It never waits: its holder feeds it messages."""

    def __init__(self, call: Call, request: Request[T], sandbox: str | None) -> None:
        self.call, self._request, self._sandbox = call, request, sandbox
        self.last: Message | None = None

    def take(self, message: Message) -> Message:
        if message.kind in ("result", "error"):
            self.last = message
        elif message.kind == "notice":
            note(self._sandbox, message)
        return message

    def port(self, message: Message) -> int | None:
        """Where a forward listens, once it does. It ends before that only by failing."""
        if self.last is not None:
            self.result()
        return int(message.value) if message.kind == "listening" else None

    def result(self) -> T:
        assert self.last is not None
        return conclude(self._request, self._sandbox, self.last)


class BaseSandbox(Handle):
    _owner: int | None
    _members: dict[str, str]
    _others: dict[str, Self]
    _forwards: set[Exchange[None]]
    """Those that are open, kept here so that `box.forward(80).port` stays so."""

    def __init__(self) -> None:
        kind = type(self).__name__
        raise TypeError(f"use {kind}.create(), {kind}.up() or {kind}.open()")

    @classmethod
    def _blank(cls, url: str | None, token: str | None, **arguments: Any) -> Self:
        self = cls.__new__(cls)
        Handle.__init__(self, Transport(url, token), arguments)
        self._owner, self._forwards = None, set()
        return self

    def _sibling(self, name: str | None) -> Self:
        """A blank handle that leads where this one does."""
        sibling = copy.copy(self)
        # A copy has no session yet, and a sandbox lives as long as the session that made it.
        sibling._transport = copy.copy(self._transport)
        sibling._arguments = {"sandbox": name, "patience": self._arguments.get("patience")}
        return sibling

    def _named(self, name: str, members: dict[str, str], is_owned: bool = False) -> Self:
        self._arguments["sandbox"], self._owner = name, os.getpid() if is_owned else None
        self._members, self._others, self._forwards = members, {}, set()
        return self

    @property
    def group(self) -> Mapping[str, Self]:
        """The sandboxes of its group, itself included, by their services. Empty if it is in none."""
        for name in self._members.values():
            if name != self.name and name not in self._others:
                self._others[name] = self._sibling(name)._named(name, self._members)
                self._others[name]._arguments["repair"] = self._arguments.get("repair")
        return {service: self._others.get(name, self) for service, name in self._members.items()}

    @property
    def name(self) -> str:
        """The name by which the command line and other processes know it."""
        return str(self._arguments["sandbox"])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def __getstate__(self) -> dict[str, Any]:
        """A copy is a handle on the same sandbox, which it does not own."""
        return vars(self) | {"_owner": None, "_forwards": set()}

    def _is_owner(self) -> bool:
        return self._owner == os.getpid()

    def _next_forward(self) -> Exchange[None] | None:
        """Takes one out, for the caller to close."""
        try:
            return self._forwards.pop()
        except KeyError:
            return None


class BaseJob(Handle):
    def __init__(self, sandbox: BaseSandbox, id: str) -> None:
        super().__init__(sandbox._transport, sandbox._arguments | {"job": id})

    @property
    def id(self) -> str:
        """The id in its receipt."""
        return str(self._arguments["job"])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} in {self._arguments['sandbox']}>"


class BaseStream:
    def __init__(self, exchange: Exchange[Receipt]) -> None:
        self._exchange = exchange
        self._ending: Receipt | CofferdamError | None = None
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {"stdout": decoder("replace"), "stderr": decoder("replace")}

    @property
    def receipt(self) -> Receipt:
        """The receipt, once the stream has been read to its end, or its command ended by `close`."""
        if self._exchange.last is None:
            raise RuntimeError("there is no receipt until the stream has been read to its end, or closed")
        return self._conclude()

    def _chunk(self, message: Message) -> Chunk | None:
        if message.kind not in self._decoders:
            return None
        [data], stream = message.payloads, cast(Literal["stdout", "stderr"], message.kind)
        return Chunk(stream=stream, data=data, text=self._decoders[stream].decode(data))

    def _conclude(self) -> Receipt:
        if self._ending is None:
            try:
                self._ending = self._exchange.result()
            except CofferdamError as error:
                self._ending = error
        if isinstance(self._ending, CofferdamError):
            raise self._ending
        return self._ending


class BaseForward:
    port: int
    """Where it listens, on this machine's 127.0.0.1."""

    def __init__(self, exchange: Exchange[None], port: int, open_forwards: set[Exchange[None]]) -> None:
        self._exchange, self.port, self._open_forwards = exchange, port, open_forwards
        open_forwards.add(exchange)

    def _claim(self) -> bool:
        """True for the one caller who is to close it."""
        try:
            self._open_forwards.remove(self._exchange)
        except KeyError:
            return False
        return True

    @property
    def address(self) -> tuple[str, int]:
        """Its host and port, as `socket` takes them."""
        return "127.0.0.1", self.port

    def __repr__(self) -> str:
        return f"<{type(self).__name__} 127.0.0.1:{self.port}>"

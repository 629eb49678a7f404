"""One thread's requests to a server: repeating them within the patience, and breaking them off."""

import contextlib
import json
import random
import secrets
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from http.client import HTTPException, HTTPResponse
from queue import Empty, SimpleQueue
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from .failures import Cut, Refusal, cancelled, invalid, refusal
from .server import Server
from .wire import PIECE, Wire

T = TypeVar("T")

Body = bytes | Callable[[Callable[[bytes], None]], None]
"""Its bytes, or a function that writes them piece by piece."""

_BUSY, _GATEWAY_FAULTS = 429, (502, 503, 504)


class Caller:
    def __init__(self, server: Server, sandbox: str, patience: float) -> None:
        self.server, self.sandbox, self.patience = server, sandbox, patience
        self.key: str | None = None
        """The Idempotency-Key of a call that changes something."""
        self._key_is_for_retries = False
        self.was_cut = False
        """Whether a request went out, and its answer did not come."""
        self.is_cancelled = False
        self.on_cancel: Callable[[], None] = self.break_off
        self._wires: list[Wire] = []
        self._alarm: SimpleQueue[None] = SimpleQueue()
        self._sent_at: float | None = None
        self._timeout = min(max(patience / 2, 1), 15)

    def another(self) -> "Caller":
        """For requests that go on beside this one's, or after its cancel."""
        return Caller(self.server, self.sandbox, self.patience)

    def use_key(self, users: str | None) -> str:
        """With none of the user's, it makes one up, for which the server keeps no more than for no key."""
        self.key, self._key_is_for_retries = secrets.token_hex(13) if users is None else users, users is None
        return self.key

    def cancel(self) -> None:
        """It takes no lock, since the garbage collector calls it at any time."""
        if not self.is_cancelled:
            self.is_cancelled = True
            self._alarm.put(None)
            self.on_cancel()

    def break_off(self) -> None:
        if wire := self._take_wire():
            wire.abort()

    def _take_wire(self) -> Wire | None:
        """Only one of a cancel and the request's end gets it, so that a kept connection is never aborted."""
        try:
            return self._wires.pop()
        except IndexError:
            return None

    def pause(self, seconds: float) -> None:
        with contextlib.suppress(Empty):
            self._alarm.get(timeout=seconds)

    def repeat(self, attempt: Callable[[], T], *, is_repeatable: bool = True) -> T:
        deadline, pause = time.monotonic() + self.patience, 0.01
        while not self.is_cancelled:
            self._sent_at = None
            try:
                return attempt()
            except Refusal as refused:
                if self.was_cut and refused.code in ("unauthorized", "limit_exceeded"):
                    refused.error |= self._doubt()
                if not isinstance(refused, _Busy) or time.monotonic() >= deadline:
                    raise
            except ssl.SSLCertVerificationError as error:
                hint = "Name its authority's certificate in SSL_CERT_FILE, and use the host that it is for."
                raise self.unreachable(error, hint) from None
            except (Cut, OSError, HTTPException) as error:
                if self._sent_at is not None:
                    self.was_cut = True
                    # The time that a command has run is no part of the outage.
                    if time.monotonic() - self._sent_at > 1:
                        deadline, pause = time.monotonic() + self.patience, 0.01
                is_over = time.monotonic() >= deadline or (self.was_cut and not is_repeatable)
                if is_over and not self.is_cancelled:
                    raise self.unreachable(error) from None
            self.pause(max(min(pause * random.uniform(0.5, 1.5), deadline - time.monotonic()), 0))
            pause = min(pause * 2, 0.5)
        raise cancelled()

    def _doubt(self) -> dict[str, Any]:
        return {"ran": "maybe", "id": self.key} if self.key else {}

    def unreachable(self, cause: object, hint: str | None = None) -> Refusal:
        return refusal(
            "backend_unreachable",
            f"the server at {self.server.url} cannot be reached",
            hint or "See that `cofferdam serve` runs at that URL, or raise patience.",
            cause=str(cause) or type(cause).__name__,
            retryable=hint is None,
            **(self._doubt() if self.was_cut else {}),
        )

    def _look_for_life(self) -> None:
        """A long command is as silent as a frozen server, but only the one lets another request through."""
        try:
            with contextlib.closing(self.server.connect(self._timeout)) as wire:
                wire.send(self.server.head("GET", "/healthz", {}, with_token=False))
                wire.receive_into(memoryview(bytearray(1024)))
        except TimeoutError:
            self.was_cut = True
            raise self.unreachable("it has stopped answering") from None
        except OSError:
            # A server that drains takes no new connection, and still answers on the old.
            return

    def route(self, rest: str = "", **query: Any) -> str:
        return with_query(f"/v1/sandboxes/{quote(self.sandbox, safe='')}{rest}", **query)

    @contextlib.contextmanager
    def request(
        self, method: str, target: str, body: Body = b"", headers: Mapping[str, str] | None = None
    ) -> Iterator[tuple[HTTPResponse, Wire]]:
        """One attempt, whose response is a success."""
        head = self._head(method, target, body, dict(headers or {}))
        wire = self.server.reuse() or self.server.connect(self._timeout)
        wire.set_timeout(self._timeout)
        wire.on_silence = self._look_for_life
        self._wires.append(wire)
        response = HTTPResponse(wire, method=method)  # type: ignore[arg-type]
        is_whole = False
        try:
            if self.is_cancelled:
                raise Cut
            self._sent_at = time.monotonic()
            # A server that refuses a body may close the connection, and has said why before that.
            with contextlib.suppress(ConnectionError):
                _send(wire, head, body)
            response.begin()
            if response.status >= 300:
                raise self._explain(response)
            yield response, wire
            is_whole = response.isclosed() and not response.will_close and response.status != 101
        finally:
            response.close()
            if self._take_wire() and is_whole:
                self.server.keep(wire)
            else:
                wire.close()

    def _head(self, method: str, target: str, body: Body, headers: dict[str, str]) -> bytes:
        if not self.server.has_token():
            hint = "Pass token=, or set COFFERDAM_TOKEN. A pickled handle does not carry its token."
            raise refusal("unauthorized", f"there is no token for {self.server.url}", hint)
        if self.key is not None:
            if not self.key or not self.key.isprintable() or self.key.strip('"') != self.key:
                hint = "An id is printable text. For a server, it has no double quote at either end."
                raise invalid(f"{self.key!r} cannot be an id", hint)
            headers["Idempotency-Key"] = f'"{self.key}"'
            if self._key_is_for_retries:
                headers["Idempotency-Scope"] = "retry"
        if not isinstance(body, bytes):
            headers["Transfer-Encoding"] = "chunked"
        elif method != "GET":
            headers["Content-Length"] = str(len(body))
        return self.server.head(method, target, headers)

    def _explain(self, response: HTTPResponse) -> Exception:
        status = f"{response.status} {response.reason}"
        if response.status < 400:
            hint = "Give the URL that it leads to. A redirect is not followed, so that the token stays here."
            return refusal("protocol_violation", f"{self.server.url} redirects", hint, cause=status)
        content = response.read(1 << 20)
        if response.length and len(content) < 1 << 20:
            return Cut("the answer was cut short")
        try:
            value = json.loads(content)
            is_busy = response.status == _BUSY and value["error"]["retryable"]
            return _Busy(value) if is_busy else Refusal(value)
        except (ValueError, LookupError, TypeError, AttributeError):
            return Cut(status) if response.status in _GATEWAY_FAULTS else self._stranger(status)

    def _stranger(self, cause: str) -> Refusal:
        message = f"{self.server.url} does not answer as a Cofferdam server does"
        return refusal("protocol_violation", message, "Check the URL, and any proxy on the way.", cause=cause)

    def fetch(self, method: str, target: str, body: Body = b"") -> Any:
        """One attempt at a JSON answer."""
        with self.request(method, target, body) as (response, _):
            content = response.read()
        try:
            return json.loads(content)
        except ValueError:
            raise self._stranger("the answer is not JSON") from None

    def ask(self, method: str, target: str, body: Body = b"") -> Any:
        return self.repeat(lambda: self.fetch(method, target, body))

    def fetch_tool(self, tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        result: dict[str, Any] = self.fetch("POST", self.route(f"/tools/{tool}"), to_json(arguments))
        del result["text"]
        return result

    def tool(self, tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return self.repeat(lambda: self.fetch_tool(tool, arguments))

    def events(self, method: str, target: str, body: bytes, take: Callable[[str, Any], None]) -> Any:
        """One attempt at a stream of events. Gives the data of the last."""
        with self.request(method, target, body, {"Accept": "text/event-stream"}) as (response, _):
            name, rest = "message", b""
            while piece := response.read1(PIECE):
                *lines, rest = (rest + piece).split(b"\n")
                for line in lines:
                    if line.startswith(b"event: "):
                        name = line[7:].decode().strip()
                    elif line.startswith(b"data: "):
                        data = json.loads(line[6:])
                        if name == "error":
                            raise Refusal(data)
                        if name in ("result", "end"):
                            response.read()
                            return data
                        take(name, data)
        raise Cut("the stream was cut")


class _Busy(Refusal):
    """A quota of requests is used up for the moment."""


def _send(wire: Wire, head: bytes, body: Body) -> None:
    if not isinstance(body, bytes):
        wire.send(head)
        body(lambda piece: wire.send(b"%x\r\n%b\r\n" % (len(piece), piece)) if piece else None)
        wire.send(b"0\r\n\r\n")
    elif len(body) < PIECE:
        wire.send(head + body)
    else:
        wire.send(head)
        wire.send(body)


def to_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


def with_query(path: str, /, **query: Any) -> str:
    """Lists and dicts go as JSON, where no item can be taken for anything but text."""
    given = {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in query.items()
        if value is not None
    }
    return f"{path}?{urlencode(given, quote_via=quote)}" if given else path

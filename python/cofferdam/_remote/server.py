"""Where a server is, the token for it, and the connections that are kept for the next call."""

import os
import re
import secrets
import time
from collections import deque
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from .._errors import invalid
from .wire import Wire

# The server closes a connection after 30 s with no request.
_KEPT_SECONDS = 20
_KEPT_CONNECTIONS = 32

_idle: dict[str, deque[tuple[Wire, float]]] = {}
os.register_at_fork(after_in_child=_idle.clear)

# A handle holds only a ticket, so that no pickle or dump of it holds the token.
_tickets: dict[str, str] = {}
_tokens: dict[str, str] = {}


def _ticket_for(token: str) -> str:
    if not re.fullmatch(r"[ -~]*", token):
        raise invalid("the token holds a character that is not printable ASCII", "Copy it again.")
    ticket = _tickets.setdefault(token, secrets.token_hex(16))
    _tokens[ticket] = token
    return ticket


def _token_of_environment() -> str:
    return os.environ.get("COFFERDAM_TOKEN", "").strip()


class Server:
    def __init__(self, url: str, token: str | None) -> None:
        hint = "Write https://HOST:PORT, as `cofferdam serve` prints it, and give the token by itself."
        try:
            parts = urlsplit(url.strip())
            self._is_secure, self._host = parts.scheme == "https", parts.hostname or ""
            self._port = parts.port or (443 if self._is_secure else 80)
            self._authority = parts.netloc.encode("idna").decode()
        except ValueError:
            raise invalid("the server's URL has no valid host and port", hint) from None
        # The URL is not shown, since it may hold a secret.
        if parts.scheme not in ("http", "https") or not self._host or " " in parts.netloc:
            raise invalid("the server's URL does not begin with http:// or https:// and a host", hint)
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise invalid("the server's URL has a user, a query or a fragment", hint)
        self._prefix = quote(parts.path.rstrip("/"), safe="/%")
        self.url = f"{parts.scheme}://{self._authority}{self._prefix}"
        token = _token_of_environment() if token is None else token.strip()
        self._ticket, self._is_from_environment = _ticket_for(token), token == _token_of_environment()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._ticket not in _tokens and self._is_from_environment:
            self._ticket = _ticket_for(_token_of_environment())

    @property
    def identity(self) -> tuple[str, str]:
        """The same for all that have this URL and this token."""
        return self.url, self._ticket

    def has_token(self) -> bool:
        return bool(_tokens.get(self._ticket))

    def head(self, method: str, target: str, headers: Mapping[str, str], with_token: bool = True) -> bytes:
        lines = [f"{method} {self._prefix}{target} HTTP/1.1", f"Host: {self._authority}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        lines += [f"Authorization: Bearer {_tokens[self._ticket]}"] if with_token else []
        return "\r\n".join([*lines, "", ""]).encode()

    def connect(self, timeout: float) -> Wire:
        return Wire(self._host, self._port, self._is_secure, timeout)

    def reuse(self) -> Wire | None:
        while True:
            try:
                wire, since = _idle[self.url].pop()
            except LookupError:
                return None
            if time.monotonic() - since < _KEPT_SECONDS and wire.is_quiet():
                return wire

    def keep(self, wire: Wire) -> None:
        wire.on_silence = None
        _idle.setdefault(self.url, deque(maxlen=_KEPT_CONNECTIONS)).append((wire, time.monotonic()))

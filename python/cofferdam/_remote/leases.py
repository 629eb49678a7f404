"""A server removes a sandbox whose lease is not renewed, so one from `create` goes when its process is killed."""

import contextlib
import os
import time

from .caller import Caller, to_json
from .failures import Refusal
from .task import spawn

_SHORTEST_SECONDS = 10
_RENEW_EVERY_SECONDS = 2

owned: dict[int, Caller] = {}
"""What renews and removes each owned sandbox, by its transport's id."""
# A thread for each server and token, so that one that is silent holds up no other.
_renewers: dict[tuple[str, str], object] = {}
os.register_at_fork(after_in_child=owned.clear)
os.register_at_fork(after_in_child=_renewers.clear)


def length(caller: Caller) -> float:
    """As long as the owner itself would try to get through."""
    return max(caller.patience, _SHORTEST_SECONDS)


def own(transport: int, caller: Caller) -> None:
    owned[transport], mark = caller, object()
    if _renewers.setdefault(caller.server.identity, mark) is mark:
        spawn(lambda: _renew(Caller(caller.server, "", _SHORTEST_SECONDS)))


def _renew(caller: Caller) -> None:
    while True:
        time.sleep(_RENEW_EVERY_SECONDS)
        names = [
            one.sandbox for one in owned.copy().values() if one.server.identity == caller.server.identity
        ]
        if names:
            with contextlib.suppress(Refusal):
                caller.ask("POST", "/v1/leases", to_json({"sandboxes": names}))

"""The ways in which a request has no result."""

import json
from typing import Any


class Cut(Exception):
    """The connection failed. The request may be repeated."""


class Refusal(Exception):
    """The call's error, in the form that the server gives one."""

    def __init__(self, value: dict[str, Any]) -> None:
        value["error"].pop("text", None)
        self.value, self.error = value, value["error"]
        self.code = self.error["code"]


def refusal(code: str, message: str, hint: str, **more: Any) -> Refusal:
    return Refusal({"error": {"code": code, "message": message, "hint": hint, **more}})


def invalid(message: str, hint: str) -> Refusal:
    return refusal("invalid_argument", message, hint)


def cancelled() -> Refusal:
    return refusal("cancelled", "the call was cancelled", "Repeat it if you still want it.", ran="maybe")


def accepted(verdict: tuple[str, str]) -> Any:
    """The result of a function of the extension."""
    kind, value = verdict
    if kind == "error":
        raise Refusal(json.loads(value))
    return json.loads(value)

"""Why a call has no result."""

from __future__ import annotations

import errno
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from ._results import Receipt, Repair


class CofferdamError(Exception):
    """A call has no result. A command that ran and failed is a `Receipt`, and not this."""

    code: str
    """What kind of failure it is, such as `sandbox_not_found`."""
    message: str
    hint: str
    """What to do about it."""
    cause: str | None = None
    """The engine's or the system's own words."""
    ran: Literal["no", "maybe"] = "no"
    """After `maybe`, the same call with `id=error.id` gives the result, and never runs twice."""
    retryable: bool = False
    id: str | None = None
    replayed: bool = False
    """Whether this is how an earlier call with the same `id` failed."""
    repairs: tuple[Repair, ...] = ()

    def __str__(self) -> str:
        cause = f" ({self.cause})" if self.cause else ""
        return f"{self.code}: {self.message}{cause}\n{self.hint}".rstrip()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(code={self.code!r}, message={self.message!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _build, (type(self), vars(self), getattr(self, "filename", None))


class NotFoundError(CofferdamError, FileNotFoundError):
    """`not_found`, `cwd_not_found` or `program_not_found`."""


class PermissionDeniedError(CofferdamError, PermissionError):
    """`permission_denied` or `not_executable`."""


class IsDirectoryError(CofferdamError, IsADirectoryError):
    """`is_directory`."""


class AlreadyExistsError(CofferdamError, FileExistsError):
    """`already_exists`."""


class InvalidArgumentError(CofferdamError, ValueError):
    """`invalid_argument`."""


class CommandFailedError(CofferdamError):
    """`command_failed`, from `Receipt.check`."""

    receipt: Receipt


class CommandLostError(CofferdamError):
    """`lost`: the command's result died with the sandbox. It may have run, and was not run again."""

    receipt: Receipt


_CLASSES: Mapping[str, type[CofferdamError]] = {
    "not_found": NotFoundError,
    "cwd_not_found": NotFoundError,
    "program_not_found": NotFoundError,
    "permission_denied": PermissionDeniedError,
    "not_executable": PermissionDeniedError,
    "is_directory": IsDirectoryError,
    "already_exists": AlreadyExistsError,
    "invalid_argument": InvalidArgumentError,
    "command_failed": CommandFailedError,
    "lost": CommandLostError,
}

_ERRNOS: Mapping[type[CofferdamError], int] = {
    NotFoundError: errno.ENOENT,
    PermissionDeniedError: errno.EACCES,
    IsDirectoryError: errno.EISDIR,
    AlreadyExistsError: errno.EEXIST,
}


def make_error(
    code: str, message: str, hint: str, filename: str | None = None, **more: Any
) -> CofferdamError:
    fields = {"code": code, "message": message, "hint": hint, **more}
    return _build(_CLASSES.get(code, CofferdamError), fields, filename)


def invalid(message: str, hint: str) -> CofferdamError:
    return make_error("invalid_argument", message, hint)


def _build(kind: type[CofferdamError], fields: Mapping[str, Any], filename: str | None) -> CofferdamError:
    error = kind(fields["message"])
    vars(error).update(fields)
    if isinstance(error, OSError):
        error.errno, error.strerror, error.filename = _ERRNOS[kind], error.message, filename
    return error

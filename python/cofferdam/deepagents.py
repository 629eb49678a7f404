"""A backend for LangChain's deepagents: `create_deep_agent(model, backend=CofferdamBackend(image=…))`."""

import base64
import functools
import posixpath
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from deepagents.backends.protocol import (
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileInfo,
    FileUploadResponse,
    GlobResult,
    GrepMatch,
    GrepResult,
    LsResult,
    ReadResult,
    SandboxBackendProtocol,
    WriteResult,
)
from deepagents.backends.sandbox import MAX_BINARY_BYTES
from deepagents.backends.utils import InvalidGlobPatternError, compile_grep_include_glob
from langgraph.runtime import get_runtime

from . import AsyncSandbox, CofferdamError, Entry, Receipt, Sandbox
from ._frameworks import ids_from, notes, once, once_async, shown, twin

T = TypeVar("T")

_MOST_FOUND = 100_000
_TRANSFER_ERRORS = {"not_found": "file_not_found", "invalid_argument": "invalid_path"}
_EDIT_ERRORS = {
    "edit_no_match": "The text was not found. ",
    "edit_ambiguous": "The text occurs multiple times. ",
}
# The model can do something about these. Any other is the sandbox's, and ends the run.
_MISTAKES = {
    *_TRANSFER_ERRORS,
    *_EDIT_ERRORS,
    *("already_exists", "io_error", "is_directory", "limit_exceeded", "no_space", "not_regular_file"),
    *("permission_denied", "unsupported"),
}


@functools.lru_cache(maxsize=4096)
def _ids_of_task(task: str, attempt: object) -> Iterator[str]:
    return ids_from(task)


def _next_id() -> str | None:
    """LangGraph runs each tool call as a task, whose id is unique, and the same after a resume."""
    try:
        task = get_runtime().execution_info
    except (RuntimeError, AttributeError, KeyError):
        return None
    if task is None or task.thread_id is None:
        return None
    return next(_ids_of_task(task.task_id, task.node_first_attempt_time))


def _attempt(work: Callable[[], T], failure: Callable[[CofferdamError], T]) -> T:
    try:
        return work()
    except CofferdamError as error:
        if error.code not in _MISTAKES:
            raise
        return failure(error)


def _for_model(error: CofferdamError) -> str:
    """Other hints name methods, which the model does not have."""
    if error.code in _EDIT_ERRORS:
        return f"{_EDIT_ERRORS[error.code]}{error}"
    return f"{error.code}: {error.message}"


def _told(result: Callable[..., T], work: Callable[[], T]) -> T:
    return _attempt(work, lambda error: result(error=_for_model(error)))


def _info(entry: Entry) -> FileInfo:
    modified = entry.modified.isoformat()
    return {
        "path": entry.path,
        "is_dir": entry.kind == "directory",
        "size": entry.size,
        "modified_at": modified,
    }


def _response(receipt: Receipt) -> ExecuteResponse:
    ending = "\n[Timed out; all its processes were ended.]" if receipt.outcome == "timed_out" else ""
    output = shown(receipt.stdout) + ending + notes(receipt)
    return ExecuteResponse(output, receipt.returncode, truncated=receipt.stdout.omitted > 0)


def _no_result(error: CofferdamError) -> ExecuteResponse:
    if error.code != "lost" and error.code not in _MISTAKES:
        raise error
    return ExecuteResponse(f"Error {error}")


class CofferdamBackend(SandboxBackendProtocol):
    """Works in `sandbox`, or else in a temporary one with the options of `Sandbox.create`.

    An agent that is to be resumed needs one that lasts: `CofferdamBackend(Sandbox.up("task-42"))`.
    """

    def __init__(
        self, sandbox: Sandbox | AsyncSandbox | None = None, *, timeout: float = 1200, **options: Any
    ):
        if sandbox is not None and options:
            raise TypeError("give a sandbox or its options, and not both")
        self.sandbox = Sandbox.create(**options) if sandbox is None else twin(Sandbox, sandbox)
        self._is_own, self._timeout = sandbox is None, timeout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._is_own:
            self.sandbox.remove()

    @property
    def id(self) -> str:
        return self.sandbox.name

    @functools.cached_property
    def _workspace(self) -> str:
        return self.sandbox.platform().workspace

    def _absolute(self, path: str | None) -> str:
        """The middleware's permissions match absolute paths only."""
        return posixpath.normpath(posixpath.join(self._workspace, path or ""))

    def _limit(self, timeout: int | None) -> float | None:
        return self._timeout if timeout is None else timeout or None

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        run = functools.partial(self.sandbox.exec, command, merge=True, timeout=self._limit(timeout))
        try:
            return _response(once(lambda id: run(id=id), _next_id()))
        except CofferdamError as error:
            return _no_result(error)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        sandbox = twin(AsyncSandbox, self.sandbox)
        run = functools.partial(sandbox.exec, command, merge=True, timeout=self._limit(timeout))
        try:
            return _response(await once_async(lambda id: run(id=id), _next_id()))
        except CofferdamError as error:
            return _no_result(error)

    def ls(self, path: str) -> LsResult:
        def work() -> LsResult:
            found = self.sandbox.list_files(self._absolute(path), depth=1, no_ignore=True, limit=_MOST_FOUND)
            return LsResult(entries=[_info(entry) for entry in found])

        return _told(LsResult, work)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return _told(ReadResult, lambda: self._read(file_path, max(offset, 0), limit))

    def _read(self, path: str, offset: int, limit: int) -> ReadResult:
        head = self.sandbox.read_file(path, length=MAX_BINARY_BYTES + 1)
        if b"\0" in head or head.startswith(b"%PDF-"):
            if len(head) > MAX_BINARY_BYTES:
                size = f"maximum preview size of {MAX_BINARY_BYTES} bytes"
                return ReadResult(error=f"File '{path}': Binary file exceeds {size}")
            return ReadResult(file_data={"content": base64.b64encode(head).decode(), "encoding": "base64"})
        if not head or limit <= 0:
            return ReadResult(file_data={"content": "", "encoding": "utf-8"}, no_lines_requested=bool(head))
        # One line more tells whether the file goes on.
        lines = self.sandbox.read_file(path, lines=(offset + 1, offset + limit + 1)).decode(errors="replace")
        if not lines:
            return ReadResult(error=f"File '{path}' has fewer than {offset + 1} lines")
        found = lines.replace("\r\n", "\n").removesuffix("\n").split("\n")
        end, goes_on = offset + len(found[:limit]), len(found) > limit
        return ReadResult(
            file_data={"content": "\n".join(found[:limit]), "encoding": "utf-8"},
            start_line=offset + 1,
            end_line=end,
            next_offset=end if goes_on else None,
            total_lines=None if goes_on else end,
        )

    def write(self, file_path: str, content: str) -> WriteResult:
        def work() -> WriteResult:
            once(lambda id: self.sandbox.write_file(file_path, content, id=id), _next_id())
            return WriteResult(path=file_path)

        return _told(WriteResult, work)

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        edit = functools.partial(
            self.sandbox.edit_file, file_path, old=old_string, new=new_string, all=replace_all
        )
        return _told(
            EditResult,
            lambda: EditResult(path=file_path, occurrences=once(lambda id: edit(id=id), _next_id()).hunks),
        )

    def delete(self, file_path: str) -> DeleteResult:
        def work() -> DeleteResult:
            once(lambda id: self.sandbox.remove_file(file_path, recursive=True, id=id), _next_id())
            return DeleteResult(path=file_path)

        return _told(DeleteResult, work)

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        def work() -> GrepResult:
            limit = min(max_count or _MOST_FOUND, _MOST_FOUND)
            found = self.sandbox.grep(
                pattern, self._absolute(path), fixed_strings=True, glob=glob, limit=limit
            )
            matches = [GrepMatch(path=it.path, line=it.line, text=it.text) for it in found]
            return GrepResult(matches=matches, truncated=found.truncated)

        return _told(GrepResult, work)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        try:
            matches, root = compile_grep_include_glob(pattern), self._absolute(path)
        except InvalidGlobPatternError as error:
            return GlobResult(error=str(error))

        def work() -> GlobResult:
            found = self.sandbox.list_files(root, glob=pattern, no_ignore=True, limit=_MOST_FOUND)
            files = [
                _info(it) for it in found if it.kind == "file" and matches(posixpath.relpath(it.path, root))
            ]
            cut = found.truncated
            return GlobResult(matches=files, truncated=cut, truncation_reason="budget" if cut else None)

        return _told(GlobResult, work)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        def one(path: str, content: bytes) -> FileUploadResponse:
            outcome = _transfer(path, lambda: self.sandbox.write_file(path, content))
            return FileUploadResponse(path, outcome if isinstance(outcome, str) else None)

        return [one(*file) for file in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        def one(path: str) -> FileDownloadResponse:
            outcome = _transfer(path, lambda: self.sandbox.read_file(path, max_bytes=1 << 30))
            is_error = isinstance(outcome, str)
            return FileDownloadResponse(path, **{"error" if is_error else "content": outcome})

        return [one(path) for path in paths]


def _transfer(path: str, work: Callable[[], Any]) -> Any:
    """The result, or as a string the protocol's name for what went wrong."""
    if not path.startswith("/"):
        return "invalid_path"
    return _attempt(work, lambda error: _TRANSFER_ERRORS.get(error.code, error.code))

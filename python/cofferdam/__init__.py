"""Runs an AI agent's commands in a sandbox, and keeps doing so when things break.

with Sandbox.create(image="debian:bookworm") as box:
    print(box.exec("echo hi").stdout.text)
"""

from ._asynchronous import AsyncForward, AsyncJob, AsyncSandbox, AsyncStream
from ._blocking import Forward, Job, Sandbox, Stream
from ._errors import (
    AlreadyExistsError,
    CofferdamError,
    CommandFailedError,
    CommandLostError,
    InvalidArgumentError,
    IsDirectoryError,
    NotFoundError,
    PermissionDeniedError,
)
from ._native import VERSION
from ._results import (
    Applied,
    Changed,
    Chunk,
    Copied,
    DesktopResult,
    Diff,
    Display,
    Done,
    Entry,
    Event,
    JobStatus,
    Listing,
    Match,
    Matches,
    Membership,
    Output,
    Platform,
    PublishedPort,
    Receipt,
    Repair,
    Restored,
    Screen,
    Snapshot,
    Status,
    Window,
    Written,
)

__version__ = VERSION

__all__ = [
    "AlreadyExistsError",
    "Applied",
    "AsyncForward",
    "AsyncJob",
    "AsyncSandbox",
    "AsyncStream",
    "Changed",
    "Chunk",
    "CofferdamError",
    "CommandFailedError",
    "CommandLostError",
    "Copied",
    "DesktopResult",
    "Diff",
    "Display",
    "Done",
    "Entry",
    "Event",
    "Forward",
    "InvalidArgumentError",
    "IsDirectoryError",
    "Job",
    "JobStatus",
    "Listing",
    "Match",
    "Matches",
    "Membership",
    "NotFoundError",
    "Output",
    "PermissionDeniedError",
    "Platform",
    "PublishedPort",
    "Receipt",
    "Repair",
    "Restored",
    "Sandbox",
    "Screen",
    "Snapshot",
    "Status",
    "Stream",
    "Window",
    "Written",
]

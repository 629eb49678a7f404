//! The list of operations. The server's routes, its OpenAPI document, the client and the packages all follow from it.

use crate::builds::{BuildContext, FindContext, UploadContext};
use crate::command::Command;
use crate::desktop::{DesktopResult, Image, TakeScreenshot, UseDesktop};
use crate::files::{
    Copied, Download, EditFile, Entry, FileSize, GrepFiles, ListFiles, Listing, MakeFolder, Matches,
    ReadFile, RemoveFile, Rename, Stat, Upload, WriteFile, Written,
};
use crate::http::TAR;
use crate::jobs::{DescribeJob, GetScreen, Input, JobList, Kill, ListJobs, Screen, Sent, Wait};
use crate::operation::Flow::{self, Cancel, Job, Plain};
use crate::operation::{Kind, Operation, Route};
use crate::platform::{Describe, Description, GetPlatform, Platform};
use crate::previews::{CreatePreview, Preview};
use crate::receipt::Receipt;
use crate::repair::{Done, Empty};
use crate::sandboxes::{
    GetStatus, Keep, Leases, ListSandboxes, Remove, Removed, Started, Stop, Up, Update, Wake,
};
use crate::snapshots::{
    Applied, Apply, Diff, Difference, ListAllSnapshots, ListSnapshots, RemoveSnapshot, RemovedSnapshot,
    Restore, Restored, Snapshot, TakeSnapshot, Undo,
};
use crate::status::Status;
use crate::transcript::{Called, Page, ReadTranscript};

const BYTES: &str = "application/octet-stream";

macro_rules! operations {
    ($prefix:literal $(as $list:ident)?: $($request:ident => $output:ty, $kind:ident, $flow:expr,
        $name:literal $method:literal $path:literal $summary:literal;)*) => {
        $(impl Operation for $request {
            type Output = $output;

            const ROUTE: Route = Route {
                name: $name,
                summary: $summary,
                method: $method,
                path: concat!($prefix, $path),
                kind: Kind::$kind,
                flow: $flow,
            };
        })*
        operations!(@list $($list)? [$($request)*]);
    };
    (@list [$($request:ident)*]) => {};
    (@list $list:ident [$($request:ident)*]) => {
        /// An array of `$function::<O>()`, for each operation on one sandbox.
        #[macro_export]
        macro_rules! $list {
            ($function:ident) => { [$($function::<$crate::$request>()),*] };
        }
    };
}

operations! { "/v1":
    ListSandboxes => Vec<Status>, Query, Plain, "list" "GET" "/sandboxes" "List your sandboxes";
    Up => Started, Control, Cancel, "up" "PUT" "/sandboxes/{name}" "Make a sandbox, or bring it back. Safe to repeat";
    Leases => Leases, Control, Plain, "renew" "POST" "/leases" "Renew the leases of these sandboxes. The answer names those that exist";
    ReadTranscript => Page, Query, Plain, "transcript" "GET" "/sandboxes/{name}/transcript" "Read the next entries of a transcript";
    ListAllSnapshots => Vec<Snapshot>, Query, Plain, "all_snapshots" "GET" "/snapshots" "List your snapshots";
    RemoveSnapshot => RemovedSnapshot, Control, Plain, "remove_snapshot" "DELETE" "/snapshots" "Delete a snapshot";
    FindContext => BuildContext, Query, Plain, "find_context" "GET" "/contexts" "Tell whether a build context of yours is here";
    UploadContext => BuildContext, Control, Flow::Upload(TAR), "upload_context" "PUT" "/contexts" "Upload a Dockerfile and then its context, as one tar";
}

operations! { "/v1/sandboxes/{name}" as sandbox_operations:
    GetStatus => Status, Query, Plain, "status" "GET" "" "Look at a sandbox, and repair nothing";
    Update => Status, Control, Plain, "update" "PATCH" "" "Change its time to live, idle time or labels, and end no process";
    Remove => Removed, Control, Plain, "remove" "DELETE" "" "Remove a sandbox. Its transcript stays";
    Stop => Status, Control, Plain, "stop" "POST" "/stop" "End its processes and keep its files. The next call wakes it";
    Wake => Done<Empty>, Control, Plain, "wake" "POST" "/wake" "Reach it, with the repairs that any call would make";
    Keep => Status, Control, Plain, "keep" "DELETE" "/lease" "Let a sandbox that has an owner stay until it is removed";
    Describe => Description, Query, Plain, "describe" "GET" "/description" "Tell what it was made as, and do not contact it";
    GetPlatform => Done<Platform>, Query, Plain, "platform" "GET" "/platform" "Tell what its commands find around them";

    Command => Receipt, Change, Job, "exec" "POST" "/exec" "Run a command, at most once";
    ListJobs => Done<JobList>, Query, Plain, "jobs" "GET" "/jobs" "List the jobs that live, or that ended unseen";
    DescribeJob => Called, Query, Plain, "describe_job" "GET" "/job" "Tell how a job was started";
    Wait => Receipt, Query, Job, "wait" "POST" "/job/wait" "Wait for a job, or read its output so far";
    Input => Done<Sent>, Input, Plain, "send" "POST" "/job/send" "Give a job input, at most once";
    GetScreen => Done<Screen>, Query, Plain, "screen" "GET" "/job/screen" "Show a job's terminal";
    Kill => Receipt, Control, Plain, "kill" "POST" "/job/kill" "End a job's processes, or signal them";
    CreatePreview => Preview, Control, Plain, "preview" "POST" "/previews" "Make a URL that leads to a port, and expires";

    ReadFile => Done<FileSize>, Read, Flow::Download(BYTES), "download_file" "GET" "/files" "Read a file, of any size";
    WriteFile => Done<Written>, Change, Flow::Upload(BYTES), "upload_file" "PUT" "/files" "Replace a file, whole or not at all";
    EditFile => Done<Written>, Change, Plain, "edit_file" "POST" "/files/edit" "Replace text in a file, or apply a diff";
    Stat => Done<Entry>, Read, Plain, "stat" "GET" "/files/stat" "Describe a path";
    MakeFolder => Done<Empty>, Change, Plain, "mkdir" "POST" "/files/mkdir" "Make a folder and its parents";
    Rename => Done<Empty>, Change, Plain, "rename" "POST" "/files/rename" "Rename a path";
    RemoveFile => Done<Empty>, Change, Plain, "remove_file" "POST" "/files/remove" "Remove a path";
    ListFiles => Done<Listing>, Read, Plain, "list_files" "POST" "/files/list" "List what is below a path";
    GrepFiles => Done<Matches>, Read, Plain, "grep" "POST" "/files/grep" "Find lines in files";
    Download => Done<Copied>, Read, Flow::Download(TAR), "download_tree" "GET" "/tree" "Copy a file or a tree out, as tar";
    Upload => Done<Copied>, Change, Flow::Upload(TAR), "upload_tree" "PUT" "/tree" "Unpack a tar into a folder";

    TakeScreenshot => Done<Image>, Read, Cancel, "screenshot" "POST" "/screenshot" "Take a screenshot";
    UseDesktop => Done<DesktopResult>, Change, Cancel, "desktop" "POST" "/desktop" "Use the mouse, keyboard, windows or clipboard";

    TakeSnapshot => Done<Snapshot>, Change, Plain, "snapshot" "POST" "/snapshots" "Take a snapshot of its files";
    ListSnapshots => Vec<Snapshot>, Query, Plain, "snapshots" "GET" "/snapshots" "List its snapshots";
    Restore => Done<Restored>, Change, Plain, "restore" "POST" "/restore" "Make its files those of a snapshot";
    Undo => Done<Restored>, Change, Plain, "undo" "POST" "/undo" "Go back to before a call";
    Diff => Done<Difference>, Query, Plain, "diff" "POST" "/diff" "Compare two states of its workspace";
    Apply => Done<Applied>, Change, Plain, "apply" "POST" "/apply" "Bring its changes to the folder that it is a copy of";
}

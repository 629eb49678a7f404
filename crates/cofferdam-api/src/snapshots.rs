//! Snapshots: taking, restoring and comparing them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::changes::FileChange;
use crate::operation::Request;
use crate::text::clip;

/// Takes a snapshot of a sandbox's files. Its processes go on.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct TakeSnapshot {
    /// A name for it, by which it outlives the sandbox. If another snapshot has that, it loses it.
    #[serde(rename = "as")]
    pub label: Option<String>,
    /// Leave the root file system out, which is quicker.
    pub workspace_only: bool,
    /// Keep it only among the last 100 of its kind, unless a sandbox uses it.
    pub for_fork: bool,
}

impl TakeSnapshot {
    /// Of all that the backend can cover, with no label.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives it a name, by which it outlives the sandbox.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// Leaves the root file system out.
    pub fn workspace_only(self) -> Self {
        Self { workspace_only: true, ..self }
    }
}

/// A sandbox's files as they were at one moment.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Snapshot {
    /// It starts with `snap-`.
    pub id: String,
    /// Its name, if it was given one.
    pub label: Option<String>,
    /// The sandbox that it is of, where that is known.
    pub sandbox: Option<String>,
    /// When it was taken, in RFC 3339.
    pub created: String,
    /// Why it was taken.
    pub reason: SnapshotReason,
    /// The call that it was taken by or after.
    pub call: Option<String>,
    /// What it holds.
    pub covers: Vec<Cover>,
    /// Writable mounts, which it does not hold.
    pub left_out: Vec<String>,
    /// How many files, folders and links it holds, beside those of a container's root.
    pub paths: u64,
    /// The size of those files. What snapshots have in common is stored once.
    pub bytes: u64,
}

/// Why a [`Snapshot`] was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SnapshotReason {
    /// It was asked for.
    Asked,
    /// Sandboxes were to be made from it.
    Fork,
    /// It is the folder that `--copy` named.
    Copy,
    /// The sandbox had just been made.
    Start,
    /// The sandbox tracks its calls.
    Track,
    /// Another was about to be restored.
    Restore,
    /// Its changes were about to be applied.
    Apply,
}

impl SnapshotReason {
    /// Whether `undo` may rely on such a snapshot. Any other is its owner's to delete.
    pub fn is_of_history(self) -> bool {
        matches!(self, Self::Start | Self::Track)
    }
}

/// A part of a sandbox that a [`Snapshot`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cover {
    /// The workspace.
    Workspace,
    /// All else that the sandbox can write, but for mounts.
    Root,
}

impl Cover {
    /// The workspace, and perhaps the root.
    pub fn list(has_root: bool) -> Vec<Self> {
        [Self::Workspace].into_iter().chain(has_root.then_some(Self::Root)).collect()
    }

    /// In words.
    pub fn describe(covers: &[Self]) -> &'static str {
        match covers.contains(&Self::Root) {
            true => "the workspace and the root file system",
            false => "the workspace alone, and nothing that was installed outside it",
        }
    }
}

impl Snapshot {
    /// What it holds and what it does not, in words.
    pub fn coverage(&self) -> String {
        let mounts = match self.left_out.is_empty() {
            true => String::new(),
            false => format!("; not the mounts at {}", self.left_out.join(", ")),
        };
        format!("{}{mounts}", Cover::describe(&self.covers))
    }
}

/// Lists a sandbox's snapshots, and the one that it was made from.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListSnapshots {}

/// Lists all snapshots.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListAllSnapshots {}

/// Deletes a snapshot.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveSnapshot {
    /// Its id or its label.
    pub snapshot: String,
}

/// The result of deleting a snapshot.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RemovedSnapshot {
    /// Its id.
    pub id: String,
    /// False if a sandbox uses it. It has then lost its label, and goes when no sandbox does.
    pub removed: bool,
}

/// Ends a sandbox's jobs, takes a snapshot of the present, and makes its files those of another.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Restore {
    /// Its id or its label.
    pub snapshot: String,
}

/// Restores the files as they were before a call.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Undo {
    /// The call's id. By default the last that changed a file, and has not been undone.
    pub call: Option<String>,
}

/// A restore or an undo.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Restored {
    /// This call's id, by which it can be undone.
    pub id: String,
    /// The snapshot that the files are now those of.
    pub snapshot: String,
    /// The snapshot of what they were before.
    pub previous: String,
    /// What was restored.
    pub covers: Vec<Cover>,
    /// Of an undo: the id of the call that the sandbox is now before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undone: Option<String>,
    /// And what that call was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undone_command: Option<String>,
}

impl fmt::Display for Restored {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.undone_command, &self.undone) {
            (Some(command), _) => {
                write!(formatter, "back to before `{}`", clip(command, 100).replace('\n', " "))
            }
            (None, Some(call)) => write!(formatter, "back to before call {call}"),
            (None, None) => write!(formatter, "restored {}", self.snapshot),
        }?;
        write!(
            formatter,
            ": {}. What was there is snapshot {}.",
            Cover::describe(&self.covers),
            self.previous
        )
    }
}

/// Compares two states of the workspace. What is in `.git` is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Diff {
    /// A snapshot; the sandbox's first by default.
    pub from: Option<String>,
    /// A snapshot; now by default.
    pub to: Option<String>,
    /// How much to tell of each file.
    pub detail: Detail,
    /// Leave out what these match, as lines of `.gitignore` would.
    pub exclude: Vec<String>,
    /// Leave out what the workspace's `.gitignore` files name.
    pub gitignore: bool,
}

/// How much a [`Diff`] tells of each file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Detail {
    /// Its name, and what became of it.
    Names,
    /// Also how many of its lines were added and deleted.
    Stat,
    /// Also a patch.
    #[default]
    Patch,
}

/// What a [`Diff`] found.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// In the order of their paths.
    pub changes: Vec<FileChange>,
    /// For `git apply`. A file that is not UTF-8 has a binary patch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
}

/// Brings the workspace's changes to the folder that `--copy` named, all of them or none.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Apply {
    /// Leave out what these match, as lines of `.gitignore` would.
    pub exclude: Vec<String>,
    /// Leave out what the workspace's `.gitignore` files name.
    pub gitignore: bool,
}

/// What an [`Apply`] did.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    /// The folder.
    pub folder: String,
    /// What was changed there.
    pub changes: Vec<FileChange>,
}

impl Request for TakeSnapshot {}
impl Request for ListSnapshots {}
impl Request for ListAllSnapshots {}
impl Request for RemoveSnapshot {}
impl Request for Restore {}
impl Request for Undo {}
impl Request for Diff {}
impl Request for Apply {}

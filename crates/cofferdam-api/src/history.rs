//! Transcripts and fleets as a person browses them: by the call, from either end, and searched.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::changes::FileChange;
use crate::network::Contact;
use crate::status::State;
use crate::transcript::Event;

/// Which part of a transcript to give. By default it is the end.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Browse {
    /// The last ones before this `seq`.
    pub before: Option<u64>,
    /// The first ones after this `seq`.
    pub after: Option<u64>,
    /// Those that have begun or ended since an earlier answer's `last`.
    pub changed_since: Option<u64>,
    /// Only those that have this text in their command, id, labels, message, outcome, kept output or changed paths. ASCII letters match in either case.
    pub search: String,
    /// Only those of one sort.
    pub only: Option<Sort>,
    /// At most this many: 100 by default, and never over 500.
    pub limit: Option<u32>,
}

/// A sort of entry.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Sort {
    /// Calls that ended other than in status 0 or a cancel.
    Failures,
    /// Repairs.
    Repairs,
    /// Connections that were refused or could not be made.
    Blocked,
}

/// A stretch of a transcript, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct History {
    /// A call that has ended is one `result`, with the `seq` and the time of its start, and 2 KiB of each stream.
    pub items: Vec<HistoryItem>,
    /// Whether there are more in the direction that was asked for.
    pub more: bool,
    /// The `changed_since` that tells what happens next.
    pub last: u64,
}

/// An entry, with the files that it changed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HistoryItem {
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
    /// With `track`: the first few.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<FileChange>,
}

/// All that is kept of one call.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallDetails {
    /// As in a [`History`], with all the output that the transcript has.
    pub call: Event,
    /// The hosts that its sandbox asked for while it ran, for its own sake or another call's.
    pub hosts: Vec<Contact>,
    /// What it did to the workspace.
    pub changes: CallChanges,
}

/// What a call did to the workspace, as far as `track` has kept that.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CallChanges {
    /// Up to 1,000 of them.
    pub files: Vec<FileChange>,
    /// As `git diff` would give it.
    pub patch: Option<String>,
    /// The snapshot of the files as the call found them.
    pub before: Option<String>,
    /// Why there is no patch, if it may have changed something.
    pub unknown_because: Option<String>,
}

/// How much has happened in a sandbox.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    /// Calls of every kind.
    pub calls: u64,
    /// Those that ended other than in status 0 or a cancel.
    pub failures: u64,
    /// Repairs.
    pub repairs: u64,
    /// The time of its last entry, in milliseconds since 1970.
    pub active_ms: u64,
}

/// A sandbox at a glance.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// Its name.
    pub name: String,
    /// A later sandbox of the same name has another.
    pub id: String,
    /// As of a few seconds ago. `None` if it is removed, or its backend has not answered yet.
    pub state: Option<State>,
    /// Whether only its transcript is left.
    pub removed: bool,
    /// Its image, or else its backend.
    pub kind: String,
    /// The labels that it was given.
    pub labels: BTreeMap<String, String>,
    /// The name of its group, if it is in one.
    pub group: Option<String>,
    /// Of all sandboxes that have had its name.
    #[serde(flatten)]
    pub tally: Tally,
}

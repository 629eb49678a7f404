//! What was done in a sandbox, as kept outside it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::json::Data;
use crate::network::Contact;
use crate::operation::Request;
use crate::receipt::{Outcome, Output};
use crate::repair::Repair;

/// Reads the next few entries of the transcript of every sandbox that has had one name, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReadTranscript {
    /// Start after the entry with this `seq`, or at the last page's `next`.
    pub after: u64,
    /// Leave out what happened before this time, in seconds since 1970.
    pub since: f64,
    /// Start this many entries from the end. Labels choose among those.
    pub tail: Option<u32>,
    /// Only calls that have each of these labels: `KEY` or `KEY=VALUE`.
    pub label: Vec<String>,
    /// Wait for entries, until the sandbox is removed.
    pub follow: bool,
    /// Also give the screenshots of these entries that are still kept.
    pub screenshots: bool,
}

impl Request for ReadTranscript {}

/// A few entries of a transcript.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Page {
    /// None once there are no more.
    pub events: Vec<Event>,
    /// The `after` of the next page.
    pub next: u64,
    /// PNGs, by the id of the call that took each.
    pub screenshots: BTreeMap<String, Data>,
}

/// One entry of a transcript.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Rises with each entry.
    pub seq: u64,
    /// In RFC 3339.
    pub time: String,
    /// The same, in milliseconds since 1970.
    pub time_ms: u64,
    /// What happened.
    #[serde(flatten)]
    pub happening: Happening,
}

/// What an [`Event`] tells of.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Happening {
    /// A call was sent.
    Call(Called),
    /// A call ended.
    Result(Box<Ended>),
    /// A fault was repaired.
    Repair(Repair),
    /// The sandbox's gateway was asked for a host.
    Network(Contact),
    /// The sandbox was made or brought back with `up`.
    Up,
    /// It was stopped with `stop`.
    Stopped,
    /// It was removed.
    Removed,
}

/// A call as the transcript has it. The values of its environment are not recorded.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Called {
    /// Its id.
    pub id: String,
    /// What sort of call it is.
    pub kind: CallKind,
    /// The script, the quoted arguments, or what was done to which path.
    pub command: String,
    /// Where it started.
    pub cwd: String,
    /// Who it ran as; empty for the sandbox's first user.
    pub user: String,
    /// Whether it ran on a terminal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tty: bool,
    /// The lasting shell that it ran in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<String>,
    /// The names of the variables that it was given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env_names: Vec<String>,
    /// The caller's labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The caller's commentary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// What sort of call a [`Called`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallKind {
    /// A command.
    #[default]
    Command,
    /// A file call. Its result's stderr says what it did; no content is recorded.
    File,
    /// Input sent to a job.
    Input,
    /// A screenshot, or another desktop call. Its result's stderr says what it did.
    Desktop,
    /// A snapshot, a restore, an undo or an apply. Its result's stderr says what it did.
    Snapshot,
}

/// A call's result as the transcript has it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ended {
    /// The call.
    #[serde(flatten)]
    pub call: Called,
    /// `None` if it could not be started.
    pub outcome: Option<Outcome>,
    /// As in its receipt.
    pub exit_code: Option<u8>,
    /// As in its receipt.
    pub signal: Option<u8>,
    /// As in its receipt.
    pub duration_ms: f64,
    /// At most 16 KiB of it.
    pub stdout: Output,
    /// At most 16 KiB of it.
    pub stderr: Output,
    /// The lengths of stdout and stderr at each moment at which stdout followed stderr. Between two, stdout came first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<[u64; 2]>,
    /// Why it could not be started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

//! What broke during a call, and what was done about it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::changes::Tracked;
use crate::text::name_of;

/// A fault, and what was done about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Repair {
    /// What was done.
    pub action: Action,
    /// What was found.
    pub cause: String,
    /// What could not be brought back.
    pub lost: Vec<Loss>,
    /// In a group: the service that it happened to, if that is not the one that was called.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
}

/// What a [`Repair`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// A new link was opened to the same guest.
    Reconnected,
    /// The paused sandbox was resumed.
    Unpaused,
    /// The stopped sandbox was started.
    Restarted,
    /// The guest was replaced in the running sandbox.
    GuestRestarted,
    /// A new container was made, on the same workspace.
    Recreated,
    /// A lasting shell that had ended was replaced.
    ShellRestarted,
    /// The files were made those of a snapshot.
    Restored,
    /// The process that carries the sandbox's connections was started again.
    GatewayRestarted,
}

/// What a [`Repair`] could not bring back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Loss {
    /// Everything that was running.
    Processes,
    /// Changes to files outside the workspace.
    FilesOutsideWorkspace,
    /// The workspace too. Only `up` goes on after that.
    Workspace,
    /// What had changed in the workspace since its last snapshot.
    ChangesSinceSnapshot,
    /// A lasting shell's directory, variables and functions.
    ShellState,
    /// A part of the output that was being streamed, since the caller was away for too long.
    Output,
    /// The connections that were open to other hosts.
    Connections,
}

impl Repair {
    /// Of the sandbox that was called.
    pub fn new(action: Action, cause: impl Into<String>, lost: &[Loss]) -> Self {
        Self { action, cause: cause.into(), lost: lost.into(), service: None }
    }
}

impl fmt::Display for Repair {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = |name: String| name.replace('_', " ");
        let lost: Vec<String> = self.lost.iter().map(|loss| words(name_of(loss))).collect();
        let lost = if lost.is_empty() { "nothing".into() } else { lost.join(", ") };
        let service =
            self.service.as_ref().map(|service| format!(" the service {service}")).unwrap_or_default();
        write!(formatter, "{}{service}: {}; lost: {lost}", words(name_of(self.action)), self.cause)
    }
}

/// The result of a call other than a command, and what was repaired on the way to it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Done")]
pub struct Done<T> {
    /// The result.
    #[serde(flatten)]
    pub value: T,
    /// Whether this is the result of an earlier call with the same id, so that nothing was done now.
    pub replayed: bool,
    /// Rises whenever the sandbox loses state, whoever repaired it.
    pub generation: u64,
    /// What broke during this call, and what was done about it.
    pub repairs: Vec<Repair>,
    /// The files that it changed, where that is tracked.
    #[serde(flatten)]
    pub tracked: Tracked,
}

impl<T> Done<T> {
    /// The same call, with another value.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Done<U> {
        Done {
            value: change(self.value),
            replayed: self.replayed,
            generation: self.generation,
            repairs: self.repairs,
            tracked: self.tracked,
        }
    }
}

/// The value of a [`Done`] that has nothing more to tell.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Empty {}

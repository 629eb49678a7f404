//! The requests that make, find, change and end sandboxes.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::json::{limit, seconds};
use crate::operation::Request;
use crate::repair::Repair;
use crate::status::Status;
use crate::units::LONGEST;

/// Lists sandboxes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListSandboxes {
    /// Only those that have each of these labels: `KEY` or `KEY=VALUE`.
    #[serde(default)]
    pub label: Vec<String>,
}

/// Makes a sandbox, or brings it back.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("additionalProperties" = false))]
pub struct Up {
    /// Sandbox options as they were typed, which a server judges before it applies any.
    #[serde(flatten)]
    #[schemars(schema_with = "crate::spec::schema")]
    pub options: Map<String, Value>,
    /// Make it anew with these options, on the same workspace.
    pub recreate: bool,
    /// Refuse if a sandbox has the name.
    pub exclusive: bool,
    /// If it is there as asked, leave any repair to its first call.
    pub lazy: bool,
    /// Remove it once this many seconds pass with no renewal that names it.
    #[serde(with = "seconds")]
    #[schemars(with = "Option<f64>", range(min = 1))]
    pub lease: Option<Duration>,
}

impl Request for Up {
    fn prepare_repeat(&mut self, _: Duration) -> bool {
        // The attempt that was cut may have made it.
        self.exclusive = false;
        true
    }
}

/// A sandbox that is up.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Started {
    /// How it is doing.
    #[serde(flatten)]
    pub status: Status,
    /// What it took to bring it back.
    pub repairs: Vec<Repair>,
}

/// Sandboxes that have a lease.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Leases {
    /// Their names.
    pub sandboxes: Vec<String>,
}

/// Changes to a living sandbox. What is left out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Update {
    /// Remove it this long from now: seconds, or text such as `2h`. Null or `none` lifts the limit.
    #[serde(with = "limit", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<limit::Json>")]
    pub ttl: Option<Option<Duration>>,
    /// Stop it when it has been unused this long. Null or `none` lifts the limit.
    #[serde(with = "limit", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<limit::Json>")]
    pub idle: Option<Option<Duration>>,
    /// Labels to add, or to give another value.
    pub label: BTreeMap<String, String>,
    /// The keys of labels to take off.
    pub remove_label: Vec<String>,
    /// Hosts to add to its allow-list.
    pub allow: Vec<String>,
    /// Hosts to take off that. Their open connections are cut.
    pub disallow: Vec<String>,
}

impl Update {
    /// No change yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Removes the sandbox this long from now, or never.
    pub fn ttl(self, ttl: impl Into<Option<Duration>>) -> Self {
        Self { ttl: Some(ttl.into().map(|ttl| ttl.min(LONGEST))), ..self }
    }

    /// Stops the sandbox when it has been unused this long, or never.
    pub fn idle(self, idle: impl Into<Option<Duration>>) -> Self {
        Self { idle: Some(idle.into().map(|idle| idle.min(LONGEST))), ..self }
    }

    /// Adds a label, or gives it another value.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.label.insert(key.into(), value.into());
        self
    }

    /// Takes a label off.
    pub fn remove_label(mut self, key: impl Into<String>) -> Self {
        self.remove_label.push(key.into());
        self
    }

    /// Adds to its allow-list, as the option `allow` does.
    pub fn allow(mut self, host: impl Into<String>) -> Self {
        self.allow.push(host.into());
        self
    }

    /// Takes a host off its allow-list.
    pub fn disallow(mut self, host: impl Into<String>) -> Self {
        self.disallow.push(host.into());
        self
    }
}

/// The result of a removal.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Removed {
    /// The sandbox's name.
    pub name: String,
    /// False if another caller's removal came first.
    pub removed: bool,
}

/// Looks at a sandbox, and repairs nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetStatus {}

/// Ends its processes and keeps its files.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stop {}

/// Reaches it, with the repairs that any call would make.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wake {}

/// Lets it outlive its owner.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Keep {}

/// Removes it, and all that was made for it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remove {}

impl Request for ListSandboxes {}
impl Request for Leases {}
impl Request for Update {}
impl Request for GetStatus {}
impl Request for Stop {}
impl Request for Wake {}
impl Request for Keep {}
impl Request for Remove {}

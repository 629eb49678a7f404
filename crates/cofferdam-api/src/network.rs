//! Connections that a sandbox has tried to make.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::{Host, Options, destination};

/// How many hosts a summary names.
const SHOWN: usize = 5;

/// Where a connection was to go.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    /// A name, or an address.
    pub host: String,
    /// The TCP port.
    pub port: u16,
    /// Why it could not be reached. Or why it was blocked, unless it is simply not on the list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        Host::parse(host).map_or(format!("{host}:{port}"), |host| host.with_port(port)).fmt(formatter)
    }
}

/// The first few of these, in words.
pub fn some_of(endpoints: &[Endpoint]) -> String {
    let in_words =
        |it: &Endpoint| it.cause.as_ref().map_or(it.to_string(), |cause| format!("{it} ({cause})"));
    let shown = Vec::from_iter(endpoints.iter().take(SHOWN).map(in_words)).join(", ");
    match endpoints.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The options that would allow the first few of these, unless something else stands in the way of each.
pub fn allow_options(endpoints: &[Endpoint]) -> Option<String> {
    let entry = |it: &Endpoint| Some(destination::entry_for(&Host::parse(&it.host)?, it.port));
    let entries =
        BTreeSet::from_iter(endpoints.iter().take(SHOWN).filter(|it| it.cause.is_none()).filter_map(entry));
    (!entries.is_empty())
        .then(|| Vec::from_iter(entries.iter().map(|entry| format!("--allow {entry}"))).join(" "))
}

/// The first connection to a host since the last call began, and what the gateway made of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Contact {
    /// Where it was to go.
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// False if it was blocked.
    pub allowed: bool,

    /// Whether further hosts with this verdict go unrecorded, until the next call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_last: bool,
}

impl fmt::Display for Contact {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.allowed { "allowed" } else { "blocked" };
        let cause = self.endpoint.cause.as_ref().map(|cause| format!(":  {cause}")).unwrap_or_default();
        let more = if self.is_last { "; more are left out until the next call" } else { "" };
        write!(formatter, "{verdict} {}{cause}{more}", self.endpoint)
    }
}

/// The hosts that a sandbox's options name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Allowed {
    /// Its allow-list.
    #[serde(default)]
    pub allow: BTreeSet<String>,
    /// The name of each secret, with the hosts that are sent its value.
    #[serde(default)]
    pub secrets: BTreeMap<String, BTreeSet<String>>,
}

impl Allowed {
    /// As these options have them.
    pub fn of(spec: &Options) -> Self {
        Self { allow: spec.allow.clone(), secrets: spec.secret.clone() }
    }
}

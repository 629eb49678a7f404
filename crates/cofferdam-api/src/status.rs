//! What a sandbox is, and how it is doing.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::network::Allowed;
use crate::text::name_of;

/// What a sandbox is, and how it is doing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// Its name.
    pub name: String,
    /// What the backend says of it.
    pub state: State,
    /// Why it is not running.
    pub cause: Option<String>,
    /// Rises whenever it loses state.
    pub generation: u64,
    /// `local`, `docker`, `podman`, `ssh` or `kubernetes`.
    pub backend: String,
    /// The host, the remote engine, or the cluster's context and namespace.
    pub location: Option<String>,
    /// What one might take to be isolated here, and is not.
    pub caveat: Option<String>,
    /// The engine's id for it, or its pod's name.
    pub container: Option<String>,
    /// The image, as it was named.
    pub image: Option<String>,
    /// Where commands start, and files outlive repairs.
    pub workspace: String,
    /// Who commands run as; `None` for the sandbox's first user, root in a container.
    pub user: Option<String>,
    /// `none`, `allow` for only the hosts that are named, `public`, `on`, `host`, a network's name, or `internal` for
    /// only those of its group.
    pub network: String,
    /// The hosts that are named.
    #[serde(flatten)]
    pub allowed: Allowed,
    /// Where the ports of `--publish` are, while it runs.
    pub ports: Vec<PublishedPort>,
    /// The labels that it was given.
    pub labels: BTreeMap<String, String>,
    /// When it was made, in RFC 3339.
    pub created: String,
    /// When its time to live ends, in RFC 3339.
    pub expires: Option<String>,
    /// After how many seconds of no use it stops.
    pub idle: Option<f64>,
    /// Its part in a group, if it is in one.
    #[serde(default)]
    pub group: Option<Membership>,
}

/// A sandbox's part in a group.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Membership {
    /// The group's name, which is that of its main sandbox.
    pub name: String,
    /// The service that this sandbox is.
    pub service: String,
    /// Where the service's command runs.
    pub working_dir: String,
    /// The networks that it is on, as the Compose file calls them.
    pub networks: Vec<String>,
    /// The name of each service's sandbox.
    pub members: BTreeMap<String, String>,
}

/// A port of a sandbox, and where it is reached on the engine's machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PublishedPort {
    /// The port in the sandbox.
    pub port: u16,
    /// `tcp` or `udp`.
    pub protocol: String,
    /// The address that the engine listens on.
    pub host_address: IpAddr,
    /// The port there. One that the engine picked may change when the sandbox starts again.
    pub host_port: u16,
}

impl fmt::Display for PublishedPort {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = SocketAddr::new(self.host_address, self.host_port);
        write!(formatter, "{}/{} at {host}", self.port, self.protocol)
    }
}

/// How a sandbox is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// It runs.
    Running,
    /// It is being made, set up or repaired.
    Starting,
    /// It is frozen.
    Paused,
    /// Its files are there, and no process.
    Stopped,
    /// Its container is gone.
    Gone,
    /// Its workspace is gone too.
    WorkspaceLost,
    /// Its backend does not answer.
    Unreachable,
    /// Its removal was begun and not finished.
    Removing,
}

impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&name_of(self))
    }
}

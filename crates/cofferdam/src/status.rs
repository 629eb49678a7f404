use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::Serialize;

use crate::backend::Found;
use crate::error::Result;
use crate::home::Home;
use crate::receipt::name_of;
use crate::record::{Life, Record};
use crate::supervisor::{Patience, explain};
use crate::units::timestamp;

/// A look does not wait for a backend to come back.
const LOOK: Duration = Duration::from_secs(5);

/// What a sandbox is, and how it is doing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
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
    /// `none`, `on`, `host` or a network's name.
    pub network: String,
    /// Where the ports of `--publish` are, while it runs.
    pub ports: Vec<PublishedPort>,
    /// The labels that it was given.
    pub labels: BTreeMap<String, String>,
    /// When it was made, in RFC 3339.
    pub created: String,
    /// When its time to live ends, in RFC 3339.
    pub expires: Option<String>,
}

/// A port of a sandbox, and where it is reached on the engine's machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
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

impl Status {
    pub(crate) async fn look(home: &Home, record: &Record) -> Result<Self> {
        let backend = home.backend(record)?;
        let mut ports = Vec::new();
        let looking = async {
            let found = backend.observe_guest_too().await?;
            if matches!(found, Found::Running | Found::Paused) {
                ports = backend.ports().await?;
            }
            Ok(found)
        };
        let (state, cause) = match Patience::new(home.patience.min(LOOK)).within("answer", looking).await {
            _ if record.life != Life::Live => (State::Removing, None),
            Err(error) => (State::Unreachable, Some(error.to_string())),
            Ok(_) if !record.made => (State::Starting, None),
            Ok(Found::Running) if record.boot.is_some() => (State::Running, None),
            Ok(Found::Running | Found::Changing | Found::Starting) => (State::Starting, None),
            Ok(Found::Paused) => (State::Paused, None),
            Ok(Found::Stopped(stop)) => (State::Stopped, Some(explain::why_stopped(&stop, record))),
            Ok(Found::Gone) => (State::Gone, None),
            Ok(Found::WorkspaceGone) => (State::WorkspaceLost, None),
        };
        let description = backend.describe();
        Ok(Self {
            name: record.name.clone(),
            state,
            cause,
            generation: record.generation,
            backend: description.backend.into(),
            location: description.location,
            caveat: Some(description.caveats.join("; ")).filter(|caveat| !caveat.is_empty()),
            container: description.container,
            image: record.spec.image.clone(),
            workspace: record.layout.workspace.clone(),
            user: Some(record.layout.user.clone()).filter(|user| !user.is_empty()),
            network: record.layout.network.clone(),
            ports,
            labels: record.spec.label.clone(),
            created: timestamp(record.created_ms),
            expires: record.expires_ms().map(timestamp),
        })
    }
}

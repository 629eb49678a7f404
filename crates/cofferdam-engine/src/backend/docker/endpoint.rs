//! Finds the engine as the docker CLI does: `DOCKER_HOST`, `DOCKER_CONTEXT`, the current context, the default.
//! Where no Docker listens, Podman's sockets are tried.

use std::path::{Path, PathBuf};

use cofferdam_api::parse::read_settings_file;
use cofferdam_api::spec::check_destination;
use cofferdam_api::text::{digest, suggest};
use cofferdam_api::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
const PODMAN_SOCKET: &str = "/run/podman/podman.sock";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    /// The folder with `ca.pem`, `cert.pem` and `key.pem`.
    pub tls: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh_config: Option<PathBuf>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn read_json(path: &Path) -> Result<Option<Value>> {
    if !path.exists() {
        return Ok(None);
    }
    match read_settings_file(path)?.trim() {
        "" => Ok(None),
        text => serde_json::from_str(text).map_err(|error| {
            Error::invalid(format!("{} is not JSON", path.display()), "Mend it, or set DOCKER_HOST.")
                .with_cause(error)
        }),
    }
}

fn config_folder() -> PathBuf {
    variable("DOCKER_CONFIG")
        .map_or_else(|| dirs::home_dir().unwrap_or_default().join(".docker"), PathBuf::from)
}

/// The docker CLI's own.
pub fn client_settings() -> Result<Value> {
    Ok(read_json(&config_folder().join("config.json"))?.unwrap_or_default())
}

impl Endpoint {
    /// Whether the caller has chosen an engine for this very command.
    pub fn is_named() -> bool {
        variable("DOCKER_HOST").or_else(|| variable("DOCKER_CONTEXT")).is_some()
    }

    pub fn discover() -> Result<Self> {
        let (home, config) = (dirs::home_dir().unwrap_or_default(), config_folder());
        if let Some(host) = variable("DOCKER_HOST") {
            let wants_tls = variable("DOCKER_TLS_VERIFY").or_else(|| variable("DOCKER_TLS")).is_some();
            return Self::new(
                &host,
                wants_tls.then(|| variable("DOCKER_CERT_PATH").map_or(config, PathBuf::from)),
            );
        }
        let context = match variable("DOCKER_CONTEXT") {
            Some(context) => Some(context),
            None => client_settings()?["currentContext"].as_str().map(String::from),
        };
        if let Some(context) = context.filter(|name| !name.is_empty() && name != "default") {
            return Self::from_context(&config.join("contexts"), &context);
        }
        let in_runtime_folder = |name| [crate::support::folders::runtime_folder().join(name)];
        let desktops =
            [".docker/run/docker.sock", ".colima/default/docker.sock", ".orbstack/run/docker.sock"];
        let mut sockets = [DEFAULT_SOCKET.into()]
            .into_iter()
            .chain(in_runtime_folder("docker.sock"))
            .chain(desktops.map(|path| home.join(path)))
            .chain(
                variable("CONTAINER_HOST").and_then(|host| host.strip_prefix("unix://").map(PathBuf::from)),
            )
            .chain(in_runtime_folder("podman/podman.sock"))
            .chain([PODMAN_SOCKET.into()]);
        // A socket's file can outlive its engine.
        let listening = sockets.find(|socket| std::os::unix::net::UnixStream::connect(socket).is_ok());
        Self::new(&format!("unix://{}", listening.unwrap_or(DEFAULT_SOCKET.into()).display()), None)
    }

    fn from_context(store: &Path, name: &str) -> Result<Self> {
        let hashed = digest(name.as_bytes());
        let meta = read_json(&store.join("meta").join(&hashed).join("meta.json"))?.unwrap_or_default();
        let Some(host) = meta["Endpoints"]["docker"]["Host"].as_str() else {
            let others = store.join("meta").read_dir().into_iter().flatten().flatten();
            let others: Vec<Value> =
                others.filter_map(|other| read_json(&other.path().join("meta.json")).ok()?).collect();
            let hint = suggest(
                name,
                others.iter().filter_map(|meta| meta["Name"].as_str()),
                "See `docker context ls`.",
            );
            return Err(Error::invalid(format!("there is no Docker context {name:?}"), hint));
        };
        Self::new(host, Some(store.join("tls").join(hashed).join("docker")).filter(|folder| folder.is_dir()))
    }

    fn new(host: &str, tls: Option<PathBuf>) -> Result<Self> {
        // Another process, in another directory, will use what is stored.
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into());
        match host.trim().split_once("://").unwrap_or(("tcp", host.trim())) {
            ("unix", path) => Ok(Self {
                host: format!("unix://{}", absolute(Path::new(path)).display()),
                ..Self::default()
            }),
            ("ssh", address) => {
                check_destination(address.split('/').next().unwrap_or_default())?;
                Ok(Self { host: format!("ssh://{address}"), ..Self::default() })
            }
            ("tcp", address) if !address.is_empty() && !address.starts_with('/') => {
                let address = address.trim_end_matches('/');
                let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
                let port = if has_port {
                    ""
                } else if tls.is_some() {
                    ":2376"
                } else {
                    ":2375"
                };
                Ok(Self {
                    host: format!("tcp://{address}{port}"),
                    tls: tls.as_deref().map(absolute),
                    ssh_config: None,
                })
            }
            _ => Err(Error::invalid(
                format!("{host:?} is not an engine address that Cofferdam can use"),
                "Write unix:///path/to/docker.sock, tcp://host:port or ssh://user@host.",
            )),
        }
    }

    pub fn socket(&self) -> Option<&str> {
        self.host.strip_prefix("unix://")
    }
}

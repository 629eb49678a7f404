//! What a sandbox is to be. Every door sets options by name through [`Spec::set`], so they all agree.

mod env_file;
pub(crate) mod file;
mod mount;
mod options;
mod port;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::env_file::check_variable_name;
pub(crate) use self::mount::{Mount, Source};
pub(crate) use self::options::CAPABILITIES;
pub(crate) use self::port::Port;
#[cfg(feature = "cli")]
pub(crate) use self::{
    env_file::variable,
    options::{Kind, OPTIONS, label},
};
use crate::error::{Error, Result};
use crate::text::{choose, suggest};

const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const DEFAULT_PROCESS_LIMIT: u64 = 2_048;

/// The options of a sandbox. The default is a local one.
///
/// Options have the command line's long names and take the same text:
///
/// ```
/// let spec = cofferdam::Spec::image("debian:bookworm").with("memory", "512m")?.with("env", "CI=true")?;
/// # Ok::<(), cofferdam::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Spec(pub(crate) Options);

/// The journal stores this as JSON: fields may be added, and never renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Options {
    pub image: Option<String>,
    pub container: Option<String>,
    pub workdir: Option<String>,
    pub no_persist: bool,
    pub volume: Vec<Mount>,
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids_limit: Option<u64>,
    pub shm_size: Option<u64>,
    pub read_only: bool,
    pub cap_add: Vec<String>,
    pub cap_drop: Vec<String>,
    pub runtime: Option<String>,
    pub platform: Option<String>,
    pub pull: Pull,
    pub label: BTreeMap<String, String>,
    pub publish: Vec<Port>,
    pub network: Network,
    pub setup_network: bool,
    pub allow_setuid: bool,
    pub interpreter: Option<Vec<String>>,
    pub setup: Option<String>,
    pub service: Vec<String>,
    pub image_entrypoint: bool,
    pub ready: Option<String>,
    pub start_timeout: Option<u64>,
    pub repair: RepairPolicy,
    pub idle: Option<u64>,
    pub ttl: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pull {
    #[default]
    Missing,
    Always,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Network {
    #[default]
    None,
    On,
    Host,
    Named(String),
}

impl Network {
    pub fn name(&self) -> &str {
        match self {
            Self::None => "none",
            Self::On => "on",
            Self::Host => "host",
            Self::Named(name) => name,
        }
    }
}

/// Which repairs a call may make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RepairPolicy {
    /// Every repair that keeps the workspace.
    #[default]
    All,
    /// Only those that lose nothing.
    Safe,
    /// Only reconnecting.
    None,
}

impl std::str::FromStr for RepairPolicy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        choose("a repair policy", text, &[("all", Self::All), ("safe", Self::Safe), ("none", Self::None)])
    }
}

impl Spec {
    /// A sandbox of Linux namespaces, with the host's programs read-only.
    pub fn local() -> Self {
        Self::default()
    }

    /// A new container of this image.
    pub fn image(image: impl Into<String>) -> Self {
        Self(Options { image: Some(image.into()), ..Options::default() })
    }

    /// A container that exists already. It is never recreated or removed.
    pub fn container(container: impl Into<String>) -> Self {
        Self(Options { container: Some(container.into()), ..Options::default() })
    }

    /// The options in a TOML file. Relative paths in it start at the file's folder.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        file::read(path.as_ref())
    }

    /// Sets an option. One that may be repeated gains a value; a switch takes `true` or `false`.
    pub fn set(&mut self, option: &str, value: &str) -> Result<()> {
        let option = options::find(option)?;
        option
            .apply(&mut self.0, value, Path::new("."))
            .map_err(|error| error.at(format_args!("--{}", option.name)))
    }

    /// [`set`](Self::set), for chaining.
    pub fn with(mut self, option: &str, value: &str) -> Result<Self> {
        self.set(option, value).map(|()| self)
    }
}

impl Options {
    /// Refuses what no backend could make.
    pub fn check(&self) -> Result<()> {
        self.image.as_deref().map(options::image_name).transpose()?;
        self.container.as_deref().map(|name| options::engine_name("container", name)).transpose()?;
        if self.image.is_some() && self.container.is_some() {
            let hint = "Use --image for a new container, or --container for one that exists.";
            return Err(Error::invalid("--image and --container exclude each other", hint));
        }
        if !self.publish.is_empty() && matches!(self.network, Network::None | Network::Host) {
            let message = format!("ports cannot be published with --network {}", self.network.name());
            return Err(Error::invalid(
                message,
                "Add --network on, or reach the port with `cofferdam forward`.",
            ));
        }
        if self.setup_network && self.setup.is_none() {
            return Err(Error::invalid(
                "--setup-network needs --setup",
                "For a lasting network, use --network on.",
            ));
        }
        let mut targets = std::collections::HashSet::new();
        match self.volume.iter().find(|mount| !targets.insert(&mount.target)) {
            Some(mount) => {
                Err(Error::invalid(format!("{} is mounted twice", mount.target), "Drop one of the two."))
            }
            None => Ok(()),
        }
    }

    /// The long names of the options that differ. How a sandbox gets made is no part of what it is.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let fields = |options| match serde_json::to_value(options) {
            Ok(serde_json::Value::Object(fields)) => fields,
            _ => serde_json::Map::new(),
        };
        let theirs = fields(other);
        let differing = fields(self).into_iter().filter(|(name, value)| theirs.get(name) != Some(value));
        let names = differing.map(|(name, _)| name.replace('_', "-"));
        names.filter(|name| name != "pull" && name != "start-timeout").collect()
    }

    /// The first of `names` that is set, for a backend that has none of them.
    pub fn first_set(&self, names: &[&str]) -> Option<String> {
        self.differences(&Self::default()).into_iter().find(|name| names.contains(&name.as_str()))
    }

    pub fn start_timeout(&self) -> Duration {
        self.start_timeout.map_or(DEFAULT_START_TIMEOUT, Duration::from_millis)
    }

    pub fn process_limit(&self) -> u64 {
        self.pids_limit.unwrap_or(DEFAULT_PROCESS_LIMIT)
    }

    pub fn script_argv(&self, script: &str) -> Vec<String> {
        let interpreter = self.interpreter.clone().unwrap_or_else(|| vec!["sh".into(), "-c".into()]);
        interpreter.into_iter().chain([script.into()]).collect()
    }

    /// Files written to a mount of the host should belong to the caller.
    pub fn runs_as_caller(&self) -> bool {
        let writes_to_host = |mount: &Mount| !mount.read_only && matches!(mount.source, Source::Path(_));
        self.user.as_ref().map_or_else(|| self.volume.iter().any(writes_to_host), |user| user == "host")
    }

    /// The user's mount that holds `path`, if any.
    pub fn mount_over(&self, path: &str) -> Option<&Mount> {
        let holding = self.volume.iter().filter(|mount| Path::new(path).starts_with(&mount.target));
        holding.max_by_key(|mount| mount.target.len())
    }

    pub fn drops(&self, capability: &str) -> bool {
        let names = |list: &[String], name: &str| list.iter().any(|listed| listed == name);
        let dropped = names(&self.cap_drop, "ALL") || names(&self.cap_drop, capability);
        dropped && !names(&self.cap_add, capability)
    }
}

/// Names become host names, file names and container names, so they are plain.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if name.len() <= 63 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain)
    {
        return Ok(());
    }
    let plain: String = name.chars().map(|c| if is_plain(c) { c } else { '-' }).collect();
    let plain: String = plain.trim_matches(['_', '.', '-']).chars().take(63).collect();
    let rule = "A name is up to 63 letters, digits, dots, dashes and underscores, and starts with a letter or digit.";
    let hint = if plain.is_empty() { rule.into() } else { format!("Did you mean {plain:?}? {rule}") };
    Err(Error::invalid(format!("{name:?} cannot be a sandbox's name"), hint))
}

/// An absolute path in the sandbox, without `.`, `..` or doubled slashes.
fn sandbox_path(path: &str) -> Result<String> {
    let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty() && *part != ".").collect();
    let tidy = format!("/{}", parts.join("/"));
    if !path.starts_with('/') || parts.contains(&"..") {
        let hint =
            suggest(path, [tidy.as_str()].into_iter().filter(|_| !parts.contains(&"..")), "Start it with /.");
        return Err(Error::invalid(format!("{path:?} is not a plain absolute path"), hint));
    }
    if parts.first().is_none_or(|top| [".cofferdam", "proc"].contains(top)) {
        return Err(Error::invalid(
            format!("{tidy} belongs to the sandbox itself"),
            "Choose a path such as /workspace.",
        ));
    }
    Ok(tidy)
}

/// Whether `labels` has every one of `wanted`, each `KEY` or `KEY=VALUE`.
pub(crate) fn has_labels(labels: &BTreeMap<String, String>, wanted: &[&str]) -> bool {
    wanted.iter().all(|wanted| match wanted.split_once('=') {
        Some((key, value)) => labels.get(key).is_some_and(|known| known == value),
        None => labels.contains_key(*wanted),
    })
}

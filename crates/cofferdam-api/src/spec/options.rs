//! A sandbox's options once they have been read, as the journal stores them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::image::ImageReference;
use super::member::Member;
use super::mount::{Mount, Source};
use super::names::{check_destination, engine_name, image_name, sandbox_path};
use super::port::Port;
use super::secret::SecretValues;
use crate::error::{Code, Error, Result};
use crate::limits;
use crate::parse::choose;

const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const DEFAULT_BUILD_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// Of set-up, services and the readiness check together.
pub const MAX_SCRIPT: usize = 512 << 10;
pub const MAX_LABELS: usize = 64 << 10;
/// Of an option that may be repeated.
const MAX_VALUES: usize = 1_000;
const DEFAULT_PROCESS_LIMIT: u64 = 2_048;
/// Compose sets none.
const PROCESS_LIMIT_OF_A_SERVICE: u64 = 32_768;
pub const DEFAULT_SHM_SIZE: u64 = 64 << 20;
pub const DEFAULT_STORAGE_SIZE: u64 = 10 << 30;
const OF_A_POD: &[&str] =
    &["context", "namespace", "storage-class", "storage-size", "node-selector", "annotation", "pull-secret"];
const OF_A_BUILD: &[&str] = &["dockerfile", "target"];
const OF_A_CONTAINER: &[&str] = &[
    "privileged",
    "security-opt",
    "device",
    "gpus",
    "memory-swap",
    "memory-reservation",
    "tmpfs",
    "ulimit",
    "sysctl",
    "hostname",
    "add-host",
    "dns",
];
/// How a sandbox gets made is no part of what it is.
const OF_THE_MAKING: &[&str] = &[
    "pull",
    "start-timeout",
    "operator-labels",
    "operator-network",
    "operator-memory",
    "inherited",
    "tenant",
];
/// These say where a sandbox is to be found.
const POINTING: &[&str] = &["kubernetes", "context", "namespace"];

/// The journal stores this as JSON: fields may be added, and never renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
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
    /// What its place is given. With the next three it has no way out but a gateway.
    pub network: Network,
    pub public: bool,
    pub allow: BTreeSet<String>,
    /// The hosts of each.
    pub secret: BTreeMap<String, BTreeSet<String>>,
    #[serde(skip)]
    pub secret_values: SecretValues,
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
    pub ssh: Option<String>,
    pub ssh_config: Option<PathBuf>,
    pub kubernetes: bool,
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub storage_class: Option<String>,
    pub storage_size: Option<u64>,
    pub node_selector: BTreeMap<String, String>,
    pub annotation: BTreeMap<String, String>,
    pub pull_secret: Vec<String>,
    /// It is among the mounts too, unless this is a fork or a copy.
    pub project: Option<PathBuf>,
    pub snapshot: Option<String>,
    pub track: bool,
    pub copy: Option<PathBuf>,
    pub privileged: bool,
    pub security_opt: Vec<String>,
    pub device: Vec<String>,
    pub gpus: Option<String>,
    /// With `memory`, as Docker counts it. Below zero for no limit.
    pub memory_swap: Option<i64>,
    pub memory_reservation: Option<u64>,
    pub tmpfs: BTreeMap<String, String>,
    pub ulimit: BTreeMap<String, (i64, i64)>,
    pub sysctl: BTreeMap<String, String>,
    pub hostname: Option<String>,
    pub add_host: Vec<(String, String)>,
    pub dns: Vec<std::net::IpAddr>,
    pub build: Option<PathBuf>,
    pub dockerfile: Option<PathBuf>,
    pub build_arg: BTreeMap<String, String>,
    pub target: Option<String>,
    pub build_network: Option<String>,
    pub registry: Option<String>,
    /// The digest of the Dockerfile and its context. With this, `image` is what the build gave.
    pub built: Option<String>,
    /// These three are emptied once the files have been read into `member` and `others`.
    pub compose: Vec<PathBuf>,
    pub compose_env: BTreeMap<String, String>,
    pub compose_directory: Option<PathBuf>,
    pub member: Option<Box<Member>>,
    /// Of a group's main sandbox: the other services, whose lifetime is this one's.
    pub others: Vec<Options>,
    /// Whether the snapshot's options have been filled in, and `snapshot` is its id.
    pub inherited: bool,
    /// On a server: whose snapshots it takes and starts from.
    pub tenant: Option<String>,
    /// Of a tenant's sandbox: the labels of the server's policy, which alone reach an engine as they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator_labels: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator_network: Option<OperatorNetwork>,
    /// Of a tenant's sandbox: its limit if it names none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator_memory: Option<u64>,
    /// Whether `network` is the user's word, and not the default.
    #[serde(skip)]
    pub names_network: bool,
    /// Likewise.
    #[serde(skip)]
    pub names_pull: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pull {
    #[default]
    Missing,
    Always,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Network {
    #[default]
    None,
    On,
    Host,
    Named(String),
    /// Only networks of its group that have no way out.
    Internal,
}

impl Network {
    pub fn name(&self) -> &str {
        match self {
            Self::None => "none",
            Self::On => "on",
            Self::Host => "host",
            Self::Named(name) => name,
            Self::Internal => "internal",
        }
    }
}

/// What a server's policy lets a tenant's sandbox reach, beyond public addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OperatorNetwork {
    pub reach: BTreeSet<String>,
    /// Whether `on` means what it does for an owner, and not `public`.
    pub allows_on: bool,
    /// The secrets whose values are the operator's.
    pub secrets: BTreeSet<String>,
}

/// Which repairs a call may make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

/// Where a sandbox is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendKind {
    Local,
    /// A container that Cofferdam makes, on Docker or Podman.
    Docker,
    /// A container of the user's.
    ExistingContainer,
    Ssh,
    Kubernetes,
}

impl Options {
    pub fn backend(&self) -> BackendKind {
        match self {
            Self { kubernetes: true, .. } => BackendKind::Kubernetes,
            Self { ssh: Some(_), .. } => BackendKind::Ssh,
            Self { image: Some(_), .. } => BackendKind::Docker,
            _ if self.build.is_some() || !self.compose.is_empty() => BackendKind::Docker,
            Self { container: Some(_), .. } => BackendKind::ExistingContainer,
            _ => BackendKind::Local,
        }
    }

    /// Refuses what no backend could make.
    pub fn check(&self) -> Result<()> {
        self.check_limits()?;
        self.image.as_deref().map(image_name).transpose()?;
        self.container.as_deref().map(|name| engine_name("container", name)).transpose()?;
        if self.image.is_some() && self.container.is_some() {
            let hint = "Use --image for a new container, or --container for one that exists.";
            return Err(Error::invalid("--image and --container exclude each other", hint));
        }
        self.check_place()?;
        self.check_build()?;
        self.check_gateway()?;
        if self.copy.is_some() && self.snapshot.is_some() {
            return Err(Error::invalid(
                "--copy and --snapshot exclude each other",
                "Each fills the workspace. Give one.",
            ));
        }
        if let Some((path, Err(error))) = self.ssh_config.as_ref().map(|path| (path, path.metadata())) {
            let message = format!("--ssh-config: {} cannot be read", path.display());
            return Err(Error::invalid(message, "Check the path.").with_cause(error));
        }
        if !self.publish.is_empty()
            && matches!(self.network, Network::None | Network::Host | Network::Internal)
        {
            let message = format!("ports cannot be published with --network {}", self.network.name());
            return Err(Error::invalid(
                message,
                "Reach the port with `cofferdam forward`, or give a container --network on.",
            ));
        }
        if self.setup_network && self.setup.is_none() {
            return Err(Error::invalid(
                "--setup-network needs --setup",
                "For a lasting network, use --network on.",
            ));
        }
        let mut targets = std::collections::HashSet::new();
        match self.mounts().find(|mount| !targets.insert(&mount.target)) {
            Some(mount) => {
                Err(Error::invalid(format!("{} is mounted twice", mount.target), "Drop one of the two."))
            }
            None => Ok(()),
        }
    }

    pub fn check_limits(&self) -> Result<()> {
        [&self.env, &self.build_arg, &self.compose_env].into_iter().try_for_each(limits::environment)?;
        let counts = [
            ("labels", self.label.len()),
            ("mounts", self.mounts().count() + self.tmpfs.len() + self.device.len()),
            ("hosts", self.add_host.len() + self.dns.len()),
            ("kernel settings", self.sysctl.len() + self.ulimit.len() + self.security_opt.len()),
            ("ports", self.publish.len()),
            ("allowed hosts", self.allow.len() + self.secret.values().map(BTreeSet::len).sum::<usize>()),
            ("services", self.service.len()),
            ("capabilities", self.cap_add.len() + self.cap_drop.len()),
            ("node selectors", self.node_selector.len()),
            ("annotations", self.annotation.len()),
            ("pull secrets", self.pull_secret.len()),
        ];
        counts.into_iter().try_for_each(|(what, count)| limits::count(what, count, MAX_VALUES))?;
        limits::bytes(
            "the text of the labels",
            self.label.iter().map(|(key, value)| key.len() + value.len()).sum(),
            MAX_LABELS,
        )?;
        let scripts = self.setup.iter().chain(&self.service).chain(&self.ready);
        limits::bytes(
            "the text of set-up, services and the readiness check",
            scripts.map(String::len).sum(),
            MAX_SCRIPT,
        )
    }

    fn check_build(&self) -> Result<()> {
        let needs = |option: String, other: &str| {
            Err(Error::invalid(format!("--{option} needs --{other}"), "Add that, or leave it out."))
        };
        match self {
            Self { build: None, .. } if let Some(option) = self.first_set(OF_A_BUILD) => {
                needs(option, "build")
            }
            Self { build: None, member: None, .. } if !self.build_arg.is_empty() => {
                needs("build-arg".into(), "build")
            }
            Self { build: Some(_), built: None, .. }
                if let Some(other) = self.first_set(&["image", "container", "ssh"]) =>
            {
                Err(Error::invalid(format!("--build and --{other} exclude each other"), "Leave one out."))
            }
            Self { kubernetes: true, registry: None, .. } if self.build.is_some() || self.built.is_some() => {
                Err(Error::invalid(
                    "a pod can have a built image only from a registry",
                    "Add --registry with a repository that this machine can push to, and the cluster can pull from.",
                ))
            }
            _ if matches!(self.backend(), BackendKind::Docker | BackendKind::Kubernetes) => Ok(()),
            _ => self.first_set(OF_A_CONTAINER).map_or(Ok(()), |option| needs(option, "image")),
        }
    }

    pub(super) fn check_beside_compose(&self) -> Result<()> {
        let network = (self.network != Network::None).then(|| format!("network {}", self.network.name()));
        let others = ["image", "build", "container", "ssh", "snapshot", "image-entrypoint", "setup-network"];
        self.first_set(&others).or(network).map_or(Ok(()), |other| {
            let hint = "The file says that. A second --compose file can override it.";
            Err(Error::invalid(format!("--compose and --{other} exclude each other"), hint))
        })
    }

    fn check_place(&self) -> Result<()> {
        self.ssh.as_deref().map(check_destination).transpose()?;
        let clash = match self {
            Self { ssh: Some(_), .. } => {
                self.first_set(&["image", "container", "kubernetes"]).zip(Some("ssh"))
            }
            Self { kubernetes: true, .. } => {
                self.first_set(&["container", "ssh-config"]).zip(Some("kubernetes"))
            }
            _ => None,
        };
        if let Some((one, other)) = clash {
            let hint = "Leave one out. For a container on an SSH host, set DOCKER_HOST=ssh://HOST.";
            return Err(Error::invalid(format!("--{one} and --{other} exclude each other"), hint));
        }
        if let Some(option) = self.first_set(OF_A_POD).filter(|_| !self.kubernetes) {
            return Err(Error::invalid(
                format!("--{option} needs --kubernetes"),
                "Add that, or leave it out.",
            ));
        }
        if self.project.is_some() && self.backend() != BackendKind::Local {
            let hint = "Elsewhere your toolchains are not at hand. Use -v DIR:/workspace, or --copy DIR.";
            return Err(Error::invalid("--project is for local sandboxes", hint));
        }
        if self.ssh_config.is_some() && self.backend() == BackendKind::Local {
            return Err(Error::invalid("--ssh-config needs --ssh", "Add that, or leave it out."));
        }
        if self.ssh.is_some() && self.forbids_network() {
            return Err(Error::new(
                Code::Unsupported,
                "an SSH host is its own boundary, and cannot have --network none",
            ));
        }
        Ok(())
    }

    /// Whether the user asked for `--network none`, which as a mere default promises nothing of a place that exists.
    pub fn forbids_network(&self) -> bool {
        self.names_network && self.network == Network::None && !self.is_filtered()
    }

    /// Whether these options say no more than where the sandbox of the `other` ones is.
    pub fn only_points_at(&self, other: &Self) -> bool {
        let differences = self.differences(other);
        let given = self.differences(&Self::default());
        given.iter().all(|name| POINTING.contains(&name.as_str()) && !differences.contains(name))
    }

    /// The first option by which the `other` ones would need the workspace elsewhere.
    pub fn first_move(&self, other: &Self) -> Option<String> {
        let service = |spec: &Self| spec.member.as_ref().map(|member| member.service.clone());
        let is_fixed = |name: &str| POINTING.contains(&name) || name == "ssh" || name.starts_with("storage-");
        let fixed = self.differences(other).into_iter().find(|name| is_fixed(name));
        fixed
            .or_else(|| (self.backend() != other.backend()).then(|| "image or --container".into()))
            .or_else(|| (service(self) != service(other)).then(|| "compose with another main service".into()))
    }

    /// The long names of the options that differ.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let fields = |options| match serde_json::to_value(options) {
            Ok(serde_json::Value::Object(fields)) => fields,
            _ => serde_json::Map::new(),
        };
        let theirs = fields(other);
        let differing = fields(self).into_iter().filter(|(name, value)| theirs.get(name) != Some(value));
        let names = differing.map(|(name, _)| name.replace('_', "-"));
        let are_built = self.built.is_some() && other.built.is_some();
        let others_agree = || {
            self.others.len() == other.others.len()
                && self.others.iter().zip(&other.others).all(|(one, other)| one.differences(other).is_empty())
        };
        let names = names.filter_map(|name| match name.as_str() {
            name if OF_THE_MAKING.contains(&name) => None,
            // A build is its content, wherever that lies.
            "image" | "build" | "dockerfile" if are_built => None,
            "built" => (are_built || self.build == other.build).then(|| "build".into()),
            "public" => Some("network".into()),
            "others" if others_agree() => None,
            "member" | "others" => Some("compose".into()),
            _ => Some(name),
        });
        let mut names: Vec<String> = names.collect();
        names.dedup();
        names
    }

    /// These, and then those of a group's other services.
    pub fn with_others(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.others)
    }

    pub fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.volume.iter().chain(self.member.iter().flat_map(|member| &member.volumes))
    }

    pub fn may_setuid(&self) -> bool {
        self.allow_setuid || self.privileged || self.member.as_ref().is_some_and(|member| member.usual_setuid)
    }

    pub fn build_timeout(&self) -> Duration {
        self.start_timeout.map_or(DEFAULT_BUILD_TIMEOUT, Duration::from_millis)
    }

    /// The name under which a cluster pulls the image.
    pub fn image_to_pull(&self) -> Option<String> {
        let image = self.image.as_deref()?;
        let pushed = self.registry.as_ref().filter(|_| self.kubernetes && self.built.is_some());
        Some(
            pushed
                .zip(ImageReference::parse(image).tag)
                .map_or(image.into(), |(name, tag)| format!("{name}:{tag}")),
        )
    }

    /// The first of `names` that is set, for a backend that has none of them.
    pub fn first_set(&self, names: &[&str]) -> Option<String> {
        self.differences(&Self::default()).into_iter().find(|name| names.contains(&name.as_str()))
    }

    pub fn start_timeout(&self) -> Duration {
        self.start_timeout.map_or(DEFAULT_START_TIMEOUT, Duration::from_millis)
    }

    /// Whether this `NAME@DIGEST` is in the repository that `--image` names.
    pub fn is_digest_of_image(&self, reference: &str) -> bool {
        let image = self.image_to_pull().unwrap_or_default();
        let [own, other] = [&image, reference].map(ImageReference::parse);
        other.digest.is_some() && other.repository.ends_with(own.repository)
    }

    /// The architecture that `--platform` names, as engines and clusters call it.
    pub fn architecture(&self) -> Option<String> {
        Some(
            self.platform.as_ref()?.split('/').nth(1)?.replace("x86_64", "amd64").replace("aarch64", "arm64"),
        )
    }

    pub fn memory_limit(&self) -> Option<u64> {
        self.memory.or(self.operator_memory)
    }

    pub(super) fn set_project(&mut self, folder: &Path) -> Result<()> {
        let real = folder.canonicalize().ok().filter(|real| real.is_dir()).ok_or_else(|| {
            let hint = "Name a folder that exists. Put -- before a command, so that it is not taken for one.";
            Error::invalid(format!("{} is no folder", folder.display()), hint)
        })?;
        let (source, target) = (Source::path(&real)?, sandbox_path(&real.to_string_lossy())?);
        let earlier = self.project.replace(real);
        self.volume.retain(|mount| Some(Path::new(&mount.target)) != earlier.as_deref());
        self.workdir.take_if(|workdir| Some(Path::new(workdir)) == earlier.as_deref());
        self.workdir.get_or_insert(target.clone());
        self.volume.extend(self.copy.is_none().then_some(Mount {
            source,
            target,
            read_only: false,
            relabel: None,
        }));
        Ok(())
    }

    /// The copy takes the place of a project's mount.
    pub(super) fn set_copy(&mut self, folder: PathBuf) {
        self.copy = Some(folder);
        self.volume.retain(|mount| Some(Path::new(&mount.target)) != self.project.as_deref());
    }

    pub fn process_limit(&self) -> u64 {
        self.pids_limit.unwrap_or(if self.member.is_some() {
            PROCESS_LIMIT_OF_A_SERVICE
        } else {
            DEFAULT_PROCESS_LIMIT
        })
    }

    /// With no interpreter, the guest puts bash in the place of `sh` where it can.
    pub fn script_argv(&self, script: &str) -> Vec<String> {
        let interpreter = self.interpreter.clone().unwrap_or_else(|| vec!["sh".into(), "-c".into()]);
        interpreter.into_iter().chain([script.into()]).collect()
    }

    /// Files written to a mount of the host should belong to the caller.
    pub fn runs_as_caller(&self) -> bool {
        let writes_to_host = |mount: &Mount| !mount.read_only && matches!(mount.source, Source::Path(_));
        let by_default = || self.member.is_none() && self.volume.iter().any(writes_to_host);
        self.user.as_ref().map_or_else(by_default, |user| user == "host")
    }

    /// Who owns the writable mount of the workspace, or else the first writable one, unless that is root.
    pub fn mount_owner(&self, workspace: &str) -> Option<(u32, u32)> {
        use std::os::unix::fs::MetadataExt;
        let mounts = self.mount_over(workspace).into_iter().chain(&self.volume);
        let mut sources = mounts.filter_map(|mount| match &mount.source {
            Source::Path(path) if !mount.read_only => std::fs::metadata(path).ok(),
            _ => None,
        });
        sources.next().map(|found| (found.uid(), found.gid())).filter(|(uid, _)| *uid != 0)
    }

    /// The user's mount that holds `path`, if any.
    pub fn mount_over(&self, path: &str) -> Option<&Mount> {
        let holding = self.mounts().filter(|mount| Path::new(path).starts_with(&mount.target));
        holding.max_by_key(|mount| mount.target.len())
    }

    pub fn drops(&self, capability: &str) -> bool {
        let names = |list: &[String], name: &str| list.iter().any(|listed| listed == name);
        let dropped = names(&self.cap_drop, "ALL") || names(&self.cap_drop, capability);
        dropped && !names(&self.cap_add, capability)
    }
}

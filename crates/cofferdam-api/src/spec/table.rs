//! The one table of sandbox options: names, help and parsing.

use std::path::{Path, PathBuf};

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::mount::Mount;
use super::names::{check_destination, engine_name, image_name, label, sandbox_path};
use super::options::{MAX_LABELS, MAX_SCRIPT, Network, Options, Pull};
use super::port::Port;
use super::{destination, engine_values, env_file};
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::parse::{choose, host_path};
use crate::text::suggest;
use crate::{limits, units};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Switch,
    /// With the name of its value.
    One(&'static str),
    Many(&'static str),
    /// With the name of its value, and what that is if it is left out or `true`.
    Optional(&'static str, &'static str),
}

pub struct SandboxOption {
    pub name: &'static str,
    pub short: Option<char>,
    pub kind: Kind,
    pub help: &'static str,
    /// Takes the value, and the folder that relative paths start at.
    set: fn(&mut Options, &str, &Path) -> Result<()>,
}

impl SandboxOption {
    pub fn apply(&self, options: &mut Options, value: &str, base: &Path) -> Result<()> {
        if value.contains('\0') {
            return Err(Error::invalid("the value holds a NUL byte", "Take it out."));
        }
        let most = match self.name {
            "setup" | "service" | "ready" => MAX_SCRIPT,
            "env" | "build-arg" | "compose-env" => 2 * limits::ARGUMENT,
            "label" | "allow" | "secret" => MAX_LABELS,
            _ => limits::PATH,
        };
        limits::text("the value", value, most)?;
        match (self.kind, value) {
            (Optional(..), "false") => Ok(()),
            (Optional(_, usual), "true") => (self.set)(options, usual, base),
            _ => (self.set)(options, value, base),
        }
    }
}

macro_rules! options {
    ($($name:literal $($short:literal)?, $kind:expr, $help:literal, |$spec:ident, $value:ident $(, $base:ident)?| $set:expr;)*) => {
        &[$(SandboxOption {
            name: $name,
            short: options!(@short $($short)?),
            kind: $kind,
            help: $help,
            set: |$spec, $value, _base| {
                $(let $base = _base;)?
                $set;
                Ok(())
            },
        }),*]
    };
    (@short) => { None };
    (@short $short:literal) => { Some($short) };
}

use Kind::{Many, One, Optional, Switch};

pub const OPTIONS: &[SandboxOption] = options! {
    "image", One("IMAGE"), "Make a new container of this image [default: a local sandbox]",
        |spec, value| spec.image = Some(image_name(value.trim())?);
    "build", One("PATH"), "Make a new container of this Dockerfile, or of the one in this folder",
        |spec, value, base| spec.build = Some(path(value, base)?);
    "dockerfile", One("FILE"), "The Dockerfile for the folder that --build names, if it is another",
        |spec, value, base| spec.dockerfile = Some(path(value, base)?);
    "build-arg", Many("NAME[=VALUE]"), "Set an ARG of the Dockerfile, or pass on a variable of the host's",
        |spec, value| spec.build_arg.extend(env_file::variable(value)?);
    "target", One("STAGE"), "The Dockerfile's stage to build [default: the last]",
        |spec, value| spec.target = Some(engine_name("stage", value.trim())?);
    "build-network", One("NETWORK"), "The network of a build's steps: on, none or host [default: on]",
        |spec, value| spec.build_network = Some(choose("a build's network", value, BUILD_NETWORKS)?.into());
    "registry", One("REPOSITORY"), "Where a build is pushed for a pod to pull it, such as HOST/team/sandboxes",
        |spec, value| spec.registry = Some(repository(value.trim())?);
    "compose", Many("FILE"), "Make a group, with a sandbox for each service of this Compose file, or this folder's",
        |spec, value, base| spec.compose.extend(compose_files(path(value, base)?));
    "compose-env", Many("NAME=VALUE"), "Set a variable for the Compose file's ${NAME}",
        |spec, value| spec.compose_env.extend(env_file::variable(value)?);
    "compose-directory", One("DIR"), "Where the Compose file's relative paths start [default: at the first file]",
        |spec, value, base| spec.compose_directory = Some(path(value, base)?);
    "container", One("NAME"), "Use a container that exists; it is never recreated or removed",
        |spec, value| spec.container = Some(engine_name("container", value.trim())?);
    "ssh", One("DEST"), "Use an SSH host, which is its own boundary: [USER@]HOST or ssh://[USER@]HOST[:PORT]",
        |spec, value| spec.ssh = Some(check_destination(value.trim())?.into());
    "ssh-config", One("FILE"), "The SSH config for --ssh or an ssh:// engine [default: ~/.ssh/config]",
        |spec, value, base| spec.ssh_config = Some(absolute(&base.join(host_path(value.as_ref())))?);
    "kubernetes", Switch, "Make a pod of --image; with no image, open the cluster's sandbox of this name",
        |spec, value| spec.kubernetes = switch(value)?;
    "context", One("NAME"), "The kubeconfig's context [default: the current one]",
        |spec, value| spec.context = Some(not_empty(value.trim())?);
    "namespace", One("NAME"), "The pod's namespace [default: the context's]",
        |spec, value| spec.namespace = Some(engine_name("namespace", value.trim())?);
    "storage-class", One("NAME"), "The storage class of a pod's workspace [default: the cluster's]",
        |spec, value| spec.storage_class = Some(engine_name("storage class", value.trim())?);
    "storage-size", One("SIZE"), "The size of a pod's workspace [default: 10g]",
        |spec, value| spec.storage_size = Some(units::size(value)?.max(1 << 20));
    "node-selector", Many("KEY=VALUE"), "Put the pod on a node with this label",
        |spec, value| spec.node_selector.extend([engine_values::pair(value.trim())?]);
    "annotation", Many("KEY=VALUE"), "Annotate the pod",
        |spec, value| spec.annotation.extend([annotation(value.trim())?]);
    "pull-secret", Many("NAME"), "The cluster's secret for pulling the image",
        |spec, value| spec.pull_secret.push(engine_name("secret", value.trim())?);
    "workdir", One("DIR"), "The workspace, whose files outlive repairs [default: the image's WORKDIR, or /workspace]",
        |spec, value| spec.workdir = Some(sandbox_path(value)?);
    "no-persist", Switch, "Keep the workspace in the container, which then cannot be recreated",
        |spec, value| spec.no_persist = switch(value)?;
    "volume" 'v', Many("SRC:DST[:MODE]"), "Mount a host path, a named volume, or in a pod a claim; MODE is ro, and z or Z for SELinux",
        |spec, value, base| spec.volume.push(Mount::parse(value, base)?);
    "project", Optional("DIR", "."), "Work on this folder at its own path, with your toolchains; local only [default: the current one]",
        |spec, value, base| spec.set_project(&path(value, base)?)?;
    "copy", One("DIR"), "Start the workspace as a copy of this folder, which the sandbox cannot reach",
        |spec, value, base| spec.set_copy(path(value, base)?);
    "snapshot", One("SNAPSHOT"), "Start from this snapshot, with its options unless others are given",
        |spec, value| spec.snapshot = Some(not_empty(value.trim())?);
    "track", Switch, "Take a snapshot after each call: results name the files that changed, and undo goes back",
        |spec, value| spec.track = switch(value)?;
    "env-file", Many("FILE"), "Read environment variables from a file",
        |spec, value, base| spec.env.extend(env_file::read(&base.join(host_path(value.as_ref())))?);
    "env" 'e', Many("NAME[=VALUE]"), "Set an environment variable, or pass on the host's",
        |spec, value| spec.env.extend(env_file::variable(value)?);
    "user" 'u', One("USER[:GROUP]"), "Who commands run as; `host` is you [default: the image's, or a writable mount's owner]",
        |spec, value| spec.user = Some(not_empty(value.trim())?);
    "memory" 'm', One("SIZE"), "Memory limit, by default with no swap",
        |spec, value| spec.memory = Some(memory(value)?);
    "cpus", One("N"), "How many processors' worth of time it may use",
        |spec, value| spec.cpus = Some(number(value, 0.01, 4_096.0)?);
    "pids-limit", One("N"), "Limit of processes and threads [default: 2048]",
        |spec, value| spec.pids_limit = Some(number(value, 8, 4_194_304)?);
    "shm-size", One("SIZE"), "Size of /dev/shm [default: 64m, or a quarter of --memory if that is less]",
        |spec, value| spec.shm_size = Some(units::size(value)?.max(4_096));
    "read-only", Switch, "Make the root file system read-only; the workspace and /tmp stay writable",
        |spec, value| spec.read_only = switch(value)?;
    "cap-add", Many("CAP"), "Add a Linux capability",
        |spec, value| spec.cap_add.push(capability(value)?);
    "cap-drop", Many("CAP"), "Take a Linux capability, or ALL, from commands",
        |spec, value| spec.cap_drop.push(capability(value)?);
    "privileged", Switch, "Give it every capability and device of its machine, which ends its isolation",
        |spec, value| spec.privileged = switch(value)?;
    "security-opt", Many("OPTION"), "seccomp=unconfined, apparmor=PROFILE or label=OPTION",
        |spec, value| spec.security_opt.push(engine_values::security_option(value.trim())?);
    "device", Many("PATH[:DST[:MODE]]"), "Give it a device of its machine",
        |spec, value| spec.device.push(not_empty(value.trim())?);
    "gpus", One("GPUS"), "Give it GPUs: all, a count, or device=ID,ID",
        |spec, value| spec.gpus = Some(engine_values::gpus(value)?);
    "memory-swap", One("SIZE"), "Limit of memory and swap together, or -1 for any swap [default: --memory]",
        |spec, value| spec.memory_swap = Some(if value.trim() == "-1" { -1 } else { memory(value)? as i64 });
"memory-reservation", One("SIZE"), "Memory that it is pushed back to when its machine runs short",
        |spec, value| spec.memory_reservation = Some(memory(value)?);
"tmpfs", Many("DIR[:OPTIONS]"), "Mount a folder in memory",
        |spec, value| spec.tmpfs.extend([engine_values::tmpfs(value.trim())?]);
    "ulimit", Many("NAME=SOFT[:HARD]"), "Set a limit of its processes",
        |spec, value| spec.ulimit.extend([engine_values::ulimit(value.trim())?]);
    "sysctl", Many("NAME=VALUE"), "Set a kernel parameter of its namespaces",
        |spec, value| spec.sysctl.extend([engine_values::pair(value.trim())?]);
    "runtime", One("NAME"), "The container runtime, or a pod's runtime class",
        |spec, value| spec.runtime = Some(not_empty(value.trim())?);
    "platform", One("OS/ARCH"), "The image's platform, such as linux/arm64",
        |spec, value| spec.platform = Some(platform(value)?);
    "pull", One("WHEN"), "Pull the image: missing, always or never [default: missing]",
        |spec, value| (spec.pull, spec.names_pull) = (choose("a pull policy", value, PULL_POLICIES)?, true);
    "label" 'l', Many("KEY[=VALUE]"), "Label the sandbox, for ls and rm",
        |spec, value| spec.label.extend([label(value)?]);
    "publish" 'p', Many("[[IP:]HOST:]PORT"), "Publish a port, on loopback unless an address is given",
        |spec, value| spec.publish.push(Port::parse(value.trim())?);
    "network", One("NETWORK"), "none, public, on, host, or the name of an engine's network [default: none]",
        |spec, value| ((spec.network, spec.public), spec.names_network) = (network(value.trim())?, true);
    "allow", Many("HOST[:PORT]"), "Reach only these: a name, *.NAME, an address, a CIDR block, pypi, npm, crates, apt, github or huggingface",
        |spec, value| spec.allow.extend(destination::entries(value)?);
    "secret", Many("NAME@HOST[,HOST]"), "Send your $NAME in HTTPS headers to these hosts; the sandbox has only a placeholder",
        |spec, value| spec.add_secret(value)?;
    "hostname", One("NAME"), "Its host name [default: its name]",
        |spec, value| spec.hostname = Some(engine_name("host", value.trim())?);
    "add-host", Many("NAME=ADDRESS"), "Add a line to its /etc/hosts",
        |spec, value| spec.add_host.push(engine_values::host(value.trim())?);
    "dns", Many("ADDRESS"), "Use this name server",
        |spec, value| spec.dns.push(engine_values::address(value)?);
    "setup-network", Switch, "Have a network during set-up alone",
        |spec, value| spec.setup_network = switch(value)?;
    "allow-setuid", Switch, "Let sudo and su work",
        |spec, value| spec.allow_setuid = switch(value)?;
    "interpreter", One("COMMAND"), "What runs scripts [default: bash -c, or sh -c where there is no bash]",
        |spec, value| spec.interpreter = Some(words(value)?);
    "setup", One("SCRIPT"), "Run this as root, once on each fresh root file system",
        |spec, value| spec.setup = Some(value.into());
    "service", Many("SCRIPT"), "Start this job at each boot",
        |spec, value| spec.service.push(not_empty(value)?);
    "image-entrypoint", Switch, "Start the image's own entrypoint at each boot",
        |spec, value| spec.image_entrypoint = switch(value)?;
    "ready", One("SCRIPT"), "After each boot, wait until this succeeds",
        |spec, value| spec.ready = Some(value.into());
    "start-timeout", One("DURATION"), "How long pulling, set-up and readiness may take [default: 10m, and 1h for a build]",
        |spec, value| spec.start_timeout = Some(units::millis(units::limit(value)?.unwrap_or(units::LONGEST)));
    "repair", One("POLICY"), "all, safe (only repairs that lose nothing) or none (only reconnect) [default: all]",
        |spec, value| spec.repair = value.parse()?;
    "idle", One("DURATION"), "Stop it when unused this long; the next call wakes it",
        |spec, value| spec.idle = units::limit(value)?.map(units::millis);
    "ttl", One("DURATION"), "Remove it for good this long after it was made",
        |spec, value| spec.ttl = units::limit(value)?.map(units::millis);
};

const BUILD_NETWORKS: &[(&str, &str)] = &[("on", "on"), ("none", "none"), ("host", "host")];
const PULL_POLICIES: &[(&str, Pull)] =
    &[("missing", Pull::Missing), ("always", Pull::Always), ("never", Pull::Never)];

/// In the kernel's order, so that a position is a bit number.
pub const CAPABILITIES: &[&str] = &[
    "CHOWN",
    "DAC_OVERRIDE",
    "DAC_READ_SEARCH",
    "FOWNER",
    "FSETID",
    "KILL",
    "SETGID",
    "SETUID",
    "SETPCAP",
    "LINUX_IMMUTABLE",
    "NET_BIND_SERVICE",
    "NET_BROADCAST",
    "NET_ADMIN",
    "NET_RAW",
    "IPC_LOCK",
    "IPC_OWNER",
    "SYS_MODULE",
    "SYS_RAWIO",
    "SYS_CHROOT",
    "SYS_PTRACE",
    "SYS_PACCT",
    "SYS_ADMIN",
    "SYS_BOOT",
    "SYS_NICE",
    "SYS_RESOURCE",
    "SYS_TIME",
    "SYS_TTY_CONFIG",
    "MKNOD",
    "LEASE",
    "AUDIT_WRITE",
    "AUDIT_CONTROL",
    "SETFCAP",
    "MAC_OVERRIDE",
    "MAC_ADMIN",
    "SYSLOG",
    "WAKE_ALARM",
    "BLOCK_SUSPEND",
    "AUDIT_READ",
    "PERFMON",
    "BPF",
    "CHECKPOINT_RESTORE",
];

/// Finds an option by its long name, in any letter case, with dashes or underscores.
pub fn find(name: &str) -> Result<&'static SandboxOption> {
    let plain = name.trim().to_lowercase().replace('_', "-");
    OPTIONS.iter().find(|option| option.name == plain).ok_or_else(|| {
        // A keyword in a program cannot have a dash.
        let joint = if name.contains('-') { "-" } else { "_" };
        let known = Vec::from_iter(OPTIONS.iter().map(|option| option.name.replace('-', joint)));
        let hint =
            suggest(&plain.replace('-', joint), known.iter().map(String::as_str), Hint::ListOptions.text());
        Error::invalid(format!("{name:?} is not a sandbox option"), hint)
    })
}

fn switch(value: &str) -> Result<bool> {
    choose("true or false", value, &[("true", true), ("false", false), ("yes", true), ("no", false)])
}

fn not_empty(value: &str) -> Result<String> {
    match value.trim() {
        "" => Err(Error::invalid("the value is empty", "Give one, or leave the option out.")),
        _ => Ok(value.into()),
    }
}

fn number<T: std::str::FromStr + PartialOrd + std::fmt::Display>(
    value: &str,
    least: T,
    most: T,
) -> Result<T> {
    value.trim().parse().ok().filter(|number| *number >= least && *number <= most).ok_or_else(|| {
        Error::invalid(
            format!("{value:?} is out of range or no number"),
            format!("Give one from {least} to {most}."),
        )
    })
}

fn memory(value: &str) -> Result<u64> {
    let bytes = units::size(value)?;
    if bytes < 6 << 20 {
        let is_bare = value.trim().bytes().all(|byte| byte.is_ascii_digit()) && bytes >= 6;
        let hint = if is_bare { format!("Did you mean {bytes}m?") } else { "Give 6m or more.".into() };
        return Err(Error::invalid(format!("{value:?} is less memory than a sandbox needs"), hint));
    }
    Ok(bytes)
}

fn capability(value: &str) -> Result<String> {
    let upper = value.trim().to_uppercase();
    let name = upper.strip_prefix("CAP_").unwrap_or(&upper);
    if name == "ALL" || CAPABILITIES.contains(&name) {
        return Ok(name.into());
    }
    let hint = suggest(name, CAPABILITIES.iter().copied(), "See capabilities(7).");
    Err(Error::invalid(format!("{value:?} is not a capability"), hint))
}

fn platform(value: &str) -> Result<String> {
    let lower = value.trim().to_lowercase();
    match lower.strip_prefix("linux/") {
        Some(rest)
            if !rest.is_empty() && rest.chars().all(|c| c.is_ascii_alphanumeric() || "/_".contains(c)) =>
        {
            Ok(lower)
        }
        _ => Err(Error::invalid(
            format!("{value:?} is not a Linux platform"),
            "Write linux/amd64 or linux/arm64.",
        )),
    }
}

/// With whether it is `public`, which a gateway gives to a place that has no network.
fn network(value: &str) -> Result<(Network, bool)> {
    Ok(match value.to_lowercase().as_str() {
        "none" => (Network::None, false),
        "public" => (Network::None, true),
        "on" => (Network::On, false),
        "host" => (Network::Host, false),
        _ => (Network::Named(engine_name("network", value)?), false),
    })
}

fn words(value: &str) -> Result<Vec<String>> {
    let invalid =
        || Error::invalid(format!("{value:?} is empty or has an unclosed quote"), "Write it as 'bash -lc'.");
    shlex::split(value).filter(|words| !words.is_empty()).ok_or_else(invalid)
}

fn repository(value: &str) -> Result<String> {
    let name = image_name(value.trim_end_matches('/'))?;
    match super::image::ImageReference::parse(&format!("{name}/")).registry {
        // A registry alone is no repository.
        Some(registry) if registry == name => Ok(format!("{name}/cofferdam")),
        _ if super::image::ImageReference::parse(&name).repository == name => Ok(name),
        _ => Err(Error::invalid(format!("{value:?} has a tag"), "Leave it out: each build gets its own.")),
    }
}

/// In a folder, those that a plain `docker compose up` would read.
fn compose_files(path: PathBuf) -> Vec<PathBuf> {
    let first = |kind: &str| {
        let names = ["compose", "docker-compose"]
            .map(|name| ["yaml", "yml"].map(|end| format!("{name}{kind}.{end}")));
        names.as_flattened().iter().map(|name| path.join(name)).find(|file| file.is_file())
    };
    first("").map_or(vec![path.clone()], |file| [file].into_iter().chain(first(".override")).collect())
}

fn annotation(text: &str) -> Result<(String, String)> {
    match engine_values::pair(text)? {
        (key, _) if key.starts_with("cofferdam.") => {
            Err(Error::invalid(format!("{key} is an annotation of Cofferdam's own"), "Choose another key."))
        }
        pair => Ok(pair),
    }
}

fn path(value: &str, base: &Path) -> Result<PathBuf> {
    Ok(absolute(&base.join(host_path(not_empty(value)?.as_ref())))?.components().collect())
}

/// Other processes will use it, from other folders.
fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path)
        .map_err(|error| Error::invalid("the path is not valid", "Give it in full.").with_cause(error))
}

/// The options as a JSON object has them.
pub fn schema(_: &mut SchemaGenerator) -> Schema {
    let options = OPTIONS.iter().map(|option| {
        let mut schema = match (option.name, option.kind) {
            ("compose", _) => json!({"type": ["string", "array", "object"], "items": {"type": "string"}}),
            ("env" | "label" | "build-arg" | "compose-env", _) => {
                json!({"type": "object", "additionalProperties": {"type": "string"}})
            }
            (_, Switch) => json!({"type": "boolean"}),
            (_, One("N" | "SIZE" | "DURATION")) => json!({"type": ["string", "number"]}),
            (_, Optional(..)) => json!({"type": ["string", "boolean"]}),
            (_, One(_)) => json!({"type": "string"}),
            (_, Many(_)) => json!({"type": "array", "items": {"type": "string"}}),
        };
        schema["description"] = option.help.into();
        (option.name.replace('-', "_"), schema)
    });
    json_schema!({"type": "object", "properties": options.collect::<Value>(), "additionalProperties": false})
}

//! From one service of a Compose model to a sandbox's options.

use serde_json::Value;

use super::declarations::{self, Declarations};
use super::keys::{Keys, text};
use crate::error::Result;
use crate::parse::choose;
use crate::spec::file::Setting;
use crate::spec::member::{Condition, Dependency, GroupNetwork, Healthcheck, Member, Restart};
use crate::spec::mount::{Mount, Source};
use crate::spec::names::{engine_name, sandbox_path};
use crate::spec::table::find;

/// Keys that are an option under another name.
const SINGLE: &[(&str, &str)] = &[
    ("user", "user"),
    ("hostname", "hostname"),
    ("mem_limit", "memory"),
    ("cpus", "cpus"),
    ("shm_size", "shm-size"),
    ("read_only", "read-only"),
    ("privileged", "privileged"),
    ("runtime", "runtime"),
    ("platform", "platform"),
];
const REPEATED: &[(&str, &str)] = &[
    ("cap_add", "cap-add"),
    ("cap_drop", "cap-drop"),
    ("dns", "dns"),
    ("tmpfs", "tmpfs"),
    ("extra_hosts", "add-host"),
];
/// Docker's defaults, but for those that every sandbox has.
const USUAL_CAPABILITIES: &[&str] =
    &["AUDIT_WRITE", "FSETID", "MKNOD", "NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETPCAP", "SYS_CHROOT"];
const CONDITIONS: &[(&str, Condition)] = &[
    ("service_started", Condition::Started),
    ("service_healthy", Condition::Healthy),
    ("service_completed_successfully", Condition::Completed),
];

#[derive(Default)]
pub struct Service {
    /// As they would be typed, so that a server's policy can judge them.
    pub settings: Vec<Setting>,
    pub member: Member,
    pub is_default: bool,
    pub image: Option<String>,
    pub build: Vec<Setting>,
    /// Other services, each with a further name that it goes by.
    pub links: Vec<(String, String)>,
    /// From `deploy`, in the words of the key `restart`, over which it wins.
    restart: Option<String>,
}

impl Service {
    pub fn read(name: &str, mut keys: Keys, declared: &Declarations) -> Result<Self> {
        let mut service =
            Self { is_default: keys.text("x-default")?.as_deref() == Some("true"), ..Self::default() };
        service.member.service = engine_name("service", name)?;
        // The guest is an init. `expose` opens nothing, and the rest concern other commands of Compose.
        keys.pass(&["init", "expose", "profiles", "attach", "develop"]);
        keys.pass_if("scale", &["1"]);
        // Its log is its job's output, which has a bound of its own.
        let mut logging = keys.section("logging")?;
        logging.pass_if("driver", &["json-file", "local", "none"]);
        logging.section("options")?.pass(&["max-size", "max-file", "compress"]);
        drop(logging);
        service.read_image(&mut keys)?;
        service.read_limits(&mut keys)?;
        service.read_options(&mut keys)?;
        service.read_command(&mut keys)?;
        service.read_networks(&mut keys, declared)?;
        service.read_mounts(&mut keys, declared)?;
        Ok(service)
    }

    pub fn set(&mut self, option: &str, values: impl IntoIterator<Item = String>) -> Result<()> {
        let option = find(option)?;
        self.settings.extend(values.into_iter().map(|value| (option, value)));
        Ok(())
    }

    fn read_image(&mut self, keys: &mut Keys) -> Result<()> {
        self.image = keys.text("image")?;
        if keys.has("build") {
            let mut build = keys.section("build")?;
            let context = build.text("context")?.unwrap_or(".".into());
            // It can only save time.
            build.pass(&["cache_from"]);
            if context.contains("://") || context.starts_with("git@") {
                build.refuse("context");
            }
            let dockerfile = build.text("dockerfile")?.map(|file| std::path::Path::new(&context).join(file));
            self.set("build", [context])?;
            self.set("dockerfile", dockerfile.map(|path| path.display().to_string()))?;
            self.set("build-arg", joined(build.pairs("args")?))?;
            self.set("target", build.text("target")?)?;
            self.set("build-network", build.text("network")?.filter(|network| network != "default"))?;
            self.set("pull", build.flag("pull")?.then(|| "always".into()))?;
            self.build = std::mem::take(&mut self.settings);
            // What can be built is never pulled, and is built whenever its context has changed.
            keys.pass(&["pull_policy"]);
        }
        keys.pass_if("pull_policy", &["missing", "if_not_present", "build"]);
        let is_local = keys.text("x-local")?.as_deref() == Some("true") && self.build.is_empty();
        let policy = keys.text("pull_policy")?.or(is_local.then(|| "never".into()));
        self.set("pull", policy)
    }

    fn read_options(&mut self, keys: &mut Keys) -> Result<()> {
        for (key, option) in SINGLE {
            self.set(option, keys.text(key)?)?;
        }
        for (key, option) in REPEATED {
            self.set(option, keys.texts(key)?)?;
        }
        self.set("env", joined(keys.pairs("environment")?))?;
        self.set("sysctl", joined(keys.pairs("sysctls")?))?;
        self.member.labels = keys.pairs("labels")?.into_iter().collect();
        let (privileges, others): (Vec<_>, Vec<_>) = keys
            .texts("security_opt")?
            .into_iter()
            .partition(|option| option.starts_with("no-new-privileges"));
        self.member.usual_setuid = privileges.iter().all(|option| option.ends_with("false"));
        self.member.usual_capabilities = USUAL_CAPABILITIES.iter().map(ToString::to_string).collect();
        self.set("security-opt", others)?;
        for mut device in keys.list("devices")? {
            let parts = [device.text("source")?, device.text("target")?, device.text("permissions")?];
            self.set("device", [parts.into_iter().flatten().collect::<Vec<_>>().join(":")])?;
        }
        Ok(())
    }

    fn read_limits(&mut self, keys: &mut Keys) -> Result<()> {
        let mut deploy = keys.section("deploy")?;
        deploy.pass_if("replicas", &["1"]);
        let mut resources = deploy.section("resources")?;
        let mut limits = resources.section("limits")?;
        let memory = keys.text("mem_limit")?.or(limits.text("memory")?);
        // That is the default, so it needs no option that a server would have to open.
        keys.pass_if("memswap_limit", &[memory.as_deref().unwrap_or_default()]);
        self.set("memory", memory)?;
        self.set("memory-swap", keys.text("memswap_limit")?)?;
        self.set("cpus", limits.text("cpus")?)?;
        let mut reservations = resources.section("reservations")?;
        self.set("memory-reservation", keys.text("mem_reservation")?.or(reservations.text("memory")?))?;
        // Compose passes it on only to a swarm.
        reservations.pass(&["cpus"]);
        let mut policy = deploy.section("restart_policy")?;
        if let Some(condition) = policy.text("condition")? {
            // So it does these.
            policy.pass(&["delay", "window"]);
            let attempts = policy.text("max_attempts")?.unwrap_or_default();
            let name = [("none", "no"), ("any", "always")].into_iter().find(|(word, _)| *word == condition);
            self.restart = Some(format!("{}:{attempts}", name.map_or(&*condition, |(_, name)| name)));
        }
        let processes = keys.text("pids_limit")?.or(limits.text("pids")?);
        self.set("pids-limit", processes.map(|limit| limit.replace("-1", "4194304")))?;
        for mut device in reservations.list("devices")?.into_iter().chain(keys.list("gpus")?) {
            device.pass_if("driver", &["nvidia"]);
            let known = ["gpu", "compute", "utility"];
            if device.texts("capabilities")?.iter().any(|wanted| !known.contains(&wanted.as_str())) {
                device.refuse("capabilities");
            }
            let ids = Some(device.texts("device_ids")?).filter(|ids| !ids.is_empty());
            let count = device.text("count")?.filter(|count| count != "-1").unwrap_or("all".into());
            self.set("gpus", [ids.map_or(count, |ids| format!("device={}", ids.join(",")))])?;
        }
        for (name, limit) in keys.take::<serde_json::Map<String, Value>>("ulimits")?.into_iter().flatten() {
            let part = |name: &str| limit.get(name).cloned().map_or("0".into(), text);
            let limit =
                if limit.is_object() { format!("{}:{}", part("soft"), part("hard")) } else { text(limit) };
            self.set("ulimit", [format!("{name}={limit}")])?;
        }
        Ok(())
    }

    fn read_command(&mut self, keys: &mut Keys) -> Result<()> {
        let working_dir = keys.text("working_dir")?;
        self.set("workdir", working_dir.clone().filter(|dir| dir != "/"))?;
        let member = &mut self.member;
        (member.entrypoint, member.command) = (keys.take("entrypoint")?, keys.take("command")?);
        (member.working_dir, member.tty, member.stdin_open) =
            (working_dir, keys.flag("tty")?, keys.flag("stdin_open")?);
        (member.stop_signal, member.stop_grace_ms) =
            (keys.text("stop_signal")?, keys.duration("stop_grace_period")?);
        let restart = self.restart.take().or(keys.text("restart")?).unwrap_or("no".into());
        let (policy, at_most) = restart.split_once(':').unwrap_or((&restart, ""));
        let policies = [
            ("no", None),
            ("always", Some(true)),
            ("unless-stopped", Some(true)),
            ("on-failure", Some(false)),
        ];
        let after_success =
            choose("a restart policy", policy, &policies).map_err(|error| error.at(keys.full("restart")))?;
        let at_most = at_most.parse().ok().filter(|count| *count > 0);
        member.restart = after_success.map(|after_success| Restart { after_success, at_most });
        let mut check = keys.section("healthcheck")?;
        // Checks are made more often than any interval asks for.
        check.pass(&["start_interval"]);
        let test = check.texts("test")?;
        member.healthcheck = Healthcheck {
            test: if check.flag("disable")? { vec!["NONE".into()] } else { test },
            interval_ms: check.duration("interval")?,
            timeout_ms: check.duration("timeout")?,
            start_period_ms: check.duration("start_period")?,
            retries: check.take("retries")?.filter(|retries| *retries > 0),
        };
        for (other, mut need) in keys.named("depends_on")? {
            // It concerns `docker compose restart` alone.
            need.pass(&["restart"]);
            let condition = need.text("condition")?.unwrap_or("service_started".into());
            let condition = choose("a condition", &condition, CONDITIONS)?;
            member
                .depends_on
                .insert(other, Dependency { condition, is_required: need.take("required")? != Some(false) });
        }
        Ok(())
    }

    fn read_networks(&mut self, keys: &mut Keys, declared: &Declarations) -> Result<()> {
        match keys.text("network_mode")?.as_deref() {
            Some(mode @ ("none" | "host")) => self.set("network", [mode.into()])?,
            // The engine's own bridge would join it to other groups.
            Some("bridge" | "default") => {
                self.member.networks.push(GroupNetwork { name: "bridge".into(), ..GroupNetwork::default() })
            }
            Some(_) => keys.refuse("network_mode"),
            None => {}
        }
        let names = [Some(self.member.service.clone()), keys.text("container_name")?];
        for (name, mut own) in keys.named("networks")? {
            let aliases = names.iter().flatten().cloned().chain(own.texts("aliases")?);
            self.member.networks.push(GroupNetwork {
                aliases: aliases.map(|alias| engine_name("host", &alias)).collect::<Result<_>>()?,
                address: own.text("ipv4_address")?,
                ..declarations::find(&declared.networks, &name, keys.full("networks"))?
            });
        }
        for link in keys.texts("links")? {
            let (service, alias) = link.split_once(':').unwrap_or((&link, &link));
            self.links.push((service.into(), engine_name("host", alias)?));
        }
        for mut port in keys.list("ports")? {
            port.pass(&["name", "app_protocol", "mode"]);
            let [address, host, own, protocol] =
                ["host_ip", "published", "target", "protocol"].map(|key| port.text(key));
            let (address, protocol) =
                (address?.unwrap_or("127.0.0.1".into()), protocol?.unwrap_or("tcp".into()));
            let (host, own) = (host?.unwrap_or_default(), own?.unwrap_or_default());
            self.set("publish", [format!("{address}:{host}:{own}/{protocol}")])?;
        }
        Ok(())
    }

    fn read_mounts(&mut self, keys: &mut Keys, declared: &Declarations) -> Result<()> {
        for (number, mut mount) in keys.list("volumes")?.into_iter().enumerate() {
            let (source, target) = (mount.text("source")?, mount.text("target")?.unwrap_or_default());
            let read_only = mount.flag("read_only")?;
            let typed = |source: &str| [format!("{source}:{target}{}", if read_only { ":ro" } else { "" })];
            // It has no effect on Linux.
            mount.pass(&["consistency"]);
            match (mount.text("type")?.as_deref(), source) {
                (Some("bind"), Some(source)) => {
                    let mut bind = mount.section("bind")?;
                    bind.pass_if("propagation", &["rprivate"]);
                    self.member
                        .creates
                        .extend((bind.take("create_host_path")? != Some(false)).then(|| source.clone()));
                    let label = bind
                        .text("selinux")?
                        .map(|label| format!("{}{label}", if read_only { ',' } else { ':' }));
                    self.set(
                        "volume",
                        typed(&source).map(|text| text + label.as_deref().unwrap_or_default()),
                    )?;
                }
                (Some("volume"), Some(name))
                    if let Some(external) =
                        declarations::find(&declared.volumes, &name, keys.full("volumes"))? =>
                {
                    self.set("volume", typed(&external))?
                }
                (Some("volume"), name) => {
                    let name = name.unwrap_or_else(|| format!("{}.{number}", self.member.service));
                    let (source, target) =
                        (Source::Shared(engine_name("volume", &name)?), sandbox_path(&target)?);
                    self.member.volumes.push(Mount { source, target, read_only, relabel: None });
                }
                (Some("tmpfs"), _) => {
                    let mut tmpfs = mount.section("tmpfs")?;
                    let size = tmpfs.text("size")?.map(|size| format!(",size={size}"));
                    let mode = tmpfs.take::<u32>("mode")?.map(|mode| format!(",mode={mode:o}"));
                    let access = if read_only { "ro" } else { "rw" };
                    self.set(
                        "tmpfs",
                        [format!(
                            "{target}:{access}{}{}",
                            size.unwrap_or_default(),
                            mode.unwrap_or_default()
                        )],
                    )?;
                }
                _ => mount.refuse("type"),
            }
        }
        for (kind, folder) in [("configs", "/"), ("secrets", "/run/secrets")] {
            for mut file in keys.list(kind)? {
                let name = file.text("source")?.unwrap_or_default();
                let source = declarations::find(&declared.files, &format!("{kind}.{name}"), keys.full(kind))?;
                let target = std::path::Path::new(folder).join(file.text("target")?.unwrap_or(name));
                self.set("volume", [format!("{source}:{}:ro", target.display())])?;
            }
        }
        Ok(())
    }
}

fn joined(pairs: Vec<(String, String)>) -> impl Iterator<Item = String> {
    pairs.into_iter().map(|(name, value)| format!("{name}={value}"))
}

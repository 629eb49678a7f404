//! The operator's TOML: what tenants may ask for, and how much.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cofferdam_api::parse::choose;
use cofferdam_api::spec::file::{self, Setting};
use cofferdam_api::spec::{OPTIONS, check_name, destination};
use cofferdam_api::text::suggest;
use cofferdam_api::units;
use cofferdam_api::{Error, Result};
use toml::{Table, Value};

/// The options that reach nothing of the server's and add no privilege. Any other, a later release's too, is closed
/// until the policy allows it.
pub const OPEN: &[&str] = &[
    "image",
    "kubernetes",
    "workdir",
    "no-persist",
    "env",
    "user",
    "memory",
    "cpus",
    "pids-limit",
    "shm-size",
    "storage-size",
    "read-only",
    "cap-drop",
    "platform",
    "pull",
    "label",
    "network",
    "allow",
    "secret",
    "setup-network",
    "interpreter",
    "setup",
    "service",
    "image-entrypoint",
    "ready",
    "start-timeout",
    "repair",
    "idle",
    "ttl",
    "snapshot",
    "track",
    "build-arg",
    "target",
    "hostname",
    "add-host",
];

const BACKENDS: &[(&str, &str)] =
    &[("local", "local"), ("docker", "docker"), ("podman", "docker"), ("kubernetes", "kubernetes")];
/// The options that have a maximum.
const BOUNDED: &[&str] = &["memory", "cpus", "pids-limit", "shm-size", "storage-size", "idle", "ttl"];
const MAXIMUM: [(&str, &str); 2] = [("pids-limit", "8192"), ("shm-size", "2g")];
const MAX_POOL: i64 = 1_000;
pub const DEFAULT_TENANT: &str = "default";

pub struct Policy {
    pub backends: Vec<&'static str>,
    /// Patterns, in which `*` stands for any text.
    pub images: Vec<String>,
    pub networks: Vec<String>,
    /// The hosts that tenants may reach though they are not public, or though `public` is not among the networks.
    pub reach: BTreeSet<String>,
    /// Of the options that are closed by default: the values that a request may give, or `*`.
    pub allow: BTreeMap<&'static str, Vec<String>>,
    pub forward: bool,
    /// Whether tenants may write to the folders of the server's that `copy` has named.
    pub apply: bool,
    pub defaults: Vec<Setting>,
    pub maximum: Vec<Setting>,
    /// The most memory of one sandbox on this machine or an engine, where `maximum` says nothing of that.
    pub usual_memory: Option<u64>,
    pub pools: Vec<PoolPolicy>,
    /// What `/mcp` takes in `Host`, besides loopback and the server's own address, and in `Origin`.
    pub hosts: Vec<String>,
    pub origins: Vec<String>,
    /// Where relative paths in it start.
    pub folder: PathBuf,
    quota: Quota,
    quotas: BTreeMap<String, Quota>,
}

#[derive(Clone)]
pub struct PoolPolicy {
    pub name: String,
    pub size: usize,
    /// Whose sandboxes these are to be, if they start with a snapshot.
    pub tenant: String,
    pub settings: Vec<Setting>,
}

/// For each tenant.
#[derive(Clone, Copy)]
pub struct Quota {
    pub sandboxes: u32,
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub calls: u32,
    pub streams: u32,
    pub requests_per_second: u32,
    pub upload: u64,
    /// In bytes.
    pub snapshots: u64,
    /// The bytes of one sandbox.
    pub disk: u64,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            backends: vec!["local", "docker"],
            images: vec!["*".into()],
            networks: vec!["none".into(), "public".into()],
            reach: BTreeSet::new(),
            allow: BTreeMap::new(),
            forward: false,
            apply: false,
            defaults: Vec::new(),
            maximum: file::settings(&Table::from_iter(
                MAXIMUM.map(|(name, most)| (name.into(), most.into())),
            ))
            .unwrap_or_default(),
            usual_memory: machine_memory().map(|bytes| bytes >> 21 << 20),
            pools: Vec::new(),
            hosts: Vec::new(),
            origins: Vec::new(),
            folder: ".".into(),
            quota: Quota {
                sandboxes: 256,
                memory: None,
                cpus: None,
                calls: 512,
                streams: 128,
                requests_per_second: 5_000,
                upload: 16 << 30,
                snapshots: 20 << 30,
                disk: 20 << 30,
            },
            quotas: BTreeMap::new(),
        }
    }
}

impl Policy {
    pub fn read(path: &Path) -> Result<Self> {
        let table = file::table(path)?;
        let mut policy = Self { folder: path.parent().unwrap_or(Path::new(".")).into(), ..Self::default() };
        policy.take(&table).and_then(|()| policy.check()).map_err(|error| error.at(path.display()))?;
        Ok(policy)
    }

    pub fn quota(&self, tenant: &str) -> Quota {
        *self.quotas.get(tenant).unwrap_or(&self.quota)
    }

    pub fn least_disk(&self) -> u64 {
        self.quotas.values().fold(self.quota.disk, |least, quota| least.min(quota.disk))
    }

    /// How many bytes of snapshots each tenant may have, for the engine to hold them to.
    pub fn snapshot_quotas(&self) -> impl Fn(&str) -> u64 + use<> {
        let (usual, own) = (self.quota, self.quotas.clone());
        move |tenant| own.get(tenant).unwrap_or(&usual).snapshots
    }

    fn take(&mut self, table: &Table) -> Result<()> {
        let names = [
            "backends", "images", "networks", "reach", "hosts", "origins", "allow", "defaults", "maximum",
            "quota", "tenants", "pools",
        ];
        each(table, &names, |name, value| {
            match name {
                "backends" => {
                    self.backends = texts(value)?
                        .iter()
                        .map(|name| choose("a backend", name, BACKENDS))
                        .collect::<Result<_>>()?
                }
                "images" => self.images = texts(value)?,
                "networks" => self.networks = texts(value)?,
                "reach" => {
                    for text in texts(value)? {
                        self.reach.extend(destination::entries(&text)?);
                    }
                }
                "hosts" => self.hosts = texts(value)?,
                "origins" => self.origins = texts(value)?,
                "allow" => self.take_allowed(section(value)?)?,
                "defaults" => self.defaults = file::settings(section(value)?)?,
                "maximum" => self.take_maximum(section(value)?)?,
                "quota" => self.quota = self.quota.with(section(value)?)?,
                "tenants" => {
                    for (tenant, own) in section(value)? {
                        let quota = section(own).and_then(|own| self.quota.with(own));
                        self.quotas.insert(tenant.clone(), quota.map_err(|error| error.at(tenant))?);
                    }
                }
                _ => section(value)?.iter().try_for_each(|(name, pool)| {
                    section(pool)
                        .and_then(|pool| self.take_pool(name, pool.clone()))
                        .map_err(|error| error.at(name))
                })?,
            }
            Ok(())
        })
    }

    fn take_allowed(&mut self, table: &Table) -> Result<()> {
        let closed = OPTIONS.iter().map(|option| option.name).filter(|name| !OPEN.contains(name));
        each(table, &closed.chain(["forward", "apply"]).collect::<Vec<_>>(), |name, value| {
            match (name, value) {
                ("forward", Value::Boolean(is_allowed)) => self.forward = *is_allowed,
                ("apply", Value::Boolean(is_allowed)) => self.apply = *is_allowed,
                ("forward" | "apply", _) => {
                    return Err(Error::invalid("this must be true or false", "Write it without quotes."));
                }
                (_, Value::Boolean(false)) => {}
                // That opens uploads. A folder of the server's has to be named.
                ("build", Value::Boolean(true)) => drop(self.allow.insert(name, Vec::new())),
                (_, Value::Boolean(true)) => drop(self.allow.insert(name, vec!["*".into()])),
                _ => drop(self.allow.insert(name, texts(value)?)),
            }
            Ok(())
        })
    }

    fn take_maximum(&mut self, table: &Table) -> Result<()> {
        each(table, BOUNDED, |_, _| Ok(()))?;
        let mut given = file::settings(table)?;
        self.usual_memory.take_if(|_| given.iter().any(|(option, _)| option.name == "memory"));
        given.retain(|(option, text)| option.name != "memory" || !text.trim().eq_ignore_ascii_case("none"));
        self.maximum.retain(|(option, _)| given.iter().all(|(other, _)| other.name != option.name));
        self.maximum.extend(given);
        file::apply(&self.maximum, &self.folder).map(drop)
    }

    fn take_pool(&mut self, name: &str, mut table: Table) -> Result<()> {
        let [size, tenant] = ["size", "tenant"].map(|name| {
            let key = table.keys().find(|key| key.trim().eq_ignore_ascii_case(name)).cloned();
            key.and_then(|key| table.remove(&key))
        });
        let tenant =
            tenant.as_ref().map(file::scalar).transpose()?.unwrap_or(DEFAULT_TENANT.into()).trim().to_owned();
        check_name(&tenant)
            .map_err(|error| Error::invalid(format!("{tenant:?} cannot be a tenant's name"), error.hint()))?;
        let size =
            size.ok_or_else(|| Error::invalid("it has no size", "Add size = 4, for four ready sandboxes."))?;
        let size = whole(&size, 0, MAX_POOL).map_err(|error| error.at("size"))?;
        self.pools.push(PoolPolicy {
            name: name.into(),
            size: size as usize,
            tenant,
            settings: file::settings(&table)?,
        });
        Ok(())
    }

    /// The operator hears of a mistake at the start, and not from a tenant.
    fn check(&self) -> Result<()> {
        let mut settings = self.pools.iter().flat_map(|pool| &pool.settings).chain(&self.defaults);
        if settings.any(|(option, _)| option.name == "compose") {
            let hint = "Tenants give their own. A pool can start from the snapshot of a group.";
            return Err(Error::invalid("compose cannot be a default, or a pool's", hint));
        }
        let defaults = file::apply(&self.defaults, &self.folder).and_then(|spec| self.bound(spec));
        defaults.map_err(|error| Error::invalid(error.message(), error.hint()).at("defaults"))?;
        self.pools.iter().try_for_each(|PoolPolicy { name, tenant, settings, .. }| {
            // A pool waits for its snapshot, which need not exist yet.
            let is_seeded = settings.iter().any(|(option, _)| option.name == "snapshot");
            let admitted = match is_seeded {
                true => settings.iter().try_for_each(|setting| self.check_setting(setting)),
                false => self.admit_settings(settings.clone(), tenant, None).map(drop),
            };
            admitted.map_err(|error| {
                Error::invalid(error.message(), error.hint()).at(format_args!("pools: {name}"))
            })
        })
    }
}

impl Quota {
    fn with(mut self, table: &Table) -> Result<Self> {
        let names = [
            "sandboxes",
            "memory",
            "cpus",
            "calls",
            "streams",
            "requests-per-second",
            "upload",
            "snapshots",
            "disk",
        ];
        each(table, &names, |name, value| {
            let count = |least| whole(value, least, 1_000_000).map(|count| count as u32);
            match name {
                "sandboxes" => self.sandboxes = count(0)?,
                "memory" => self.memory = Some(units::size(&file::scalar(value)?)?),
                "cpus" => {
                    let cpus = file::scalar(value)?
                        .trim()
                        .parse()
                        .ok()
                        .filter(|cpus: &f64| cpus.is_finite() && *cpus > 0.0);
                    self.cpus =
                        Some(cpus.ok_or_else(|| {
                            Error::invalid("this is no number above 0", "Write 8, or 0.5.")
                        })?);
                }
                "calls" => self.calls = count(1)?,
                "streams" => self.streams = count(0)?,
                "requests-per-second" => self.requests_per_second = count(1)?,
                "snapshots" => self.snapshots = units::size(&file::scalar(value)?)?,
                "disk" => self.disk = units::size(&file::scalar(value)?)?,
                _ => self.upload = units::size(&file::scalar(value)?)?,
            }
            Ok(())
        })
        .map(|()| self)
    }
}

/// Elsewhere, containers are in a virtual machine, which has its own limit.
fn machine_memory() -> Option<u64> {
    let table = std::fs::read_to_string("/proc/meminfo").ok()?;
    Some(table.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// Visits keys in the order of `names`, which may be written in any letter case, with dashes or underscores.
fn each(
    table: &Table,
    names: &[&'static str],
    mut take: impl FnMut(&'static str, &Value) -> Result<()>,
) -> Result<()> {
    let mut found = BTreeMap::new();
    for (key, value) in table {
        let plain = key.trim().to_lowercase().replace('_', "-");
        let position = names.iter().position(|name| *name == plain).ok_or_else(|| {
            let all = format!("Choose from: {}.", names.join(", "));
            Error::invalid(
                format!("{key:?} does not belong here"),
                suggest(&plain, names.iter().copied(), &all),
            )
        })?;
        if found.insert(position, value).is_some() {
            return Err(Error::invalid(format!("{plain} is set twice"), "Keep one."));
        }
    }
    found.into_iter().try_for_each(|(position, value)| {
        take(names[position], value).map_err(|error| error.at(names[position]))
    })
}

fn section(value: &Value) -> Result<&Table> {
    value.as_table().ok_or_else(|| {
        Error::invalid("this must be a table", "Write its name in single [brackets], as a heading.")
    })
}

fn texts(value: &Value) -> Result<Vec<String>> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().map(|item| Ok(file::scalar(item)?.trim().into())).collect()
}

fn whole(value: &Value, least: i64, most: i64) -> Result<i64> {
    let number = file::scalar(value)?.trim().parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| {
        Error::invalid("this is out of range or no whole number", format!("Give one from {least} to {most}."))
    })
}

pub fn forbidden(what: String, remedy: String) -> Error {
    Error::new(cofferdam_api::Code::Forbidden, format!("this server does not allow {what}")).with_hint(remedy)
}

pub fn choices(allowed: &[impl AsRef<str>]) -> String {
    match allowed.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "Leave it out, or ask the operator to allow it in the policy.".into(),
        some => format!("It allows: {some}."),
    }
}

//! A local sandbox's limits of memory and CPU. Where systemd owns the cgroups it is asked for a scope, and elsewhere root
//! makes them.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use cofferdam_api::spec::Options;
use cofferdam_api::text::random_id;
use cofferdam_api::{Code, Error, Result};
use cofferdam_protocol::{Bind, Origin};

use crate::backend::cannot_limit_tenant;
use crate::record::Record;
use crate::support::folders::runtime_folder;

const ROOT: &str = "/sys/fs/cgroup";
const PERIOD_US: f64 = 100_000.0;

fn is_v2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

fn has_systemd() -> bool {
    is_v2() && Path::new("/run/systemd/system").exists()
}

#[derive(PartialEq)]
pub struct Cgroup {
    folder: PathBuf,
    /// Where the sandbox sees it.
    seen_at: String,
}

impl Cgroup {
    /// The one that root makes for a controller.
    fn own(record: &Record, controller: &str) -> Self {
        let hierarchy = if is_v2() { ROOT.into() } else { format!("{ROOT}/{controller}") };
        Self { folder: format!("{hierarchy}/cofferdam-{}", record.id).into(), seen_at: hierarchy }
    }

    /// The file through which a process joins it. Moving a whole process makes the kernel wait for every processor, which
    /// takes 10 ms or more. Version 1 spares a thread that moves itself.
    pub fn entrance(&self) -> PathBuf {
        self.folder.join(if is_v2() { "cgroup.procs" } else { "tasks" })
    }

    /// By which the guest and programs can read the limits.
    pub fn bind(self) -> Bind {
        let source = self.folder.display().to_string();
        Bind { source, target: self.seen_at, writable: false, origin: Origin::System }
    }
}

fn is_limited(spec: &Options) -> bool {
    spec.memory_limit().is_some() || spec.cpus.is_some()
}

fn refusal(spec: &Options, cause: impl std::fmt::Display) -> Error {
    let Some(option) = spec.first_set(&["memory", "cpus"]) else { return cannot_limit_tenant(cause) };
    Error::new(Code::Unsupported, format!("a local sandbox cannot have --{option} here"))
        .with_hint("It needs root, or cgroup v2 and your own systemd (`loginctl enable-linger`). Or use a container (--image).")
        .with_cause(cause)
}

/// What can be told before anything is made.
pub fn check(spec: &Options) -> Result<()> {
    let can =
        rustix::process::geteuid().is_root() || (has_systemd() && runtime_folder().join("bus").exists());
    if can || !is_limited(spec) { Ok(()) } else { Err(refusal(spec, "this user may not make cgroups")) }
}

/// Who makes a sandbox's cgroups.
enum Maker {
    Root,
    Systemd,
}

fn maker(spec: &Options) -> Option<Maker> {
    is_limited(spec).then(|| if has_systemd() { Maker::Systemd } else { Maker::Root })
}

/// Where root makes them: cgroups for the launcher to join.
pub fn prepare(record: &Record) -> Result<Vec<Cgroup>> {
    match maker(&record.spec) {
        Some(Maker::Root) => make(record).map_err(|error| refusal(&record.spec, error)),
        _ => Ok(Vec::new()),
    }
}

/// Where systemd makes it: has the launcher moved into a scope.
pub async fn confine(record: &Record, pid: u32) -> Result<Option<Cgroup>> {
    match maker(&record.spec) {
        Some(Maker::Systemd) => {
            in_scope(record, pid).await.map(Some).map_err(|error| refusal(&record.spec, error))
        }
        _ => Ok(None),
    }
}

fn make(record: &Record) -> io::Result<Vec<Cgroup>> {
    remove(record);
    let memory = record.spec.memory_limit().map(|bytes| bytes.to_string());
    let quota = record.spec.cpus.map(|cpus| format!("{:.0}", cpus * PERIOD_US));
    let (files, swap) = match is_v2() {
        true => (["memory.max", "cpu.max"], ("memory.swap.max", Some("0".into()))),
        false => {
            (["memory.limit_in_bytes", "cpu.cfs_quota_us"], ("memory.memsw.limit_in_bytes", memory.clone()))
        }
    };
    let mut groups = Vec::new();
    for (controller, file, value) in [("memory", files[0], memory), ("cpu", files[1], quota)] {
        let (Some(value), Cgroup { folder: group, seen_at }) = (value, Cgroup::own(record, controller))
        else {
            continue;
        };
        if is_v2() {
            fs::write(Path::new(ROOT).join("cgroup.subtree_control"), format!("+{controller}"))?;
        }
        // Where the hierarchy is not mounted, the folder and its files would be plain ones.
        fs::metadata(Path::new(&seen_at).join("cgroup.procs")).and_then(|_| fs::create_dir_all(&group))?;
        fs::write(group.join(file), value)?;
        if let (file, Some(value)) = &swap
            && controller == "memory"
            && group.join(file).exists()
        {
            fs::write(group.join(file), value)?;
        }
        groups.push(Cgroup { folder: group, seen_at });
    }
    groups.dedup();
    Ok(groups)
}

async fn in_scope(record: &Record, pid: u32) -> io::Result<Cgroup> {
    // The last start's scope may not be gone yet.
    let unit = format!("cofferdam-{}-{:.8}.scope", record.id, random_id());
    let mut properties = vec![
        format!("PIDs au 1 {pid}"),
        "CollectMode s inactive-or-failed".into(),
        "TasksMax t 4194304".into(),
    ];
    let (memory, cpus) = (record.spec.memory_limit(), record.spec.cpus);
    properties
        .extend(memory.iter().flat_map(|bytes| [format!("MemoryMax t {bytes}"), "MemorySwapMax t 0".into()]));
    properties.extend(cpus.map(|cpus| format!("CPUQuotaPerSecUSec t {:.0}", cpus * 1e6)));
    // From version 253 on, systemd would stop the scope when one command runs out of memory. Earlier ones lack the property.
    if start_scope(&unit, &[&properties[..], &["OOMPolicy s continue".into()]].concat()).await.is_err() {
        start_scope(&unit, &properties).await?;
    }
    let moved = async {
        loop {
            let now = fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
            match now.lines().filter_map(|line| line.strip_prefix("0::/")).find(|path| path.ends_with(&unit))
            {
                Some(path) => return io::Result::Ok(Path::new(ROOT).join(path)),
                None => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        }
    };
    let group = tokio::time::timeout(Duration::from_secs(20), moved)
        .await
        .map_err(|_| io::Error::other(format!("systemd did not start {unit}")))??;
    // systemd passes over a limit whose controller it has not been given.
    for (file, is_wanted) in [("memory.max", memory.is_some()), ("cpu.max", cpus.is_some())] {
        if is_wanted && !group.join(file).exists() {
            return Err(io::Error::other(format!("systemd does not delegate {file} to users")));
        }
    }
    Ok(Cgroup { folder: group, seen_at: ROOT.into() })
}

async fn start_scope(unit: &str, properties: &[String]) -> io::Result<()> {
    let bus = if rustix::process::geteuid().is_root() { "--system" } else { "--user" };
    let mut busctl = tokio::process::Command::new("busctl");
    busctl
        .env("XDG_RUNTIME_DIR", runtime_folder())
        .args([
            bus,
            "call",
            "org.freedesktop.systemd1",
            "/org/freedesktop/systemd1",
            "org.freedesktop.systemd1.Manager",
        ])
        .args(["StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", &properties.len().to_string()])
        .args(properties.iter().flat_map(|property| property.split(' ')))
        .arg("0");
    let said = busctl.stdin(std::process::Stdio::null()).kill_on_drop(true).output().await?;
    said.status.success().then_some(()).ok_or_else(|| io::Error::other(String::from_utf8_lossy(&said.stderr)))
}

/// Once the sandbox has ended. A scope goes by itself.
pub fn remove(record: &Record) {
    for controller in ["memory", "cpu"] {
        // The monitor lets go of its lock a moment before it leaves the cgroup.
        let is_busy = |error: io::Error| error.kind() == io::ErrorKind::ResourceBusy;
        for _ in (0..200)
            .take_while(|_| fs::remove_dir(Cgroup::own(record, controller).folder).is_err_and(is_busy))
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

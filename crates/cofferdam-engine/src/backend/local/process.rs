//! The local sandbox's monitor process: starting it, finding it by its lock, and ending it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_api::{Code, Error, Result};
use cofferdam_protocol::{Failure, LocalPlan, MAGIC, Reason, local_names, names};
use rustix::process::{Flock, FlockType, Pid, PidfdFlags, Signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

use super::apparmor;
use super::cgroup::{self, Cgroup};
use super::program::Program;
use crate::backend::{Stop, guest_program};
use crate::record::Record;

fn failed() -> Error {
    Error::new(Code::GuestUnavailable, "the local sandbox could not be started").with_hint(USE_A_CONTAINER)
}

/// Also gives the program, unless it is the one that was installed for AppArmor.
fn spawn_guest(arguments: &[&OsStr]) -> Result<(Child, Option<Arc<Program>>)> {
    let content = guest_program::for_architecture(std::env::consts::ARCH)?;
    let spawn = |path: &Path| {
        let mut command = tokio::process::Command::new(path);
        command.arg0(names::PROGRAM).args(arguments).env_clear().kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
    };
    let spawned = match apparmor::installed(&content) {
        Some(path) => spawn(&path).map(|child| (child, None)),
        None => Program::of(content).and_then(|program| Ok((spawn(&program.path())?, Some(program)))),
    };
    spawned.map_err(|error| failed().with_cause(error))
}

pub async fn disk_usage(folder: &Path) -> Result<u64> {
    let pid = File::open(folder.join(local_names::STATUS)).ok().and_then(|status| monitor(&status)?);
    let pid = pid.map_or(0, Pid::as_raw_pid).to_string();
    let said = spawn_guest(&["usage".as_ref(), folder.as_ref(), pid.as_ref()])?.0.wait_with_output().await;
    let bytes = said.ok().and_then(|said| String::from_utf8_lossy(&said.stdout).trim().parse().ok());
    bytes.ok_or_else(|| Error::state("measure the sandbox", "its folder cannot be read"))
}

pub async fn launch(record: &Record, mut plan: LocalPlan) -> Result<()> {
    let cgroups = cgroup::prepare(record)?;
    let entrances = Vec::from_iter(cgroups.iter().map(Cgroup::entrance));
    let arguments = ["local".as_ref()].into_iter().chain(entrances.iter().map(|file| file.as_os_str()));
    let (mut launcher, program) = spawn_guest(&Vec::from_iter(arguments))?;
    // It starts nothing before it has the plan.
    let scope = cgroup::confine(record, launcher.id().ok_or_else(failed)?).await?;
    plan.binds.extend(cgroups.into_iter().chain(scope).map(Cgroup::bind));
    let converse = async {
        let (mut stdin, stdout) =
            launcher.stdin.take().zip(launcher.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        stdin.write_all(&cofferdam_protocol::to_bytes(&plan)).await?;
        drop(stdin);
        let mut answer = Vec::new();
        stdout.take(64 << 10).read_to_end(&mut answer).await?;
        launcher.wait().await.map(|_| answer)
    };
    let answer = converse.await.map_err(|error| failed().with_cause(error))?;
    if answer == MAGIC {
        return Ok(());
    }
    let failure = cofferdam_protocol::from_bytes::<Failure>(&answer).ok();
    // A killed caller's launch has come first, and the next look finds what it made.
    if let Some(failure) = failure.as_ref().filter(|failure| failure.reason == Some(Reason::AlreadyExists)) {
        return Err(failed().transient().with_cause(&failure.message));
    }
    // The monitor outlives a failed init for a moment, in which the sandbox would seem to run.
    end(Path::new(&plan.folder), Signal::USR2).await;
    let failure = failure.ok_or_else(|| failed().transient())?;
    Err(match failure.reason {
        _ if program.is_some_and(|program| program.was_touched()) => failed().transient(),
        Some(Reason::PermissionDenied) => {
            Error::new(Code::BackendDenied, "this system forbids what a local sandbox needs").with_hint(
                namespace_remedy(|name| fs::read_to_string(Path::new("/proc/sys").join(name)).ok()),
            )
        }
        Some(Reason::Unsupported) => {
            Error::new(Code::Unsupported, "this system lacks what a local sandbox needs")
                .with_hint(format!("It needs Linux 5.12 or later, with user namespaces. {USE_A_CONTAINER}"))
        }
        Some(Reason::NotFound) => {
            Error::new(Code::NotFound, "something that the local sandbox mounts is missing")
                .with_hint("Put back what the cause names.")
        }
        _ => failed(),
    }
    .with_cause(failure.message))
}

const USE_A_CONTAINER: &str = "A container (--image) is the alternative.";

fn namespace_remedy(setting: impl Fn(&str) -> Option<String>) -> String {
    if setting("kernel/apparmor_restrict_unprivileged_userns").is_some_and(|value| value.trim() == "1") {
        return format!(
            "AppArmor restricts user namespaces. Run `{}`, and again after an upgrade. {USE_A_CONTAINER}",
            apparmor::COMMAND
        );
    }
    let switches = [
        ("kernel/unprivileged_userns_clone", "0", "1", "User namespaces are for root only"),
        ("user/max_user_namespaces", "0", "15000", "User namespaces are switched off"),
    ];
    match switches.iter().find(|(name, bad, ..)| setting(name).is_some_and(|value| value.trim() == *bad)) {
        Some((name, _, good, why)) => {
            format!("{why}. Run `sudo sysctl -w {}={good}`. {USE_A_CONTAINER}", name.replace('/', "."))
        }
        None => format!(
            "Inside a container, start that with --security-opt seccomp=unconfined --security-opt \
             apparmor=unconfined --security-opt systempaths=unconfined. {USE_A_CONTAINER}"
        ),
    }
}

/// `Some` while the sandbox runs. The pid is unknown to a caller in another pid namespace.
fn monitor(status: &File) -> Option<Option<Pid>> {
    rustix::process::fcntl_getlk(status, &Flock::from(FlockType::WriteLock))
        .ok()
        .flatten()
        .map(|lock| lock.pid)
}

/// What the running sandbox has from the process that started it, and could not shed.
pub fn inherited(folder: &Path, process_limit: u64) -> Option<String> {
    let pid = monitor(&File::open(folder.join(local_names::STATUS)).ok()?)??;
    let table = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    let usual = [
        ("cpu time", u64::MAX),
        ("file size", u64::MAX),
        ("data size", u64::MAX),
        ("address space", u64::MAX),
        ("stack size", 8 << 20),
        ("open files", 4_096),
        ("processes", process_limit),
    ];
    let lowered = |(name, usual): (&str, u64)| {
        let row = table.lines().find_map(|row| row.strip_prefix("Max ")?.strip_prefix(name))?;
        let hard = row.split_whitespace().nth(1)?.parse::<u64>().ok().filter(|hard| *hard < usual)?;
        Some(format!("its {name} limit of {hard}"))
    };
    let niceness = rustix::process::getpriority_process(Some(pid)).ok().filter(|nice| *nice > 0);
    let all: Vec<String> =
        usual.into_iter().filter_map(lowered).chain(niceness.map(|nice| format!("nice {nice}"))).collect();
    (!all.is_empty()).then(|| {
        format!(
            "it has {} from the process that started it (stop it, and wake it from another)",
            all.join(", ")
        )
    })
}

/// Asks the monitor, which has the capability, and waits for the route that it adds last. A kernel may lack nftables.
pub async fn divert(folder: &Path) {
    let Some(Some(pid)) = File::open(folder.join(local_names::STATUS)).ok().as_ref().and_then(monitor) else {
        return;
    };
    let lacks_route =
        || fs::read_to_string(format!("/proc/{pid}/net/route")).is_ok_and(|table| !table.contains("\nlo\t"));
    let has_failed =
        || fs::read_to_string(folder.join(local_names::LOG)).is_ok_and(|log| log.contains("could not add"));
    if lacks_route() && rustix::process::kill_process(pid, Signal::HUP).is_ok() {
        let deadline = tokio::time::Instant::now() + Duration::from_secs(10);
        while lacks_route() && !has_failed() && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

/// `None` while it runs.
pub fn how_it_stopped(folder: &Path) -> Option<Stop> {
    let mut code = String::new();
    if let Ok(status) = File::open(folder.join(local_names::STATUS)) {
        if monitor(&status).is_some() {
            return None;
        }
        let _ = status.take(16).read_to_string(&mut code);
    }
    Some(Stop { exit_code: code.parse().ok(), ..Stop::default() })
}

/// Signals the monitor, and waits until it and so the whole sandbox is gone.
pub async fn end(folder: &Path, signal: Signal) {
    let Ok(status) = File::open(folder.join(local_names::STATUS)) else { return };
    while let Some(pid) = monitor(&status) {
        // With the process pinned and the lock still held, the signal cannot reach a stranger.
        let pinned = pid.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        let Some(process) = pinned.filter(|_| monitor(&status) == Some(pid)) else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        for signal in [signal, Signal::CONT] {
            let _ = rustix::process::pidfd_send_signal(&process, signal);
        }
        if let Ok(process) = cofferdam_protocol::wire::watch(process, tokio::io::Interest::READABLE) {
            let released = async {
                // The lock goes before the kernel has finished tearing the namespaces down.
                while monitor(&status) == Some(pid) {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            };
            tokio::select! {
                _ = process.readable() => {}
                () = released => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_remedy_names_the_switch_that_is_off() {
        let ubuntu = super::namespace_remedy(|name| name.contains("apparmor").then(|| "1\n".into()));
        assert!(ubuntu.contains("install-apparmor"), "{ubuntu}");
    }
}

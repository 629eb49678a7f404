//! Builds a local sandbox out of namespaces, from a plan on stdin.
//!
//! A monitor stays outside the pid namespace. It holds the lock that says the sandbox runs, passes signals
//! to init, and records how init ended. USR2 makes it kill the sandbox, and HUP divert its connections.

mod identity;
mod inheritance;
mod mounts;
mod seccomp;
pub mod usage;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

use rustix::fs::FlockOperation;
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, kill_process};
use rustix::thread::UnshareFlags;

use self::identity::Identity;
use super::{divert, network};
use crate::server::config::{self, ServerConfig};
use crate::system::{self, Context};
use cofferdam_protocol::{FOLDER, Failure, LocalPlan, MAGIC, Origin, Reason, local_names};

/// Joins each cgroup by the given file. Prints the magic once the sandbox is built, or else a `Failure`.
pub fn launch(cgroups: &[&str]) -> io::Result<i32> {
    system::close_inherited_descriptors();
    let mut plan = Vec::new();
    io::stdin().read_to_end(&mut plan)?;
    let plan: LocalPlan = cofferdam_protocol::from_bytes(&plan)?;
    if let Err(error) = cgroups.iter().try_for_each(|file| fs::write(file, "0")) {
        return Ok(report(io::Error::other(format!("could not join its cgroup: {error}"))));
    }
    // The host waits for this process only, so the sandbox is nobody's child and outlives its caller.
    system::fork(|| monitor(plan).unwrap_or_else(report))?;
    Ok(0)
}

fn report(error: io::Error) -> i32 {
    let reason = match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::StorageFull => Reason::PermissionDenied,
        io::ErrorKind::Unsupported => Reason::Unsupported,
        io::ErrorKind::NotFound => Reason::NotFound,
        _ => Reason::Internal,
    };
    fail(&Failure::new(reason, error.to_string()))
}

fn fail(failure: &Failure) -> i32 {
    let _ = rustix::io::write(rustix::stdio::stdout(), &cofferdam_protocol::to_bytes(failure));
    1
}

fn monitor(plan: LocalPlan) -> io::Result<i32> {
    rustix::process::setsid()?;
    inheritance::shed();
    system::restore_default_signals();
    system::block_signals(true);
    // Relative names keep the socket's path within the kernel's 108 bytes.
    std::env::set_current_dir(&plan.folder).context("enter the sandbox's folder")?;
    let mut status = File::options().create(true).append(true).open(local_names::STATUS)?;
    match rustix::fs::fcntl_lock(&status, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::AGAIN) => return Ok(fail(&Failure::new(Reason::AlreadyExists, "it is running already"))),
        locked => locked.context("lock the sandbox")?,
    }
    if status.metadata()?.len() > 0 {
        status.set_len(0)?;
    }
    let log = File::create(local_names::LOG)?;
    let _ = fs::remove_file(local_names::SOCKET);
    let listener = UnixListener::bind(local_names::SOCKET).context("listen")?;
    std::env::set_current_dir("/")?;

    let identity = Identity::prepare()?;
    // Root opens the host's trees while it is still root; others need a mount namespace of their own first.
    let early_trees = identity.shifted().map(|ids| mounts::open_trees(&plan, Some(ids))).transpose()?;
    identity.enter()?;
    let mut namespaces =
        UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
    namespaces |= UnshareFlags::NEWCGROUP;
    namespaces.set(UnshareFlags::NEWNET, !plan.share_network);
    system::unshare(namespaces).context("make namespaces")?;

    let status_descriptor = std::os::fd::AsRawFd::as_raw_fd(&status);
    let has_own_network = !plan.share_network;
    let init = system::fork(|| {
        // SAFETY: this child never returns to the code that owns the descriptor.
        unsafe { rustix::io::close(status_descriptor) };
        let confined = early_trees
            .map_or_else(|| mounts::open_trees(&plan, None), Ok)
            .and_then(|trees| confine(&plan, trees, identity));
        if let Err(error) = confined {
            return report(error);
        }
        let _ = rustix::io::write(rustix::stdio::stdout(), MAGIC);
        let (settings, folder) = (plan.settings, FOLDER.into());
        let config = ServerConfig { settings, folder, listener, socket_in_folder: false, doorbell: None };
        system::exit_code(redirect_output(&log).and_then(|()| super::run(config)))
    })?;
    redirect_output(&log)?;
    write!(status, "{}", supervise(init, has_own_network))?;
    Ok(0)
}

fn redirect_output(log: &File) -> io::Result<()> {
    rustix::stdio::dup2_stdout(log)?;
    Ok(rustix::stdio::dup2_stderr(log)?)
}

fn confine(plan: &LocalPlan, trees: mounts::Trees, identity: Identity) -> io::Result<()> {
    mounts::build_root(plan, trees)?;
    config::make_private(Path::new(FOLDER))?;
    rustix::system::sethostname(plan.hostname.as_bytes()).context("set the host name")?;
    if !plan.share_network {
        network::raise_loopback().context("raise the loopback interface")?;
    }
    // The kernel counts this limit for each user namespace apart.
    let allowed = rustix::process::getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
    let limit = Some(plan.process_limit.min(allowed));
    rustix::process::setrlimit(Resource::Nproc, Rlimit { current: limit, maximum: limit })?;
    let writes_as_root = identity.shifted().is_some()
        && plan.binds.iter().any(|bind| bind.origin == Origin::User && bind.writable);
    identity.drop_privileges()?;
    seccomp::install(writes_as_root).context("install the seccomp filter")?;
    Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// Gives init's exit code. By then the kernel has ended every process of the namespace.
fn supervise(init: Pid, has_own_network: bool) -> i32 {
    loop {
        if let Ok(Some((_, status))) = rustix::process::waitpid(Some(init), WaitOptions::NOHANG) {
            return system::shell_code(status);
        }
        let passed_on = match system::next_signal(Duration::from_secs(86_400)) {
            Some(libc::SIGTERM) => Signal::TERM,
            Some(libc::SIGUSR1) => Signal::USR1,
            Some(libc::SIGUSR2) => Signal::KILL,
            Some(libc::SIGHUP) if has_own_network => {
                system::exit_code(divert::set(&[]).map(|()| 0));
                continue;
            }
            _ => continue,
        };
        let _ = kill_process(init, passed_on);
        let _ = kill_process(init, Signal::CONT);
    }
}

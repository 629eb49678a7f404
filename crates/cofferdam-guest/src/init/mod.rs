//! Init: reaps orphans, keeps one server alive, and ends a dead server's jobs before starting the next.
//!
//! It is PID 1 in a place that Cofferdam made, and a subreaper elsewhere. USR1 replaces the server.

pub mod detached;
pub mod divert;
pub mod fence;
pub mod local;
pub mod network;
mod nftables;
pub mod relay;
mod workspace;

use std::io;
use std::path::Path;
use std::time::Duration;

use rustix::fs::Mode;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process};

use crate::lifetime::SharedLifetime;
use crate::server;
use crate::server::config::{ServerConfig, connect, listen};
use crate::system::{self, Context, tree};
use cofferdam_protocol::{GRACE_MS, exit};

pub fn from_folder(folder: &Path) -> io::Result<i32> {
    system::block_signals(true);
    run(ServerConfig::open(folder)?)
}

pub fn run(mut config: ServerConfig) -> io::Result<i32> {
    system::restore_default_signals();
    system::block_signals(true);
    system::forbid_tracing();
    rustix::process::set_child_subreaper(Some(getpid())).context("become a subreaper")?;
    rustix::process::umask(Mode::from_raw_mode(0o022));
    std::env::set_current_dir("/")?;
    workspace::prepare(&config.settings);

    let (lifetime, to_init) = SharedLifetime::new(&config.settings)?;
    let mut predecessor = None;
    loop {
        // Anywhere else the cgroup is not the guest's own.
        if getpid().is_init() {
            system::outlive_commands();
        }
        let began = system::clock_us();
        let mut serve = || server::run(&config, lifetime.for_server(&to_init)?, predecessor.take());
        let server = system::fork(|| system::exit_code(serve()))?;
        let (status, leaving) =
            watch(server, &lifetime, GRACE_MS + config.settings.stop.map_or(0, |stop| stop.1));
        tree::clear_own_descendants();
        // A server that exits by itself means it; one that was killed is replaced.
        if let Some(code) = leaving.or(status.exit_status()) {
            return Ok(code);
        }
        let cause = format!("the guest was killed by signal {}", status.terminating_signal().unwrap_or(0));
        eprintln!("cofferdam-guest: {cause}");
        predecessor = Some(cause);
        // The dead server may have left a socket of its own in place of init's.
        if config.socket_in_folder && connect(&config.folder).is_err() {
            config.listener = listen(&config.folder)?;
        }
        if system::clock_us() - began < 10_000 {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

/// Waits for the server to end. Gives its status, and the code to exit with if init was told to leave.
fn watch(server: Pid, lifetime: &SharedLifetime, grace_ms: u64) -> (WaitStatus, Option<i32>) {
    let mut leaving = None;
    let mut deadline = lifetime.latest().expiry_us;
    loop {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if pid == server {
                // Its last change is for its successor too.
                lifetime.latest();
                return (status, leaving);
            }
        }
        // The wait's own clock stands still while the machine sleeps, so look again each minute.
        let left = deadline.map_or(u64::MAX, |at| at.saturating_sub(system::clock_us()));
        let signal = system::next_signal(Duration::from_micros(left.min(60_000_000)));
        if leaving.is_none() {
            deadline = lifetime.latest().expiry_us;
        }
        let due = deadline.is_some_and(|at| system::clock_us() >= at);
        let asked = matches!(signal, Some(libc::SIGTERM | libc::SIGINT));
        if signal == Some(libc::SIGUSR1) || (due && leaving.is_some()) {
            let _ = kill_process(server, Signal::KILL);
            deadline = deadline.filter(|_| !due);
        } else if (asked || due) && leaving.is_none() {
            leaving = Some(if due { exit::EXPIRED } else { 0 });
            deadline = Some(system::clock_us() + (grace_ms + 500) * 1_000);
            let _ = kill_process(server, Signal::TERM);
        }
    }
}

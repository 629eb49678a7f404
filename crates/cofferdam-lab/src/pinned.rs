//! Finding a sandbox's processes from outside, and acting on them with no risk of hitting a stranger.

use std::fs;
use std::net::Shutdown;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;

use rustix::fd::OwnedFd;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Signal, pidfd_getfd, pidfd_open, pidfd_send_signal};

use crate::processes::{all_pids, command_line, status_field};

/// A handle on a process. Unlike a pid, it cannot come to mean another one.
pub struct Pinned {
    pid: u32,
    handle: OwnedFd,
}

impl Pinned {
    pub fn open(pid: u32) -> Option<Self> {
        Some(Self { pid, handle: pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()? })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// False if the process is gone.
    pub fn signal(&self, signal: Signal) -> bool {
        pidfd_send_signal(&self.handle, signal).is_ok()
    }

    /// Stops a caller at a moment when it is not writing to a journal, which would hold up every other.
    pub fn freeze(&self) {
        let has_any = |folder: &str, file: &str, is_wanted: fn(&str) -> bool| {
            let entries =
                fs::read_dir(format!("/proc/{}/{folder}", self.pid)).into_iter().flatten().flatten();
            let mut texts = entries
                .filter_map(|entry| fs::read_to_string(format!("{}{file}", entry.path().display())).ok());
            texts.any(|text| text.lines().any(is_wanted))
        };
        crate::wait_until("a caller that has stopped between writes", || {
            self.signal(Signal::STOP);
            if has_any("task", "/status", |line| line.starts_with("State:") && !line.contains(['T', 'Z'])) {
                return false;
            }
            // SQLite's writer locks byte 120 of the log's index.
            let is_writing = has_any("fdinfo", "", |line| line.contains(" WRITE ") && line.contains(" 120 "));
            !(is_writing && self.signal(Signal::CONT))
        });
    }

    /// Shuts down its connections that were made through a socket file, and tells how many there were.
    pub fn cut_connections(&self) -> usize {
        let has_path = |address: SocketAddr| address.as_pathname().is_some();
        let cut = |entry: fs::DirEntry| {
            let number = entry.file_name().to_str()?.parse().ok()?;
            let socket = UnixStream::from(pidfd_getfd(&self.handle, number, PidfdGetfdFlags::empty()).ok()?);
            let is_link = has_path(socket.peer_addr().ok()?) || has_path(socket.local_addr().ok()?);
            is_link.then(|| socket.shutdown(Shutdown::Both).ok())?
        };
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten().flatten();
        descriptors.filter_map(cut).count()
    }

    fn parent(&self) -> Option<u32> {
        status_field(self.pid, "PPid")?.parse().ok()
    }

    fn is_first_in_its_namespace(&self) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap_or_default();
        status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
    }
}

/// The processes of one sandbox at one moment.
pub struct SandboxProcesses(Vec<Pinned>);

impl SandboxProcesses {
    /// Those that see `landmark`, an absolute path that exists in no other sandbox and not on the host.
    pub fn seeing(landmark: &str) -> Self {
        let sees = |pid: u32| Path::new(&format!("/proc/{pid}/root{landmark}")).exists();
        // The second look is at the process that was pinned.
        let pinned = all_pids().filter(|&pid| sees(pid)).filter_map(Pinned::open);
        Self(pinned.filter(|process| sees(process.pid)).collect())
    }

    pub fn all(&self) -> &[Pinned] {
        &self.0
    }

    pub fn init(&self) -> Option<&Pinned> {
        let is_detached = |pid| command_line(pid).split(' ').nth(1) == Some("start");
        let is_init = |process: &&Pinned| {
            process.is_first_in_its_namespace()
                || (is_detached(process.pid) && !process.parent().is_some_and(is_detached))
        };
        self.0.iter().find(is_init)
    }

    /// The guest's server, which init forks.
    pub fn server(&self) -> Option<&Pinned> {
        let init = self.init()?.pid;
        self.0
            .iter()
            .find(|child| child.parent() == Some(init) && command_line(child.pid) == command_line(init))
    }

    /// The process outside that started init: a local sandbox's monitor, or a container's shim.
    pub fn parent(&self) -> Option<u32> {
        self.init()?.parent()
    }
}

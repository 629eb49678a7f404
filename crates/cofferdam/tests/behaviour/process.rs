//! Running the program, and looking at what it did.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;

use cofferdam_lab::{Pinned, children_of};
use rustix::net::{AddressFamily, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Signal};
use serde_json::Value;

#[derive(Debug)]
pub struct Finished {
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into()
    }

    /// Its stdout, if it succeeded.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.text(), self.stderr);
        self.text()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout)
            .unwrap_or_else(|_| panic!("no JSON: {}{}", self.text(), self.stderr))
    }

    /// Its error, which must have this code.
    #[track_caller]
    pub fn error(&self, code: &str) -> Value {
        let error = self.json()["error"].clone();
        assert_eq!(error["code"], code, "{}", self.text());
        assert_ne!(self.status, 0);
        error
    }
}

pub struct Running {
    pub child: Child,
    pub stdout: Option<BufReader<ChildStdout>>,
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { stdout: child.stdout.take().map(BufReader::new), child }
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.as_mut().unwrap().read_line(&mut line).unwrap();
        line
    }

    pub fn write(&mut self, input: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(input).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn freeze(&self) {
        cofferdam_lab::Pinned::open(self.child.id()).unwrap().freeze();
    }

    pub fn cut_link(&self) -> bool {
        cut_links(&self.child)
    }

    /// Without the program's own pages, which in a debug build outweigh all else.
    pub fn peak_memory_kib(&self) -> u64 {
        let [peak, mapped] =
            ["VmHWM", "RssFile"].map(|field| cofferdam_lab::memory_kib(self.child.id(), field).unwrap());
        peak.saturating_sub(mapped)
    }

    pub fn finish(self) -> Finished {
        self.finish_with(&[])
    }

    pub fn finish_with(mut self, input: &[u8]) -> Finished {
        let (stdin, mut errors) = (self.child.stdin.take(), self.child.stderr.take().unwrap());
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        std::thread::scope(|scope| {
            scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
            scope.spawn(|| errors.read_to_end(&mut stderr));
            self.stdout.as_mut().map(|output| output.read_to_end(&mut stdout));
        });
        let status = self.child.wait().unwrap().code().unwrap_or(-1);
        Finished { status, stdout, stderr: String::from_utf8_lossy(&stderr).into() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn assert_has(haystack: impl std::fmt::Display, needle: &str) {
    let haystack = haystack.to_string();
    assert!(haystack.contains(needle), "{needle:?} is not in {haystack}");
}

/// The actions of a receipt's repairs.
pub fn actions(receipt: &Value) -> Vec<&str> {
    let repairs = receipt["repairs"].as_array().unwrap_or_else(|| panic!("no repairs in {receipt}"));
    repairs.iter().map(|repair| repair["action"].as_str().unwrap()).collect()
}

pub fn random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    use sha2::Digest;
    sha2::Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

static SERVER_PORTS: Mutex<Vec<u16>> = Mutex::new(Vec::new());

/// Tells links over TCP from a process's other connections.
pub fn note_server_port(port: u16) {
    SERVER_PORTS.lock().unwrap().push(port);
}

/// Breaks a process's connections to sandboxes and their servers, whatever the backend. False if it had none.
pub fn cut_links(child: &Child) -> bool {
    let pid = Pid::from_child(child);
    let process = rustix::process::pidfd_open(pid, PidfdFlags::empty()).unwrap();
    let sockets =
        (3..64).filter_map(|fd| rustix::process::pidfd_getfd(&process, fd, PidfdGetfdFlags::empty()).ok());
    let is_link = |socket: &OwnedFd| match sockopt::socket_domain(socket) {
        Ok(AddressFamily::UNIX) => sockopt::socket_peercred(socket).is_ok_and(|peer| peer.pid != pid),
        _ => {
            let peer = rustix::net::getpeername(socket)
                .ok()
                .flatten()
                .and_then(|peer| SocketAddr::try_from(peer).ok());
            peer.is_some_and(|peer| SERVER_PORTS.lock().unwrap().contains(&peer.port()))
        }
    };
    // They are listed first, so that a link that replaces one is not cut too.
    let links: Vec<_> = sockets.filter(is_link).collect();
    let is_ssh = |pid: &u32| std::fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"ssh\n");
    let sessions: Vec<_> = children_of(child.id()).filter(is_ssh).filter_map(Pinned::open).collect();
    links.iter().filter(|link| rustix::net::shutdown(link, rustix::net::Shutdown::Both).is_ok()).count()
        + sessions.iter().filter(|ssh| ssh.signal(Signal::KILL)).count()
        > 0
}

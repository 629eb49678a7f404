//! Private network, mount and pid namespaces that end with their owner, and servers inside them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::wait::holds_within;
use crate::{processes, programs};

pub(crate) const UNSHARE_FLAGS: [&str; 6] =
    ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];

pub(crate) struct Namespaces {
    /// Ends when its stdin does, so also when this process is killed. The kernel then ends all inside.
    holder: Child,
    /// The pid, as seen from outside, of the first process inside.
    init: u32,
}

impl Namespaces {
    pub(crate) fn create(cgroup_parent: &str) -> Self {
        let mut holder = programs::isolated("unshare")
            .args(UNSHARE_FLAGS)
            // containerd's shims detach themselves, and someone has to reap them.
            .args(["tini", "--", "sh", "-euc", include_str!("shell/hold-namespaces.sh"), "sh", cgroup_parent])
            .current_dir("/")
            // Out of reach of Ctrl-C, so that it gets to clean up.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("start unshare");
        let mut greeting = String::new();
        let _ = BufReader::new(holder.stdout.take().expect("piped stdout")).read_line(&mut greeting);
        if greeting != "ready\n" {
            let output = holder.wait_with_output().expect("wait for unshare");
            panic!("cannot prepare namespaces: {}", String::from_utf8_lossy(&output.stderr));
        }
        let init = processes::children_of(holder.id()).next().expect("the namespaces have a first process");
        Self { holder, init }
    }

    pub(crate) fn in_network(&self, program: &OsStr) -> Command {
        let mut command = Command::new(programs::locate("nsenter"));
        command.arg(format!("--net=/proc/{}/ns/net", self.init)).arg("--").arg(program);
        command
    }

    /// A program that runs in all three namespaces.
    pub(crate) fn inside(&self, program: &str) -> Command {
        let mut nsenter = programs::isolated("nsenter");
        nsenter.args(["--target", &self.init.to_string(), "--net", "--mount", "--pid", "--", program]);
        nsenter
    }

    pub(crate) fn shell(&self, script: &str) -> Command {
        let mut shell = self.inside("sh");
        shell.args(["-euc", script, "sh"]);
        shell
    }

    pub(crate) fn network(&self) -> File {
        File::open(format!("/proc/{}/ns/net", self.init)).expect("open the network namespace")
    }

    /// A function that connects to a port of the loopback interface inside.
    pub(crate) fn dialer(&self, port: u16) -> impl Fn() -> Option<OwnedFd> + Send + Sync + use<> {
        let network = self.network();
        move || {
            let connect = || {
                move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).ok()?;
                TcpStream::connect(("127.0.0.1", port)).ok().map(OwnedFd::from)
            };
            std::thread::scope(|scope| scope.spawn(connect).join().ok()?)
        }
    }

    /// Starts a server in all three namespaces, with its output appended to `log`.
    pub(crate) fn serve(&self, program: &str, args: &[impl AsRef<OsStr>], log: PathBuf) -> Server {
        let output = File::options().create(true).append(true).open(&log).expect("open the server's log");
        let nsenter = self
            .inside(program)
            .args(args)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(output.try_clone().expect("share the server's log"))
            .stderr(output)
            .spawn()
            .expect("start nsenter");
        Server { nsenter, log }
    }

    pub(crate) fn listens_on_loopback(&self, port: u16) -> bool {
        const LISTEN: &str = "0A";
        let address = u32::from_ne_bytes([127, 0, 0, 1]);
        let row = format!("{address:08X}:{port:04X} 00000000:0000 {LISTEN}");
        fs::read_to_string(format!("/proc/{}/net/tcp", self.init)).is_ok_and(|table| table.contains(&row))
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        // A line rather than just the end, since a forked child of this process may share the pipe.
        if let Some(mut stdin) = self.holder.stdin.take() {
            let _ = stdin.write_all(b"\n");
        }
        if !holds_within(Duration::from_secs(30), || !matches!(self.holder.try_wait(), Ok(None))) {
            let _ = self.holder.kill();
            let _ = self.holder.wait();
        }
    }
}

/// A process inside the namespaces, killed on drop.
pub(crate) struct Server {
    /// The server's parent, which ends right after it.
    nsenter: Child,
    log: PathBuf,
}

impl Server {
    /// Panics with the server's log if it ends or takes too long.
    pub(crate) fn wait_until_ready(&mut self, mut ready: impl FnMut() -> bool) {
        let in_time = holds_within(Duration::from_secs(60), || self.has_ended() || ready());
        if !in_time || self.has_ended() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            panic!("a server did not come up; {} says:\n{log}", self.log.display());
        }
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        processes::children_of(self.nsenter.id()).next()
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        !matches!(self.nsenter.try_wait(), Ok(None))
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        if !self.has_ended()
            && let Some(pid) = self.pid().and_then(|pid| Pid::from_raw(pid as i32))
        {
            let _ = kill_process(pid, signal);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        holds_within(Duration::from_secs(30), || self.has_ended());
    }
}

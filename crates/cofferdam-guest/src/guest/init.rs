//! Init: reaps orphans, keeps one server alive, and ends a dead server's jobs before starting the next.
//!
//! It is PID 1 in a place that Cofferdam made, and a subreaper elsewhere. USR1 replaces the server.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process};

use super::system::{self, Doing};
use super::{server, tree, workspace};
use cofferdam_protocol::{GRACE_MS, Settings, exit, names};

pub const SOCKET: &str = "private/socket";

/// What every server of one init starts from. Init holds the listening ends, so that a caller who comes
/// between two servers waits for the second instead of being refused.
pub struct Post {
    pub settings: Settings,
    pub folder: PathBuf,
    pub listener: UnixListener,
    /// False where the socket is on the host, out of the sandbox's sight.
    pub socket_in_folder: bool,
    pub doorbell: Option<File>,
}

impl Post {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let settings = cofferdam_protocol::from_bytes(
            &fs::read(folder.join(names::SETTINGS)).doing("read its settings")?,
        )?;
        let listener = listen(folder)?;
        // Opened for writing too, so that it never reads as end-of-file.
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let doorbell = rustix::fs::open(folder.join(names::LINK).join(names::DOORBELL), flags, Mode::empty());
        let doorbell = doorbell.ok().map(File::from);
        Ok(Self { settings, folder: folder.into(), listener, socket_in_folder: true, doorbell })
    }
}

pub fn listen(folder: &Path) -> io::Result<UnixListener> {
    make_private(folder)?;
    let _ = fs::remove_file(folder.join(SOCKET));
    at_socket(folder, UnixListener::bind).doing("listen")
}

pub fn connect(folder: &Path) -> io::Result<UnixStream> {
    at_socket(folder, UnixStream::connect)
}

/// A socket's path may be only 108 bytes long, so one in a deep folder is reached through a descriptor.
fn at_socket<T>(folder: &Path, open: fn(PathBuf) -> io::Result<T>) -> io::Result<T> {
    if folder.as_os_str().len() + SOCKET.len() < 100 {
        return open(folder.join(SOCKET));
    }
    let folder = File::open(folder)?;
    open(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into())
}

pub fn make_private(folder: &Path) -> io::Result<()> {
    let private = folder.join(names::PRIVATE);
    fs::create_dir_all(&private).doing("make its folder")?;
    fs::set_permissions(private, fs::Permissions::from_mode(0o700)).doing("protect its folder")
}

pub fn from_folder(folder: &Path) -> io::Result<i32> {
    system::block_signals(true);
    run(Post::open(folder)?)
}

pub fn run(mut post: Post) -> io::Result<i32> {
    system::restore_default_signals();
    system::block_signals(true);
    system::forbid_tracing();
    rustix::process::set_child_subreaper(Some(getpid())).doing("become a subreaper")?;
    rustix::process::umask(Mode::from_raw_mode(0o022));
    std::env::set_current_dir("/")?;
    workspace::prepare(&post.settings);

    let expiry = post.settings.ttl_ms.map(|ttl| system::clock_us().saturating_add(ttl.saturating_mul(1_000)));
    let mut predecessor = None;
    loop {
        let began = system::clock_us();
        let server = system::fork(|| system::exit_code(server::run(&post, predecessor.take())))?;
        let (status, leaving) = watch(server, expiry);
        tree::clear_own_descendants();
        // A server that exits by itself means it; one that was killed is replaced.
        if let Some(code) = leaving.or(status.exit_status()) {
            return Ok(code);
        }
        let cause = format!("the guest was killed by signal {}", status.terminating_signal().unwrap_or(0));
        eprintln!("cofferdam-guest: {cause}");
        predecessor = Some(cause);
        // The dead server may have left a socket of its own in place of init's.
        if post.socket_in_folder && connect(&post.folder).is_err() {
            post.listener = listen(&post.folder)?;
        }
        if system::clock_us() - began < 10_000 {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

/// Waits for the server to end. Gives its status, and the code to exit with if init was told to leave.
fn watch(server: Pid, expiry: Option<u64>) -> (WaitStatus, Option<i32>) {
    let mut leaving = None;
    let mut deadline = expiry;
    loop {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if pid == server {
                return (status, leaving);
            }
        }
        // The wait's own clock stands still while the machine sleeps, so look again each minute.
        let left = deadline.map_or(u64::MAX, |at| at.saturating_sub(system::clock_us()));
        let signal = system::next_signal(Duration::from_micros(left.min(60_000_000)));
        let due = deadline.is_some_and(|at| system::clock_us() >= at);
        let asked = matches!(signal, Some(libc::SIGTERM | libc::SIGINT));
        if signal == Some(libc::SIGUSR1) || (due && leaving.is_some()) {
            let _ = kill_process(server, Signal::KILL);
            deadline = deadline.filter(|_| !due);
        } else if (asked || due) && leaving.is_none() {
            leaving = Some(if due { exit::EXPIRED } else { 0 });
            deadline = Some(system::clock_us() + (GRACE_MS + 500) * 1_000);
            let _ = kill_process(server, Signal::TERM);
        }
    }
}

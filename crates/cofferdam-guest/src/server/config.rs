//! What a server starts from, and the socket in its folder.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::system::Context;
use cofferdam_protocol::{Settings, names};

pub const SOCKET: &str = "private/socket";

/// What every server of one init starts from. Init holds the listening ends, so that a caller who comes
/// between two servers waits for the second instead of being refused.
pub struct ServerConfig {
    pub settings: Settings,
    pub folder: PathBuf,
    pub listener: UnixListener,
    /// False where the socket is on the host, out of the sandbox's sight.
    pub socket_in_folder: bool,
    pub doorbell: Option<File>,
}

impl ServerConfig {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let settings = cofferdam_protocol::from_bytes(
            &fs::read(folder.join(names::SETTINGS)).context("read its settings")?,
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
    at_socket(folder, UnixListener::bind).context("listen")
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
    fs::create_dir_all(&private).context("make its folder")?;
    fs::set_permissions(private, fs::Permissions::from_mode(0o700)).context("protect its folder")
}

//! The direct link, which needs no engine.
//!
//! The container has this machine's link folder mounted read-only. The host listens on a socket there and
//! writes its name to a FIFO beside it, and the guest dials.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use cofferdam_api::text::random_id;
use cofferdam_protocol::names::DOORBELL;
use rustix::fs::OFlags;
use tokio::net::UnixListener;

use crate::backend::{BackendContext, Stream, short_path};

pub fn is_allowed() -> bool {
    cfg!(target_os = "linux")
        && !std::env::var("COFFERDAM_LINK").is_ok_and(|link| link.eq_ignore_ascii_case("relay"))
}

pub fn folder(context: &BackendContext) -> PathBuf {
    context.folder.join("link")
}

/// The modes are wide, for engines that remap root. On both sides a private folder above keeps others out.
#[cfg(target_os = "linux")]
pub fn prepare(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    let doorbell = folder.join(DOORBELL);
    if !doorbell.exists() {
        rustix::fs::mkfifoat(rustix::fs::CWD, &doorbell, rustix::fs::Mode::empty())?;
    }
    fs::set_permissions(doorbell, Permissions::from_mode(0o666))
}

#[cfg(not(target_os = "linux"))]
pub fn prepare(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Fails at once if no guest holds the other end.
pub fn open_doorbell(folder: &Path) -> io::Result<File> {
    File::options().write(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(folder.join(DOORBELL))
}

/// A socket that the guest has been asked to dial.
pub struct Invitation {
    listener: UnixListener,
    path: PathBuf,
}

impl Invitation {
    pub fn send(folder: &Path) -> io::Result<Self> {
        let mut doorbell = open_doorbell(folder)?;
        let name = random_id();
        let listener = UnixListener::bind(short_path(&File::open(folder)?, &name))?;
        let invitation = Self { listener, path: folder.join(&name) };
        fs::set_permissions(&invitation.path, Permissions::from_mode(0o666))?;
        doorbell.write_all(format!("{name}\n").as_bytes())?;
        Ok(invitation)
    }

    pub async fn accept(&self) -> io::Result<Stream> {
        Ok(Stream::direct(self.listener.accept().await?.0))
    }
}

impl Drop for Invitation {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

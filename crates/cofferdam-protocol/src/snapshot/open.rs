//! Opening what lies in a tree, one name at a time and through no link.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Result;

pub const FOLDER: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// It may have become a FIFO since it was listed.
const FILE: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// An open file or folder. If its mode had to be widened, it is put back on drop.
pub struct Opened {
    pub file: File,
    mode: Option<Mode>,
}

impl Opened {
    /// With `opens_up`, what this process owns and may not read is made readable meanwhile.
    pub fn new(parent: BorrowedFd, name: &[u8], is_folder: bool, opens_up: bool) -> Result<Self> {
        let (flags, needed) = if is_folder { (FOLDER, Mode::RUSR | Mode::XUSR) } else { (FILE, Mode::RUSR) };
        let found = opens_up.then(|| fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)).transpose()?;
        let mode = found.map(|stat| Mode::from_raw_mode(stat.st_mode)).filter(|mode| {
            !mode.contains(needed) && fs::chmodat(parent, name, *mode | needed, AtFlags::empty()).is_ok()
        });
        Ok(Self { file: fs::openat(parent, name, flags, Mode::empty())?.into(), mode })
    }

    /// The folder that the user named, whose path may hold links.
    pub fn place(path: &std::path::Path) -> Result<Self> {
        Ok(Self {
            file: fs::open(path, FOLDER.difference(OFlags::NOFOLLOW), Mode::empty())?.into(),
            mode: None,
        })
    }
}

impl AsFd for Opened {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if let Some(mode) = self.mode {
            let _ = fs::fchmod(&self.file, mode);
        }
    }
}

/// The folder that holds a relative path, and the path's last name.
pub fn open_below<'a>(top: BorrowedFd, path: &'a [u8]) -> Result<(OwnedFd, &'a [u8])> {
    let mut names = path.split(|byte| *byte == b'/');
    let (last, top) = (names.next_back().unwrap_or_default(), rustix::io::fcntl_dupfd_cloexec(top, 0)?);
    Ok((names.try_fold(top, |folder, name| fs::openat(folder, name, FOLDER, Mode::empty()))?, last))
}

//! Deletes a tree of any depth with two descriptors. It follows no link, and enters no mount.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// How many of the deleted paths are remembered.
const NAMED: usize = 20;

/// Where a removal stopped, and what had gone by then.
#[derive(Debug)]
pub struct Stopped {
    pub path: PathBuf,
    pub error: io::Error,
    pub deleted: u64,
    /// The first few, below the root.
    pub names: Vec<PathBuf>,
}

struct Level {
    name: CString,
    stat: Stat,
    left: Vec<CString>,
}

struct Removal {
    opens_up: bool,
    /// The folders from the root down to the open one.
    levels: Vec<Level>,
    deleted: u64,
    names: Vec<PathBuf>,
}

/// Deletes the folder `root`. With `opens_up`, folders that their owner may not read or write are made so first.
pub fn remove_folder(root: &Path, opens_up: bool) -> Result<(), Stopped> {
    let mut removal = Removal { opens_up, levels: Vec::new(), deleted: 0, names: Vec::new() };
    let removed = removal.empty(root).and_then(|()| unlink(CWD, root, AtFlags::REMOVEDIR));
    removed.map_err(|error| Stopped {
        path: root.join(removal.place()).components().collect(),
        error: error.into(),
        deleted: removal.deleted,
        names: removal.names,
    })
}

impl Removal {
    fn empty(&mut self, root: &Path) -> rustix::io::Result<()> {
        let root = CString::new(root.as_os_str().as_bytes()).map_err(|_| Errno::INVAL)?;
        let mut folder = self.enter(CWD, root)?;
        while let Some(level) = self.levels.last_mut() {
            let name = match level.left.pop() {
                Some(name) => name,
                None if self.levels.len() == 1 => break,
                None => {
                    folder = self.leave(&folder)?;
                    continue;
                }
            };
            let found = fs::statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW);
            if found.is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Directory) {
                folder = self.enter(&folder, name)?;
            } else {
                unlink(&folder, &name, AtFlags::empty())?;
                self.note(&name);
            }
        }
        Ok(())
    }

    fn enter(&mut self, parent: impl AsFd, name: CString) -> rustix::io::Result<OwnedFd> {
        let stat = fs::statat(&parent, &name, AtFlags::SYMLINK_NOFOLLOW)?;
        self.levels.push(Level { name: name.clone(), stat, left: Vec::new() });
        if is_mount(&parent, &name) {
            return Err(Errno::BUSY);
        }
        if self.opens_up && stat.st_mode & 0o700 != 0o700 {
            let _ = fs::chmodat(&parent, &name, Mode::RWXU, AtFlags::empty());
        }
        let folder = fs::openat(&parent, &name, FOLDER, Mode::empty())?;
        let names = Dir::read_from(&folder)?.map(|entry| entry.map(|entry| entry.file_name().to_owned()));
        let mut left = names.collect::<Result<Vec<_>, _>>()?;
        left.retain(|name| !matches!(name.to_bytes(), b"." | b".."));
        left.sort_by(|one, other| other.cmp(one));
        self.levels.pop();
        self.levels.push(Level { name, stat, left });
        Ok(folder)
    }

    /// Goes up from a folder that is empty now, and deletes it.
    fn leave(&mut self, folder: &OwnedFd) -> rustix::io::Result<OwnedFd> {
        let parent = fs::openat(folder, c"..", FOLDER, Mode::empty())?;
        let ([.., above, emptied], found) = (&self.levels[..], fs::fstat(&parent)?) else {
            return Ok(parent);
        };
        // If it has been moved meanwhile, its parent is outside the tree.
        if (found.st_dev, found.st_ino) != (above.stat.st_dev, above.stat.st_ino) {
            return Err(Errno::STALE);
        }
        let name = emptied.name.clone();
        unlink(&parent, &name, AtFlags::REMOVEDIR)?;
        self.levels.pop();
        self.note(&name);
        Ok(parent)
    }

    fn note(&mut self, name: &CStr) {
        self.deleted += 1;
        if self.names.len() < NAMED {
            self.names.push(self.place().join(OsStr::from_bytes(name.to_bytes())));
        }
    }

    fn place(&self) -> PathBuf {
        self.levels.iter().skip(1).map(|level| OsStr::from_bytes(level.name.to_bytes())).collect()
    }
}

/// What someone else has deleted meanwhile is as good as deleted.
fn unlink(folder: impl AsFd, name: impl rustix::path::Arg, flags: AtFlags) -> rustix::io::Result<()> {
    fs::unlinkat(folder, name, flags).or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error) })
}

#[cfg(target_os = "linux")]
fn is_mount(parent: impl AsFd, name: &CStr) -> bool {
    fs::statx(parent, name, AtFlags::SYMLINK_NOFOLLOW, fs::StatxFlags::empty())
        .is_ok_and(|found| found.stx_attributes.contains(fs::StatxAttributes::MOUNT_ROOT))
}

#[cfg(not(target_os = "linux"))]
fn is_mount(_: impl AsFd, _: &CStr) -> bool {
    false
}

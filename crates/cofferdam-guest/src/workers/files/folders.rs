//! Making folders so that a call that fails can take them back, and putting changes of names on the disk.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use cofferdam_protocol::Failure;

/// Folders that were made, outermost first. They are deleted again unless they are kept.
#[must_use]
pub struct NewFolders(Vec<PathBuf>);

impl NewFolders {
    /// Makes `folder`, and what is missing above it.
    pub fn make(folder: &Path) -> io::Result<Self> {
        let mut made = Self(Vec::new());
        for missing in survey(folder)?.1.into_iter().rev() {
            match fs::create_dir(missing) {
                Ok(()) => made.0.push(missing.into()),
                Err(_) if missing.is_dir() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(made)
    }

    pub fn above(path: &Path) -> io::Result<Self> {
        Self::make(path.parent().unwrap_or(path)).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => Errno::NOTDIR.into(),
            _ => error,
        })
    }

    /// Gives those whose names have yet to be synced.
    pub fn keep(mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.0)
    }
}

impl Drop for NewFolders {
    fn drop(&mut self) {
        for folder in self.0.iter().rev() {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// The nearest folder that exists, and those that are missing below it, innermost first.
pub fn survey(folder: &Path) -> io::Result<(&Path, Vec<&Path>)> {
    let missing: Vec<&Path> = folder.ancestors().take_while(|path| !path.is_dir()).collect();
    // Making `new` for the sake of `new/../old` would change what the rest of the path leads to.
    if missing.iter().any(|path| path.file_name().is_none()) {
        return Err(Errno::NOENT.into());
    }
    Ok((folder.ancestors().nth(missing.len()).unwrap_or(folder), missing))
}

/// Puts the folders that hold these paths on the disk, each once.
pub fn sync_names(paths: impl IntoIterator<Item = PathBuf>) -> io::Result<()> {
    let folders: std::collections::BTreeSet<PathBuf> =
        paths.into_iter().filter_map(|path| path.parent().map(PathBuf::from)).collect();
    // A user may be allowed to write a folder and not to open it.
    folders.iter().filter_map(|folder| File::open(folder).ok()).try_for_each(|folder| sync(&folder))
}

pub fn unsynced(path: &Path, error: io::Error) -> Failure {
    Failure::file("sync", path, error).after("changing it")
}

/// Some file systems have no disk to wait for.
pub fn sync(file: &File) -> io::Result<()> {
    file.sync_all().or_else(|error| match error.raw_os_error() {
        Some(libc::EINVAL | libc::EROFS | libc::ENOTSUP) => Ok(()),
        _ => Err(error),
    })
}

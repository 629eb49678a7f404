//! Whole-file writes. The content is staged, and the file is not touched until all of it is there.
//!
//! It is then renamed into place, with the old file's owner, mode and attributes. Where that would change
//! the file's identity or cannot be done, space is reserved and the file is overwritten in place.
//! Either way it is on the disk before the call ends.

use std::fs::{self, File, Metadata};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, FallocateFlags, MemfdFlags, Mode, XattrFlags};
use rustix::io::Errno;

use super::folders::{self, NewFolders, sync, sync_names, unsynced};
use super::reading::require_regular;
use crate::system;
use cofferdam_protocol::transfer::write_through;
use cofferdam_protocol::{Entry, Failure, Reason, Summary};

pub struct Staged {
    /// As the caller named it, and with its links followed.
    named: PathBuf,
    target: PathBuf,
    content: File,
    place: Place,
    length: u64,
    /// A tree is synced once, at its end.
    is_in_tree: bool,
}

enum Place {
    /// In the target's folder, or the nearest above it that exists, with no name, so that a killed writer leaves nothing.
    Nameless,
    /// There too, on a file system that has no nameless files.
    Named(TempPath),
    /// The folder is not writable.
    Elsewhere,
}

/// A temporary name, deleted unless it has been renamed.
pub struct TempPath(pub PathBuf);

impl TempPath {
    pub fn inside(folder: &Path) -> Self {
        Self(folder.join(format!(".cofferdam-{:016x}", system::random())))
    }

    pub fn beside(target: &Path) -> Self {
        Self::inside(target.parent().unwrap_or(target))
    }
}

impl Drop for TempPath {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Follows links in the last name, also one that leads to no file yet. Gives what is there.
pub fn follow(path: &Path) -> io::Result<(PathBuf, Option<Metadata>)> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        match fs::symlink_metadata(&path) {
            Ok(link) if link.is_symlink() => path = path.with_file_name(path.read_link()?),
            Ok(metadata) => return Ok((path, Some(metadata))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((path, None)),
            Err(error) => return Err(error),
        }
    }
    Err(Errno::LOOP.into())
}

fn nameless_in(folder: &Path, mode: u32) -> io::Result<File> {
    File::options().read(true).write(true).custom_flags(libc::O_TMPFILE).mode(mode).open(folder)
}

impl Staged {
    pub fn begin(path: &Path) -> Result<Self, Failure> {
        let failed = |error| Failure::file("write", path, error);
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            let message = format!("{} ends in a slash, so it names a folder", path.display());
            return Err(Failure::new(Reason::IsDirectory, message).hint("Add a file's name to it."));
        }
        // The kernel follows links that only it can, such as /dev/stdout.
        if let Ok(metadata) = path.metadata() {
            require_regular(path, &metadata)?;
        }
        let (target, existing) = follow(path).map_err(failed)?;
        if existing.is_some() {
            // A rename needs only the folder's permission, and must not get around the file's.
            rustix::fs::accessat(CWD, &target, Access::WRITE_OK, AtFlags::EACCESS)
                .map_err(|error| failed(error.into()))?;
        } else if target.file_name().is_none() {
            return Err(failed(Errno::NOENT.into()));
        }
        let (folder, _) = folders::survey(target.parent().unwrap_or(&target)).map_err(failed)?;
        let (content, place) = Self::stage(folder, existing.is_some()).map_err(failed)?;
        Ok(Self { named: path.into(), target, content, place, length: 0, is_in_tree: false })
    }

    pub fn in_tree(path: &Path) -> Result<Self, Failure> {
        Ok(Self { is_in_tree: true, ..Self::begin(path)? })
    }

    fn stage(folder: &Path, exists: bool) -> io::Result<(File, Place)> {
        let mode = if exists { 0o600 } else { 0o666 };
        let beside = nameless_in(folder, mode).map(|file| (file, Place::Nameless)).or_else(|_| {
            let scratch = TempPath::inside(folder);
            Ok((
                File::options().read(true).write(true).create_new(true).mode(mode).open(&scratch.0)?,
                Place::Named(scratch),
            ))
        });
        match beside {
            Err::<_, io::Error>(error) if exists && error.kind() != io::ErrorKind::StorageFull => {
                let in_memory = |_| rustix::fs::memfd_create("staged", MemfdFlags::CLOEXEC).map(File::from);
                Ok((nameless_in(Path::new("/tmp"), mode).or_else(in_memory)?, Place::Elsewhere))
            }
            staged => staged,
        }
    }

    pub fn write(&mut self, data: &[u8]) -> Result<(), Failure> {
        let before = self.length;
        self.length += data.len() as u64;
        write_through(&self.content, data, before).map_err(|error| Failure::file("write", &self.named, error))
    }

    /// Syncs a large content ahead of the commit, for which other calls have to wait.
    pub fn flush(&self) -> Result<(), Failure> {
        let flushed = if self.length > 1 << 20 { sync(&self.content) } else { Ok(()) };
        flushed.map_err(|error| Failure::file("write", &self.named, error))
    }

    pub fn set_mode(&self, mode: u32) -> Result<(), Failure> {
        rustix::fs::fchmod(&self.content, Mode::from_raw_mode(mode & 0o777))
            .map_err(|error| Failure::file("write", &self.named, error))
    }

    /// With `like`, the file gets that entry's mode and time.
    pub fn commit(mut self, like: Option<&Entry>) -> Result<Summary, Failure> {
        let named = self.named.clone();
        let failed = |error| Failure::file("write", &named, error);
        let parents = NewFolders::above(&self.target).map_err(failed)?;
        let old = fs::symlink_metadata(&self.target).ok();
        let in_place = match (self.rename_into_place(old.as_ref(), like), &old) {
            (Ok(true), _) => false,
            // Someone else's file, one mounted by itself, or one in a sticky folder.
            (Err(error), Some(_)) if !is_refused(&error) => return Err(failed(error)),
            (_, Some(_)) => {
                let file = self.reserve().map_err(failed)?;
                self.overwrite(file, like)
                    .map_err(|error| failed(error).after("overwriting a part of it"))?;
                true
            }
            (result, None) => return Err(failed(result.err().unwrap_or(Errno::NOENT.into()))),
        };
        let names = parents.keep().into_iter().chain([self.target]);
        if !self.is_in_tree && !in_place {
            sync_names(names).map_err(|error| unsynced(&named, error))?;
        }
        Ok(Summary {
            bytes: self.length,
            size_before: old.map(|old| old.len()),
            in_place,
            ..Summary::default()
        })
    }

    /// False if a rename would part the file from its other names, or the content is on another file system.
    fn rename_into_place(&self, old: Option<&Metadata>, like: Option<&Entry>) -> io::Result<bool> {
        if matches!(self.place, Place::Elsewhere) || old.is_some_and(|old| old.nlink() > 1) {
            return Ok(false);
        }
        if let Some(old) = old {
            std::os::unix::fs::fchown(&self.content, Some(old.uid()), Some(old.gid()))?;
            copy_attributes(&self.target, &self.content);
            rustix::fs::fchmod(&self.content, Mode::from_raw_mode(old.mode()))?;
        }
        like.map(|entry| make_like(&self.content, entry)).transpose()?;
        self.sync(&self.content)?;
        if let Place::Named(scratch) = &self.place {
            return fs::rename(&scratch.0, &self.target).map(|()| true);
        }
        let content = format!("/proc/self/fd/{}", self.content.as_raw_fd());
        let link = |name: &Path| rustix::fs::linkat(CWD, &content, CWD, name, AtFlags::SYMLINK_FOLLOW);
        if old.is_none() && link(&self.target).is_ok() {
            return Ok(true);
        }
        let scratch = TempPath::beside(&self.target);
        link(&scratch.0)?;
        fs::rename(&scratch.0, &self.target).map(|()| true)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        if self.is_in_tree { Ok(()) } else { sync(file) }
    }

    /// Opens the target, with room for the new content.
    fn reserve(&mut self) -> io::Result<File> {
        let file = File::options().write(true).open(&self.target)?;
        match rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, self.length.max(1)) {
            Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => Err(error.into()),
            _ => self.content.rewind().map(|()| file),
        }
    }

    fn overwrite(&mut self, mut file: File, like: Option<&Entry>) -> io::Result<()> {
        system::uninterrupted(|| {
            io::copy(&mut self.content, &mut file)?;
            file.set_len(self.length)?;
            // Only its owner may change its mode and time.
            let _ = like.map(|entry| make_like(&file, entry));
            self.sync(&file)
        })
    }
}

fn is_refused(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EPERM | libc::EACCES | libc::EINVAL | libc::EBUSY | libc::EXDEV)
    )
}

pub fn make_like(file: &File, entry: &Entry) -> io::Result<()> {
    rustix::fs::fchmod(file, Mode::from_raw_mode(entry.mode & 0o1777))?;
    Ok(rustix::fs::futimens(file, &entry.times())?)
}

/// Access lists are among them. Those that this user may not set are left out.
fn copy_attributes(from: &Path, to: &File) {
    let mut names = [0; 4096];
    let length = rustix::fs::listxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let mut value = vec![0; 64 << 10];
        if let Ok(length) = rustix::fs::getxattr(from, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(to, name, &value[..length], XattrFlags::empty());
        }
    }
}

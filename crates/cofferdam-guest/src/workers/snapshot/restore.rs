//! Makes the changes that the host sends. If it is cut short, the host compares again and sends what is left.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cofferdam_protocol::Failure;
use cofferdam_protocol::removal::remove_folder;
use cofferdam_protocol::snapshot::{Body, FOLDER, Message, Node, Place, open_below};
use cofferdam_protocol::transfer::Receiver;
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;

use super::mounts;
use crate::system::User;

/// What replaces a name is made under this one. A worker that is killed leaves it, and the next one deletes it.
const SCRATCH: &[u8] = b".cofferdam-restoring";
/// Past so many, one sync of the file system costs less than one for each.
const SINGLE_SYNCS: u32 = 16;
const SET_ID: u32 = 0o6000;

#[derive(Clone, Copy)]
pub struct Options {
    pub adopts: bool,
    pub syncs: bool,
}

pub fn run(
    places: &[Place],
    user: &User,
    folder: &Path,
    options: Options,
    input: &mut Receiver<File>,
) -> Result<(), Failure> {
    loop {
        let node = match input.message()?.0 {
            Message::Begin(node) => node,
            Message::End => return Ok(()),
            other => return Err(other.unexpected()),
        };
        let place = places.iter().find(|place| place.name.as_bytes() == *node.name);
        let place = Path::new(&place.ok_or_else(|| Message::End.unexpected())?.path);
        let failed = |error| Failure::file("restore", place, error);
        let top = File::open(place).map_err(failed)?;
        let left_out = mounts::left_out(place, folder).into_iter().map(|path| place.join(path)).collect();
        let mut restore = Restore { input, user, options, top: top.as_fd(), left_out, written: 0 };
        restore.fill(&top, place, &node)?;
        if options.syncs && restore.written > SINGLE_SYNCS {
            fs::syncfs(&top).map_err(|error| failed(error.into()))?;
        }
    }
}

struct Restore<'a> {
    input: &'a mut Receiver<File>,
    user: &'a User,
    options: Options,
    top: BorrowedFd<'a>,
    left_out: Vec<PathBuf>,
    written: u32,
}

impl Restore<'_> {
    /// `path` is never opened.
    fn fill(&mut self, folder: &File, path: &Path, node: &Node) -> Result<(), Failure> {
        open_up(folder.as_fd(), b".");
        loop {
            match self.input.message()?.0 {
                Message::Remove(name) => {
                    let path = path.join(OsStr::from_bytes(&name));
                    if !self.left_out.iter().any(|kept| kept.starts_with(&path)) {
                        remove(folder.as_fd(), &name)
                            .map_err(|error| Failure::file("remove", &path, error))?;
                    }
                }
                Message::Begin(node) => {
                    self.put(folder.as_fd(), &path.join(OsStr::from_bytes(&node.name)), &node)?
                }
                Message::End => {
                    return self.finish(folder, node).map_err(|error| Failure::file("restore", path, error));
                }
                other => return Err(other.unexpected()),
            }
        }
    }

    fn put(&mut self, folder: BorrowedFd, path: &Path, node: &Node) -> Result<(), Failure> {
        let (name, failed) = (&node.name[..], |error: Errno| Failure::file("restore", path, error));
        if self.left_out.iter().any(|kept| kept == path) {
            return self.pass_over();
        }
        match (&node.body, &node.same_as) {
            (Body::Folder(_), _) => return self.fill(&enter(folder, name).map_err(failed)?, path, node),
            (Body::File { size, .. }, None) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let create = |name: &[u8]| fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR);
                let (file, made) = make(folder, name, create).map_err(failed)?;
                let written = self.write(&file.into(), path, *size, node);
                written.inspect_err(|_| drop(remove(folder, made)))?;
                return place(folder, made, name).map_err(failed);
            }
            (Body::File { .. }, Some(first)) => {
                let (above, first) = open_below(self.top, first).map_err(failed)?;
                let link = |name: &[u8]| fs::linkat(&above, first, folder, name, AtFlags::empty());
                let ((), made) = make(folder, name, link).map_err(failed)?;
                place(folder, made, name).map_err(failed)?;
                // A rename does nothing where both names are one file's already.
                let _ = fs::unlinkat(folder, SCRATCH, AtFlags::empty());
            }
            (Body::Link(target), _) => {
                let ((), made) =
                    make(folder, name, |name| fs::symlinkat(&target[..], folder, name)).map_err(failed)?;
                let (uid, gid) = self.owner(node);
                let _ = fs::chownat(folder, made, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW);
                let _ = fs::utimensat(folder, made, &times(node), AtFlags::SYMLINK_NOFOLLOW);
                place(folder, made, name).map_err(failed)?;
            }
            (Body::Fifo, _) => {
                let create = |name: &[u8]| fs::mknodat(folder, name, FileType::Fifo, Mode::RUSR, 0);
                let ((), made) = make(folder, name, create).map_err(failed)?;
                let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW;
                let fifo = fs::openat(folder, made, flags, Mode::empty()).map_err(failed)?;
                self.describe(fifo.as_fd(), node).and_then(|()| place(folder, made, name)).map_err(failed)?;
            }
        }
        self.pass_over()
    }

    /// Reads up to the `End` of the node that has begun.
    fn pass_over(&mut self) -> Result<(), Failure> {
        loop {
            match self.input.message()?.0 {
                Message::Begin(_) => self.pass_over()?,
                Message::End => return Ok(()),
                _ => {}
            }
        }
    }

    fn write(&mut self, file: &File, path: &Path, size: u64, node: &Node) -> Result<(), Failure> {
        let (failed, mut end) = (|error| Failure::file("restore", path, error), 0);
        loop {
            match self.input.message()? {
                (Message::Data { offset }, data) => {
                    file.write_all_at(&data, offset).map_err(failed)?;
                    end = offset.saturating_add(data.len() as u64);
                }
                (Message::End, _) if end == size => return self.finish(file, node).map_err(failed),
                (Message::End, _) => {
                    return file.set_len(size).and_then(|()| self.finish(file, node)).map_err(failed);
                }
                (other, _) => return Err(other.unexpected()),
            }
        }
    }

    fn finish(&mut self, file: &File, node: &Node) -> io::Result<()> {
        self.describe(file.as_fd(), node)?;
        self.written = self.written.saturating_add(1);
        if self.options.syncs && self.written <= SINGLE_SYNCS {
            crate::workers::files::sync(file)
        } else {
            Ok(())
        }
    }

    fn owner(&self, node: &Node) -> (Uid, Gid) {
        let own = |id: Option<u32>| id.filter(|id| !self.options.adopts && *id != u32::MAX);
        (
            Uid::from_raw(own(node.uid).unwrap_or(self.user.uid)),
            Gid::from_raw(own(node.gid).unwrap_or(self.user.gid)),
        )
    }

    /// Gives it its owner, mode and time. An owner that does not exist here, or is not ours to give, is passed over.
    fn describe(&self, file: BorrowedFd, node: &Node) -> rustix::io::Result<()> {
        let ((uid, gid), own_group) = (self.owner(node), rustix::process::getegid());
        let is_owned = fs::fchown(file, Some(uid), Some(gid)).is_ok();
        let set_mode = |mode| fs::fchmod(file, Mode::from_raw_mode(mode));
        let mut has_mode = false;
        if node.mode & SET_ID != 0 && is_owned && !self.options.adopts {
            // The kernel drops the set-group-id bit unless the group is the caller's.
            let _ = rustix::thread::set_thread_res_gid(own_group, gid, own_group);
            has_mode = set_mode(node.mode).is_ok();
            let _ = rustix::thread::set_thread_res_gid(own_group, own_group, own_group);
        }
        let mode = if has_mode { Ok(()) } else { set_mode(node.mode & !SET_ID) };
        match mode.and_then(|()| fs::futimens(file, &times(node))) {
            // A folder of someone else's, that this user may write in.
            Err(Errno::PERM) if node.body.folder().is_some() => Ok(()),
            described => described,
        }
    }
}

fn times(node: &Node) -> Timestamps {
    let modified = Timespec { tv_sec: node.modified.0, tv_nsec: node.modified.1.min(999_999_999).into() };
    Timestamps { last_access: modified, last_modification: modified }
}

/// Lets an owner who is not root into a folder. Its mode is set again afterwards.
fn open_up(parent: BorrowedFd, name: &[u8]) {
    if !rustix::process::geteuid().is_root()
        && let Ok(stat) = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)
        && stat.st_mode & 0o700 != 0o700
    {
        let _ = fs::chmodat(parent, name, Mode::from_raw_mode(stat.st_mode) | Mode::RWXU, AtFlags::empty());
    }
}

fn enter(parent: BorrowedFd, name: &[u8]) -> rustix::io::Result<File> {
    let found = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW);
    if !found.is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Directory) {
        let _ = fs::unlinkat(parent, name, AtFlags::empty());
        fs::mkdirat(parent, name, Mode::RWXU)?;
    }
    open_up(parent, name);
    fs::openat(parent, name, FOLDER, Mode::empty()).map(File::from)
}

/// Makes something under its name or, if that is taken, under the scratch name. Gives the name too.
fn make<'a, T>(
    folder: BorrowedFd,
    name: &'a [u8],
    create: impl Fn(&[u8]) -> rustix::io::Result<T>,
) -> rustix::io::Result<(T, &'a [u8])> {
    match create(name) {
        Err(Errno::EXIST) => {
            let _ = fs::unlinkat(folder, SCRATCH, AtFlags::empty());
            Ok((create(SCRATCH)?, SCRATCH))
        }
        made => Ok((made?, name)),
    }
}

fn place(folder: BorrowedFd, made: &[u8], name: &[u8]) -> rustix::io::Result<()> {
    if made == name { Ok(()) } else { fs::renameat(folder, made, folder, name) }
}

fn remove(folder: BorrowedFd, name: &[u8]) -> io::Result<()> {
    match fs::unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => {
            rustix::process::fchdir(folder)?;
            let opens_up = !rustix::process::geteuid().is_root();
            remove_folder(Path::new(OsStr::from_bytes(name)), opens_up).map_err(|stopped| stopped.error)
        }
        Err(Errno::NOENT) => Ok(()),
        removed => Ok(removed?),
    }
}

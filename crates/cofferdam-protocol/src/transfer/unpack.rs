//! Writes a downloaded tree, which may be hostile.
//!
//! Every entry is one plain name, made relative to its open folder, and no link is ever followed: one that
//! is in the way is replaced. Set-id bits and owners are not taken over.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use super::{MAX_DEPTH, Receiver, names_a_descriptor, sync_tree, unexpected, write_through};
use crate::{Entry, Failure, Kind, Piece, Reason, Summary};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// On which side a file call failed.
pub enum Fault {
    Sandbox(Failure),
    Here(Failure),
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Sandbox(failure)
    }
}

impl Fault {
    /// A stream that ends early is never the cause, only a sign of it.
    pub fn is_secondary(&self) -> bool {
        let (Self::Sandbox(failure) | Self::Here(failure)) = self;
        failure.reason == Some(Reason::CutShort)
    }
}

/// What the source is called inside a destination that is a folder. `DIR/.` and `~` have no name: their content is merged.
pub fn root_name(source: &Path) -> Option<Vec<u8>> {
    let text = source.as_os_str().as_bytes();
    let last = text.split(|byte| *byte == b'/').rfind(|name| !name.is_empty())?;
    let is_home = last == b"~" && text.starts_with(b"~") && source.components().count() == 1;
    (last != b"." && last != b".." && !is_home).then(|| last.to_vec())
}

/// `has_begun` is set once a failure would leave something behind.
pub fn unpack(
    receiver: &mut Receiver<impl Read>,
    destination: &Path,
    name: Option<Vec<u8>>,
    has_begun: &AtomicBool,
) -> Result<Summary, Fault> {
    let root = receiver.receive_entry()?.ok_or_else(|| unexpected(Piece::EndOfFolder))?;
    let path = place(destination, name, root.kind).map_err(Fault::Here)?;
    let (parent, name) = match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => (Path::new(".").join(parent), name),
        _ => (path.clone(), OsStr::new(".")),
    };
    // A single file in a folder that exists appears whole or not at all.
    has_begun.store(root.kind == Kind::Folder || !parent.is_dir(), Ordering::Relaxed);
    let opened =
        std::fs::create_dir_all(&parent).and_then(|()| Ok(fs::open(&parent, FOLDER, Mode::empty())?));
    let mut unpacker = Unpacker { receiver, summary: Summary::default() };
    unpacker.write(&opened.map_err(|error| failed(&parent, error))?, name, &path, &root, 0)?;
    has_begun.store(true, Ordering::Relaxed);
    sync_tree(&parent.join(name)).map_err(|error| failed(&path, error))?;
    match unpacker.receiver.receive()?.0 {
        Piece::Done(sent) => Ok(Summary { skipped: sent.skipped, ..unpacker.summary }),
        other => Err(unexpected(other).into()),
    }
}

/// Where the root goes.
fn place(destination: &Path, name: Option<Vec<u8>>, kind: Kind) -> Result<PathBuf, Failure> {
    let mut path: PathBuf = destination.components().collect();
    // A link of the caller's own may be from an earlier download. One of the system's, as /tmp on macOS, is not.
    if let Some(link) = path.symlink_metadata().ok().filter(|link| link.is_symlink() && path.is_dir()) {
        if link.uid() == rustix::process::geteuid().as_raw() {
            let message = format!("{} is a symbolic link, and a download follows none", path.display());
            return Err(Failure::new(Reason::InvalidArgument, message)
                .hint("Name the folder that it leads to, or delete it."));
        }
        path = path.canonicalize().map_err(|error| Failure::file("write", destination, error))?;
    }
    if names_a_descriptor(&path) {
        return Err(Failure::not_regular(&path).hint("For a stream, use `cofferdam read`."));
    }
    let goes_inside =
        path.is_dir() || (destination.as_os_str().as_bytes().ends_with(b"/") && kind != Kind::Folder);
    path.extend(name.as_deref().filter(|_| goes_inside).map(OsStr::from_bytes));
    if kind == Kind::Folder && path.symlink_metadata().is_ok_and(|there| there.is_file()) {
        return Err(Failure::file("write", &path, Errno::EXIST));
    }
    Ok(path)
}

fn failed(path: &Path, error: impl Into<io::Error>) -> Fault {
    Fault::Here(Failure::file("write", path, error))
}

struct Unpacker<'a, R> {
    receiver: &'a mut Receiver<R>,
    summary: Summary,
}

/// A temporary name in a folder, deleted unless it has been renamed.
struct Scratch<'a>(&'a OwnedFd, Option<String>);

impl Scratch<'_> {
    fn make<T>(&mut self, make: impl FnOnce(&str) -> rustix::io::Result<T>) -> rustix::io::Result<T> {
        make(self.1.insert(format!(".cofferdam-{:016x}", fastrand::u64(..))))
    }

    fn rename_to(mut self, name: &OsStr) -> rustix::io::Result<()> {
        fs::renameat(self.0, self.1.as_deref().unwrap_or_default(), self.0, name).map(|()| self.1 = None)
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.1 {
            let _ = fs::unlinkat(self.0, name, AtFlags::empty());
        }
    }
}

impl<R: Read> Unpacker<'_, R> {
    /// `path` is only for messages.
    fn write(
        &mut self,
        folder: &OwnedFd,
        name: &OsStr,
        path: &Path,
        entry: &Entry,
        depth: usize,
    ) -> Result<(), Fault> {
        let failed = |error: Errno| failed(path, error);
        let finish = |file| {
            fs::fchmod(file, Mode::from_bits_truncate((entry.mode & 0o777) as _))
                .and_then(|()| fs::futimens(file, &entry.times()))
        };
        // Such as /dev/null, or /dev/stdout, which is a link to one.
        let flags = if depth == 0 { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
        let present = fs::statat(folder, name, flags).map(|stat| FileType::from_raw_mode(stat.st_mode));
        if present.is_ok_and(|kind| {
            !matches!(kind, FileType::RegularFile | FileType::Directory | FileType::Symlink)
        }) {
            return Err(Fault::Here(Failure::not_regular(path).hint("For a stream, use `cofferdam read`.")));
        }
        let mut scratch = Scratch(folder, None);
        match (entry.kind, &entry.target) {
            (Kind::File, _) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(
                    scratch
                        .make(|name| fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR))
                        .map_err(failed)?,
                );
                let (mut written, mut length) = (Ok(()), 0);
                let received = self.receiver.receive_content(|data| {
                    written = write_through(&file, data, length)
                        .map_err(|error| Failure::file("write", path, error));
                    length += data.len() as u64;
                    written.clone()
                });
                written.map_err(Fault::Here)?;
                self.summary.bytes += received?.length;
                let file = OwnedFd::from(file);
                finish(&file).and_then(|()| scratch.rename_to(name)).map_err(failed)?;
                self.summary.files += 1;
            }
            (Kind::Link, Some(target)) => {
                scratch
                    .make(|name| fs::symlinkat(OsStr::from_bytes(target), folder, name))
                    .and_then(|()| scratch.rename_to(name))
                    .map_err(failed)?;
                let _ = fs::utimensat(folder, name, &entry.times(), AtFlags::SYMLINK_NOFOLLOW);
                self.summary.links += 1;
            }
            (Kind::Folder, _) if depth < MAX_DEPTH => {
                let (inner, is_new) = open_folder(folder, name).map_err(failed)?;
                while let Some(child) = self.receiver.receive_entry()? {
                    let name = OsStr::from_bytes(&child.name);
                    self.write(&inner, name, &path.join(name), &child, depth + 1)?;
                }
                // Last, since its mode may forbid writing. A folder that was there stays as its owner has it.
                if is_new {
                    finish(&inner).map_err(failed)?;
                }
                self.summary.folders += 1;
            }
            _ => return Err(unexpected(Piece::EndOfFolder).into()),
        }
        Ok(())
    }
}

/// Also says whether it made the folder.
fn open_folder(parent: &OwnedFd, name: &OsStr) -> rustix::io::Result<(OwnedFd, bool)> {
    let kind =
        fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).map(|stat| FileType::from_raw_mode(stat.st_mode));
    if kind == Ok(FileType::Symlink) {
        fs::unlinkat(parent, name, AtFlags::empty())?;
    }
    let is_new = kind != Ok(FileType::Directory);
    if is_new {
        fs::mkdirat(parent, name, Mode::RWXU)?;
    }
    Ok((fs::openat(parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?, is_new))
}

#[cfg(test)]
mod tests {
    use crate::encode;
    use crate::transfer::Tally;

    use super::*;

    /// Streams that no honest guest sends, each unpacked over what the ones before have left.
    #[test]
    fn no_stream_leads_a_write_outside() {
        let top = tempfile::tempdir().unwrap();
        let (outside, destination) = (top.path().join("outside"), top.path().join("a/destination"));
        std::fs::create_dir(&outside).unwrap();
        std::fs::create_dir(top.path().join("a")).unwrap();
        std::fs::write(outside.join("x"), "untouched").unwrap();
        let names = [
            "x",
            "y",
            "x",
            "y",
            "x",
            "y",
            "x",
            "y",
            "..",
            ".",
            "",
            "x/x",
            "../../outside/x",
            outside.to_str().unwrap(),
        ];
        let mut written = 0;
        for seed in 0..1_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut stream = Vec::new();
            for _ in 0..10 {
                let kind = random.choice([Kind::File, Kind::Folder, Kind::Folder, Kind::Link]).unwrap();
                let target =
                    random.choice([outside.clone(), outside.join("x"), outside.join("new")]).unwrap();
                let (name, target) = (
                    random.choice(names).unwrap().as_bytes().to_vec().into(),
                    Some(target.as_os_str().as_bytes().to_vec().into()),
                );
                stream.extend(encode(
                    &Piece::Entry(Entry {
                        name,
                        kind,
                        size: 0,
                        mode: 0o6777,
                        uid: 0,
                        gid: 0,
                        modified: (0, 0),
                        target,
                    }),
                    &[],
                ));
                stream.extend(
                    (kind == Kind::File).then(|| encode(&Tally::default().end(), &[])).into_iter().flatten(),
                );
                stream.extend(
                    (random.u8(..4) == 0).then(|| encode(&Piece::EndOfFolder, &[])).into_iter().flatten(),
                );
            }
            let name = random.bool().then(|| b"x".to_vec());
            assert!(
                unpack(&mut Receiver::new(&stream[..]), &destination, name, &false.into()).is_err(),
                "it has no end marker"
            );
            written += usize::from(
                destination.join("x").symlink_metadata().is_ok_and(|found| found.mode() & 0o6000 == 0),
            );
            assert_eq!(
                (outside.read_dir().unwrap().count(), std::fs::read(outside.join("x")).unwrap()),
                (1, b"untouched".to_vec())
            );
            if seed % 8 == 0 {
                let _ = std::fs::remove_dir_all(&destination).or_else(|_| std::fs::remove_file(&destination));
            }
        }
        assert!(written > 200, "{written}");
    }
}

//! Writes an uploaded tree. Each file is written whole, as by a single write, and links that are there are
//! followed, as they would be by the user's own commands.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD};

use super::call::{Input, WriteLock, count};
use super::folders::{NewFolders, unsynced};
use super::writing::{Staged, make_like};
use cofferdam_protocol::transfer::{MAX_DEPTH, sync_tree, unexpected};
use cofferdam_protocol::{Entry, Failure, Kind, Piece, Summary};

pub fn unpack(
    destination: &str,
    name: Option<&[u8]>,
    lock: &WriteLock,
    input: &mut Input,
) -> Result<Summary, Failure> {
    let root = input.receive_entry()?.ok_or_else(|| unexpected(Piece::EndOfFolder))?;
    let mut path: PathBuf = Path::new(destination).components().collect();
    let goes_inside = path.is_dir() || (destination.ends_with('/') && root.kind != Kind::Folder);
    path.extend(name.filter(|_| goes_inside).map(OsStr::from_bytes));
    let parents = NewFolders::above(&path).map_err(|error| Failure::file("write", &path, error))?;
    let mut unpacker = Unpacker { lock, input, summary: Summary::default() };
    match (unpacker.write(&path, &root, 0), unpacker.summary) {
        (Ok(()), summary) => {
            parents.keep();
            sync_tree(&path).map(|()| summary).map_err(|error| unsynced(&path, error))
        }
        (Err(failure), Summary { files: 0, links: 0, folders: 0, .. }) => Err(failure),
        (Err(failure), Summary { files: 0, links, folders, .. }) => {
            Err(failure.after(count(links + folders, "path")))
        }
        (Err(failure), done) => Err(failure.after(count(done.files, "file"))),
    }
}

struct Unpacker<'a> {
    lock: &'a WriteLock,
    input: &'a mut Input,
    summary: Summary,
}

impl Unpacker<'_> {
    fn write(&mut self, path: &Path, entry: &Entry, depth: usize) -> Result<(), Failure> {
        let failed = |error| Failure::file("write", path, error);
        match (entry.kind, &entry.target) {
            (Kind::File, _) => {
                let mut staged = Staged::in_tree(path)?;
                self.summary.bytes += self.input.receive_content(|data| staged.write(data))?.length;
                self.summary.in_place |= self.lock.hold(|| staged.commit(Some(entry)))?.in_place;
                self.summary.files += 1;
            }
            (Kind::Link, Some(target)) => {
                let link = || std::os::unix::fs::symlink(OsStr::from_bytes(target), path);
                link()
                    .or_else(|error| {
                        if path.symlink_metadata().is_ok() {
                            fs::remove_file(path).and_then(|()| link())
                        } else {
                            Err(error)
                        }
                    })
                    .map_err(failed)?;
                let _ = rustix::fs::utimensat(CWD, path, &entry.times(), AtFlags::SYMLINK_NOFOLLOW);
                self.summary.links += 1;
            }
            (Kind::Folder, _) if depth < MAX_DEPTH => {
                let is_new = !path.is_dir();
                let made = NewFolders::make(path).map_err(failed)?;
                while let Some(child) = self.input.receive_entry()? {
                    self.write(&path.join(OsStr::from_bytes(&child.name)), &child, depth + 1)?;
                }
                // Last, since its mode may forbid writing. A folder that was there stays as its owner has it.
                if is_new {
                    File::open(path).and_then(|folder| make_like(&folder, entry)).map_err(failed)?;
                }
                made.keep();
                self.summary.folders += 1;
            }
            _ => return Err(unexpected(Piece::EndOfFolder)),
        }
        Ok(())
    }
}

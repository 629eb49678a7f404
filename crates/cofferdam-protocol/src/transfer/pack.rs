//! From a tree on disk to pieces.

use std::fs::{self, File, Metadata};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{MAX_DEPTH, Sender, names_a_descriptor};
use crate::{Entry, Failure, Kind, Piece, Reason, Summary};

/// Sends the tree at `root`, without what `exclude` matches as lines of a `.gitignore` would.
///
/// Links are sent as links. As everywhere in Unix, a root that ends in a slash is followed.
pub fn pack<W: Write>(root: &Path, exclude: &[String], sender: &mut Sender<W>) -> Result<Summary, Failure> {
    let invalid =
        |error| Failure::new(Reason::InvalidArgument, "an --exclude pattern is not valid").cause(error);
    let mut patterns = GitignoreBuilder::new(root);
    for pattern in exclude {
        patterns.add_line(None, pattern).map_err(invalid)?;
    }
    let mut packer =
        Packer { sender, excluded: patterns.build().map_err(invalid)?, summary: Summary::default() };
    let metadata = fs::symlink_metadata(root).map_err(|error| Failure::file("read", root, error))?;
    let entry = Entry::describe(b"root", root, &metadata);
    if entry.kind == Kind::Other || names_a_descriptor(root) {
        return Err(
            Failure::not_regular(root).hint("For a stream, use `cofferdam write` or `cofferdam read`.")
        );
    }
    packer.send(root, entry, 0).map(|()| packer.summary)
}

struct Packer<'a, W: Write> {
    sender: &'a mut Sender<W>,
    excluded: Gitignore,
    summary: Summary,
}

impl<W: Write> Packer<'_, W> {
    fn send(&mut self, path: &Path, entry: Entry, depth: usize) -> Result<(), Failure> {
        let unreadable = |error| Failure::file("read", path, error);
        match entry.kind {
            Kind::Other => self.summary.skipped += 1,
            Kind::Link => {
                self.sender.send(&Piece::Entry(entry), &[])?;
                self.summary.links += 1;
            }
            Kind::File => {
                // It may have become a FIFO or a link since it was listed.
                let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
                let file = File::options().read(true).custom_flags(flags).open(path).map_err(unreadable)?;
                self.sender.send(&Piece::Entry(entry), &[])?;
                self.summary.bytes += self.sender.send_content(file, path)?;
                self.summary.files += 1;
            }
            Kind::Folder if depth >= MAX_DEPTH => return Err(Failure::too_deep()),
            Kind::Folder => {
                let children = fs::read_dir(path).map_err(unreadable)?;
                self.sender.send(&Piece::Entry(entry), &[])?;
                for child in children {
                    let child = child.map_err(unreadable)?;
                    let path = child.path();
                    if let Some(metadata) = self.wanted(&path, child.metadata())? {
                        self.send(
                            &path,
                            Entry::describe(child.file_name().as_encoded_bytes(), &path, &metadata),
                            depth + 1,
                        )?;
                    }
                }
                self.sender.send(&Piece::EndOfFolder, &[])?;
                self.summary.folders += 1;
            }
        }
        Ok(())
    }

    fn wanted(&self, path: &Path, metadata: std::io::Result<Metadata>) -> Result<Option<Metadata>, Failure> {
        match metadata {
            Ok(metadata) => {
                Ok(Some(metadata).filter(|found| !self.excluded.matched(path, found.is_dir()).is_ignore()))
            }
            // It was deleted since it was listed.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Failure::file("read", path, error)),
        }
    }
}

//! The results of file calls.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cofferdam_protocol::{Kind, Summary};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::changes::Change;
use crate::json::{path, time};

/// A write or an edit.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Written {
    /// `None` if the file is new.
    pub size_before: Option<u64>,
    /// Its size now.
    pub size_after: u64,
    /// False if it had to be overwritten in place: it has other hard links or another owner, is mounted by
    /// itself, or lies in a folder that the user may not write.
    pub atomic: bool,
    /// Of an edit: hunks applied, or places replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hunks: Option<u32>,
    /// Of an edit of one file: the first line that changed, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// Of a diff that names its own files. The sizes are then their sums.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Changed>,
}

/// A file that a diff changed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    /// From the workspace, or in full if it is outside that.
    pub path: String,
    /// What became of it.
    pub change: Change,
    /// The first line that changed, unless the file is gone.
    pub line: Option<u64>,
}

impl From<cofferdam_protocol::Patched> for Changed {
    fn from(cofferdam_protocol::Patched { name, existed, line }: cofferdam_protocol::Patched) -> Self {
        let change = match (existed, line) {
            (_, None) => Change::Deleted,
            (true, _) => Change::Modified,
            (false, _) => Change::Added,
        };
        Self { path: name, change, line: line.filter(|line| *line > 0) }
    }
}

impl std::fmt::Display for Changed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}: {}", self.path, crate::text::name_of(self.change))?;
        self.line
            .filter(|_| self.change == Change::Modified)
            .map_or(Ok(()), |line| write!(formatter, " from line {line}"))
    }
}

impl From<Summary> for Written {
    fn from(done: Summary) -> Self {
        let hunks = Some(done.hunks).filter(|hunks| *hunks > 0);
        Self {
            size_before: done.size_before,
            size_after: done.bytes,
            atomic: !done.in_place,
            hunks,
            line: done.line,
            files: done.patched.into_iter().flatten().map(Changed::from).collect(),
        }
    }
}

/// An upload or a download.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Copied {
    /// Regular files.
    pub files: u64,
    /// Folders, the first included.
    pub folders: u64,
    /// Symbolic links.
    pub links: u64,
    /// The files' bytes.
    pub bytes: u64,
    /// Devices, sockets and FIFOs, which are not copied.
    pub skipped: u64,
    /// False if some file had to be overwritten in place.
    pub atomic: bool,
}

impl From<Summary> for Copied {
    fn from(Summary { files, folders, links, bytes, skipped, in_place, .. }: Summary) -> Self {
        Self { files, folders, links, bytes, skipped, atomic: !in_place }
    }
}

/// Something at a path.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// It starts as the path asked for does, so it can be passed to another call.
    #[serde(flatten, with = "path")]
    #[schemars(with = "path::Json")]
    pub path: PathBuf,
    /// What it is.
    pub kind: EntryKind,
    /// In bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// Its owner.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// When its content last changed.
    #[serde(with = "time")]
    #[schemars(with = "String")]
    pub modified: SystemTime,
    /// Where a link leads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
}

/// What an [`Entry`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EntryKind {
    /// A regular file.
    File,
    /// A folder.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A device, a socket or a FIFO.
    Other,
}

impl Entry {
    /// The guest's account of something below the path that was asked for.
    pub fn new(asked: impl AsRef<Path>, entry: cofferdam_protocol::Entry) -> Self {
        let kind = match entry.kind {
            Kind::File => EntryKind::File,
            Kind::Folder => EntryKind::Directory,
            Kind::Link => EntryKind::Symlink,
            Kind::Other => EntryKind::Other,
        };
        let since_1970 =
            Duration::new(entry.modified.0.clamp(0, 1 << 37) as u64, entry.modified.1.min(999_999_999));
        let target = entry.target.map(|target| String::from_utf8_lossy(&target).into());
        let cofferdam_protocol::Entry { size, mode, uid, gid, .. } = entry;
        Self {
            path: below(asked, &entry.name),
            kind,
            size,
            mode,
            uid,
            gid,
            modified: SystemTime::UNIX_EPOCH + since_1970,
            target,
        }
    }
}

/// A name that the guest found, as a path that starts as the one asked for does.
pub fn below(asked: impl AsRef<Path>, name: &[u8]) -> PathBuf {
    match (asked.as_ref(), OsStr::from_bytes(name)) {
        (asked, name) if name.is_empty() => asked.into(),
        (asked, name) if asked == Path::new(".") => name.into(),
        (asked, name) => asked.join(name),
    }
}

/// What [`ListFiles`](crate::ListFiles) found.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    /// In name order, each folder before what it holds.
    pub entries: Vec<Entry>,
    /// Whether there are more than the limit.
    pub truncated: bool,
    /// How many folders could not be read.
    pub skipped: u64,
    /// How many files and folders a `.gitignore` kept out. What is in such a folder is not counted.
    pub ignored: u64,
}

/// What [`GrepFiles`](crate::GrepFiles) found.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Matches {
    /// By path, then by line.
    pub matches: Vec<Match>,
    /// Whether there are more than the limit.
    pub truncated: bool,
    /// How many files and folders could not be read; also a binary file that was named itself.
    pub skipped: u64,
    /// How many files and folders a `.gitignore` kept out. What is in such a folder is not counted.
    pub ignored: u64,
    /// Where nothing was found: what else may be the reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl Match {
    /// What follows its path, as grep prints it.
    pub fn after_path(&self) -> String {
        let mark = if self.is_context { '-' } else { ':' };
        format!("{mark}{}{mark}{}", self.line, self.text)
    }
}

/// A line that matches.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Match {
    /// It starts as the path asked for does.
    #[serde(flatten, with = "path")]
    #[schemars(with = "path::Json")]
    pub path: PathBuf,
    /// Counted from 1.
    pub line: u64,
    /// Without its line ending.
    pub text: String,
    /// Whether the text is only the 1,000 bytes around the match.
    pub clipped: bool,
    /// Whether the line is only near a match; see [`Grep::context`](crate::Grep::context).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_context: bool,
}

/// The whole of a file that was read.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileSize {
    /// In bytes.
    pub size: u64,
    /// In lines, if its text was asked for and it is not over 256 MiB.
    pub lines: Option<u64>,
}

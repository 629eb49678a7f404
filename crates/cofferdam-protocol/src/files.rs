//! A file call is a job whose program is built into the guest, so it is started once, resumed by offset and
//! cancelled like any other. Its stdin and stdout carry `Piece`s, and its stderr a line for the transcript.

use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};

use super::Failure;

/// Paths are absolute, or start with `~` for the user's home.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum FileCall {
    /// Gives one file's content.
    #[n(0)]
    Read {
        #[n(0)]
        path: String,
        #[n(1)]
        range: Range,
        #[n(2)]
        max_bytes: Option<u64>,
        /// Takes the place of a path that is not UTF-8.
        #[n(3)]
        exact: Option<ByteVec>,
    },
    /// Takes one file's content.
    #[n(1)]
    Write {
        #[n(0)]
        path: String,
    },
    /// Takes a diff as content. The path is its file, or the folder at which the names in it start.
    #[n(2)]
    Patch {
        #[n(0)]
        path: String,
    },
    /// Takes the old and the new text as two contents.
    #[n(3)]
    Replace {
        #[n(0)]
        path: String,
        #[n(1)]
        all: bool,
    },
    #[n(4)]
    Stat {
        #[n(0)]
        path: String,
    },
    #[n(5)]
    MakeFolder {
        #[n(0)]
        path: String,
    },
    #[n(6)]
    Rename {
        #[n(0)]
        from: String,
        #[n(1)]
        to: String,
    },
    #[n(7)]
    Remove {
        #[n(0)]
        path: String,
        #[n(1)]
        recursive: bool,
    },
    /// Gives a tree.
    #[n(8)]
    Download {
        #[n(0)]
        path: String,
        #[n(1)]
        exclude: Vec<String>,
    },
    /// Takes a tree. `name` is what it is called inside a folder that exists; `None` merges it into that.
    #[n(9)]
    Upload {
        #[n(0)]
        path: String,
        #[n(1)]
        name: Option<ByteVec>,
    },
    #[n(10)]
    List(#[n(0)] Search),
    #[n(11)]
    Grep {
        #[n(0)]
        search: Search,
        #[n(1)]
        pattern: String,
        #[n(2)]
        ignore_case: bool,
        #[n(3)]
        literal: bool,
        /// How many lines before and after each match to give too.
        #[n(4)]
        context: Option<(u32, u32)>,
    },
}

impl FileCall {
    pub fn paths_mut(&mut self) -> Vec<&mut String> {
        match self {
            Self::Rename { from, to } => vec![from, to],
            Self::List(search) | Self::Grep { search, .. } => vec![&mut search.path],
            Self::Read { path, .. }
            | Self::Write { path }
            | Self::Patch { path }
            | Self::Replace { path, .. }
            | Self::Stat { path }
            | Self::MakeFolder { path }
            | Self::Remove { path, .. }
            | Self::Download { path, .. }
            | Self::Upload { path, .. } => vec![path],
        }
    }
}

/// What follows the `~` of a path that starts at the home folder.
pub fn below_home(path: &str) -> Option<&str> {
    path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub struct Range {
    /// Whether it counts lines, and not bytes.
    #[n(0)]
    pub lines: bool,
    #[n(1)]
    pub skip: u64,
    #[n(2)]
    pub take: Option<u64>,
    /// Whether it is a range of the file's text, in UTF-8 with no BOM. The summary then counts the lines.
    #[n(3)]
    pub of_text: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Search {
    #[n(0)]
    pub path: String,
    #[n(1)]
    pub globs: Vec<String>,
    #[n(2)]
    pub with_ignored: bool,
    #[n(3)]
    pub depth: Option<u32>,
    #[n(4)]
    pub limit: u64,
    /// Takes the place of a path that is not UTF-8.
    #[n(5)]
    pub exact: Option<ByteVec>,
}

/// A content is `Data…, EndOfData`. A tree is an `Entry` followed by its content if it is a file, or by
/// trees and `EndOfFolder` if it is a folder. Every stream ends in `Done` or `Failed`.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Piece {
    #[n(0)]
    Data,
    #[n(1)]
    EndOfData {
        #[n(0)]
        length: u64,
        #[n(1)]
        checksum: u32,
    },
    #[n(2)]
    Entry(#[n(0)] Entry),
    #[n(3)]
    EndOfFolder,
    /// The payload is the line.
    #[n(4)]
    Match {
        #[n(0)]
        path: ByteVec,
        #[n(1)]
        line: u64,
        #[n(2)]
        clipped: bool,
        /// Set for a line that is only near a match.
        #[n(3)]
        is_context: Option<bool>,
    },
    #[n(5)]
    Done(#[n(0)] Summary),
    #[n(6)]
    Failed(#[n(0)] Failure),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Entry {
    /// One name in a tree; in a listing, the path below the folder searched.
    #[n(0)]
    pub name: ByteVec,
    #[n(1)]
    pub kind: Kind,
    #[n(2)]
    pub size: u64,
    #[n(3)]
    pub mode: u32,
    #[n(4)]
    pub uid: u32,
    #[n(5)]
    pub gid: u32,
    /// Seconds and nanoseconds since 1970.
    #[n(6)]
    pub modified: (i64, u32),
    #[n(7)]
    pub target: Option<ByteVec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(index_only)]
pub enum Kind {
    #[n(0)]
    File,
    #[n(1)]
    Folder,
    #[n(2)]
    Link,
    #[n(3)]
    Other,
}

/// Each call fills in what applies to it.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Summary {
    #[n(0)]
    pub bytes: u64,
    #[n(1)]
    pub size_before: Option<u64>,
    /// Some file was overwritten in place.
    #[n(2)]
    pub in_place: bool,
    #[n(3)]
    pub hunks: u32,
    #[n(4)]
    pub files: u64,
    #[n(5)]
    pub folders: u64,
    #[n(6)]
    pub links: u64,
    /// Devices, sockets and FIFOs in a tree; what could not be read in a search.
    #[n(7)]
    pub skipped: u64,
    #[n(8)]
    pub truncated: bool,
    /// Of the content that a write took.
    #[n(9)]
    pub checksum: u32,
    /// Of a read: how many lines the file has. Of an edit: the first line that changed.
    #[n(10)]
    pub line: Option<u64>,
    #[n(11)]
    pub passed_over: Option<PassedOver>,
    /// Of a diff that names its own files.
    #[n(12)]
    pub patched: Option<Vec<Patched>>,
}

/// What a search did not look at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub struct PassedOver {
    /// Files and folders that a `.gitignore` names.
    #[n(0)]
    pub ignored: u64,
    #[n(1)]
    pub binary: u64,
    /// Files that no glob matches.
    #[n(2)]
    pub unmatched: u64,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Patched {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub existed: bool,
    /// The first line that changed, or `None` if the file is gone.
    #[n(2)]
    pub line: Option<u64>,
}

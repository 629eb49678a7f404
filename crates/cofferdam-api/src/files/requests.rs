//! The requests of file calls.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::json::Data;
use crate::operation::{Bulk, Request};

/// Streams a file, or a range of its bytes or lines.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    /// A relative path starts at the workspace, and `~` is the user's home.
    pub path: String,
    /// Start at this byte.
    pub offset: Option<u64>,
    /// Read at most this many bytes.
    pub length: Option<u64>,
    /// In place of `offset` and `length`: start at this line, counted from 1.
    pub first_line: Option<u64>,
    /// End with this line.
    pub last_line: Option<u64>,
    /// Refuse to read more than this.
    pub max_bytes: Option<u64>,
    /// Give the text in UTF-8 with no BOM, and count its lines. The range is of that text.
    #[serde(default)]
    pub as_text: bool,
    /// `path` has `%XX` for some of its bytes, as one that is not UTF-8 must.
    #[serde(default)]
    pub percent_encoded: bool,
}

/// Replaces a file's content, whole or not at all.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    /// A relative path starts at the workspace, and `~` is the user's home.
    pub path: String,
    /// The content, unless it is streamed.
    #[serde(skip)]
    pub content: Option<Data>,
}

impl Request for WriteFile {
    fn set_data(&mut self, content: Data) {
        self.content = Some(content);
    }

    fn take_bulk(&mut self) -> Option<Bulk> {
        self.content.take().map(Bulk::Bytes)
    }
}

/// Applies all of an edit or none of it: `old` and `new`, or `diff`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EditFile {
    /// The file or, for a diff that names its own files, the folder at which their names start.
    pub path: String,
    /// The text to replace, which must occur once unless `all` is set.
    pub old: Option<String>,
    /// What replaces it.
    pub new: Option<String>,
    /// Replace it wherever it occurs.
    #[serde(default)]
    pub all: bool,
    /// A unified diff, or a `*** Begin Patch`.
    pub diff: Option<Data>,
}

impl Request for EditFile {
    fn set_data(&mut self, diff: Data) {
        self.diff = Some(diff);
    }
}

/// Describes a path. A link is not followed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stat {
    /// A relative path starts at the workspace, and `~` is the user's home.
    pub path: String,
}

/// Makes a folder and its parents, unless it is there.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MakeFolder {
    /// A relative path starts at the workspace, and `~` is the user's home.
    pub path: String,
}

/// Renames within one file system.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rename {
    /// A relative path starts at the workspace, and `~` is the user's home.
    pub path: String,
    /// The new path. A file there is replaced.
    pub to: String,
}

/// Removes a file, a link or an empty folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveFile {
    /// A relative path starts at the workspace, and `~` is the user's home.
    pub path: String,
    /// Also all that is below it. No link is followed, and no mount entered.
    #[serde(default)]
    pub recursive: bool,
}

/// Lists what is below a path.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListFiles {
    /// Where to look; the workspace by default.
    pub path: Option<String>,
    /// Only what matches one of these, written as in `.gitignore`. One that starts with `!` leaves out.
    #[serde(default)]
    pub glob: Vec<String>,
    /// Take in `.git` and what `.gitignore` files name.
    #[serde(default)]
    pub no_ignore: bool,
    /// At most this many folders down; 1 is the folder's own entries.
    pub depth: Option<u32>,
    /// At most this many results: by default 10,000 entries or 1,000 matches, and never over 100,000.
    pub limit: Option<u64>,
    /// `path` has `%XX` for some of its bytes, as one that is not UTF-8 must.
    #[serde(default)]
    pub percent_encoded: bool,
}

/// Finds lines in the text files below a path.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GrepFiles {
    /// A regular expression, in the syntax of Rust's `regex` crate.
    pub pattern: String,
    /// The pattern is plain text.
    #[serde(default)]
    pub fixed_strings: bool,
    /// Match in any letter case.
    #[serde(default)]
    pub ignore_case: bool,
    /// Also give this many lines before each match, up to 1,000.
    #[serde(default)]
    pub before: u32,
    /// And this many after it.
    #[serde(default)]
    pub after: u32,
    /// Where to look; the workspace by default.
    pub path: Option<String>,
    /// Only what matches one of these, written as in `.gitignore`. One that starts with `!` leaves out.
    #[serde(default)]
    pub glob: Vec<String>,
    /// Take in `.git` and what `.gitignore` files name.
    #[serde(default)]
    pub no_ignore: bool,
    /// At most this many folders down; 1 is the folder's own entries.
    pub depth: Option<u32>,
    /// At most this many results: by default 10,000 entries or 1,000 matches, and never over 100,000.
    pub limit: Option<u64>,
}

/// Copies a tree into a sandbox, with modes, times and symbolic links.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// The folder that the tar is unpacked into. It is made if need be.
    pub path: String,
    /// The tar holds one file or tree of this name, which is placed by `docker cp`'s rules.
    #[serde(rename = "root")]
    pub name: Option<String>,
    /// A path of the caller's machine and what to leave out of it, in place of a tar.
    #[serde(skip)]
    pub source: Option<(PathBuf, Vec<String>)>,
}

/// Copies a file or a tree out of a sandbox.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Download {
    /// What to copy. It is the tar's one root, or `.` if the path ends in `/.`.
    pub path: String,
    /// Leave out what these match, as lines of `.gitignore` would.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// A path of the caller's machine to write it to, in place of a tar.
    #[serde(skip)]
    pub destination: Option<PathBuf>,
}

impl Request for ReadFile {}
impl Request for Stat {}
impl Request for MakeFolder {}
impl Request for Rename {}
impl Request for RemoveFile {}
impl Request for ListFiles {}
impl Request for GrepFiles {}

impl Request for Upload {
    fn take_bulk(&mut self) -> Option<Bulk> {
        self.source.take().map(|(source, exclude)| Bulk::Source(source, exclude))
    }
}

impl Request for Download {
    fn take_bulk(&mut self) -> Option<Bulk> {
        self.destination.take().map(|destination| Bulk::Destination(destination, self.path.clone()))
    }
}

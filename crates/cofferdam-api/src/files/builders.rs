//! The parts of file requests, as Rust programs put them together.

use std::ops::{Bound, RangeBounds};

use super::requests::{EditFile, GrepFiles, ListFiles, ReadFile};

/// Advice for globs that have found nothing.
pub const GLOBS: &str = "Write src/** for all below a folder, and *.{py,txt} for either.";

/// Which part of a file to read.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Part {
    /// The first byte or line, and the one after the last.
    range: (u64, Option<u64>),
    is_of_lines: bool,
    max_bytes: Option<u64>,
}

impl Part {
    /// All of it.
    pub fn whole() -> Self {
        Self::default()
    }

    /// A range of bytes, counted from 0.
    pub fn bytes(range: impl RangeBounds<u64>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => Some(end.saturating_add(1)),
            Bound::Excluded(end) => Some(*end),
            Bound::Unbounded => None,
        };
        Self { range: (start, end), ..Self::default() }
    }

    /// A range of lines, counted from 1. Those of a UTF-16 file with a BOM come in UTF-8.
    pub fn lines(range: impl RangeBounds<u64>) -> Self {
        Self { is_of_lines: true, ..Self::bytes(range) }
    }

    /// Refuses a part that is larger than this.
    pub fn max_bytes(self, limit: u64) -> Self {
        Self { max_bytes: Some(limit), ..self }
    }

    /// The request to read this part of a file.
    pub fn of(self, path: &str) -> ReadFile {
        let (start, end) = self.range;
        let whole = ReadFile { path: path.into(), max_bytes: self.max_bytes, ..ReadFile::default() };
        match self.is_of_lines {
            true => {
                ReadFile { first_line: Some(start), last_line: end.map(|end| end.saturating_sub(1)), ..whole }
            }
            false => {
                ReadFile { offset: Some(start), length: end.map(|end| end.saturating_sub(start)), ..whole }
            }
        }
    }
}

/// A change to a text file.
#[derive(Clone, Debug)]
pub struct Edit(EditFile);

impl Edit {
    /// Replaces `old`, which must occur exactly once.
    pub fn replace(old: impl Into<String>, new: impl Into<String>) -> Self {
        Self(EditFile { old: Some(old.into()), new: Some(new.into()), ..EditFile::default() })
    }

    /// Replaces `old` wherever it occurs.
    pub fn replace_all(old: impl Into<String>, new: impl Into<String>) -> Self {
        Self(EditFile { all: true, ..Self::replace(old, new).0 })
    }

    /// A diff: unified or `*** Begin Patch`, however loosely its headers are written. One that changes several files,
    /// or deletes or renames one, is applied to the folder at which its names start.
    pub fn diff(diff: impl Into<Vec<u8>>) -> Self {
        Self(EditFile { diff: Some(diff.into().into()), ..EditFile::default() })
    }

    /// The request to apply it to `path`.
    pub fn of(self, path: &str) -> EditFile {
        EditFile { path: path.into(), ..self.0 }
    }
}

/// Which files a listing or a search takes in.
///
/// By default: all below the path, hidden ones too, but for `.git` and what `.gitignore` files name. What a glob
/// spells out is taken in all the same.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Search(ListFiles);

impl Search {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only what matches one of the globs, written as in `.gitignore`. One that starts with `!` leaves out.
    pub fn glob(mut self, glob: impl Into<String>) -> Self {
        self.0.glob.push(glob.into());
        self
    }

    /// Takes in `.git` and what `.gitignore` files name.
    pub fn no_ignore(self) -> Self {
        Self(ListFiles { no_ignore: true, ..self.0 })
    }

    /// At most this many folders down; 1 is the folder's own entries.
    pub fn depth(self, depth: u32) -> Self {
        Self(ListFiles { depth: Some(depth), ..self.0 })
    }

    /// At most this many results: by default 10,000 entries or 1,000 matches, and never over 100,000.
    pub fn limit(self, limit: u64) -> Self {
        Self(ListFiles { limit: Some(limit), ..self.0 })
    }

    /// The request to list what it takes in below `path`.
    pub fn at(self, path: &str) -> ListFiles {
        ListFiles { path: Some(path.into()), ..self.0 }
    }
}

/// What to look for in each line.
#[derive(Clone, Debug)]
#[must_use]
pub struct Grep(GrepFiles);

impl Grep {
    /// A regular expression, in the syntax of Rust's `regex` crate.
    pub fn regex(pattern: impl Into<String>) -> Self {
        Self(GrepFiles { pattern: pattern.into(), ..GrepFiles::default() })
    }

    /// Plain text.
    pub fn literal(text: impl Into<String>) -> Self {
        Self(GrepFiles { fixed_strings: true, ..Self::regex(text).0 })
    }

    /// In any letter case.
    pub fn ignore_case(self) -> Self {
        Self(GrepFiles { ignore_case: true, ..self.0 })
    }

    /// Also gives this many lines before and after each match, up to 1,000. They do not count against the limit.
    pub fn context(self, before: u32, after: u32) -> Self {
        Self(GrepFiles { before, after, ..self.0 })
    }

    /// The request to look for it in these files.
    pub fn within(self, ListFiles { path, glob, no_ignore, depth, limit, .. }: ListFiles) -> GrepFiles {
        GrepFiles { path, glob, no_ignore, depth, limit, ..self.0 }
    }
}

/// Options of an upload or a download.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Transfer {
    /// What to leave out.
    pub exclude: Vec<String>,
}

impl Transfer {
    /// Copies everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Leaves out what the pattern matches, as a line of `.gitignore` would.
    pub fn exclude(mut self, pattern: impl Into<String>) -> Self {
        self.exclude.push(pattern.into());
        self
    }
}

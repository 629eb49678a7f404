//! File calls.

mod builders;
mod requests;
mod results;

pub use self::builders::{Edit, GLOBS, Grep, Part, Search, Transfer};
pub use self::requests::{
    Download, EditFile, GrepFiles, ListFiles, MakeFolder, ReadFile, RemoveFile, Rename, Stat, Upload,
    WriteFile,
};
pub use self::results::{
    Changed, Copied, Entry, EntryKind, FileSize, Listing, Match, Matches, Written, below,
};

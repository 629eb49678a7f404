//! Which files have changed, as results tell it.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::json::path;
use crate::text::{clip, name_of};

/// What became of a file. One that was renamed is deleted under one name, and added under another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// It is new.
    Added,
    /// Its content or its mode is another.
    Modified,
    /// It is gone.
    Deleted,
}

/// A file, a link or an empty folder that differs between two states of a workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileChange {
    /// It starts at the workspace.
    #[serde(flatten, with = "path")]
    #[schemars(with = "path::Json")]
    pub path: PathBuf,
    /// What became of it.
    pub change: Change,
    /// Of a text file, if they were asked for: how many lines were added, and how many deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<[u64; 2]>")]
    pub lines: Option<(u64, u64)>,
}

impl fmt::Display for FileChange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{:8} {}",
            name_of(self.change),
            self.path.display().to_string().replace('\n', "\\n")
        )?;
        self.lines.map_or(Ok(()), |(added, deleted)| write!(formatter, " (+{added} -{deleted})"))
    }
}

/// What became of the workspace during a call, in a sandbox with `--track`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Tracked {
    /// The files that changed while it ran, up to 1,000. All that is in a `.git` counts as one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<Vec<FileChange>>,
    /// How many more there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_omitted: Option<u64>,
    /// Why it is not known what changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub untracked: Option<String>,
}

impl Tracked {
    /// Whether a file is known to have changed.
    pub fn has_changes(&self) -> bool {
        self.changed.as_ref().is_some_and(|changed| !changed.is_empty())
    }
    /// In one line, if there is anything to say.
    pub fn summary(&self) -> Option<String> {
        const NAMED: usize = 8;
        if let Some(reason) = &self.untracked {
            return Some(format!("not tracked: {reason}"));
        }
        let changed = self.changed.as_ref().filter(|changed| !changed.is_empty())?;
        // Caches and build products lie in folders such as these, and must not crowd the sources out.
        let mut first: Vec<&FileChange> = changed.iter().collect();
        first.sort_by_key(|file| {
            file.path.iter().any(|name| name.as_encoded_bytes().starts_with(b".") || name == "__pycache__")
        });
        first.truncate(NAMED);
        let groups = [Change::Modified, Change::Added, Change::Deleted].map(|change| {
            let files = first.iter().filter(|file| file.change == change);
            let names: Vec<_> =
                files.map(|file| clip(&file.path.to_string_lossy(), 120).replace('\n', "\\n")).collect();
            (!names.is_empty()).then(|| format!("{} {}", name_of(change), names.join(", ")))
        });
        let more = (changed.len() - first.len()) as u64 + self.changed_omitted.unwrap_or(0);
        let parts: Vec<_> =
            groups.into_iter().flatten().chain((more > 0).then(|| format!("and {more} more"))).collect();
        Some(parts.join("; "))
    }
}

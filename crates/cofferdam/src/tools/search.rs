use schemars::JsonSchema;
use serde::Deserialize;

use super::Told;
use super::arguments::{DEFAULT_MAX_OUTPUT, Scope};
use super::catalog::Arguments;
use crate::builder::apply;
use crate::error::Result;
use crate::{Done, Entry, EntryKind, Listing, Matches, Search};

/// List the files and folders below a path, but for .git and what .gitignore names.
#[derive(Deserialize, JsonSchema)]
pub struct ListFiles {
    #[serde(flatten)]
    within: Within,
    /// Entries to return at most. Default 500.
    #[schemars(range(max = 100_000))]
    limit: Option<u64>,
}

/// Find lines that match a regular expression in the text files below a path, but for .git and what .gitignore names.
#[derive(Deserialize, JsonSchema)]
pub struct Grep {
    /// A regular expression.
    pattern: String,
    /// Match in any letter case.
    #[serde(default)]
    ignore_case: bool,
    /// The pattern is plain text.
    #[serde(default)]
    fixed_strings: bool,
    #[serde(flatten)]
    within: Within,
    /// Lines to return at most. Default 100.
    #[schemars(range(max = 100_000))]
    limit: Option<u64>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Within {
    /// Where to look. Default: the workspace.
    #[schemars(extend("x-kind" = "path"))]
    path: Option<String>,
    /// Only files that match one of these, such as *.py or src/**/*.rs. A leading ! leaves out.
    glob: Vec<String>,
    /// Go at most this many folders down; 1 is the folder's own entries.
    #[schemars(range(max = 10_000))]
    depth: Option<u32>,
    /// Take in .git and what .gitignore names.
    no_ignore: bool,
    /// Look as this user.
    user: Option<String>,
}

impl Within {
    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or(".")
    }

    fn search(&self, limit: Option<u64>, default_limit: u64) -> Search {
        let search = self.glob.iter().fold(Search::new(), Search::glob);
        let search = apply(search, self.depth.filter(|depth| *depth > 0), Search::depth);
        let search = search.limit(limit.filter(|limit| *limit > 0).unwrap_or(default_limit));
        if self.no_ignore { search.no_ignore() } else { search }
    }
}

impl Arguments for ListFiles {
    type Result = Done<Listing>;

    async fn run(self, scope: &Scope<'_>) -> Result<Told<Self::Result>> {
        let (files, search) =
            (scope.files(self.within.user.clone(), None)?, self.within.search(self.limit, 500));
        let listed = scope.call.unless_cancelled(files.list(self.within.path(), search)).await?;
        Ok(listed.tell(|listing| {
            results(listing.entries.iter().map(entry_line), "No files.", listing.truncated, listing.skipped)
        }))
    }
}

impl Arguments for Grep {
    type Result = Done<Matches>;

    async fn run(self, scope: &Scope<'_>) -> Result<Told<Self::Result>> {
        let (files, search) =
            (scope.files(self.within.user.clone(), None)?, self.within.search(self.limit, 100));
        let grep = if self.fixed_strings { crate::Grep::literal } else { crate::Grep::regex }(self.pattern);
        let grep = if self.ignore_case { grep.ignore_case() } else { grep };
        let found = scope.call.unless_cancelled(files.grep(grep, self.within.path(), search)).await?;
        Ok(found.tell(|found| {
            let lines =
                found.matches.iter().map(|one| format!("{}:{}:{}", one.path.display(), one.line, one.text));
            results(lines, "No matches.", found.truncated, found.skipped)
        }))
    }
}

pub fn entry_line(entry: &Entry) -> String {
    let path = entry.path.display();
    match (entry.kind, &entry.target) {
        (EntryKind::Directory, _) => format!("{path}/"),
        (_, Some(target)) => format!("{path} -> {target}"),
        _ => path.to_string(),
    }
}

fn results(lines: impl Iterator<Item = String>, nothing: &str, mut truncated: bool, skipped: u64) -> String {
    let (mut shown, mut bytes) = (Vec::new(), 0);
    for line in lines {
        bytes += line.len() as u64 + 1;
        if bytes > DEFAULT_MAX_OUTPUT {
            truncated = true;
            break;
        }
        shown.push(line);
    }
    if truncated {
        shown.push(format!(
            "[There are more than these {}. Narrow it with path, glob or depth.]",
            shown.len()
        ));
    } else if shown.is_empty() {
        shown.push(nothing.into());
    }
    if skipped > 0 {
        shown.push(format!("[Unreadable or binary, and left out: {skipped}.]"));
    }
    shown.join("\n")
}

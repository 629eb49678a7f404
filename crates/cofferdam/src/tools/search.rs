use cofferdam_api::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::arguments::{Arguments, DEFAULT_MAX_OUTPUT, Scope};
use super::output::{Tell, ToolOutput};
use crate::builder::apply;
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
    /// A regular expression, as for grep -E.
    pattern: String,
    /// Match in any letter case.
    #[serde(default)]
    ignore_case: bool,
    /// The pattern is plain text.
    #[serde(default)]
    fixed_strings: bool,
    /// Also show this many lines before and after each match.
    #[schemars(range(max = 1_000))]
    context: Option<u32>,
    /// This many before it.
    #[schemars(range(max = 1_000))]
    before: Option<u32>,
    /// This many after it.
    #[schemars(range(max = 1_000))]
    after: Option<u32>,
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

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Self::Result>> {
        let (files, search) =
            (scope.files(self.within.user.clone(), None).await?, self.within.search(self.limit, 500));
        let listed = scope.call.unless_cancelled(files.list(self.within.path(), search)).await?;
        Ok(listed.tell(|listing| {
            let by_globs =
                listing.entries.is_empty() && self.within.glob.iter().any(|glob| glob.contains([',', '/']));
            results(
                listing.entries.iter().map(|entry| (entry_line(entry), true)),
                "No files.",
                listing.truncated,
            ) + &if by_globs { format!("\n[{}]", cofferdam_api::GLOBS) } else { String::new() }
                + &left_out(listing.skipped, listing.ignored)
        }))
    }
}

impl Arguments for Grep {
    type Result = Done<Matches>;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Self::Result>> {
        let (files, search) =
            (scope.files(self.within.user.clone(), None).await?, self.within.search(self.limit, 100));
        let grep = if self.fixed_strings { crate::Grep::literal } else { crate::Grep::regex }(self.pattern);
        let grep = if self.ignore_case { grep.ignore_case() } else { grep };
        let [before, after] = [self.before, self.after]
            .map(|lines| lines.filter(|lines| *lines > 0).or(self.context).unwrap_or(0));
        let grep = grep.context(before, after);
        let found = scope.call.unless_cancelled(files.grep(grep, self.within.path(), search)).await?;
        Ok(found.tell(|found| {
            let previous = std::iter::once(None).chain(found.matches.iter().map(Some));
            let lines = found.matches.iter().zip(previous).map(|(one, previous)| {
                let is_apart = previous
                    .is_some_and(|previous| previous.path != one.path || previous.line + 1 != one.line);
                let gap = if is_apart && before + after > 0 { "--\n" } else { "" };
                let cut = if one.clipped { " [a part of a long line]" } else { "" };
                (format!("{gap}{}{}{cut}", one.path.display(), one.after_path()), !one.is_context)
            });
            let hint = found.hint.as_ref().map(|hint| format!("\n[{hint}]")).unwrap_or_default();
            results(lines, "No matches.", found.truncated) + &hint + &left_out(found.skipped, found.ignored)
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

/// Each line comes with whether it is a result, and not its context.
fn results(lines: impl Iterator<Item = (String, bool)>, nothing: &str, mut truncated: bool) -> String {
    let (mut shown, mut bytes, mut count, mut remedy) = (Vec::new(), 0, 0, ", or raise limit");
    for (line, is_result) in lines {
        bytes += line.len() as u64 + 1;
        if bytes > DEFAULT_MAX_OUTPUT {
            (truncated, remedy) = (true, "");
            break;
        }
        count += u64::from(is_result);
        shown.push(line);
    }
    if truncated {
        shown.push(format!(
            "[There are more than these {count}. Narrow it with path, glob or depth{remedy}.]"
        ));
    } else if shown.is_empty() {
        shown.push(nothing.into());
    }
    shown.join("\n")
}

fn left_out(skipped: u64, ignored: u64) -> String {
    let notes = [
        (skipped > 0).then(|| format!("\n[Unreadable or binary, and left out: {skipped}.]")),
        (ignored > 0).then(|| {
            format!("\n[Files and folders ignored by .gitignore: {ignored}. no_ignore: true takes them in.]")
        }),
    ];
    notes.into_iter().flatten().collect()
}

//! Listing and searching, in name order, with `.gitignore` respected.

use std::io::{BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::Path;

use ignore::overrides::OverrideBuilder;
use ignore::{DirEntry, WalkBuilder};
use regex::bytes::Regex;

use super::Output;
use super::reading::open_regular;
use crate::protocol::{Entry, Failure, Piece, Reason, Search, Summary};

/// How much of a matching line is sent.
const MAX_SHOWN: usize = 1_000;
/// A longer line is searched in parts.
const MAX_LINE: u64 = 4 << 20;

struct Results<'a> {
    output: &'a mut Output,
    limit: u64,
    summary: Summary,
}

impl Results<'_> {
    fn add(&mut self, piece: &Piece, payload: &[u8]) -> Result<ControlFlow<()>, Failure> {
        if self.summary.files == self.limit {
            self.summary.truncated = true;
            return Ok(ControlFlow::Break(()));
        }
        self.summary.files += 1;
        self.output.send(piece, payload).map(ControlFlow::Continue)
    }
}

/// Calls `visit` with each entry that the search selects, and its path below the root.
fn walk(
    search: &Search,
    output: &mut Output,
    mut visit: impl FnMut(&DirEntry, &[u8], &mut Results) -> Result<ControlFlow<()>, Failure>,
) -> Result<Summary, Failure> {
    let root = Path::new(&search.path);
    let is_folder = root.is_dir();
    if is_folder { root.read_dir().map(drop) } else { root.metadata().map(drop) }
        .map_err(|error| Failure::file("read", root, error))?;
    let invalid = |error| {
        Failure::new(Reason::InvalidArgument, "a glob is not valid")
            .hint("Write it as '*.py' or 'src/**/*.rs'.")
            .cause(error)
    };
    let mut globs = OverrideBuilder::new(root);
    search.globs.iter().try_for_each(|glob| globs.add(glob).map(drop)).map_err(invalid)?;
    let globs = globs.build().map_err(invalid)?;

    let respects = !search.with_ignored;
    let mut walker = WalkBuilder::new(root);
    walker.standard_filters(false).git_ignore(respects).git_exclude(respects).parents(respects);
    // Outside a repository a .gitignore still counts; inside one, those above it do not.
    walker.require_git(root.ancestors().any(|folder| folder.join(".git").exists()));
    walker.max_depth(search.depth.map(|depth| depth as usize)).sort_by_file_name(Ord::cmp);
    let pruning = globs.clone();
    walker.filter_entry(move |entry| {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        !(respects && entry.file_name() == ".git" || pruning.matched(entry.path(), is_folder).is_ignore())
    });

    let mut results = Results { output, limit: search.limit, summary: Summary::default() };
    for entry in walker.build() {
        let Ok(entry) = entry else {
            results.summary.skipped += 1;
            continue;
        };
        // A folder is entered whatever the globs say, and listed only if one names it.
        let is_selected = globs.num_whitelists() == 0
            || entry.depth() == 0
            || globs.matched(entry.path(), entry.path().is_dir()).is_whitelist();
        let below = entry.path().strip_prefix(root).unwrap_or(entry.path()).as_os_str().as_encoded_bytes();
        if is_selected && (entry.depth() > 0 || !is_folder) && visit(&entry, below, &mut results)?.is_break()
        {
            break;
        }
    }
    Ok(results.summary)
}

pub fn list(search: &Search, output: &mut Output) -> Result<Summary, Failure> {
    walk(search, output, |entry, below, results| match entry.metadata() {
        Ok(metadata) => results.add(&Piece::Entry(Entry::describe(below, entry.path(), &metadata)), &[]),
        Err(_) => {
            results.summary.skipped += 1;
            Ok(ControlFlow::Continue(()))
        }
    })
}

pub fn grep(search: &Search, pattern: &Regex, output: &mut Output) -> Result<Summary, Failure> {
    walk(search, output, |entry, below, results| {
        if entry.depth() > 0 && !entry.file_type().is_some_and(|kind| kind.is_file()) {
            return Ok(ControlFlow::Continue(()));
        }
        let searched = open_regular(entry.path())
            .and_then(|(file, _)| grep_file(file, entry.path(), below, pattern, results));
        match searched {
            Err(failure) if entry.depth() > 0 && failure.reason != Some(Reason::CutShort) => {
                results.summary.skipped += 1;
                Ok(ControlFlow::Continue(()))
            }
            searched => searched,
        }
    })
}

fn grep_file(
    file: impl Read,
    path: &Path,
    below: &[u8],
    pattern: &Regex,
    results: &mut Results,
) -> Result<ControlFlow<()>, Failure> {
    let failed = |error| Failure::file("read", path, error);
    let mut reader = BufReader::with_capacity(64 << 10, file);
    let start = reader.fill_buf().map_err(failed)?;
    if memchr::memchr(0, start).is_some() {
        // A tree is full of binary files; one that was asked for by name must not pass for having no match.
        results.summary.skipped += u64::from(below.is_empty());
        return Ok(ControlFlow::Continue(()));
    }
    if start.starts_with("\u{feff}".as_bytes()) {
        reader.consume(3);
    }
    let (mut line, mut number, mut reported) = (Vec::new(), 1, 0);
    while (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line).map_err(failed)? > 0 {
        let text =
            line.strip_suffix(b"\n").map_or(&line[..], |text| text.strip_suffix(b"\r").unwrap_or(text));
        if reported < number
            && let Some(found) = pattern.find(text)
        {
            let from = if found.end() <= MAX_SHOWN { 0 } else { found.start().saturating_sub(MAX_SHOWN / 4) };
            let shown = &text[from..text.len().min(from + MAX_SHOWN)];
            let piece =
                Piece::Match { path: below.to_vec().into(), line: number, clipped: shown.len() < text.len() };
            if results.add(&piece, shown)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            reported = number;
        }
        number += u64::from(line.ends_with(b"\n"));
        line.clear();
    }
    Ok(ControlFlow::Continue(()))
}

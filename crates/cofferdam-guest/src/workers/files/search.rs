//! Listing and searching.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

use regex::bytes::Regex;

use super::call::Output;
use super::reading::{as_text, open_regular};
use super::walk::{Walk, WalkEntry};
use cofferdam_protocol::{Entry, Failure, PassedOver, Piece, Reason, Search, Summary};

/// How much of a line is sent.
const MAX_SHOWN: usize = 1_000;
/// A longer line is searched in parts.
const MAX_LINE: u64 = 4 << 20;

struct Results<'a> {
    output: &'a mut Output,
    limit: u64,
    binary: u64,
    summary: Summary,
}

impl Results<'_> {
    /// Counts one more result, unless the limit is reached.
    fn admits_another(&mut self) -> bool {
        self.summary.truncated = self.summary.files == self.limit;
        self.summary.files += u64::from(!self.summary.truncated);
        !self.summary.truncated
    }
}

/// Calls `visit` with each entry that the search selects. One that it fails on is counted, unless it is the root.
fn search_with(
    search: &Search,
    output: &mut Output,
    mut visit: impl FnMut(&WalkEntry, &mut Results) -> Result<(), Failure>,
) -> Result<Summary, Failure> {
    let mut walk = Walk::new(search)?;
    let mut results = Results { output, limit: search.limit, binary: 0, summary: Summary::default() };
    while let Some(found) = (!results.summary.truncated).then(|| walk.next()).flatten() {
        match visit(&found, &mut results) {
            Err(failure) if found.depth > 0 && failure.reason != Some(Reason::CutShort) => {
                walk.unreadable += 1
            }
            visited => visited?,
        }
    }
    let Results { summary, binary, .. } = results;
    let passed_over = Some(PassedOver { binary, ..walk.passed_over });
    Ok(Summary { skipped: summary.skipped + walk.unreadable, passed_over, ..summary })
}

pub fn list(search: &Search, output: &mut Output) -> Result<Summary, Failure> {
    search_with(search, output, |found, results| {
        let metadata = if found.depth == 0 { found.path.metadata() } else { found.path.symlink_metadata() };
        let metadata = metadata.map_err(|error| Failure::file("read", &found.path, error))?;
        if !results.admits_another() {
            return Ok(());
        }
        let entry = Entry::describe(found.below().as_os_str().as_encoded_bytes(), &found.path, &metadata);
        results.output.send(&Piece::Entry(entry), &[])
    })
}

pub fn grep(
    search: &Search,
    pattern: &Regex,
    context: (u32, u32),
    output: &mut Output,
) -> Result<Summary, Failure> {
    search_with(search, output, |found, results| match found.depth == 0 || found.kind.is_file() {
        true => grep_file(found, pattern, context, results),
        false => Ok(()),
    })
}

fn grep_file(
    found: &WalkEntry,
    pattern: &Regex,
    (before, after): (u32, u32),
    results: &mut Results,
) -> Result<(), Failure> {
    let failed = |error| Failure::file("read", &found.path, error);
    let mut reader = BufReader::with_capacity(64 << 10, as_text(open_regular(&found.path)?.0, &found.path)?);
    if memchr::memchr(0, reader.fill_buf().map_err(failed)?).is_some() {
        // A tree is full of binary files; one that was asked for by name must not pass for having no match.
        *if found.depth == 0 { &mut results.summary.skipped } else { &mut results.binary } += 1;
        return Ok(());
    }
    let name = found.below().into_os_string().into_encoded_bytes();
    let piece = |line, text: &[u8], from: usize, is_context: bool| {
        let shown = text[from..text.len().min(from + MAX_SHOWN)].to_vec();
        let (clipped, is_context) = (shown.len() < text.len(), is_context.then_some(true));
        (Piece::Match { path: name.clone().into(), line, clipped, is_context }, shown)
    };
    let (mut line, mut number, mut matched, mut is_begun) = (Vec::new(), 1, None, false);
    let mut unsent = VecDeque::new();
    while (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line).map_err(failed)? > 0 {
        let text =
            line.strip_suffix(b"\n").map_or(&line[..], |text| text.strip_suffix(b"\r").unwrap_or(text));
        let follows_match = matched.is_some_and(|matched| number - matched <= u64::from(after));
        let is_due = match pattern.find(text).filter(|_| matched != Some(number)) {
            Some(_) if !results.admits_another() => break,
            Some(hit) => {
                let from = if hit.end() <= MAX_SHOWN { 0 } else { hit.start().saturating_sub(MAX_SHOWN / 4) };
                unsent.push_back(piece(number, text, from, false));
                matched = Some(number);
                true
            }
            None if !is_begun && (follows_match || before > 0) => {
                unsent.push_back(piece(number, text, 0, true));
                follows_match
            }
            None => false,
        };
        if is_due {
            unsent.drain(..).try_for_each(|(piece, shown)| results.output.send(&piece, &shown))?;
        }
        unsent.drain(..unsent.len().saturating_sub(before as usize));
        is_begun = !line.ends_with(b"\n");
        number += u64::from(!is_begun);
        line.clear();
    }
    Ok(())
}

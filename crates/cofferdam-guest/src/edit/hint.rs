//! Explains a failed match well enough for the next try to succeed.

use std::ops::Range;

use memchr::memmem;

use super::hunk::{Hunk, HunkLine, Kind};
use super::lines::{self, Lines, count_newlines, with_lf};
use super::outcome::{Error, Reason};
use super::similar;

const MAX_PLACES: usize = 10;
const MAX_LINE_BYTES: usize = 200;
const LINES_AROUND: usize = 5;
const PROBED_LINES: usize = 200;

pub fn for_replacement(file: &Lines, old: &[u8], new: &[u8]) -> String {
    // A line by itself may well be somewhere else. Only lines that the edit keeps tie it to a place.
    let kept: Vec<&[u8]> = lines::split(old).map(|line| line.text).take(PROBED_LINES).collect();
    let is_tied =
        lines::split(new).take(PROBED_LINES).any(|line| is_telling(line.text) && kept.contains(&line.text));
    // A part of the old text is likely to be there whether or not the change was made.
    let proves_applied = is_tied && memmem::find(old, new).is_none();
    explain(file, old, false, 0, proves_applied.then(|| only_place(&with_lf(file.text), new)).flatten())
}

pub fn for_hunk(file: &Lines, hunk: &Hunk) -> String {
    // Context on one side alone is there whether or not the lines next to it were removed.
    let is_context = |line: Option<&HunkLine>| line.is_some_and(|line| line.kind == Kind::Context);
    let has = |kind| hunk.lines.iter().any(|line| line.kind == kind && is_telling(line.text));
    let proves_applied = has(Kind::Context)
        && (has(Kind::Added) || is_context(hunk.lines.first()) && is_context(hunk.lines.last()));
    let applied = proves_applied.then(|| find_whole_lines(file, &join(hunk.new_lines()))).flatten();
    explain(file, &join(hunk.old_lines()), true, hunk.stated_line().unwrap_or(0), applied)
}

fn is_telling(line: &[u8]) -> bool {
    line.iter().any(u8::is_ascii_alphanumeric)
}

/// The zero-based line of `wanted`, if it occurs exactly once.
fn only_place(text: &[u8], wanted: &[u8]) -> Option<usize> {
    let mut places = memmem::find_iter(text, wanted);
    places.next().filter(|_| places.next().is_none()).map(|at| count_newlines(&text[..at]))
}

/// The refusal for a `subject` that matches at each of the zero-based lines in `places`.
pub fn ambiguous(file: &Lines, subject: &str, places: impl Iterator<Item = usize>, remedy: &str) -> Error {
    let mut places: Vec<usize> = places.take(MAX_PLACES + 1).collect();
    let more = if places.len() > MAX_PLACES { " and more" } else { "" };
    places.truncate(MAX_PLACES);
    places.dedup();
    let numbers = places.iter().map(|line| (line + 1).to_string()).collect::<Vec<_>>().join(", ");
    let mut hint = format!("{remedy} It matches at lines {numbers}{more}:");
    let mut shown = 0;
    for line in places {
        hint += &numbered(file, line.saturating_sub(1).max(shown)..line + 2, b"");
        shown = line + 2;
    }
    Error::new(Reason::Ambiguous, format!("{subject} matches several places: lines {numbers}{more}"), hint)
}

/// The numbered lines around the zero-based `line`.
pub fn around(file: &Lines, line: usize) -> String {
    excerpt(file, line, b"")
}

/// A printable part of `text` that includes the byte at `focus`.
pub fn clip(text: &[u8], focus: usize) -> String {
    let start = focus.saturating_sub(MAX_LINE_BYTES / 2).min(text.len().saturating_sub(MAX_LINE_BYTES));
    let end = text.len().min(start + MAX_LINE_BYTES);
    let dots = |cut: bool| if cut { "…" } else { "" };
    format!("{}{}{}", dots(start > 0), String::from_utf8_lossy(&text[start..end]), dots(end < text.len()))
}

fn explain(file: &Lines, old: &[u8], whole_lines: bool, near: usize, applied: Option<usize>) -> String {
    if file.count == 0 {
        return "The file is empty.".into();
    }
    let mut hint = String::new();
    if let Some(line) = applied {
        hint += &format!("The change seems to be applied already: the new text is at line {}.\n", line + 1);
    }
    let mut wanted: Vec<&[u8]> = lines::split(old).map(|line| line.text).collect();
    let respaced = similar::find_ignoring_whitespace(file, old, whole_lines);
    let start = match respaced {
        Some(line) => {
            hint += &format!("The text at line {} differs only in whitespace; copy it exactly.\n", line + 1);
            Some(line.saturating_sub(wanted.iter().take_while(|text| text.trim_ascii().is_empty()).count()))
        }
        None => similar::best_start(file, &wanted, applied.unwrap_or(near)).or(applied),
    };
    let Some(start) = start else {
        return format!("No line resembles the text. {}", around(file, near));
    };

    // A replacement may begin and end in the middle of a line.
    let last = wanted.len().saturating_sub(1);
    let agrees = |offset: usize, found: &[u8]| match wanted[offset] {
        text if whole_lines => found == text,
        text => {
            found == text || offset == 0 && found.ends_with(text) || offset == last && found.starts_with(text)
        }
    };
    let found = lines::split(file.text_from(start)).take(wanted.len());
    let agreeing = found.enumerate().take_while(|(offset, line)| agrees(*offset, line.text)).count();
    wanted.truncate(agreeing + 1);
    let (line, expected) = (start + agreeing.min(last), wanted.pop().unwrap_or_default());
    hint + &format!("Line {} was expected to read: {}\n", line + 1, clip(expected, 0))
        + &excerpt(file, line, expected)
}

fn excerpt(file: &Lines, line: usize, expected: &[u8]) -> String {
    let line = line.min(file.count.saturating_sub(1));
    let shown = numbered(file, line.saturating_sub(LINES_AROUND)..line + LINES_AROUND + 1, expected);
    format!("Nearest lines of the file, which has {}:{shown}", file.count)
}

/// Long lines are clipped to where they part from `expected`.
fn numbered(file: &Lines, range: Range<usize>, expected: &[u8]) -> String {
    let mut shown = String::new();
    for (index, line) in range.clone().zip(lines::split(file.text_from(range.start))) {
        let from = [32, 16, 8, 4].iter().find_map(|&len| memmem::find(line.text, expected.get(..len)?));
        let focus = from
            .map_or(0, |at| at + line.text[at..].iter().zip(expected).take_while(|(a, b)| a == b).count());
        shown += &format!("\n{}: {}", index + 1, clip(line.text, focus));
    }
    shown
}

fn join<'a>(lines: impl Iterator<Item = &'a HunkLine<'a>>) -> Vec<u8> {
    lines.flat_map(|line| [line.text, b"\n"]).flatten().copied().collect()
}

fn find_whole_lines(file: &Lines, wanted: &[u8]) -> Option<usize> {
    let framed = [b"\n", &*with_lf(file.text), b"\n"].concat();
    only_place(&framed, &[b"\n", wanted].concat())
}

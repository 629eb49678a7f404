//! Text edits as models write them: exact replacement and forgiving diffs.
//!
//! Bytes in, bytes out, no I/O. An edit applies whole or is refused, and bytes that it does not
//! touch stay identical.

mod anchors;
mod budget;
mod encoding;
mod fences;
mod headers;
mod hint;
mod hunk;
mod lines;
mod locate;
mod occurrences;
mod outcome;
mod parse;
mod similar;
mod splice;
mod substitute;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use self::encoding::in_one_encoding;
use self::encoding::{Decoded, UTF8_BOM};
use self::lines::Lines;
use self::outcome::check_size;
pub use self::outcome::{Edited, Reason, Refusal};
pub use self::parse::{Diff, changes_nothing, parse_all};

/// Replaces the only occurrence of `old` with `new`, or every occurrence if `all`.
///
/// LF and CRLF match each other and new lines follow the file, unless `old` and `new` differ in
/// nothing but their line endings.
pub fn replace(content: &[u8], old: &str, new: &str, all: bool) -> Result<Edited, Refusal> {
    check_size(content.len())?;
    let (old, new) = (old.as_bytes(), new.as_bytes());
    let file = Decoded::new(content, old.starts_with(UTF8_BOM))?;
    let (text, hunks) = substitute::substitute(&file.text, old, new, all)?;
    Ok(Edited { content: file.encode(text)?, hunks })
}

/// Applies a diff of one file. `content` is `None` if there is no such file.
pub fn patch(content: Option<&[u8]>, diff: &[u8]) -> Result<Edited, Refusal> {
    let edited = diff_text(diff).and_then(|text| {
        let diff = parse::parse(&text)?;
        let edited = apply(content, &diff)?;
        if !diff.creates && Some(&edited.content[..]) == content {
            Err(changes_nothing())
        } else {
            Ok(edited)
        }
    });
    edited.map_err(|mut refusal| {
        if has_bare_returns(diff) {
            refusal.hint = BARE_RETURNS.into();
        }
        refusal
    })
}

pub const BARE_RETURNS: &str = "The diff's lines end in a bare CR. End them in LF or CRLF.";

pub fn has_bare_returns(diff: &[u8]) -> bool {
    let inside = diff.trim_ascii_end();
    inside.contains(&b'\r') && !inside.contains(&b'\n')
}

/// A diff without its BOM, in UTF-8 if it came in UTF-16.
pub fn diff_text(diff: &[u8]) -> Result<Cow<'_, [u8]>, Refusal> {
    check_size(diff.len())?;
    Ok(Decoded::new(diff, false)?.text)
}

/// Whether the diff creates its file, by `--- /dev/null` or `*** Add File:`.
pub fn creates_file(diff: &[u8]) -> bool {
    diff_text(diff).is_ok_and(|text| parse::creates_file(&text))
}

/// Whether the diff does more than change or create one file, so that the names in it matter.
pub fn names_its_files(diff: &[u8]) -> bool {
    diff_text(diff).is_ok_and(|text| parse_all(&text).is_ok_and(|diffs| parse::only_one(diffs).is_err()))
}

/// The file that a diff of one file names after `*** Update File:`.
pub fn enveloped_name(diff: &[u8]) -> Option<Vec<u8>> {
    let text = diff_text(diff).ok()?;
    parse::parse(&text).ok().filter(|diff| diff.is_enveloped && !diff.creates)?.name
}

/// Counted from 1.
pub fn first_changed_line(before: &[u8], after: &[u8]) -> u64 {
    let [before, after] =
        [before, after].map(|bytes| Decoded::new(bytes, false).map_or(bytes.into(), |file| file.text));
    // With the same text, only the BOM can have changed.
    let same = before.iter().zip(&*after).take_while(|(old, new)| old == new).count();
    let same = if before == after { 0 } else { same };
    lines::count_newlines(&after[..same]) as u64 + 1
}

/// Applies one file's part of a diff.
pub fn apply(content: Option<&[u8]>, diff: &Diff) -> Result<Edited, Refusal> {
    let bytes = content.unwrap_or_default();
    check_size(bytes.len())?;
    if diff.creates && !bytes.is_empty() {
        return Err(Refusal::invalid(
            "the diff creates the file, but it already exists",
            "Send a diff against its present content, or write the whole file.",
        ));
    }
    if !diff.creates && content.is_none() {
        return Err(Refusal::invalid(
            "the file does not exist",
            "To create it, start the diff with `--- /dev/null` or `*** Add File:`.",
        ));
    }

    // Diff tools take a BOM for part of the first line, while models never see it.
    let diff_shows_bom = diff
        .hunks
        .iter()
        .filter_map(|hunk| hunk.old_lines().next())
        .any(|first| first.text.starts_with(UTF8_BOM) && bytes.starts_with(first.text));
    let file = Decoded::new(bytes, diff_shows_bom)?;
    let lines = Lines::new(&file.text);
    let placed = locate::locate(&lines, &diff.hunks)?;
    let edited = file.encode(splice::splice(&lines, &placed))?;
    Ok(Edited { content: edited, hunks: placed.len() as u32 })
}

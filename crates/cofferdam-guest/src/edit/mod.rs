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
mod parse;
mod similar;
mod splice;
mod substitute;
#[cfg(test)]
mod tests;

use self::encoding::{Decoded, UTF8_BOM};
use self::lines::Lines;

/// Keeps line numbers within `u32`, and stops a replacement everywhere from exhausting memory.
const MAX_BYTES: usize = 256 << 20;

/// An edit that applied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edited {
    /// The whole new file.
    pub content: Vec<u8>,
    /// Hunks applied, or places replaced.
    pub hunks: u32,
}

/// Why an edit was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// The text to change is not in the file.
    NoMatch,
    /// The edit fits several places and nothing chooses among them.
    Ambiguous,
    /// The edit is malformed, unsupported or changes nothing.
    Invalid,
}

/// An edit that did not apply.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    /// The kind of failure.
    pub reason: Reason,
    /// The cause, with the hunk and the path where known.
    pub message: String,
    /// What the next try needs: a remedy, or the nearest lines of the file. Bounded in size.
    pub hint: String,
}

impl Refusal {
    fn new(reason: Reason, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { reason, message: message.into(), hint: hint.into() }
    }

    fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Reason::Invalid, message, hint)
    }
}

/// Replaces the only occurrence of `old` with `new`, or every occurrence if `all`.
///
/// LF and CRLF match each other and new lines follow the file, unless `old` and `new` differ in
/// nothing but their line endings.
pub fn replace(content: &[u8], old: &str, new: &str, all: bool) -> Result<Edited, Refusal> {
    check_size(content.len())?;
    let (old, new) = (old.as_bytes(), new.as_bytes());
    let file = Decoded::new(content, old.starts_with(UTF8_BOM));
    let (text, hunks) = substitute::substitute(&file.text, old, new, all)?;
    Ok(Edited { content: file.encode(text)?, hunks })
}

/// Applies a diff of one file. `content` is `None` if there is no such file; `path` is only for
/// messages.
pub fn patch(content: Option<&[u8]>, diff: &[u8], path: &str) -> Result<Edited, Refusal> {
    apply(content, diff).map_err(|mut refusal| {
        if !path.is_empty() {
            refusal.message.insert_str(0, &format!("{path}: "));
        }
        let inside = diff.trim_ascii_end();
        if inside.contains(&b'\r') && !inside.contains(&b'\n') {
            refusal.hint = "The diff's lines end in a bare CR. End them in LF or CRLF.".into();
        }
        refusal
    })
}

/// Whether the diff creates its file, by `--- /dev/null` or `*** Add File:`.
pub fn creates_file(diff: &[u8]) -> bool {
    parse::creates_file(&Decoded::new(diff, false).text)
}

fn apply(content: Option<&[u8]>, diff: &[u8]) -> Result<Edited, Refusal> {
    let bytes = content.unwrap_or_default();
    check_size(bytes.len().max(diff.len()))?;
    let diff = Decoded::new(diff, false);
    let diff = parse::parse(&diff.text)?;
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
    let file = Decoded::new(bytes, diff_shows_bom);
    let lines = Lines::new(&file.text);
    let placed = locate::locate(&lines, &diff.hunks)?;
    let edited = file.encode(splice::splice(&lines, &placed))?;
    if !diff.creates && edited == bytes {
        return Err(parse::changes_nothing());
    }
    Ok(Edited { content: edited, hunks: placed.len() as u32 })
}

fn check_size(bytes: usize) -> Result<(), Refusal> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    let message = format!("the edit involves more than {} MiB of text", MAX_BYTES >> 20);
    Err(Refusal::invalid(message, "Make a smaller edit, or run a command that streams the file."))
}

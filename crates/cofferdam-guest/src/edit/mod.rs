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

pub use self::encoding::in_one_encoding;
use self::encoding::{Decoded, UTF8_BOM};
use self::hunk::Hunk;
use self::lines::Lines;
use self::outcome::check_size;
pub use self::outcome::{Edited, Error, Reason};
pub use self::parse::{Diff, changes_nothing};

/// Replaces the only occurrence of `old` with `new`, or every occurrence if `all`.
///
/// LF and CRLF match each other and new lines follow the file, unless `old` and `new` differ in
/// nothing but their line endings.
pub fn replace(content: &[u8], old: &str, new: &str, all: bool) -> Result<Edited, Error> {
    check_size(content.len())?;
    let (old, new) = (old.as_bytes(), new.as_bytes());
    let file = Decoded::new(content, old.starts_with(UTF8_BOM))?;
    let (text, hunks) = substitute::substitute(&file.text, old, new, all)?;
    Ok(Edited { content: file.encode(text)?, hunks })
}

pub const BARE_RETURNS: &str = "The diff's lines end in a bare CR. End them in LF or CRLF.";

/// A parsed diff of any number of files. A malformed one is refused only when it is applied.
pub struct Patch<'a> {
    pub diffs: Result<Vec<Diff<'a>>, Error>,
    /// By `--- /dev/null` or `*** Add File:`.
    pub creates_file: bool,
    pub has_bare_returns: bool,
}

impl<'a> Patch<'a> {
    /// Decodes `text` in place, since the hunks borrow from it.
    pub fn parse(text: &'a mut Vec<u8>) -> Self {
        let inside = text.trim_ascii_end();
        let has_bare_returns = inside.contains(&b'\r') && !inside.contains(&b'\n');
        let decoded = check_size(text.len()).and_then(|()| Ok(Decoded::new(text, false)?.text.into_owned()));
        let (diffs, creates_file) = match decoded.map(|decoded| *text = decoded) {
            Ok(()) => parse::parse(text),
            Err(refusal) => (Err(refusal), false),
        };
        Self { diffs, creates_file, has_bare_returns }
    }

    /// Whether it does more than change or create one file, so that the names in it matter.
    pub fn names_its_files(&self) -> bool {
        self.diffs.as_ref().is_ok_and(|diffs| parse::only_one(diffs).is_err())
    }

    /// The file that a diff of one file names after `*** Update File:`.
    pub fn enveloped_name(&self) -> Option<&[u8]> {
        self.single().ok().filter(|diff| diff.is_enveloped && !diff.creates)?.name.as_deref()
    }

    fn single(&self) -> Result<&Diff<'_>, Error> {
        let diff = parse::only_one(self.diffs.as_ref().map_err(Error::clone)?)?;
        (diff.creates || diff.hunks.iter().any(Hunk::has_changes)).then_some(diff).ok_or_else(changes_nothing)
    }

    /// Applies a diff of one file. `content` is `None` if there is no such file.
    pub fn apply(&self, content: Option<&[u8]>) -> Result<Edited, Error> {
        let edited = self.single().and_then(|diff| match apply(content, diff)? {
            edited if !diff.creates && Some(&edited.content[..]) == content => Err(changes_nothing()),
            edited => Ok(edited),
        });
        edited.map_err(|refusal| match self.has_bare_returns {
            true => Error { hint: BARE_RETURNS.into(), ..refusal },
            false => refusal,
        })
    }
}

#[cfg(any(test, fuzzing))]
pub fn patch(content: Option<&[u8]>, diff: &[u8]) -> Result<Edited, Error> {
    Patch::parse(&mut diff.to_vec()).apply(content)
}

#[cfg(any(test, fuzzing))]
pub fn creates_file(diff: &[u8]) -> bool {
    Patch::parse(&mut diff.to_vec()).creates_file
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
pub fn apply(content: Option<&[u8]>, diff: &Diff) -> Result<Edited, Error> {
    let bytes = content.unwrap_or_default();
    check_size(bytes.len())?;
    if diff.creates && !bytes.is_empty() {
        return Err(Error::invalid(
            "the diff creates the file, but it already exists",
            "Send a diff against its present content, or write the whole file.",
        ));
    }
    if !diff.creates && content.is_none() {
        return Err(Error::invalid(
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

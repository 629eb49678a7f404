//! Reads the hunks of a unified or `*** Begin Patch` diff.

use super::headers::{self, NO_FILE, file_name, file_names, starts_with_any};
use super::hunk::{Hunk, HunkLine, Kind, Numbers};
use super::lines::{self, Ending, Line};
use super::{Refusal, fences, hint};

#[derive(Default)]
pub struct Diff<'a> {
    pub hunks: Vec<Hunk<'a>>,
    pub creates: bool,
}

pub fn parse(text: &[u8]) -> Result<Diff<'_>, Refusal> {
    let mut parser = Parser::default();
    parser.read(text)?;
    let mut diff = parser.diff;
    if diff.creates {
        diff.hunks = vec![whole_file(diff.hunks)?];
    } else if !diff.hunks.iter().any(Hunk::has_changes) {
        return Err(changes_nothing());
    }
    Ok(diff)
}

pub fn creates_file(text: &[u8]) -> bool {
    let mut parser = Parser::default();
    // A malformed diff still counts, so that `patch` gets to say what is wrong with it.
    let _ = parser.read(text);
    parser.diff.creates
}

pub fn changes_nothing() -> Refusal {
    Refusal::invalid(
        "the diff changes nothing",
        "Start lines to remove with `-`, lines to add with `+` and unchanged lines with a space.",
    )
}

#[derive(Default)]
struct Parser<'a> {
    diff: Diff<'a>,
    open: Option<Hunk<'a>>,
    /// Empty lines that are context only if more of the hunk follows.
    blanks: Vec<Ending>,
    /// Whether the last hunk's counts were right and are used up.
    counts_met: bool,
    file: Option<&'a [u8]>,
    command: Option<&'a [u8]>,
    after_end_patch: bool,
}

impl<'a> Parser<'a> {
    fn read(&mut self, text: &'a [u8]) -> Result<(), Refusal> {
        let lines = diff_lines(text);
        for mut block in fences::diff_blocks(&lines)? {
            self.after_end_patch = false;
            while !block.is_empty() {
                block = &block[self.step(block)?..];
            }
            self.close_hunk();
        }
        Ok(())
    }

    /// Reads from the start of `lines` and returns how many it took.
    fn step(&mut self, lines: &[Line<'a>]) -> Result<usize, Refusal> {
        let text = lines[0].text;
        if self.after_end_patch && !headers::starts_with_marker(lines) && !headers::is_surely_change(text) {
            return Ok(1);
        }
        self.after_end_patch = false;
        if let Some(rest) = text.strip_prefix(b"@@") {
            return Ok(1 + self.start_hunk(rest, &lines[1..]));
        }
        if let Some((old, new)) = file_names(lines).filter(|&names| self.is_file_header(names, lines)) {
            self.diff.creates |= old == NO_FILE;
            self.name_file(new)?;
            return Ok(2);
        }
        let precedes_first_hunk =
            self.at_top() && lines.get(1).is_some_and(|next| next.text.starts_with(b"@@"));
        if precedes_first_hunk && starts_with_any(text, &["--- ", "+++ "]) {
            self.diff.creates |= text.starts_with(b"-") && file_name(&text[4..]) == NO_FILE;
            return Ok(1);
        }
        if self.counts_met && is_mail_signature(lines) {
            return Ok(2);
        }
        // An indented string ends in such a line. A single space is the context of an empty one.
        if self.counts_met && text.len() > 1 && lines.iter().all(|line| line.text.trim_ascii().is_empty()) {
            return Ok(lines.len());
        }
        if headers::is_body(text) {
            self.push_body(lines[0]);
        } else {
            self.read_directive(text)?;
        }
        Ok(1)
    }

    fn at_top(&self) -> bool {
        self.file.is_none() && self.open.is_none() && self.diff.hunks.is_empty()
    }

    /// `--- x` and `+++ y` may also remove `-- x` and add `++ y`. Doubt goes to that reading, which
    /// the file then has to confirm.
    fn is_file_header(&self, (old, new): (&[u8], &[u8]), lines: &[Line]) -> bool {
        let precedes_hunk = lines.get(2).is_some_and(|next| next.text.starts_with(b"@@"));
        self.at_top()
            || old == NO_FILE
            || new == NO_FILE
            || old.starts_with(b"a/") && new.starts_with(b"b/")
            || precedes_hunk && (self.open.is_none() || self.counts_met || old == new)
    }

    fn name_file(&mut self, name: &'a [u8]) -> Result<(), Refusal> {
        let name = name.strip_prefix(b"b/").unwrap_or(name);
        self.close_hunk();
        // Hunks before the first header are not known to be for the same file.
        let follows_other = self.file.map_or(!self.diff.hunks.is_empty(), |earlier| earlier != name);
        self.file = Some(name);
        match name {
            NO_FILE => Err(deletes()),
            _ if follows_other => Err(several_files()),
            _ => Ok(()),
        }
    }

    fn read_directive(&mut self, text: &'a [u8]) -> Result<(), Refusal> {
        const IGNORED: &[&str] =
            &["*** Begin Patch", "index ", "new file mode ", "old mode ", "new mode ", "similarity index "];
        if let Some(name) = text.strip_prefix(b"*** Update File:") {
            return self.name_file(name.trim_ascii());
        } else if let Some(name) = text.strip_prefix(b"*** Add File:") {
            self.diff.creates = true;
            return self.name_file(name.trim_ascii());
        } else if starts_with_any(text, &["*** Delete File:", "deleted file mode "]) {
            return Err(deletes());
        } else if starts_with_any(text, &["*** Move to:", "rename from ", "rename to ", "copy from "]) {
            let remedy = "Move or copy it with a command, then send a diff of its content alone.";
            return Err(Refusal::invalid("the diff renames or copies a file", remedy));
        } else if starts_with_any(text, &["Binary files ", "GIT binary patch"]) {
            return Err(Refusal::invalid("the diff is binary", "Write the whole file instead."));
        } else if starts_with_any(text, &["diff ", "Index: "]) {
            if self.command.replace(text).is_some_and(|earlier| earlier != text) {
                return Err(several_files());
            }
        } else if text.starts_with(b"*** End of File") {
            if let Some(hunk) = &mut self.open {
                hunk.at_end_of_file = true;
            }
        } else if text.starts_with(b"*** End Patch") {
            self.after_end_patch = true;
        } else if !(self.open.is_none() && (starts_with_any(text, IGNORED) || text.starts_with(b"===="))) {
            return Err(Refusal::invalid(
                format!("this line is not part of a diff: {}", hint::clip(text, 0)),
                "Start every line of a hunk with a space (unchanged), `-` (removed) or `+` (added).",
            ));
        }
        self.close_hunk();
        Ok(())
    }

    /// Opens a hunk, and returns how many of the `following` lines its counts vouch for.
    fn start_hunk(&mut self, header: &'a [u8], following: &[Line<'a>]) -> usize {
        let (numbers, anchor) = headers::hunk_header(header);
        // Consecutive `@@` lines narrow down one place.
        let mut hunk = self.open.take_if(|hunk| hunk.lines.is_empty()).unwrap_or_default();
        self.close_hunk();
        hunk.numbers = numbers.or(hunk.numbers);
        hunk.anchors.extend(anchor);
        self.open = Some(hunk);

        let counted = numbers.and_then(|numbers| counted_lines(numbers, following)).unwrap_or(0);
        following[..counted].iter().for_each(|&line| self.push_body(line));
        // A count that is too high may take in a mere separator, so keep one only for want of context.
        if self.open.as_ref().is_some_and(|hunk| hunk.old_lines().next().is_none()) {
            self.keep_blanks();
        }
        self.counts_met = counted > 0;
        counted
    }

    fn push_body(&mut self, line: Line<'a>) {
        let (kind, text) = match line.text {
            [] if self.open.is_some() => return self.blanks.push(line.ending),
            [] => return,
            [b'\\', ..] => return self.mark_unterminated(),
            [b'+', text @ ..] => (Kind::Added, text),
            [b'-', text @ ..] => (Kind::Removed, text),
            [_, text @ ..] => (Kind::Context, text),
        };
        self.keep_blanks();
        self.counts_met = false;
        let line = HunkLine { kind, text, ending: line.ending, unterminated: false };
        self.open.get_or_insert_default().lines.push(line);
    }

    fn mark_unterminated(&mut self) {
        self.keep_blanks();
        let Some(hunk) = &mut self.open else { return };
        if let Some(line) = hunk.lines.last_mut() {
            line.unterminated = true;
            hunk.at_end_of_file = true;
        }
    }

    fn keep_blanks(&mut self) {
        let blank = |ending| HunkLine { kind: Kind::Context, text: b"", ending, unterminated: false };
        if let Some(hunk) = &mut self.open {
            hunk.lines.extend(self.blanks.drain(..).map(blank));
        }
    }

    fn close_hunk(&mut self) {
        self.blanks.clear();
        self.counts_met = false;
        if let Some(mut hunk) = self.open.take().filter(|hunk| !hunk.lines.is_empty()) {
            hunk.lines.shrink_to_fit();
            self.diff.hunks.push(hunk);
        }
    }
}

/// Splits a diff so that the endings left on its lines are those of the content.
fn diff_lines(text: &[u8]) -> Vec<Line<'_>> {
    let mut lines: Vec<Line> = lines::split(text).collect();
    // Diff tools end their own lines with LF even when the content has CRLF.
    let own_line = lines.iter().find(|line| line.text.starts_with(b"@@"));
    let saved_with_crlf = match own_line {
        Some(line) => line.ending == Ending::CrLf,
        None => lines.iter().all(|line| line.ending != Ending::Lf),
    };
    let mut wholes = lines::split_whole(text).peekable();
    for line in &mut lines {
        let whole = wholes.next().unwrap_or_default();
        if !line.text.is_empty() && wholes.peek().is_some_and(|next| next.starts_with(b"\\")) {
            // The content has no ending here, so a CR is part of it.
            let text = if saved_with_crlf { line.text } else { whole.strip_suffix(b"\n").unwrap_or(whole) };
            *line = Line { text, ending: Ending::None };
        } else if line.ending == Ending::None {
            // Trimming the diff may have left half of a CRLF.
            line.text = line.text.strip_suffix(b"\r").unwrap_or(line.text);
        } else if saved_with_crlf {
            *line = match line.text.strip_suffix(b"\r") {
                Some(text) => Line { text, ending: Ending::CrLf },
                None => Line { text: line.text, ending: Ending::Lf },
            };
        }
    }
    lines
}

/// How many of `lines` make up the hunk, if they agree with its counts.
fn counted_lines(numbers: Numbers, lines: &[Line]) -> Option<usize> {
    let (mut old, mut new, mut taken) = (numbers.old_count, numbers.new_count, 0);
    while old > 0 || new > 0 {
        match lines.get(taken)?.text {
            [] | [b' ', ..] => (old, new) = (old.checked_sub(1)?, new.checked_sub(1)?),
            [b'-', ..] => old = old.checked_sub(1)?,
            [b'+', ..] => new = new.checked_sub(1)?,
            [b'\\', ..] => {}
            _ => return None,
        }
        taken += 1;
    }
    Some(taken)
}

/// The `-- ` and version number that end the output of `git format-patch`.
fn is_mail_signature(lines: &[Line]) -> bool {
    matches!(lines, [dashes, version, ..] if dashes.text == b"-- " && matches!(version.text, [b'0'..=b'9', ..]))
}

fn whole_file(hunks: Vec<Hunk>) -> Result<Hunk, Refusal> {
    let mut lines: Vec<HunkLine> = hunks.into_iter().flat_map(|hunk| hunk.lines).collect();
    for line in &mut lines {
        match (line.kind, line.text) {
            (Kind::Added, _) | (Kind::Context, []) => line.kind = Kind::Added,
            _ => {
                let message = "the diff creates a file but has unchanged or removed lines";
                return Err(Refusal::invalid(message, "Start every line of a new file with `+`."));
            }
        }
    }
    Ok(Hunk { lines, ..Hunk::default() })
}

fn deletes() -> Refusal {
    Refusal::invalid("the diff deletes a file", "Remove the file directly instead.")
}

fn several_files() -> Refusal {
    Refusal::invalid("the diff covers several files", "Send one diff for each file.")
}

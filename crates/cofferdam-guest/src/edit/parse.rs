//! Reads the hunks of a unified or `*** Begin Patch` diff.

use super::headers::{self, NO_FILE, file_name, file_names, starts_with_any, unquoted};
use super::hunk::{Hunk, HunkLine, Kind, Numbers};
use super::lines::{self, Line, LineEnding};
use super::outcome::Error;
use super::{fences, hint};

/// What a diff does to one file.
#[derive(Default)]
pub struct Diff<'a> {
    pub hunks: Vec<Hunk<'a>>,
    pub creates: bool,
    pub deletes: bool,
    pub name: Option<Vec<u8>>,
    pub moved_from: Option<Vec<u8>>,
    /// Whether it is in the `*** Update File:` form, whose names are never those of scratch copies.
    pub is_enveloped: bool,
    pub mode: Option<u32>,
}

/// Also says whether the last file is created, which is known even of a malformed diff.
pub fn parse(text: &[u8]) -> (Result<Vec<Diff<'_>>, Error>, bool) {
    let mut parser = Parser::default();
    let (read, creates) = (parser.read(text), parser.diff.creates);
    let diffs = read.and_then(|()| {
        parser.earlier.push(parser.diff);
        for diff in parser.earlier.iter_mut().filter(|diff| diff.creates) {
            diff.hunks = vec![whole_file(std::mem::take(&mut diff.hunks))?];
        }
        Ok(parser.earlier)
    });
    (diffs, creates)
}

pub fn only_one<'a>(diffs: &'a [Diff]) -> Result<&'a Diff<'a>, Error> {
    let what = match diffs {
        [Diff { deletes: true, .. }] => "deletes a file",
        [Diff { moved_from: Some(_), .. }] => "renames a file",
        [diff] => return Ok(diff),
        _ => "covers several files",
    };
    Err(Error::invalid(format!("the diff {what}"), "Apply it to the folder at which its names start."))
}

pub fn changes_nothing() -> Error {
    Error::invalid(
        "the diff changes nothing",
        "Start lines to remove with `-`, lines to add with `+` and unchanged lines with a space.",
    )
}

#[derive(Default)]
struct Parser<'a> {
    earlier: Vec<Diff<'a>>,
    diff: Diff<'a>,
    open: Option<Hunk<'a>>,
    /// Empty lines that are context only if more of the hunk follows.
    blanks: Vec<LineEnding>,
    /// Whether the last hunk's counts were right and are used up.
    counts_met: bool,
    /// Whether this file's hunks have had their header.
    has_header: bool,
    command: Option<&'a [u8]>,
    after_end_patch: bool,
}

impl<'a> Parser<'a> {
    fn read(&mut self, text: &'a [u8]) -> Result<(), Error> {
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
    fn step(&mut self, lines: &[Line<'a>]) -> Result<usize, Error> {
        let text = lines[0].text;
        if self.after_end_patch && !headers::starts_with_marker(lines) && !headers::is_surely_change(text) {
            return Ok(1);
        }
        self.after_end_patch = false;
        if let Some(rest) = text.strip_prefix(b"@@") {
            return Ok(1 + self.start_hunk(rest, &lines[1..]));
        }
        if let Some((old, new)) = file_names(lines).filter(|&names| self.is_file_header(names, lines)) {
            let (name, prefix) = if new == NO_FILE { (old, b"a/") } else { (new, b"b/") };
            let name = unquoted(name);
            // With the same name on both sides, the diff was made with no prefixes.
            self.name_file(name.strip_prefix(prefix).filter(|_| old != new).unwrap_or(&name));
            self.diff.creates |= old == NO_FILE;
            self.diff.deletes |= new == NO_FILE;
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
        !self.has_header && self.open.is_none() && self.diff.hunks.is_empty()
    }

    /// `--- x` and `+++ y` may also remove `-- x` and add `++ y`. Doubt goes to that reading, which
    /// the file then has to confirm.
    fn is_file_header(&self, (old, new): (&[u8], &[u8]), lines: &[Line]) -> bool {
        let precedes_hunk = lines.get(2).is_some_and(|next| next.text.starts_with(b"@@"));
        self.at_top()
            || old == NO_FILE
            || new == NO_FILE
            || starts_with_any(old, &["a/", "\"a/"]) && starts_with_any(new, &["b/", "\"b/"])
            || precedes_hunk && (self.open.is_none() || self.counts_met || old == new)
    }

    fn name_file(&mut self, name: &[u8]) {
        self.close_hunk();
        // Hunks before the first header are not known to be for the same file.
        if self.diff.deletes && self.has_header || !self.at_top() && self.diff.name.as_deref() != Some(name) {
            self.next_file();
        }
        (self.diff.name, self.has_header) = (Some(name.into()), true);
    }

    fn next_file(&mut self) {
        self.close_hunk();
        self.earlier.push(std::mem::take(&mut self.diff));
        (self.has_header, self.command) = (false, None);
    }

    fn read_directive(&mut self, text: &'a [u8]) -> Result<(), Error> {
        const IGNORED: &[&str] =
            &["*** Begin Patch", "index ", "old mode ", "similarity index ", "dissimilarity index "];
        let after = |prefix: &str| text.strip_prefix(prefix.as_bytes()).map(<[u8]>::trim_ascii);
        if let Some(name) = after("*** Update File:").or(after("*** Add File:")).or(after("*** Delete File:"))
        {
            self.name_file(name);
            self.diff.is_enveloped = true;
            self.diff.creates |= text.starts_with(b"*** Add");
            self.diff.deletes |= text.starts_with(b"*** Delete");
        } else if let Some(name) = after("*** Move to:") {
            self.diff.moved_from = self.diff.name.replace(name.into());
        } else if let Some(name) = after("rename from ") {
            self.diff.moved_from = Some(unquoted(name));
        } else if let Some(name) = after("rename to ") {
            self.diff.name = Some(unquoted(name));
        } else if after("deleted file mode ").is_some() {
            self.diff.deletes = true;
        } else if let Some(mode) =
            after("new file mode ").or(after("new mode ")).filter(|_| self.open.is_none())
        {
            if matches!(mode, b"120000" | b"160000") {
                return Err(Error::invalid(
                    "the diff makes a link or a submodule",
                    "Run `git apply` instead.",
                ));
            }
            self.diff.creates |= text.starts_with(b"new file");
            self.diff.mode = str::from_utf8(mode).ok().and_then(|mode| u32::from_str_radix(mode, 8).ok());
        } else if text.starts_with(b"copy from ") {
            let remedy = "Copy it with a command, then send a diff of its content alone.";
            return Err(Error::invalid("the diff copies a file", remedy));
        } else if starts_with_any(text, &["Binary files ", "GIT binary patch"]) {
            return Err(Error::invalid("the diff is binary", "Write the whole file instead."));
        } else if starts_with_any(text, &["diff ", "Index: "]) {
            if self.command.map_or(!self.at_top(), |earlier| earlier != text) {
                self.next_file();
            }
            self.command = Some(text);
            self.diff.name = self.diff.name.take().or(headers::name_in_git_header(text));
        } else if text.starts_with(b"*** End of File") {
            if let Some(hunk) = &mut self.open {
                hunk.at_end_of_file = true;
            }
        } else if text.starts_with(b"*** End Patch") {
            self.after_end_patch = true;
        } else if !(self.open.is_none() && (starts_with_any(text, IGNORED) || text.starts_with(b"===="))) {
            return Err(Error::invalid(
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
        Some(line) => line.ending == LineEnding::CrLf,
        None => lines.iter().all(|line| line.ending != LineEnding::Lf),
    };
    let mut wholes = lines::split_whole(text).peekable();
    for line in &mut lines {
        let whole = wholes.next().unwrap_or_default();
        if !line.text.is_empty() && wholes.peek().is_some_and(|next| next.starts_with(b"\\")) {
            // The content has no ending here, so a CR is part of it.
            let text = if saved_with_crlf { line.text } else { whole.strip_suffix(b"\n").unwrap_or(whole) };
            *line = Line { text, ending: LineEnding::None };
        } else if line.ending == LineEnding::None {
            // Trimming the diff may have left half of a CRLF.
            line.text = line.text.strip_suffix(b"\r").unwrap_or(line.text);
        } else if saved_with_crlf {
            *line = match line.text.strip_suffix(b"\r") {
                Some(text) => Line { text, ending: LineEnding::CrLf },
                None => Line { text: line.text, ending: LineEnding::Lf },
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

fn whole_file(hunks: Vec<Hunk>) -> Result<Hunk, Error> {
    let mut lines: Vec<HunkLine> = hunks.into_iter().flat_map(|hunk| hunk.lines).collect();
    for line in &mut lines {
        match (line.kind, line.text) {
            (Kind::Added, _) | (Kind::Context, []) => line.kind = Kind::Added,
            _ => {
                let message = "the diff creates a file but has unchanged or removed lines";
                return Err(Error::invalid(message, "Start every line of a new file with `+`."));
            }
        }
    }
    Ok(Hunk { lines, ..Hunk::default() })
}

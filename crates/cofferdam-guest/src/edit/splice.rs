//! Builds the new text from the file and its placed hunks.

use memchr::memrchr;

use super::hunk::Kind;
use super::lines::{self, LineEnding, Lines};
use super::locate::Placed;

pub fn splice(file: &Lines, placed: &[Placed]) -> Vec<u8> {
    let literal_endings = diff_knows_endings(file, placed);
    let last_ending =
        memrchr(b'\n', file.text).map_or(LineEnding::Lf, |at| LineEnding::of(&file.text[..=at]));
    let mut keep_unterminated = !file.text.is_empty() && !file.text.ends_with(b"\n");
    let mut out = Vec::with_capacity(file.text.len());
    let mut copied = 0;
    for place in placed {
        let (start, end) = (file.offset(place.start), file.offset(place.end));
        out.extend_from_slice(&file.text[copied..start]);
        copied = end;

        // New lines take the ending of the nearest line above them in the hunk, else of its first
        // line, else of a neighbour.
        let mut old_lines = lines::split(&file.text[start..end]).peekable();
        let own = old_lines.peek().map_or(LineEnding::None, |line| line.ending);
        let neighbour = match start {
            0 => lines::split(file.text).next().map_or(LineEnding::None, |line| line.ending),
            _ => LineEnding::of(&file.text[..start]),
        };
        let mut ending = own.or(neighbour).or(last_ending);
        let at_end = place.end == file.count;
        for line in &place.hunk.lines {
            let old = if line.kind == Kind::Added { None } else { old_lines.next() };
            ending = old.map_or(ending, |old| old.ending.or(ending));
            if at_end && line.unterminated && line.kind != Kind::Context {
                keep_unterminated = false;
            }
            let (text, own_ending) = match old {
                Some(_) if line.kind == Kind::Removed => continue,
                Some(old) => (old.text, old.ending),
                None if at_end && line.unterminated => (line.text, LineEnding::None),
                None if literal_endings => (line.text, line.ending.or(ending)),
                None => (line.text, ending),
            };
            terminate(&mut out, ending);
            out.extend_from_slice(text);
            out.extend_from_slice(own_ending.bytes());
        }
    }
    out.extend_from_slice(&file.text[copied..]);
    if keep_unterminated {
        out.truncate(out.len() - LineEnding::of(&out).bytes().len());
    }
    out
}

/// Ends a line that was the last but no longer is.
fn terminate(out: &mut Vec<u8>, ending: LineEnding) {
    if out.last().is_some_and(|&last| last != b'\n') {
        out.extend_from_slice(ending.bytes());
    }
}

/// A diff that spells out CRLF, and is right about every ending it quotes, means the endings of its
/// added lines too.
fn diff_knows_endings(file: &Lines, placed: &[Placed]) -> bool {
    let quotes_rightly = |place: &Placed| {
        let mut pairs = place.hunk.old_lines().zip(lines::split(file.text_from(place.start)));
        pairs.all(|(quoted, line)| quoted.ending.or(line.ending) == line.ending.or(quoted.ending))
    };
    placed.iter().flat_map(|place| &place.hunk.lines).any(|line| line.ending == LineEnding::CrLf)
        && placed.iter().all(quotes_rightly)
}

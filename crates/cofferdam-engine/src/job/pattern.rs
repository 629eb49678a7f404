//! Looks for a pattern in output as it arrives, in bounded memory.

use cofferdam_api::{Error, Result};
use regex::bytes::{Regex, RegexBuilder};

/// How far back a match may begin.
const LOOK_BACK: usize = 16 << 10;

/// What may come next: a part of a word, a space, or the line's end.
const CONTINUATIONS: [u8; 3] = *b"x \n";

pub struct Pattern {
    /// The pattern and one more byte, so that a match says nothing of what has yet to come.
    regex: Regex,
    recent: [Recent; 2],
    pub has_matched: bool,
}

#[derive(Default)]
struct Recent {
    bytes: Vec<u8>,
    /// Whether its first byte is only there so that `^` and `\b` do not take a cut for a beginning.
    is_cut: bool,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let build = |pattern: &str| RegexBuilder::new(pattern).multi_line(true).crlf(true).build();
        let regex =
            build(pattern).and_then(|_| build(&format!("(?:{pattern})(?s-u:.)"))).map_err(|error| {
                let message = format!(
                    "{:?} is not a valid regular expression",
                    cofferdam_api::text::clip(pattern, 200)
                );
                Error::invalid(message, "Put a backslash before special characters such as ( [ and *.")
                    .with_cause(error)
            })?;
        Ok(Self { regex, recent: Default::default(), has_matched: false })
    }

    /// A match counts once no continuation of the stream could undo it.
    pub fn scan(&mut self, stream: usize, bytes: &[u8]) {
        let recent = &mut self.recent[stream];
        recent.is_cut |= recent.bytes.drain(..recent.bytes.len().saturating_sub(LOOK_BACK + 1)).count() > 0;
        recent.bytes.extend_from_slice(bytes);
        let unfinished = recent.bytes.split_off(cofferdam_api::text::whole_characters(&recent.bytes));
        self.has_matched |= CONTINUATIONS.iter().all(|next| recent.matches_before(&self.regex, *next));
        recent.bytes.extend(unfinished);
    }

    /// Some of the stream was dropped, so what follows does not join what came before.
    pub fn skip(&mut self, stream: usize) {
        self.recent[stream] = Recent { bytes: b"x".into(), is_cut: true };
    }

    /// Nothing more comes, which ends a last line that has no newline.
    pub fn finish(&mut self) {
        for recent in
            self.recent.iter_mut().filter(|recent| recent.bytes.last().is_some_and(|last| *last != b'\n'))
        {
            self.has_matched |= recent.matches_before(&self.regex, b'\n');
        }
    }
}

impl Recent {
    fn matches_before(&mut self, regex: &Regex, next: u8) -> bool {
        self.bytes.push(next);
        let matches = regex.is_match_at(&self.bytes, usize::from(self.is_cut));
        self.bytes.pop();
        matches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_of_a_stream_changes_whether_it_matches() {
        let cases = [
            ("^done$", "doneish\n", false),
            (r"done\b", "doneé\n", false),
            (r"^\d+%$", "10% left\n", false),
            ("^$", "a\nb\n", false),
            ("^done$", "a\ndone", true),
            ("Name: ", "Name: ", true),
        ];
        for (regex, text, expected) in cases {
            for cut in 0..=text.len() {
                let mut pattern = Pattern::new(regex).unwrap();
                pattern.scan(0, &text.as_bytes()[..cut]);
                pattern.scan(0, &text.as_bytes()[cut..]);
                assert_eq!(pattern.has_matched, expected && !regex.ends_with('$'), "{regex} cut at {cut}");
                pattern.finish();
                assert_eq!(pattern.has_matched, expected, "{regex} cut at {cut}");
            }
        }
    }

    #[test]
    fn a_match_may_span_reads_and_the_cut_is_no_line_start() {
        let mut pattern = Pattern::new(r"^x{3}!|^ready on \d+$").unwrap();
        for piece in [&b"-"[..], &[b'x'; LOOK_BACK * 2], b"xxx", b"!\nrea", b"dy o"] {
            pattern.scan(0, piece);
            pattern.scan(1, b"n 80\n");
        }
        assert!(!pattern.has_matched);
        pattern.scan(0, b"n 80\r\n");
        assert!(pattern.has_matched);
    }
}

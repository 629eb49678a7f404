//! Looks for a pattern in output as it arrives, in bounded memory.

use regex::bytes::{Regex, RegexBuilder};

use crate::error::{Error, Result};

/// How far back a match may begin.
const LOOK_BACK: usize = 16 << 10;

pub struct Pattern {
    regex: Regex,
    recent: [Vec<u8>; 2],
    pub has_matched: bool,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let regex = RegexBuilder::new(pattern).multi_line(true).crlf(true).build().map_err(|error| {
            let message = format!("{:?} is not a valid regular expression", crate::text::clip(pattern, 200));
            Error::invalid(message, "Put a backslash before special characters such as ( [ and *.")
                .with_cause(error)
        })?;
        Ok(Self { regex, recent: Default::default(), has_matched: false })
    }

    pub fn scan(&mut self, stream: usize, bytes: &[u8]) {
        let recent = &mut self.recent[stream];
        // The byte before what is searched stays, so that `^` and `\b` do not take the cut for a beginning.
        let old = recent.drain(..recent.len().saturating_sub(LOOK_BACK + 1)).count();
        recent.extend_from_slice(bytes);
        self.has_matched |= self.regex.is_match_at(recent, usize::from(old > 0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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

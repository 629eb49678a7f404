//! Drops the earlier states of lines that a program redraws with `\r`, before they use up a capture's room.

use cofferdam_api::Redrawn;

use crate::support::capture::Capture;

/// A longer line is taken as it is.
const MAX_LINE: usize = 64 << 10;

pub struct Redraws {
    capture: Capture,
    /// The present state of the last line, with any `\r` at its end.
    line: Vec<u8>,
    /// How often that line has been begun again.
    returns: usize,
    /// Offsets in the exact stream.
    next: u64,
    head_end: u64,
}

impl Redraws {
    /// Goes on from a stream that has had no `\r` and no escape so far.
    pub fn after(capture: &Capture) -> Self {
        Self {
            capture: capture.clone(),
            line: Vec::new(),
            returns: 0,
            next: capture.length(),
            head_end: capture.head_length(),
        }
    }

    pub fn push(&mut self, offset: u64, mut bytes: &[u8]) {
        if offset > self.next {
            self.keep_line();
            self.capture.push(self.capture.length().saturating_add(offset - self.next), &[]);
            self.next = offset;
        }
        while let Some(first) = bytes.first() {
            let has_returned = Redrawn::RETURNS.iter().any(|one| self.line.ends_with(one.as_bytes()));
            if has_returned && !matches!(first, b'\r' | b'\n') {
                self.returns += 1;
                if self.returns > Redrawn::FEW {
                    // The line's beginning may be in the capture already. These have its reader drop that.
                    self.line = if self.capture.is_mid_line() {
                        [b'\r'; Redrawn::FEW + 1].into()
                    } else {
                        Vec::new()
                    };
                }
            }
            let (part, rest) =
                bytes.split_at(memchr::memchr3(b'\r', b'\n', b'G', bytes).map_or(bytes.len(), |at| at + 1));
            self.line.extend_from_slice(part);
            (self.next, bytes) = (self.next + part.len() as u64, rest);
            if part.ends_with(b"\n") || self.line.len() > MAX_LINE {
                self.keep_line();
            }
        }
    }

    fn keep_line(&mut self) {
        let head = self.capture.head_length();
        self.capture.push(self.capture.length(), &self.line);
        if let taken @ 1.. = self.capture.head_length() - head {
            self.head_end = self.next.saturating_sub(self.line.len() as u64) + taken;
        }
        self.line.clear();
        self.returns = 0;
    }

    pub fn finish(mut self) -> Redrawn {
        self.keep_line();
        Redrawn { output: self.capture.finish(), head_end: self.head_end }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_last_states_take_room_however_the_stream_is_split() {
        let frames =
            |range: std::ops::Range<u32>| range.map(|frame| format!("frame {frame}\r")).collect::<String>();
        let text = format!("{}WARNING\r\n{}\nend", frames(0..500), frames(500..1_000));
        for size in [1, 7, 4_096, text.len()] {
            let mut redraws = Redraws::after(&Capture::new(100));
            for (index, chunk) in text.as_bytes().chunks(size).enumerate() {
                redraws.push((index * size) as u64, chunk);
            }
            assert_eq!(redraws.finish().output.text(), "WARNING\r\nframe 999\r\nend");
        }
    }
}

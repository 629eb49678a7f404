//! Scrubs what a WebSocket's server sends. Frames keep their shape, and a message's end is never held back.

use std::collections::VecDeque;
use std::io;

use crate::scrub::{Needles, Scrubber};

/// Of frames that wait behind what may be the start of a secret.
const MAX_WAITING: usize = 4_096;

pub struct Frames {
    needles: Needles,
    /// Sees the payloads of data frames as one stream.
    scrubber: Scrubber,
    /// The next header so far, or all of a control frame.
    head: Vec<u8>,
    payload_left: u64,
    ends_message: bool,
    /// Headers and control frames, each with its offset in that stream.
    waiting: VecDeque<(u64, Vec<u8>)>,
    taken: u64,
    given: u64,
}

impl Frames {
    pub fn new(needles: Needles) -> Self {
        let (head, waiting, scrubber) = (Vec::new(), VecDeque::new(), Scrubber::new(needles.clone()));
        Self { needles, scrubber, head, payload_left: 0, ends_message: false, waiting, taken: 0, given: 0 }
    }

    pub fn push(&mut self, mut bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        while let Some((first, rest)) = bytes.split_first() {
            let mut released = Vec::new();
            if self.payload_left == 0 {
                bytes = rest;
                self.head.push(*first);
                self.take_head()?;
            } else {
                let payload;
                (payload, bytes) = bytes.split_at(self.payload_left.min(bytes.len() as u64) as usize);
                self.payload_left -= payload.len() as u64;
                self.taken += payload.len() as u64;
                released = self.scrubber.push(payload);
            }
            if self.payload_left == 0 && std::mem::take(&mut self.ends_message) {
                released.extend(self.scrubber.flush());
            }
            self.give(&released, &mut out);
        }
        Ok(out)
    }

    fn take_head(&mut self) -> io::Result<()> {
        let [first, second, ref rest @ ..] = self.head[..] else { return Ok(()) };
        let is_control = first & 0x08 != 0;
        // A frame that is masked or compressed could hide anything.
        if first & 0x70 != 0
            || second > 127
            || (is_control && second > 125)
            || self.waiting.len() >= MAX_WAITING
        {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let (needed, short_length) = match second {
            _ if is_control => (second.into(), Some(0)),
            126 => (2, None),
            127 => (8, None),
            length => (0, Some(length.into())),
        };
        if rest.len() < needed {
            return Ok(());
        }
        self.payload_left =
            short_length.unwrap_or_else(|| rest.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)));
        self.ends_message = !is_control && first & 0x80 != 0;
        let rest = if is_control { Scrubber::all(&self.needles, rest) } else { rest.into() };
        self.waiting.push_back((self.taken, [&[first, second], &rest[..]].concat()));
        self.head.clear();
        Ok(())
    }

    fn give(&mut self, mut released: &[u8], out: &mut Vec<u8>) {
        let end = self.given + released.len() as u64;
        while let Some((offset, head)) = self.waiting.pop_front_if(|(offset, _)| *offset <= end) {
            let before;
            (before, released) = released.split_at((offset - self.given) as usize);
            out.extend([before, &head].concat());
            self.given = offset;
        }
        out.extend(released);
        self.given = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_across_frames_and_a_whole_message_never_waits() {
        let mut frames = Frames::new([b"topsecret".into()].into());
        assert_eq!(frames.push(b"\x01\x07a topse").unwrap(), b"\x01\x07a ");
        assert_eq!(
            frames.push(b"\x89\x09topsecret\x80\x04cret").unwrap(),
            b"*****\x89\x09*********\x80\x04****"
        );
        assert_eq!(frames.push(b"\x81\x7e\0\x05topse").unwrap(), b"\x81\x7e\0\x05topse");
        assert!(frames.push(b"\xc1\x01x").is_err());
    }
}

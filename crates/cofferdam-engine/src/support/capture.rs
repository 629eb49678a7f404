//! The head and tail of a stream, in bounded memory.

use std::collections::VecDeque;

use cofferdam_api::Output;

#[derive(Clone)]
pub struct Capture {
    limit: usize,
    head: Vec<u8>,
    /// Ends at `length`.
    tail: VecDeque<u8>,
    length: u64,
}

impl Capture {
    pub fn new(limit: u64) -> Self {
        Self { limit: limit as usize, head: Vec::new(), tail: VecDeque::new(), length: 0 }
    }

    /// The same stream, with no more than `limit` bytes of it.
    pub fn shrink(output: &Output, limit: u64) -> Output {
        let (head, tail) = output.head_and_tail();
        let mut capture = Self::new(limit);
        capture.push(0, head);
        capture.push(output.bytes.saturating_sub(tail.len() as u64), tail);
        capture.finish()
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn is_mid_line(&self) -> bool {
        self.tail.back().or(self.head.last()).is_some_and(|last| *last != b'\n')
    }

    pub fn head_length(&self) -> u64 {
        self.head.len() as u64
    }

    /// An offset past the last byte means that those between are not to be had.
    pub fn push(&mut self, offset: u64, mut bytes: &[u8]) {
        if offset > self.length {
            self.tail.clear();
        }
        self.length = offset.max(self.length).saturating_add(bytes.len() as u64);
        if offset == self.head.len() as u64 {
            let (for_head, rest) = bytes.split_at(bytes.len().min(self.limit.div_ceil(2) - self.head.len()));
            self.head.extend_from_slice(for_head);
            bytes = rest;
        }
        let room = self.limit / 2;
        let bytes = &bytes[bytes.len().saturating_sub(room)..];
        self.tail.drain(..(self.tail.len() + bytes.len()).saturating_sub(room));
        self.tail.extend(bytes);
    }

    pub fn finish(self) -> Output {
        let (mut data, mut tail) = (self.head, self.tail);
        let is_cut = self.length > (data.len() + tail.len()) as u64;
        // A character that the cut splits is left out whole, so that the cut alone makes no text lossy.
        if is_cut {
            let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
            data.truncate(cofferdam_api::text::whole_characters(&data));
            tail.drain(..tail.iter().take(3).take_while(is_continuation).count());
        }
        let omitted_at = is_cut.then_some(data.len() as u64);
        data.extend_from_slice(tail.make_contiguous());
        Output { omitted: self.length - data.len() as u64, bytes: self.length, omitted_at, data, offset: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn head_tail_and_count_are_exact_however_the_text_is_split() {
        for seed in 0..2_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String =
                (0..random.usize(..40)).map(|_| random.choice(['a', 'é', '€', '🦀']).unwrap()).collect();
            let limit = random.u64(..100);
            let mut capture = Capture::new(limit);
            let size = random.usize(1..20);
            for (index, chunk) in text.as_bytes().chunks(size).enumerate() {
                capture.push((index * size) as u64, chunk);
            }
            let whole = capture.finish();
            for (output, limit) in [(Capture::shrink(&whole, limit / 3), limit / 3), (whole, limit)] {
                let (head, tail) = output.head_and_tail();
                assert!(
                    text.starts_with(str::from_utf8(head).unwrap())
                        && text.ends_with(str::from_utf8(tail).unwrap())
                );
                assert_eq!(output.data.len() as u64 + output.omitted, text.len() as u64);
                assert_eq!(output.omitted == 0, text.len() as u64 <= limit, "seed {seed}");
                assert!(output.data.len() as u64 <= limit);
            }
        }
    }
}

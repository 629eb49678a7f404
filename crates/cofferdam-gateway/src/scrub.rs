//! Overwrites secrets in a stream. The length stays, so that Content-Length and a WebSocket's frames still hold.

use std::sync::Arc;

use memchr::memmem;

const MASK: u8 = b'*';
/// A piece that ends in so few of a secret's first bytes is not held back, or any stream might stall by chance.
const LET_THROUGH: usize = 3;

/// The spellings of all secrets.
pub type Needles = Arc<[Vec<u8>]>;

pub struct Scrubber {
    needles: Needles,
    /// The stream's last bytes as they came, in which a secret may have begun.
    recent: Vec<u8>,
    /// The end of that which has not been given out yet, with what is overwritten so far.
    held: Vec<u8>,
}

impl Scrubber {
    pub fn new(needles: Needles) -> Self {
        Self { needles, recent: Vec::new(), held: Vec::new() }
    }

    pub fn all(needles: &Needles, bytes: &[u8]) -> Vec<u8> {
        let mut scrubber = Self::new(needles.clone());
        [scrubber.push(bytes), scrubber.flush()].concat()
    }

    /// Gives what can be passed on now.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let window = [&self.recent, bytes].concat();
        let mut out = [&self.held, bytes].concat();
        let (given, mut holding) = (window.len() - out.len(), 0);
        for needle in self.needles.iter() {
            let mut from = 0;
            while let Some(start) = memmem::find(&window[from..], needle).map(|at| from + at) {
                out[start.saturating_sub(given)..(start + needle.len()).saturating_sub(given)].fill(MASK);
                from = start + 1;
            }
            let mut lengths = (LET_THROUGH.min(needle.len() / 4) + 1..needle.len()).rev();
            holding = holding.max(lengths.find(|length| window.ends_with(&needle[..*length])).unwrap_or(0));
        }
        let longest = self.needles.iter().map(Vec::len).max().unwrap_or(0);
        self.recent = window[window.len().saturating_sub(longest)..].into();
        self.held = out.split_off(out.len().saturating_sub(holding));
        out
    }

    /// At the end of a body or a message.
    pub fn flush(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wherever_a_stream_is_cut_at_most_three_bytes_of_a_secret_show() {
        let text = b"a sk-123456789abc sk-123456789ab\n\n";
        for cut in 0..=text.len() {
            let mut scrubber = Scrubber::new([b"sk-123456789abc".into()].into());
            let out = [scrubber.push(&text[..cut]), scrubber.push(&text[cut..])].concat();
            let shown = if (3..=5).contains(&cut) { cut } else { 2 };
            assert_eq!(out, [&text[..shown], &[MASK; 15][shown - 2..], &text[17..]].concat(), "cut at {cut}");
        }
    }
}

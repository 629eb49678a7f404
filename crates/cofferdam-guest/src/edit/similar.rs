//! Finds the part of a file that most resembles some lines, in time linear in the file.

use std::cmp::Reverse;

use memchr::memmem;

use super::lines::{self, Lines, count_newlines};

/// How many of the wanted lines are compared with each line of the file.
const PROBES: usize = 8;

/// The line at which `wanted` lines up best. Ties go to the one closest to `near`.
pub fn best_start(file: &Lines, wanted: &[&[u8]], near: usize) -> Option<usize> {
    // Long lines are the likeliest to be distinctive.
    let mut offsets: Vec<usize> = (0..wanted.len()).collect();
    offsets.sort_by_key(|&offset| Reverse(wanted[offset].trim_ascii().len()));
    let probes: Vec<_> = offsets.iter().take(PROBES).map(|&at| (at, Pairs::of(wanted[at]))).collect();
    let span = probes.iter().map(|&(offset, _)| offset + 1).max()?;

    // A ring of scores for the starts that later lines can still add to. A start may lie before the
    // top of the file, so `start` has the slot `start + span - 1`.
    let mut scores = vec![0; span.next_power_of_two()];
    let mask = scores.len() - 1;
    let mut best = None;
    let mut file_lines = lines::split(file.text);
    for index in 0..file.count + span {
        if let Some(line) = file_lines.next().filter(|line| !line.text.is_empty()) {
            let pairs = Pairs::of(line.text);
            for (offset, probe) in &probes {
                scores[(index + span - 1 - offset) & mask] += probe.likeness(&pairs);
            }
        }
        let (score, start) = (std::mem::take(&mut scores[index & mask]), index.saturating_sub(span - 1));
        if score > 0 {
            best = best.max(Some((score, Reverse(start.abs_diff(near)), Reverse(start))));
        }
    }
    best.map(|(_, _, Reverse(start))| start)
}

/// The first line of a match that ignores spaces, tabs and blank lines.
pub fn find_ignoring_whitespace(file: &Lines, wanted: &[u8], whole_lines: bool) -> Option<usize> {
    let wanted = squeeze(wanted);
    let needle = if whole_lines { &wanted } else { wanted.trim_ascii() };
    if needle.trim_ascii().is_empty() {
        return None;
    }
    let squeezed = squeeze(file.text);
    let at = memmem::find(&squeezed, needle)?;
    let filled_before = count_newlines(&squeezed[1..=at]);
    let mut filled =
        lines::split(file.text).enumerate().filter(|(_, line)| !line.text.trim_ascii().is_empty());
    filled.nth(filled_before).map(|(index, _)| index)
}

/// The non-blank lines without their whitespace, with a newline before and after each.
fn squeeze(text: &[u8]) -> Vec<u8> {
    let mut squeezed = vec![b'\n'];
    for line in lines::split(text).filter(|line| !line.text.trim_ascii().is_empty()) {
        squeezed.extend(line.text.iter().filter(|byte| !byte.is_ascii_whitespace()));
        squeezed.push(b'\n');
    }
    squeezed
}

/// The hashed set of a line's adjacent byte pairs, whitespace aside.
struct Pairs {
    bits: [u64; 4],
    count: u32,
    /// Tells apart lines with the same set, such as `777` and `7777`.
    digest: u32,
}

impl Pairs {
    fn of(line: &[u8]) -> Self {
        let mut bits = [0u64; 4];
        let (mut previous, mut digest) = (0, 0u32);
        for &byte in line.iter().filter(|byte| !byte.is_ascii_whitespace()) {
            let hash = u32::from_le_bytes([byte, previous, 0, 0]).wrapping_mul(0x9E37_79B1) >> 24;
            bits[hash as usize / 64] |= 1 << (hash % 64);
            previous = byte;
            digest = digest.wrapping_mul(0x0100_0193) ^ u32::from(byte);
        }
        Self { bits, count: bits.iter().map(|word| word.count_ones()).sum(), digest }
    }

    /// Squared, so that one close line outweighs several chance resemblances.
    fn likeness(&self, other: &Self) -> u32 {
        let shared: u32 = self.bits.iter().zip(other.bits).map(|(a, b)| (a & b).count_ones()).sum();
        let scale = if self.digest == other.digest { 2500 } else { 2000 };
        (scale * shared / (self.count + other.count).max(1)).pow(2)
    }
}

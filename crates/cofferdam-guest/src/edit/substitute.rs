//! Exact replacement of one text with another.

use std::borrow::Cow;

use memchr::{memchr, memmem, memrchr};

use super::hint;
use super::lines::{LineEnding, Lines, with_lf};
use super::outcome::{Error, Reason, check_size};

/// Returns the new text and the number of places replaced.
pub fn substitute(text: &[u8], old: &[u8], new: &[u8], all: bool) -> Result<(Vec<u8>, u32), Error> {
    if old.is_empty() {
        let remedy = "Give the text to replace. To insert, repeat a neighbouring line in both old and new.";
        return Err(Error::invalid("the old text is empty", remedy));
    }
    if old == new {
        return Err(Error::invalid("the old and new texts are the same", "Give a new text that differs."));
    }
    let (plain_old, plain_new) = (with_lf(old), with_lf(new));
    // An edit of the endings themselves takes them literally; a file of one line has none to follow.
    let literal = plain_old == plain_new || old.ends_with(b"\r") || memchr(b'\n', text).is_none();
    let (searched, old, new) =
        if literal { (Cow::from(text), old, new) } else { (with_lf(text), &*plain_old, &*plain_new) };

    let finder = memmem::Finder::new(old);
    let Some(first) = finder.find(&searched) else {
        let hint = hint::for_replacement(&Lines::new(text), &plain_old, &plain_new);
        return Err(Error::new(Reason::NoMatch, "the old text is not in the file", hint));
    };
    let next_overlapping = |&at: &usize| finder.find(&searched[at + 1..]).map(|gap| at + 1 + gap);
    if !all && next_overlapping(&first).is_some() {
        let lines = Lines::new(&searched);
        let places = std::iter::successors(Some(first), next_overlapping).map(|at| lines.line_at(at));
        let remedy = "Include more of the surrounding text, or replace all.";
        return Err(hint::ambiguous(&lines, "the old text", places, remedy));
    }
    let places = finder.find_iter(&searched).count();
    check_size((text.len() - places * old.len()).saturating_add(places.saturating_mul(new.len())))?;

    // What old and new share is not rewritten, so that mixed endings in it survive.
    let head = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(|(a, b)| a == b).count();
    let mut source =
        Source { text, crlf_is_one: searched.len() < text.len(), at: 0, passed: 0, line_end: None };
    let mut out = Vec::with_capacity(text.len());
    for at in finder.find_iter(&searched) {
        out.extend_from_slice(source.advance_to(at + head));
        let crlf = !literal && source.line_ending() == LineEnding::CrLf;
        for &byte in &new[head..new.len() - tail] {
            if crlf && byte == b'\n' {
                out.push(b'\r');
            }
            out.push(byte);
        }
        source.advance_to(at + old.len() - tail);
    }
    out.extend_from_slice(&text[source.at..]);
    Ok((out, places as u32))
}

/// Walks the file's own bytes by offsets into the text that was searched.
struct Source<'a> {
    text: &'a [u8],
    crlf_is_one: bool,
    at: usize,
    /// `at`, as an offset into the searched text.
    passed: usize,
    /// Remembered so that many matches on one long line do not each scan it.
    line_end: Option<(usize, LineEnding)>,
}

impl<'a> Source<'a> {
    fn advance_to(&mut self, offset: usize) -> &'a [u8] {
        let start = self.at;
        if self.crlf_is_one {
            for _ in self.passed..offset {
                self.at += if matches!(self.text[self.at..], [b'\r', b'\n', ..]) { 2 } else { 1 };
            }
        } else {
            self.at = offset;
        }
        self.passed = offset;
        &self.text[start..self.at]
    }

    /// The ending of the current line, or of the one before if it has none.
    fn line_ending(&mut self) -> LineEnding {
        if let Some((_, ending)) = self.line_end.filter(|&(end, _)| self.at <= end) {
            return ending;
        }
        let next = memchr(b'\n', &self.text[self.at..]).map(|gap| self.at + gap);
        let newline = next.or_else(|| memrchr(b'\n', self.text));
        let ending = newline.map_or(LineEnding::Lf, |at| LineEnding::of(&self.text[..=at]));
        self.line_end = Some((next.unwrap_or(self.text.len()), ending));
        ending
    }
}

//! Text as lines, with their endings set apart.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter, memmem};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LineEnding {
    None,
    Lf,
    CrLf,
}

impl LineEnding {
    /// The ending that `text` stops with.
    pub fn of(text: &[u8]) -> Self {
        match text {
            [.., b'\r', b'\n'] => Self::CrLf,
            [.., b'\n'] => Self::Lf,
            _ => Self::None,
        }
    }

    pub fn bytes(self) -> &'static [u8] {
        match self {
            Self::None => b"",
            Self::Lf => b"\n",
            Self::CrLf => b"\r\n",
        }
    }

    pub fn or(self, fallback: Self) -> Self {
        if self == Self::None { fallback } else { self }
    }
}

#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub text: &'a [u8],
    pub ending: LineEnding,
}

impl<'a> Line<'a> {
    pub fn new(whole: &'a [u8]) -> Self {
        let ending = LineEnding::of(whole);
        Self { text: &whole[..whole.len() - ending.bytes().len()], ending }
    }
}

/// The lines of `text`, each with its ending still on.
pub fn split_whole(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (line, rest) = text.split_at(memchr(b'\n', text).map_or(text.len(), |at| at + 1));
        text = rest;
        (!line.is_empty()).then_some(line)
    })
}

pub fn split(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    split_whole(text).map(Line::new)
}

pub fn count_newlines(text: &[u8]) -> usize {
    memchr_iter(b'\n', text).count()
}

/// `text` with every CRLF turned into LF.
pub fn with_lf(text: &[u8]) -> Cow<'_, [u8]> {
    if memmem::find(text, b"\r\n").is_none() {
        return text.into();
    }
    let mut plain = Vec::with_capacity(text.len());
    for line in split(text) {
        plain.extend_from_slice(line.text);
        if line.ending != LineEnding::None {
            plain.push(b'\n');
        }
    }
    plain.into()
}

/// Access by zero-based line number. Counts per block, because an offset per line could be several
/// times the size of the file.
pub struct Lines<'a> {
    pub text: &'a [u8],
    pub count: usize,
    newlines_before_block: Vec<usize>,
}

const BLOCK: usize = 256;

impl<'a> Lines<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let mut newlines = 0;
        let mut newlines_before_block = Vec::with_capacity(text.len().div_ceil(BLOCK));
        for block in text.chunks(BLOCK) {
            newlines_before_block.push(newlines);
            newlines += count_newlines(block);
        }
        let unterminated = text.last().is_some_and(|&last| last != b'\n');
        Self { text, count: newlines + usize::from(unterminated), newlines_before_block }
    }

    /// Where `line` starts, or the end of the text if there is no such line.
    pub fn offset(&self, line: usize) -> usize {
        if line >= self.count {
            return self.text.len();
        }
        let Some(block) = self.newlines_before_block.partition_point(|&n| n < line).checked_sub(1) else {
            return 0;
        };
        let start = block * BLOCK;
        memchr_iter(b'\n', &self.text[start..])
            .nth(line - self.newlines_before_block[block] - 1)
            .map_or(self.text.len(), |at| start + at + 1)
    }

    pub fn line_at(&self, offset: usize) -> usize {
        let block = offset / BLOCK;
        match (self.newlines_before_block.get(block), self.text.get(block * BLOCK..offset)) {
            (Some(before), Some(within)) => before + count_newlines(within),
            _ => self.count,
        }
    }

    pub fn text_from(&self, line: usize) -> &'a [u8] {
        &self.text[self.offset(line)..]
    }
}

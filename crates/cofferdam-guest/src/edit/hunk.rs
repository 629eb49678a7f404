//! One change of a diff, and what it says about its place.

use super::lines::LineEnding;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Context,
    Removed,
    Added,
}

pub struct HunkLine<'a> {
    pub kind: Kind,
    pub text: &'a [u8],
    pub ending: LineEnding,
    /// Followed by `\ No newline at end of file`.
    pub unterminated: bool,
}

/// The numbers of an `@@ -start,old_count +_,new_count @@` line. Any of them may be wrong.
#[derive(Clone, Copy)]
pub struct Numbers {
    pub start: usize,
    pub old_count: usize,
    pub new_count: usize,
}

#[derive(Default)]
pub struct Hunk<'a> {
    pub lines: Vec<HunkLine<'a>>,
    pub numbers: Option<Numbers>,
    /// Lines of the file that precede the hunk, outermost first.
    pub anchors: Vec<&'a [u8]>,
    pub at_end_of_file: bool,
}

impl<'a> Hunk<'a> {
    pub fn old_lines(&self) -> impl Iterator<Item = &HunkLine<'a>> {
        self.lines.iter().filter(|line| line.kind != Kind::Added)
    }

    pub fn new_lines(&self) -> impl Iterator<Item = &HunkLine<'a>> {
        self.lines.iter().filter(|line| line.kind != Kind::Removed)
    }

    pub fn has_changes(&self) -> bool {
        self.lines.iter().any(|line| line.kind != Kind::Context)
    }

    /// The zero-based line at which the hunk says that its old lines start.
    pub fn stated_line(&self) -> Option<usize> {
        self.numbers.map(|numbers| numbers.start.saturating_sub(1))
    }
}

//! Finds the lines that `@@ anchor` headers name.

use std::cell::OnceCell;
use std::collections::HashMap;

use memchr::memmem;

use super::budget::StepBudget;
use super::hunk::Hunk;
use super::lines::{self, Lines};
use super::outcome::Error;

pub struct Anchors<'a> {
    file: &'a Lines<'a>,
    found: HashMap<&'a [u8], Matches>,
}

#[derive(Default)]
struct Matches {
    as_whole_line: Vec<u32>,
    /// Searched only on demand, as it takes a pass over the file for each anchor.
    as_part_of_line: OnceCell<Result<Vec<u32>, Error>>,
}

impl<'a> Anchors<'a> {
    pub fn new(file: &'a Lines<'a>, hunks: &'a [Hunk<'a>]) -> Self {
        let mut found: HashMap<&[u8], Matches> =
            hunks.iter().flat_map(|hunk| &hunk.anchors).map(|&anchor| (anchor, Matches::default())).collect();
        for (index, line) in lines::split(file.text).enumerate() {
            if let Some(found) = found.get_mut(line.text.trim_ascii()) {
                found.as_whole_line.push(index as u32);
            }
        }
        Self { file, found }
    }

    /// The ascending lines that equal `anchor` but for indentation or, failing that, contain it.
    pub fn lines(&self, anchor: &[u8], budget: &StepBudget) -> Result<&[u32], Error> {
        let Some(found) = self.found.get(anchor) else { return Ok(&[]) };
        if !found.as_whole_line.is_empty() {
            return Ok(&found.as_whole_line);
        }
        let search = || {
            budget.spend_on_scan(self.file.text.len())?;
            let mut lines = Vec::new();
            for at in memmem::find_iter(self.file.text, anchor) {
                budget.spend(1)?;
                let line = self.file.line_at(at) as u32;
                if lines.last() != Some(&line) {
                    lines.push(line);
                }
            }
            Ok(lines)
        };
        found.as_part_of_line.get_or_init(search).as_deref().map_err(Error::clone)
    }
}

//! Decides where in the file each hunk belongs.

use std::cell::OnceCell;
use std::cmp::Ordering;

use super::anchors::Anchors;
use super::budget::StepBudget;
use super::hint;
use super::hunk::{Hunk, Kind};
use super::lines::{self, Lines};
use super::occurrences::Occurrences;
use super::outcome::{Error, Reason};

/// A hunk and the zero-based lines `start..end` that its old lines match.
pub struct Placed<'a> {
    pub hunk: &'a Hunk<'a>,
    pub start: usize,
    pub end: usize,
    index: usize,
}

/// Places every hunk that changes something, in file order and without overlap.
pub fn locate<'a>(file: &'a Lines<'a>, hunks: &'a [Hunk<'a>]) -> Result<Vec<Placed<'a>>, Error> {
    let (exact, loose, anchors) = Default::default();
    let locator = Locator { file, hunks, exact, loose, anchors, budget: StepBudget::new() };
    let mut placed = Vec::with_capacity(hunks.len());
    for (index, hunk) in hunks.iter().enumerate() {
        let length = hunk.old_lines().count();
        let start = if length == 0 { locator.place_insertion(index) } else { locator.place(index, length) };
        match start {
            // A hunk of context alone has to be in the file, but it does not matter where.
            Ok(_) | Err(Error { reason: Reason::Ambiguous, .. }) if length > 0 && !hunk.has_changes() => {}
            Ok(start) => placed.push(Placed { hunk, start, end: start + length, index }),
            Err(refusal) => return Err(refusal),
        }
    }

    // Nothing confirms the number of a hunk without context, so the others must not discredit it.
    let numbered = || placed.iter().filter(|place| place.hunk.numbers.is_some());
    if numbered().any(|place| place.start < place.end && place.hunk.stated_line() != Some(place.start))
        && let Some(blind) = numbered().find(|place| place.start == place.end)
    {
        return Err(locator.unplaced(blind.index, Reason::Ambiguous, "the diff's line numbers are off"));
    }

    placed.sort_by_key(|place| (place.start, place.end));
    for [first, second] in placed.array_windows() {
        if second.start < first.end || second.end == first.start {
            let (a, b) = (first.index.min(second.index) + 1, first.index.max(second.index) + 1);
            return Err(Error::invalid(
                format!("hunks {a} and {b} overlap at line {}", second.start + 1),
                format!("Merge them into one hunk.\n{}", hint::around(file, second.start)),
            ));
        }
    }
    Ok(placed)
}

#[derive(Clone, Copy)]
enum Fit {
    Exact,
    /// Context lines may differ in trailing whitespace.
    Loose,
}

/// The indexes are built on demand: a diff with the right line numbers needs none.
struct Locator<'a> {
    file: &'a Lines<'a>,
    hunks: &'a [Hunk<'a>],
    exact: OnceCell<Occurrences>,
    loose: OnceCell<Occurrences>,
    anchors: OnceCell<Anchors<'a>>,
    budget: StepBudget,
}

type Search = Result<Option<usize>, Error>;

impl Locator<'_> {
    fn place(&self, index: usize, length: usize) -> Result<usize, Error> {
        let hunk = &self.hunks[index];
        if let Some(line) = hunk.stated_line().filter(|&line| self.fits_exactly_at(hunk, line))
            && (!hunk.at_end_of_file || line + length == self.file.count)
        {
            return Ok(line);
        }
        for fit in [Fit::Exact, Fit::Loose] {
            let Some(first) = self.first_from(index, fit, 0)? else { continue };
            if self.first_from(index, fit, first + 1)?.is_none() {
                return Ok(first);
            }
            return self.choose(index, fit, length)?.ok_or_else(|| {
                let next = |&line: &usize| self.first_from(index, fit, line + 1).ok().flatten();
                let remedy = "Add context lines, or give the exact line in `@@ -line,count +line,count @@`.";
                hint::ambiguous(
                    self.file,
                    &self.name(index),
                    std::iter::successors(Some(first), next),
                    remedy,
                )
            });
        }
        let message = format!("{} does not match the file", self.name(index));
        Err(Error::new(Reason::NoMatch, message, hint::for_hunk(self.file, hunk)))
    }

    /// Picks one of several equal matches, if the hunk gives grounds to.
    fn choose(&self, index: usize, fit: Fit, length: usize) -> Search {
        let hunk = &self.hunks[index];
        let last_possible = self.file.count.checked_sub(length).filter(|_| hunk.at_end_of_file);
        for line in [last_possible, hunk.stated_line()].into_iter().flatten() {
            if self.first_from(index, fit, line)? == Some(line) {
                return Ok(Some(line));
            }
        }
        let anchored = self.follow_anchors(hunk, &|line| self.first_from(index, fit, line))?;
        let Some(stated) = hunk.stated_line() else {
            return Ok(only(&anchored));
        };
        let nearest = match (self.last_before(index, fit, stated)?, self.first_from(index, fit, stated)?) {
            (Some(before), Some(after)) => match (stated - before).cmp(&(after - stated)) {
                Ordering::Less => Some(before),
                Ordering::Equal => None,
                Ordering::Greater => Some(after),
            },
            (before, after) => before.or(after),
        };
        Ok(match (only(&anchored), nearest) {
            // The number is known to be wrong, so it cannot put the hunk above its anchor. Below
            // the anchor either of them may be right.
            (Some(anchored), Some(nearest)) => (nearest <= anchored).then_some(anchored),
            (anchored, nearest) => anchored.or(nearest),
        })
    }

    /// Places a hunk that has neither context nor removed lines.
    fn place_insertion(&self, index: usize) -> Result<usize, Error> {
        let hunk = &self.hunks[index];
        match hunk.numbers {
            _ if self.file.count == 0 => Ok(0),
            Some(numbers) if numbers.old_count == 0 && numbers.start <= self.file.count => Ok(numbers.start),
            _ if hunk.at_end_of_file => Ok(self.file.count),
            Some(numbers) if numbers.old_count == 0 => {
                Err(self.unplaced(index, Reason::NoMatch, "its line is past the end of the file"))
            }
            Some(_) => Err(self.unplaced(index, Reason::Ambiguous, "its header counts lines that it lacks")),
            None => match self.follow_anchors(hunk, &|line| Ok(Some(line + 1)))?[..] {
                [line] => Ok(line),
                [] if hunk.anchors.is_empty() => {
                    Err(self.unplaced(index, Reason::Ambiguous, "no line number"))
                }
                [] => Err(self.unplaced(index, Reason::NoMatch, "its `@@` line is not in the file")),
                _ => Err(self.unplaced(index, Reason::Ambiguous, "its `@@` line is in several places")),
            },
        }
    }

    /// Up to two different places that `place_from` finds from the lines which the anchors name.
    fn follow_anchors(&self, hunk: &Hunk, place_from: &dyn Fn(usize) -> Search) -> Result<Vec<usize>, Error> {
        let mut places = Vec::new();
        let Some((outermost, inner)) = hunk.anchors.split_first() else { return Ok(places) };
        let anchors = self.anchors.get_or_init(|| Anchors::new(self.file, self.hunks));
        for &(mut line) in anchors.lines(outermost, &self.budget)? {
            for anchor in inner {
                self.budget.spend_on_scan(anchor.len())?;
                let lines = anchors.lines(anchor, &self.budget)?;
                let Some(&next) = lines.get(lines.partition_point(|&other| other <= line)) else {
                    return Ok(places);
                };
                line = next;
            }
            let Some(place) = place_from(line as usize)? else { break };
            places.push(place);
            places.dedup();
            if places.len() > 1 {
                break;
            }
        }
        Ok(places)
    }

    fn first_from(&self, index: usize, fit: Fit, mut line: usize) -> Search {
        while let Some(found) = self.occurrences(index, fit)?.first_from(index, line) {
            if self.confirm(index, fit, found)? {
                return Ok(Some(found));
            }
            line = found + 1;
        }
        Ok(None)
    }

    fn last_before(&self, index: usize, fit: Fit, mut line: usize) -> Search {
        while let Some(found) = self.occurrences(index, fit)?.last_before(index, line) {
            if self.confirm(index, fit, found)? {
                return Ok(Some(found));
            }
            line = found;
        }
        Ok(None)
    }

    /// The index for `fit`, with one look-up paid for.
    fn occurrences(&self, index: usize, fit: Fit) -> Result<&Occurrences, Error> {
        let build = |key| Occurrences::new(self.file.text, self.hunks, key);
        let occurrences = match fit {
            Fit::Exact => self.exact.get_or_init(|| build(|line| line)),
            Fit::Loose => self.loose.get_or_init(|| build(<[u8]>::trim_ascii_end)),
        };
        self.budget.spend(occurrences.cost(index))?;
        Ok(occurrences)
    }

    /// The loose index trims every line, but removed lines still have to match exactly.
    fn confirm(&self, index: usize, fit: Fit, start: usize) -> Result<bool, Error> {
        if let Fit::Loose = fit {
            let mut found = lines::split(self.file.text_from(start));
            for wanted in &self.hunks[index].lines {
                let line = if wanted.kind == Kind::Added { None } else { found.next() };
                self.budget.spend_on_scan(line.map_or(0, |line| line.text.len()))?;
                if wanted.kind == Kind::Removed && line.is_none_or(|line| line.text != wanted.text) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Reads no more of the file than the hunk is long, however long the file's lines are.
    fn fits_exactly_at(&self, hunk: &Hunk, line: usize) -> bool {
        let mut rest = self.file.text_from(line);
        hunk.old_lines().all(|wanted| {
            let window = &rest[..rest.len().min(wanted.text.len() + 2)];
            lines::split(window).next().is_some_and(|found| {
                rest = &rest[found.text.len() + found.ending.bytes().len()..];
                found.text == wanted.text
            })
        })
    }

    fn unplaced(&self, index: usize, reason: Reason, cause: &str) -> Error {
        let near = self.hunks[index].stated_line().unwrap_or(0);
        Error::new(
            reason,
            format!("{} has no context, and {cause}", self.name(index)),
            format!("Add unchanged lines around the added ones.\n{}", hint::around(self.file, near)),
        )
    }

    fn name(&self, index: usize) -> String {
        format!("hunk {} of {}", index + 1, self.hunks.len())
    }
}

fn only(places: &[usize]) -> Option<usize> {
    if let [place] = places { Some(*place) } else { None }
}

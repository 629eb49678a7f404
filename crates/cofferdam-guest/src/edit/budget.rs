//! Caps the few searches whose cost can grow with hunks times lines.

use std::cell::Cell;

use super::outcome::{Error, Reason};

/// Counted in steps that each cost about one binary search.
pub struct StepBudget(Cell<usize>);

/// How many bytes can be scanned for the cost of a step.
const BYTES_PER_STEP: usize = 64;

impl StepBudget {
    pub fn new() -> Self {
        Self(Cell::new(1 << 26))
    }

    pub fn spend(&self, steps: usize) -> Result<(), Error> {
        let left = self.0.get().checked_sub(steps).ok_or_else(|| {
            Error::new(
                Reason::Ambiguous,
                "the hunks resemble too many places in the file to search them all",
                "Give exact line numbers and context, or send fewer hunks at a time.",
            )
        })?;
        self.0.set(left);
        Ok(())
    }

    pub fn spend_on_scan(&self, bytes: usize) -> Result<(), Error> {
        self.spend(1 + bytes / BYTES_PER_STEP)
    }
}

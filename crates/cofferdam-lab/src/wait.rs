//! Waiting for a condition.

use std::time::{Duration, Instant};

use crate::machine::Setting;

/// Polls until `cond` holds. Panics after a minute, or five under emulation, naming `what`.
#[track_caller]
pub fn wait_until(what: &str, cond: impl FnMut() -> bool) {
    let patience = Duration::from_mins(if Setting::current().is_some() { 5 } else { 1 });
    assert!(holds_within(patience, cond), "gave up after {patience:?} of waiting for: {what}");
}

/// Polls until `cond` holds, and tells whether it did in time.
pub fn holds_within(limit: Duration, mut cond: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !cond() {
        if start.elapsed() > limit {
            return false;
        }
        // Notice quick changes quickly without spinning through slow ones.
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(25)));
    }
    true
}

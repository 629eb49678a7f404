//! Waiting for a condition.

use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `cond` holds. Panics after 60 seconds, naming `what`.
#[track_caller]
pub fn wait_until(what: &str, cond: impl FnMut() -> bool) {
    assert!(holds_within(PATIENCE, cond), "gave up after {PATIENCE:?} of waiting for: {what}");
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

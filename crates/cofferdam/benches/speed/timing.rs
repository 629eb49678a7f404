//! Medians of contenders that take turns, so that a drifting machine favours none.

use std::time::{Duration, Instant};

pub const CALLS_PER_TURN: usize = 9;

pub fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

/// A handle is warm when it was just used, so its turn is several calls long.
pub fn turn(call: &dyn Fn()) -> Duration {
    median((0..CALLS_PER_TURN).map(|_| time(call)))
}

/// Each contender times itself, so it can leave its preparation out. A first round warms up, and is not counted.
pub fn medians<const N: usize>(rounds: usize, contenders: [&dyn Fn() -> Duration; N]) -> [Duration; N] {
    let samples: Vec<[Duration; N]> = (0..=rounds).map(|_| contenders.map(|contender| contender())).collect();
    std::array::from_fn(|contender| median(samples[1..].iter().map(|round| round[contender])))
}

pub fn median(samples: impl Iterator<Item = Duration>) -> Duration {
    percentile(&samples.collect::<Vec<_>>(), 50)
}

pub fn percentile(samples: &[Duration], rank: usize) -> Duration {
    *samples.to_vec().select_nth_unstable(samples.len() * rank / 100).1
}

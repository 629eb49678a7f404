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

/// What a process has used so far, without its children.
pub fn processor_time(pid: u32) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both pointers are to locals.
    let failed = unsafe {
        libc::clock_getcpuclockid(pid as _, &mut clock) != 0 || libc::clock_gettime(clock, &mut time) != 0
    };
    assert!(!failed, "process {pid} has ended");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

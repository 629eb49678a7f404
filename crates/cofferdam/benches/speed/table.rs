//! Results against their targets, as rows of a Markdown table.

use std::fmt;
use std::time::Duration;

pub const HEADING: &str = "| Work | Cofferdam | Peer | Ratio | Target | Result |\n|---|--:|---|---|---|---|";

pub enum Target {
    TimesFaster(f64),
    /// At most this multiple of the peer's time, plus an allowance.
    Within(f64, Duration),
    Under(Duration),
    /// Shown for comparison only.
    None,
}

pub struct Row {
    pub work: String,
    pub ours: String,
    pub peer: String,
    pub ratio: String,
    pub target: String,
    pub met: Option<bool>,
}

impl Row {
    pub fn timed(
        work: impl Into<String>,
        ours: Duration,
        peer: &str,
        theirs: Duration,
        target: Target,
    ) -> Self {
        let speedup = theirs.div_duration_f64(ours);
        let (target, met) = match target {
            Target::TimesFaster(times) => (format!("at least {times}× faster"), Some(speedup >= times)),
            Target::Within(times, extra) => {
                let plus = if extra.is_zero() { String::new() } else { format!(" + {extra:?}") };
                (format!("within {times}×{plus}"), Some(ours <= theirs.mul_f64(times) + extra))
            }
            Target::Under(limit) => (format!("within {limit:?}"), Some(ours <= limit)),
            Target::None => (String::new(), None),
        };
        let ratio = if speedup >= 1.0 {
            format!("{speedup:.1}× faster")
        } else {
            format!("{:.1}× slower", 1.0 / speedup)
        };
        let peer = format!("{}, {peer}", milliseconds(theirs));
        Self { work: work.into(), ours: milliseconds(ours), peer, ratio, target, met }
    }

    /// A size with no peer.
    pub fn sized(work: impl Into<String>, bytes: u64, limit: u64) -> Self {
        Self::alone(work, megabytes(bytes), format!("at most {}", megabytes(limit)), bytes <= limit)
    }

    /// A time with no peer.
    pub fn limited(work: impl Into<String>, time: Duration, limit: Duration) -> Self {
        Self::alone(work, milliseconds(time), format!("within {limit:?}"), time <= limit)
    }

    pub fn alone(work: impl Into<String>, ours: String, target: String, met: bool) -> Self {
        Self { work: work.into(), ours, peer: String::new(), ratio: String::new(), target, met: Some(met) }
    }
}

pub fn milliseconds(time: Duration) -> String {
    let milliseconds = time.as_secs_f64() * 1e3;
    format!("{milliseconds:.*} ms", if milliseconds < 10.0 { 2 } else { 0 })
}

pub fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { work, ours, peer, ratio, target, met } = self;
        let result = met.map_or("", |met| if met { "met" } else { "**missed**" });
        write!(formatter, "| {work} | {ours} | {peer} | {ratio} | {target} | {result} |")
    }
}

//! Results, as rows of a Markdown table.

use std::fmt;
use std::time::Duration;

pub const HEADING: &str = "| Work | Cofferdam | Peer | Ratio |\n|---|--:|---|---|";

pub struct Row {
    pub work: String,
    pub ours: String,
    pub peer: String,
    pub ratio: String,
}

impl Row {
    pub fn timed(work: impl Into<String>, ours: Duration, peer: &str, theirs: Duration) -> Self {
        let speedup = theirs.div_duration_f64(ours);
        let ratio = if speedup.max(speedup.recip()) < 1.05 {
            "the same".into()
        } else if speedup >= 1.0 {
            format!("{speedup:.1}× faster")
        } else {
            format!("{:.1}× slower", 1.0 / speedup)
        };
        let peer = format!("{}, {peer}", milliseconds(theirs));
        Self { work: work.into(), ours: milliseconds(ours), peer, ratio }
    }

    /// A figure with no peer.
    pub fn alone(work: impl Into<String>, ours: String) -> Self {
        Self { work: work.into(), ours, peer: String::new(), ratio: String::new() }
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
        let Self { work, ours, peer, ratio } = self;
        write!(formatter, "| {work} | {ours} | {peer} | {ratio} |")
    }
}

//! Durations and sizes as people type them.

use std::time::{Duration, SystemTime};

use crate::error::{Error, Result};
use crate::text::nearest;

/// Longer waits are cut to this, so that adding one to a clock cannot overflow.
pub const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

const TIME_UNITS: &[(&[&str], f64)] = &[
    (&["s", "", "sec", "secs", "second", "seconds"], 1.0),
    (&["ms"], 0.001),
    (&["m", "min", "mins", "minute", "minutes"], 60.0),
    (&["h", "hr", "hour", "hours"], 3_600.0),
    (&["d", "day", "days"], 86_400.0),
];

/// All are powers of 1,024, as in Docker.
const SIZE_UNITS: &[(&[&str], f64)] = &[
    (&["b", ""], 1.0),
    (&["k", "kb", "ki", "kib"], 1_024.0),
    (&["m", "mb", "mi", "mib"], 1_048_576.0),
    (&["g", "gb", "gi", "gib"], 1_073_741_824.0),
    (&["t", "tb", "ti", "tib"], 1_099_511_627_776.0),
];

/// Reads numbers with units, and adds them up: `1h30m`.
fn quantity(text: &str, what: &str, units: &[(&[&str], f64)], examples: &str) -> Result<f64> {
    let invalid = |hint: String| Error::invalid(format!("{text:?} is not {what}"), hint);
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let lowercase = text.trim().to_lowercase();
    let (mut rest, mut total, mut terms) = (lowercase.as_str(), 0.0, 0);
    while terms == 0 || !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let (unit, general) = (unit.trim(), format!("Write it as {examples}."));
        let is_bare_part = unit.is_empty() && (terms > 0 || !after.is_empty());
        let value: f64 =
            number.parse().ok().filter(|_| !is_bare_part).ok_or_else(|| invalid(general.clone()))?;
        let (_, scale) = units.iter().find(|(names, _)| names.contains(&unit)).ok_or_else(|| {
            let names =
                units.iter().flat_map(|(names, _)| names.iter().copied()).filter(|name| !name.is_empty());
            let near = nearest(unit, names)
                .filter(|_| unit.len() > 1)
                .or_else(|| units.iter().map(|(names, _)| names[0]).find(|short| unit.starts_with(short)));
            invalid(near.map_or(general.clone(), |near| format!("Did you mean {number}{near}? {general}")))
        })?;
        (rest, total, terms) = (after, total + value * scale, terms + 1);
    }
    Ok(total)
}

pub fn duration(text: &str) -> Result<Duration> {
    let seconds = quantity(text, "a duration", TIME_UNITS, "90, 90s, 1.5m, 2h or 1d")?;
    Ok(Duration::from_secs_f64(seconds.min(LONGEST.as_secs_f64())))
}

/// A duration above zero, or `none`.
pub fn limit(text: &str) -> Result<Option<Duration>> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    match duration(text)? {
        zero if zero.as_millis() == 0 => {
            Err(Error::invalid(format!("{text:?} leaves no time at all"), "For no limit, write `none`."))
        }
        limit => Ok(Some(limit)),
    }
}

pub fn size(text: &str) -> Result<u64> {
    Ok(quantity(text, "a size", SIZE_UNITS, "4096, 64k, 512m or 2g")?.min(i64::MAX as f64 / 2.0) as u64)
}

/// Roughly, in its largest unit.
pub fn age(ms: u64) -> String {
    match ms / 1_000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7_200 => format!("{} minutes", seconds / 60),
        seconds @ ..172_800 => format!("{} hours", seconds / 3_600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub fn millis(duration: Duration) -> u64 {
    duration.min(LONGEST).as_millis() as u64
}

/// With the microseconds as the fraction, as results show a duration.
pub fn exact_millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}

pub fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// RFC 3339, in UTC.
pub fn timestamp(ms: u64) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(ms as i64).unwrap_or_default())
}

/// For people to read.
pub fn size_in_words(bytes: u64) -> String {
    let (unit, name) = if bytes < 1 << 30 { (1 << 20, "MiB") } else { (1 << 30, "GiB") };
    format!("{} {name}", (bytes as f64 * 10.0 / f64::from(unit)).round() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_sizes_are_read_as_people_type_them() {
        for (text, ms) in
            [("90", 90_000), ("1.5m", 90_000), (" 1H 30M ", 5_400_000), ("250ms", 250), ("2 min", 120_000)]
        {
            assert_eq!(millis(duration(text).unwrap()), ms, "{text}");
        }
        for (text, bytes) in [("4096", 4096), ("64M", 64 << 20), ("1.5GiB", 3 << 29), ("2 kb", 2048)] {
            assert_eq!(size(text).unwrap(), bytes, "{text}");
        }
        assert_eq!(duration(&"9".repeat(400)).unwrap(), LONGEST);
    }

    #[test]
    fn a_bad_one_is_named_with_the_nearest_good_one() {
        for text in ["", "-1", "1..2", "s", "1m30", "1 000", "1,5m", "nan", "1e3", "５"] {
            assert!(duration(text).unwrap_err().message().contains(&format!("{text:?}")), "{text}");
        }
        assert!(duration("5mn").unwrap_err().hint().starts_with("Did you mean 5m"));
        assert!(size("2gigs").unwrap_err().hint().starts_with("Did you mean 2g"));
        assert!(limit("0").unwrap_err().hint().contains("none"));
    }
}

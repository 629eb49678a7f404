//! Signals by name. The numbers are Linux's, whatever the host is.

use cofferdam_api::Result;
use cofferdam_api::parse::choose;
use cofferdam_protocol::Signalling;

const SIGNALS: &[(&str, u8)] = &[
    ("HUP", 1),
    ("INT", 2),
    ("QUIT", 3),
    ("ABRT", 6),
    ("KILL", 9),
    ("USR1", 10),
    ("SEGV", 11),
    ("USR2", 12),
    ("PIPE", 13),
    ("ALRM", 14),
    ("TERM", 15),
    ("CONT", 18),
    ("STOP", 19),
    ("TSTP", 20),
    ("WINCH", 28),
];

pub fn number(text: &str) -> Result<u8> {
    let upper = text.trim().to_uppercase();
    match upper.parse() {
        Ok(number @ 1..=31) => Ok(number),
        _ => choose("a signal", upper.strip_prefix("SIG").unwrap_or(&upper), SIGNALS),
    }
}

pub fn parse(text: &str) -> Result<Signalling> {
    let number = number(text)?;
    Ok(if [2, 3, 9, 15].contains(&number) { Signalling::EndWith(number) } else { Signalling::Only(number) })
}

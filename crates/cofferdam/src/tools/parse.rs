//! A request's JSON, within bounds.

use cofferdam_api::{Code, Error, Result};
use serde_json::Value;

/// The largest request that a door takes.
pub const MAX_REQUEST: usize = 64 << 20;

const MAX_VALUES: usize = 100_000;

/// A value takes many times its length in memory, so a limit on bytes alone is not enough.
pub fn check_values(json: &[u8]) -> Result<()> {
    let (mut values, mut is_in_text, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next().filter(|_| json.len() > MAX_VALUES) {
        match byte {
            b'"' => is_in_text = !is_in_text,
            b'\\' => drop(bytes.next()),
            b',' | b'[' | b'{' if !is_in_text => values += 1,
            _ => {}
        }
    }
    if values > MAX_VALUES {
        return Err(Error::new(Code::LimitExceeded, "the request holds more than 100,000 values")
            .with_hint("Pass large data as text, or in a file."));
    }
    Ok(())
}

/// Reads a request's JSON, which an editor or a shell may have begun with a BOM.
pub fn parse(bytes: &[u8]) -> Result<Value> {
    check_values(bytes)?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)).map_err(|error| {
        Error::invalid("the request is not JSON", "Send one JSON object in UTF-8, at most 127 levels deep.")
            .with_cause(error)
    })
}

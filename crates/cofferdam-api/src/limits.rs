//! Bounds on what users give, checked before anything is stored or sent.

use std::collections::BTreeMap;

use crate::error::{Code, Error, Result};
use crate::text::clip;

pub const NAME: usize = 512;
pub const PATH: usize = 4_096;
/// Linux takes no longer argument or variable, with its NUL.
pub const ARGUMENT: usize = (128 << 10) - 1;
const VARIABLES: usize = 10_000;
/// Half of what Linux takes for all arguments and variables together.
const ENVIRONMENT: usize = 1 << 20;

fn exceeded(message: String, hint: &str) -> Error {
    Error::new(Code::LimitExceeded, message).with_hint(hint)
}

pub fn text(what: &str, text: &str, most: usize) -> Result<()> {
    bytes(what, text.len(), most)
}

pub fn bytes(what: &str, length: usize, most: usize) -> Result<()> {
    if length <= most {
        return Ok(());
    }
    let message = format!("{what} has {length} bytes, and the limit is {most}");
    Err(exceeded(message, "Shorten it. Large data belongs in a file, or on stdin."))
}

pub fn count(what: &str, count: usize, most: usize) -> Result<()> {
    if count <= most {
        return Ok(());
    }
    Err(exceeded(format!("there are {count} {what}, and the limit is {most}"), "Give fewer."))
}

pub fn variable_name(name: &str) -> Result<()> {
    if name.is_empty() || name.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control()) {
        let shown = name.split_inclusive(|c: char| c == '=' || c.is_whitespace()).next().unwrap_or_default();
        return Err(Error::invalid(
            format!("{:?} cannot be a variable's name", clip(shown, 100)),
            "Write NAME=VALUE.",
        ));
    }
    Ok(())
}

pub fn environment(variables: &BTreeMap<String, String>) -> Result<()> {
    count("variables", variables.len(), VARIABLES)?;
    let size = |(name, value): (&String, &String)| name.len() + 1 + value.len();
    for (name, value) in variables {
        variable_name(name)?;
        bytes(&format!("the variable {}", clip(name, 100)), size((name, value)), ARGUMENT)?;
    }
    bytes("the environment", variables.iter().map(size).sum(), ENVIRONMENT)
}

//! Environment variables, from `-e` and from files. Errors never quote a value, which may be a secret.

use std::env::VarError;
use std::path::Path;

use crate::error::{Error, Result};
use crate::parse::read_settings_file;

/// `NAME=VALUE`, or `NAME` for the host's value, if it has one.
pub fn variable(text: &str) -> Result<Option<(String, String)>> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
    crate::limits::variable_name(name)?;
    match value.map_or_else(|| std::env::var(name), |value| Ok(value.into())) {
        Ok(value) => Ok(Some((name.into(), value))),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(Error::invalid(
            format!("the value of ${name} is not UTF-8"),
            "Pass it in a file, or encode it, in base64 for instance.",
        )),
    }
}

pub fn read(path: &Path) -> Result<Vec<(String, String)>> {
    let text = read_settings_file(path)?;
    let lines = text.lines().zip(1..).map(|(text, number)| {
        line(text.trim()).map_err(|error| error.at(format_args!("{}, line {number}", path.display())))
    });
    lines.filter_map(Result::transpose).collect()
}

pub fn line(text: &str) -> Result<Option<(String, String)>> {
    if text.is_empty() || text.starts_with('#') {
        return Ok(None);
    }
    if text.contains('\0') {
        return Err(Error::invalid("it holds a NUL byte", "Save the file as UTF-8 text."));
    }
    let text = text.strip_prefix("export ").unwrap_or(text).trim_start();
    match text.split_once('=') {
        Some((name, value)) => variable(&format!("{}={}", name.trim_end(), unquote(value)?)),
        None => variable(text),
    }
}

/// Takes off a comment, and quotes around the whole value. Nothing in the value is interpreted.
fn unquote(value: &str) -> Result<&str> {
    let trimmed = value.trim_start();
    let Some(quote) = trimmed.chars().next().filter(|first| "\"'".contains(*first)) else {
        let comment = [" #", "\t#"].iter().filter_map(|mark| value.find(mark)).min();
        return Ok(value[..comment.unwrap_or(value.len())].trim());
    };
    let inner = &trimmed[1..];
    let ends_value =
        |end: &usize| inner[end + 1..].trim_start().chars().next().is_none_or(|next| next == '#');
    match inner.match_indices(quote).map(|(end, _)| end).find(ends_value) {
        Some(end) => Ok(&inner[..end]),
        None if inner.contains(quote) => Ok(trimmed),
        None => {
            Err(Error::invalid("a quote is not closed", "Keep each value on one line, or pass it with -e."))
        }
    }
}

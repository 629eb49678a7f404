//! Sandbox options from TOML, under their long names.

use std::path::Path;

use toml::{Table, Value};

use super::options::Options;
use super::table::{Kind, SandboxOption, find};
use crate::error::{Error, Result};
use crate::parse::read_settings_file;

pub fn table(path: &Path) -> Result<Table> {
    let text = read_settings_file(path)?;
    text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let message = format!("{}, line {}: {}", path.display(), before.split('\n').count(), error.message());
        let line = text.split('\n').nth(before.matches('\n').count()).unwrap_or_default();
        Error::invalid(message, remedy(line))
    })
}

/// For a line that is no TOML. Copying from a page leaves marks that the parser's words do not name.
fn remedy(line: &str) -> String {
    if line.trim_start().starts_with("```") {
        return "Take out the lines of the Markdown fence (```).".into();
    }
    let rule = "The file must be TOML: name = \"value\", with text in plain quotes.";
    match line.chars().find(|c| c.is_whitespace() && !c.is_ascii()) {
        Some(space) => format!(
            "The line has a no-break or other special space (U+{:04X}); type a plain one. {rule}",
            u32::from(space)
        ),
        None => rule.into(),
    }
}

/// An option, and one value as it would be typed.
pub type Setting = (&'static SandboxOption, String);

/// Reads no file and no variable, whatever the table names.
pub fn settings(table: &Table) -> Result<Vec<Setting>> {
    let (mut settings, mut seen) = (Vec::new(), Vec::new());
    for (key, value) in table {
        let option = find(key)?;
        if seen.contains(&option.name) {
            return Err(Error::invalid(format!("{} is set twice", option.name), "Keep one."));
        }
        seen.push(option.name);
        let texts = texts(option, value).map_err(|error| error.at(option.name))?;
        settings.extend(texts.into_iter().map(|text| (option, text)));
    }
    // As on the command line, `env` wins over `env-file`.
    settings.sort_by_key(|(option, _)| option.name == "env");
    Ok(settings)
}

/// Relative paths start at `folder`.
pub fn apply(settings: &[Setting], folder: &Path) -> Result<Options> {
    let mut spec = Options::default();
    for (option, text) in settings {
        option.apply(&mut spec, text, folder).map_err(|error| error.at(option.name))?;
    }
    Ok(spec)
}

/// The value as it would be typed on the command line, once for each time the option would be given.
fn texts(option: &SandboxOption, value: &Value) -> Result<Vec<String>> {
    match (value, option.kind) {
        (Value::Array(items), Kind::Many(_)) => items.iter().map(scalar).collect(),
        (Value::Array(items), _) if option.name == "interpreter" => {
            let words = items.iter().map(scalar).collect::<Result<Vec<_>>>()?;
            Ok(vec![shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()])
        }
        (Value::Table(pairs), _) if ["env", "label", "build-arg", "compose-env"].contains(&option.name) => {
            pairs.iter().map(|(name, value)| Ok(format!("{name}={}", scalar(value)?))).collect()
        }
        (value, _) => Ok(vec![scalar(value)?]),
    }
}

pub fn scalar(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(format!("{number:?}")),
        Value::Boolean(flag) => Ok(flag.to_string()),
        other => Err(Error::invalid(
            format!("this cannot be of type {}", other.type_str()),
            "Give text, such as \"2g\". An option that can be repeated takes a list of texts.",
        )),
    }
}

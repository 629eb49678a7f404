//! Sandbox options from TOML, under their long names.

use std::path::Path;

use toml::{Table, Value};

use super::options::{self, Kind, SandboxOption};
use super::{Options, Spec};
use crate::error::{Error, Result};
use crate::text::read_settings_file;

pub fn read(path: &Path) -> Result<Spec> {
    let text = read_settings_file(path)?;
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let message = format!("{}, line {}: {}", path.display(), before.split('\n').count(), error.message());
        Error::invalid(message, "The file must be TOML: name = \"value\", with text in plain quotes.")
    })?;
    let mut settings = Vec::new();
    for (key, value) in &table {
        let option = options::find(key).map_err(|error| error.at(path.display()))?;
        if settings.iter().any(|(earlier, _): &(&SandboxOption, _)| earlier.name == option.name) {
            return Err(Error::invalid(
                format!("{}: {} is set twice", path.display(), option.name),
                "Keep one.",
            ));
        }
        settings.push((option, value));
    }
    // As on the command line, `env` wins over `env-file`.
    settings.sort_by_key(|(option, _)| option.name == "env");
    let mut spec = Options::default();
    let folder = path.parent().unwrap_or(Path::new("."));
    for (option, value) in settings {
        texts(option, value)
            .and_then(|texts| texts.iter().try_for_each(|text| option.apply(&mut spec, text, folder)))
            .map_err(|error| error.at(format_args!("{}: {}", path.display(), option.name)))?;
    }
    Ok(Spec(spec))
}

/// The value as it would be typed on the command line, once for each time the option would be given.
fn texts(option: &SandboxOption, value: &Value) -> Result<Vec<String>> {
    match (value, option.kind) {
        (Value::Array(items), Kind::Many(_)) => items.iter().map(scalar).collect(),
        (Value::Array(items), _) if option.name == "interpreter" => {
            let words = items.iter().map(scalar).collect::<Result<Vec<_>>>()?;
            Ok(vec![shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()])
        }
        (Value::Table(pairs), _) if ["env", "label"].contains(&option.name) => {
            pairs.iter().map(|(name, value)| Ok(format!("{name}={}", scalar(value)?))).collect()
        }
        (value, _) => Ok(vec![scalar(value)?]),
    }
}

fn scalar(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(format!("{number:?}")),
        Value::Boolean(flag) => Ok(flag.to_string()),
        other => Err(Error::invalid(
            format!("this cannot be of type {}", other.type_str()),
            "Give one value, in quotes.",
        )),
    }
}

//! Arguments as models write them, made to fit a tool's schema.
//!
//! A property's `x-kind` says more than its type: `text` is kept exactly, even if empty; `path` loses a pair of
//! quotes; `seconds` and `bytes` may have a unit. What could mean two things is refused.

use cofferdam_api::parse::choose;
use cofferdam_api::text::{clip, suggest};
use cofferdam_api::units;
use cofferdam_api::{Error, Result};
use serde_json::{Map, Value};

use super::call::Audience;

/// What other toolsets call the same argument.
const SYNONYMS: &[(&str, &str)] = &[
    ("cmd", "command"),
    ("workdir", "cwd"),
    ("stdin", "input"),
    ("description", "message"),
    ("file_path", "path"),
    ("contents", "content"),
    ("old_string", "old"),
    ("old_str", "old"),
    ("new_string", "new"),
    ("new_str", "new"),
    ("replace_all", "all"),
    ("patch", "diff"),
    ("job_id", "id"),
    ("include", "glob"),
    ("context_lines", "context"),
    ("_a", "after"),
    ("_b", "before"),
    ("_c", "context"),
    ("_i", "ignore_case"),
    ("keys", "key"),
    ("modifiers", "hold"),
    ("scroll_direction", "direction"),
    ("scroll_amount", "amount"),
];
const TRUTHS: &[(&str, bool)] =
    &[("true", true), ("false", false), ("yes", true), ("no", false), ("1", true), ("0", false)];

pub fn read(
    tool: &str,
    schema: &Map<String, Value>,
    audience: Audience,
    arguments: Value,
) -> Result<Map<String, Value>> {
    let given = match unwrap_json(arguments) {
        Value::Object(given) => given,
        Value::Null => Map::new(),
        Value::String(text) if text.trim().is_empty() => Map::new(),
        _ => {
            return Err(Error::invalid("the arguments are not a JSON object", "Write {\"name\": value, …}."));
        }
    };
    let property = |name: &str| schema["properties"].get(name).filter(|property| audience.has(property));
    let mut fitted = Map::new();
    for (written, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
        let plain = written.trim().to_lowercase().replace('-', "_");
        let synonym = SYNONYMS.iter().find(|(other, _)| *other == plain).map(|(_, name)| *name);
        let name = match synonym.filter(|_| property(&plain).is_none()).unwrap_or(&plain) {
            "command" if value.is_array() => "argv",
            name => name,
        };
        let property = property(name).ok_or_else(|| unknown(tool, &written, schema, audience))?;
        let Some(value) = fit(value, property).map_err(|error| error.at(name))? else { continue };
        if fitted.insert(name.into(), value).is_some() {
            return Err(Error::invalid(format!("{name} is given twice"), "Give it once."));
        }
    }
    let mut required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    match required.find_map(|name| name.as_str().filter(|name| !fitted.contains_key(*name))) {
        Some(name) => {
            let meaning = property(name).and_then(|property| property["description"].as_str());
            Err(Error::invalid(
                format!("{tool} needs {name}"),
                format!("{name}: {}", meaning.unwrap_or_default()),
            ))
        }
        None => Ok(fitted),
    }
}

fn unknown(tool: &str, name: &str, schema: &Map<String, Value>, audience: Audience) -> Error {
    let properties = schema["properties"].as_object().into_iter().flatten();
    let names: Vec<&str> =
        properties.filter(|(_, property)| audience.sees(property)).map(|(name, _)| name.as_str()).collect();
    let hint = format!("{} It takes: {}.", suggest(name, names.iter().copied(), ""), names.join(", "));
    Error::invalid(format!("{tool} has no argument {:?}", clip(name, 100)), hint.trim_start())
}

/// An object or a list that was sent as the text of its JSON.
fn unwrap_json(value: Value) -> Value {
    match &value {
        Value::String(text) if text.trim_start().starts_with(['{', '[']) => {
            serde_json::from_str(text).unwrap_or(value)
        }
        _ => value,
    }
}

/// `None` where the value stands for an absent one.
fn fit(value: Value, property: &Value) -> Result<Option<Value>> {
    let (wanted, kind) = (property["type"].as_str().unwrap_or_default(), property["x-kind"].as_str());
    let is_absent = |text: &str| text.is_empty() || (text == "null" && wanted != "string");
    if kind != Some("text") && value.as_str().is_some_and(is_absent) {
        return Ok(None);
    }
    Ok(Some(match wanted {
        "boolean" => choose("true or false", &scalar(value)?, TRUTHS)?.into(),
        "integer" | "number" => number(&scalar(value)?, property)?,
        "array" if kind == Some("region") => return region(unwrap_json(value)),
        "array" => match unwrap_json(value) {
            Value::Array(items) if items.is_empty() => return Ok(None),
            Value::Array(items) => items.into_iter().map(scalar).collect::<Result<Vec<_>>>()?.into(),
            Value::String(_) if kind == Some("words") => {
                return Err(Error::invalid("this must be a list", "For a line of shell, use command."));
            }
            one => vec![scalar(one)?].into(),
        },
        "object" => pairs(unwrap_json(value))?.into(),
        _ => match (property["enum"].as_array(), kind) {
            (Some(choices), _) => {
                let choices: Vec<_> =
                    choices.iter().filter_map(Value::as_str).map(|name| (name, name)).collect();
                choose("one of the choices", &clip(&scalar(value)?, 100), &choices)?.into()
            }
            (None, Some("path")) => match unquoted(&scalar(value)?) {
                "" => return Ok(None),
                path => path.into(),
            },
            (None, _) => scalar(value)?.into(),
        },
    }))
}

/// X, y, width and height, from a list, an object, or text with commas.
fn region(value: Value) -> Result<Option<Value>> {
    let parts = match value {
        Value::Array(parts) if parts.is_empty() => return Ok(None),
        Value::Array(parts) => parts,
        Value::Object(named) if named.is_empty() => return Ok(None),
        Value::Object(named) => {
            let missing = |name| Error::invalid(format!("it has no {name}"), "Write [x, y, width, height].");
            let part = |name| named.get(name).cloned().ok_or_else(|| missing(name));
            ["x", "y", "width", "height"].into_iter().map(part).collect::<Result<_>>()?
        }
        text => vec![text],
    };
    Ok(Some(parts.into_iter().map(scalar).collect::<Result<Vec<_>>>()?.into()))
}

fn scalar(value: Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(Error::invalid("this must be a single value", "Give text, a number, or true or false.")),
    }
}

fn unquoted(path: &str) -> &str {
    let inside = |quote| path.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(quote));
    ['"', '\'', '`'].into_iter().find_map(inside).unwrap_or(path)
}

fn number(text: &str, property: &Value) -> Result<Value> {
    let text = clip(text.trim(), 100);
    let is_whole = property["type"] == "integer";
    let number = match (text.parse::<f64>(), property["x-kind"].as_str()) {
        (Ok(number), _) => number,
        (_, Some("seconds")) => units::limit(&text)?.unwrap_or(units::LONGEST).as_secs_f64(),
        (_, Some("bytes")) => units::size(&text)? as f64,
        _ => f64::NAN,
    };
    // Beyond this, JSON's numbers are no longer exact.
    let exact = (1_u64 << 53) as f64;
    let (least, most) =
        (property["minimum"].as_f64().unwrap_or(-exact), property["maximum"].as_f64().unwrap_or(exact));
    if !(least..=most).contains(&number) || (is_whole && number.fract() != 0.0) {
        let what = if is_whole { "a whole number" } else { "a number" };
        let range = match (least > -exact, most < exact) {
            (_, true) => format!(" from {least} to {most}"),
            (true, false) => format!(", {least} or more"),
            (false, false) => String::new(),
        };
        return Err(Error::invalid(
            format!("{text:?} is out of range or no number"),
            format!("Give {what}{range}."),
        ));
    }
    Ok(if is_whole { (number as i64).into() } else { number.into() })
}

/// A bare name never brings in the host's variable, as it does on the command line.
fn pairs(value: Value) -> Result<Map<String, Value>> {
    let pair = |item| {
        let text = scalar(item)?;
        let (name, value) = text.split_once('=').ok_or_else(|| {
            Error::invalid(format!("{:?} has no value", clip(&text, 100)), "Write {\"NAME\": \"value\"}.")
        })?;
        Ok((name.into(), value.into()))
    };
    match value {
        Value::Object(pairs) => {
            let given = pairs.into_iter().filter(|(_, value)| !value.is_null());
            given.map(|(name, value)| Ok((name, scalar(value)?.into()))).collect()
        }
        Value::Array(items) => items.into_iter().map(pair).collect(),
        one => [one].into_iter().map(pair).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tools::{TOOLS, find};

    fn fitted(tool: &str, arguments: Value) -> Result<Value> {
        read(tool, find(tool)?.annotated(), Audience::Model, arguments).map(Value::Object)
    }

    #[test]
    fn what_models_mistype_is_understood() {
        let cases = [
            (
                "exec",
                json!({"detach": "True", "timeout": "60", "cwd": null}),
                json!({"detach": true, "timeout": 60.0}),
            ),
            ("exec", json!({"wait": "1.5m", "Max-Output": "2k"}), json!({"wait": 90.0, "max_output": 2048})),
            ("exec", json!({"cmd": "ls", "user": "", "argv": [], "tty": "null"}), json!({"command": "ls"})),
            ("exec", json!({"command": ["ls", 1, ""]}), json!({"argv": ["ls", "1", ""]})),
            ("exec", json!({"env": ["A=b=c"], "input": ""}), json!({"env": {"A": "b=c"}, "input": ""})),
            ("exec", json!("{\"env\": \"{\\\"N\\\": 1}\"}"), json!({"env": {"N": "1"}})),
            ("read_file", json!({"file_path": "\"a b\"", "limit": 5.0}), json!({"path": "a b", "limit": 5})),
            ("read_file", json!({"path": "'a' 'b'"}), json!({"path": "'a' 'b'"})),
            (
                "write_file",
                json!({"path": "null", "content": "\"x\""}),
                json!({"path": "null", "content": "\"x\""}),
            ),
            ("screenshot", json!({"region": {}}), json!({})),
            ("job", json!({"action": " Send", "key": "["}), json!({"action": "send", "key": ["["]})),
        ];
        for (tool, given, wanted) in cases {
            assert_eq!(fitted(tool, given).unwrap(), wanted);
        }
    }

    #[test]
    fn what_cannot_be_understood_is_refused_with_the_remedy() {
        let cases = [
            ("exec", json!({"timeot": 1}), "Did you mean \"timeout\"?"),
            ("exec", json!({"repair": "all"}), "It takes: command"),
            ("exec", json!({"timeout": "NaN"}), "0 or more"),
            ("exec", json!({"env": ["HOME"]}), "NAME"),
            ("exec", json!({"argv": "ls | wc"}), "use command"),
            ("exec", json!({"cmd": "a", "command": "b"}), "once"),
            ("exec", json!([1]), "Write {"),
            ("forward", json!({"port": 70_000}), "from 1 to 65535"),
            ("job", json!({"action": "wiat"}), "\"wait\""),
            ("screenshot", json!({"region": {"left": 1, "top": 2}}), "[x, y, width, height]"),
            ("write_file", json!({"path": "a"}), "content: "),
        ];
        for (tool, given, hint) in cases {
            let error = fitted(tool, given).unwrap_err();
            assert!(error.hint().contains(hint), "{error}: {}", error.hint());
        }
    }

    #[test]
    fn any_value_is_refused_or_given_its_property_s_type() {
        let values = json!(["", "null", "-1", "1e400", "é\"", "[", "[[1]]", "{}", 1.5, -0.0, 1e300, true, [null], {"a": []}]);
        for tool in TOOLS.iter() {
            for property in tool.annotated()["properties"].as_object().unwrap().values() {
                for value in values.as_array().unwrap() {
                    let Ok(Some(fitted)) = fit(value.clone(), property) else { continue };
                    let fits = match property["type"].as_str().unwrap() {
                        "integer" => fitted.is_i64(),
                        "number" => fitted.is_number(),
                        "boolean" => fitted.is_boolean(),
                        "array" => fitted.is_array(),
                        "object" => fitted.is_object(),
                        _ => fitted.is_string(),
                    };
                    assert!(fits, "{value} became {fitted} for {property}");
                }
            }
        }
    }
}

use cofferdam_api::Code;
use serde_json::{Map, Value};

use super::arguments::{Common, seconds};
use super::{Audience, TOOLS, lenient, parse};

/// An input is JSON, which every tool is given as its arguments.
pub fn tool_arguments(input: &[u8]) -> bool {
    let Ok(given) = parse(input) else { return false };
    let mut is_accepted = false;
    for (tool, audience) in TOOLS.iter().flat_map(|tool| [(tool, Audience::Model), (tool, Audience::Program)])
    {
        let read = |arguments| lenient::read(tool.name, tool.annotated(), audience, arguments);
        let mut fitted = match read(given.clone()) {
            Ok(fitted) => fitted,
            Err(error) => {
                assert!(error.code() == Code::InvalidArgument && !error.hint().is_empty(), "{error}");
                continue;
            }
        };
        is_accepted = true;
        fits(&fitted, tool.annotated(), audience, &given);
        // Each reading takes one pair of quotes off a path.
        if !fitted.values().filter_map(Value::as_str).any(|text| text.starts_with(['"', '\'', '`'])) {
            assert_eq!(read(fitted.clone().into()).as_ref().ok(), Some(&fitted), "read a second time");
        }
        serde_json::from_value::<Common>(Common::take_from(&mut fitted)).unwrap();
    }
    is_accepted
}

fn fits(fitted: &Map<String, Value>, schema: &Map<String, Value>, audience: Audience, given: &Value) {
    let mut required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    assert!(required.all(|name| fitted.contains_key(name.as_str().unwrap())));
    for (name, value) in fitted {
        let property = &schema["properties"][name];
        assert!(property.is_object() && audience.has(property), "{name} was let in");
        let has_its_type = match (property["type"].as_str().unwrap(), value) {
            ("integer", _) => value.is_i64(),
            ("array", Value::Array(items)) => items.iter().all(Value::is_string),
            ("object", Value::Object(pairs)) => pairs.values().all(Value::is_string),
            ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) | ("string", Value::String(_)) => true,
            _ => false,
        };
        let is_a_choice = property["enum"].as_array().is_none_or(|choices| choices.contains(value));
        assert!(has_its_type && is_a_choice, "{name} is {value}");
        if let Some(number) = value.as_f64() {
            let bound = |name: &str| property[name].as_f64().unwrap_or(number);
            assert!((bound("minimum")..=bound("maximum")).contains(&number), "{name} is {value}");
            seconds(number);
        }
        if property["x-kind"] == "text" && given[name].is_string() {
            assert_eq!(value, &given[name], "text was changed");
        }
    }
}

#[cfg(test)]
#[path = "../../../../.fuzz/replay.rs"]
mod replay;

#[test]
fn it_holds_on_its_seeds() {
    replay::replay("tool_arguments", tool_arguments);
}

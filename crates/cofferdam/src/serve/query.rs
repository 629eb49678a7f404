//! A URL's query as the JSON that a route's type takes.

use cofferdam_api::{Error, Result};
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

/// The schemas of a type's fields, with nothing left to look up.
pub fn fields_of<T: JsonSchema>() -> Map<String, Value> {
    let settings =
        schemars::generate::SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut schema = T::json_schema(&mut SchemaGenerator::new(settings));
    schema.remove("properties").and_then(|fields| serde_json::from_value(fields).ok()).unwrap_or_default()
}

/// Text stays text. A list's items are repeated, and an object is JSON or repeated `KEY=VALUE`.
pub fn read(query: &str, schemas: &Map<String, Value>) -> Result<Map<String, Value>> {
    let mut fields = Map::new();
    for (name, text) in form_urlencoded::parse(query.as_bytes()) {
        let types = schemas.get(&*name).map_or(&Value::Null, |schema| &schema["type"]);
        let field = fields.entry(&*name).or_insert(Value::Null);
        match (types.as_str().or(types[0].as_str()), &mut *field) {
            (Some("array"), Value::Array(items)) => items.push(text.into()),
            (Some("array"), _) => *field = json!([text]),
            (Some("object"), Value::Null | Value::Object(_)) if !text.starts_with('{') => {
                let (key, value) = text.split_once('=').unwrap_or((&text, ""));
                field[key] = value.into();
            }
            (Some("string") | None, Value::Null) => *field = text.into(),
            (_, Value::Null) => *field = serde_json::from_str(&text).unwrap_or_else(|_| text.into()),
            _ => {
                return Err(Error::invalid(
                    format!("{:?} is given twice", cofferdam_api::text::clip(&name, 100)),
                    "Give it once.",
                ));
            }
        }
    }
    Ok(fields)
}

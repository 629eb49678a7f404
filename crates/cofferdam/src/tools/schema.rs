//! JSON schemas in the plain form that every model API takes: no references, no unions with null.

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::arguments::Common;
use super::call::Audience;

fn generate(
    settings: SchemaSettings,
    describe: fn(&mut SchemaGenerator) -> Schema,
    tidy: fn(&mut Schema),
) -> Map<String, Value> {
    let mut schema =
        describe(&mut settings.with(|settings| settings.inline_subschemas = true).into_generator());
    RecursiveTransform(tidy).transform(&mut schema);
    std::mem::take(schema.ensure_object())
}

fn of_query(describe: fn(&mut SchemaGenerator) -> Schema) -> Map<String, Value> {
    let mut schema = generate(SchemaSettings::draft2020_12(), describe, simplify);
    schema.entry("properties").or_insert(json!({}));
    schema
}

/// A tool's own, and those that all share.
pub fn of_arguments(describe: fn(&mut SchemaGenerator) -> Schema) -> Map<String, Value> {
    let [mut own, mut common] = [describe, Common::json_schema].map(of_query);
    if let (Value::Object(own), Some(Value::Object(common))) =
        (&mut own["properties"], common.remove("properties"))
    {
        own.extend(common);
    }
    own
}

#[cfg(feature = "serve")]
pub fn of_result(describe: fn(&mut SchemaGenerator) -> Schema) -> Map<String, Value> {
    generate(SchemaSettings::draft2020_12().for_serialize(), describe, |schema| {
        merge_constants(schema);
        schema.remove("description");
        schema.remove("format");
    })
}

fn simplify(schema: &mut Schema) {
    merge_constants(schema);
    let object = schema.ensure_object();
    object.retain(|key, _| !["default", "format"].contains(&key.as_str()));
    if let Some(Value::Array(types)) = object.get("type") {
        object["type"] = types[0].clone();
    }
    if let Some(Value::Array(choices)) = object.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = object.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

/// An enum whose variants are documented comes as a union of constants.
pub fn merge_constants(schema: &mut Schema) {
    let variants = schema.get("oneOf").and_then(Value::as_array);
    let constants: Option<Vec<Value>> =
        variants.and_then(|variants| variants.iter().map(|variant| variant.get("const").cloned()).collect());
    if let Some(constants) = constants {
        schema.remove("oneOf");
        schema.insert("enum".into(), constants.into());
    }
}

/// Without the notes that only `lenient` reads.
pub fn published(annotated: &Map<String, Value>, audience: Audience) -> Map<String, Value> {
    let mut schema = annotated.clone();
    schema.retain(|key, _| key != "description");
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.retain(|_, property| audience.sees(property));
        for property in properties.values_mut().filter_map(Value::as_object_mut) {
            property.retain(|key, _| !key.starts_with("x-"));
        }
    }
    schema
}

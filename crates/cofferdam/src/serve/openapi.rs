//! The API's description, from the table of routes and the types that they take and give.

use std::sync::LazyLock;

use cofferdam_api::{CallOptions, Failed, Flow};
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::api::events::EVENTS;
use super::route::{Content, Describe, Route};
use crate::tools::{self, Audience, TOOLS, Tool};

const JSON: &str = "application/json";

pub fn document(routes: Vec<Route>) -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize().with(|settings| {
        settings.definitions_path = "/components/schemas".into();
        settings.transforms.push(Box::new(RecursiveTransform(tidy)));
    });
    let (mut generator, mut paths) = (settings.into_generator(), json!({}));
    for route in routes {
        let method = route.method.to_lowercase();
        if !matches!(route.takes, Content::Tool) {
            paths[route.path][&method] = operation(&route, None, &mut generator);
        }
        for tool in TOOLS.iter().filter(|_| matches!(route.takes, Content::Tool)) {
            paths[route.path.replace("{tool}", tool.name)][&method] =
                operation(&route, Some(tool), &mut generator);
        }
    }
    let healthy = json!({"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]});
    let healthy = json!({"200": {"description": "It is", "content": {JSON: {"schema": healthy}}}});
    paths["/healthz"]["get"] = json!({"operationId": "health", "summary": "Whether the server is up", "security": [], "responses": healthy});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Cofferdam", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": generator.take_definitions(true),
        },
    })
}

/// Links between Rust items mean nothing here.
fn tidy(schema: &mut Schema) {
    static LINK: LazyLock<Option<regex::Regex>> =
        LazyLock::new(|| regex::Regex::new(r"\[(`[^`]*`)\](\([^)]*\))?").ok());
    tools::merge_constants(schema);
    // Generators pass over what stands beside a reference.
    if schema.get("properties").is_some()
        && let Some(reference) = schema.remove("$ref")
    {
        *schema = schemars::json_schema!({"allOf": [{"$ref": reference}, schema]});
    }
    // Some generators take a field with a default for one that is required.
    let Some(fields) = schema.as_object_mut() else { return };
    fields.retain(|key, _| !key.starts_with("x-") && key != "default");
    if fields.contains_key("enum") {
        fields.entry("type").or_insert("string".into());
    }
    if let (Some(Value::String(description)), Some(link)) = (schema.get_mut("description"), &*LINK) {
        *description = link.replace_all(description, "$1").into();
    }
}

/// A request's own fields and the options that its route takes, as one object.
fn request(describe: Describe, options: &[&str]) -> Value {
    let mut generator =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator();
    let [mut own, common] = [describe, CallOptions::json_schema].map(|describe| {
        let mut schema = describe(&mut generator);
        RecursiveTransform(tidy).transform(&mut schema);
        schema.to_value()
    });
    options.iter().for_each(|name| own["properties"][name] = common["properties"][name].clone());
    own
}

fn operation(route: &Route, tool: Option<&Tool>, generator: &mut SchemaGenerator) -> Value {
    let text = || json!({"schema": {"type": "string"}});
    let event = ["event", "id", "data"].map(|name| (name, json!({"type": "string"})));
    let event = json!({"schema": {"type": "object", "properties": Value::from_iter(event)}});
    let takes = match (route.takes, tool) {
        (_, Some(tool)) => Some(json!({JSON: {"schema": tool.input_schema(Audience::Program)}})),
        (Content::Json(describe), _) => Some(json!({JSON: {"schema": request(describe, route.options)}})),
        // With no type, a generator takes bytes as well as text.
        (Content::Other(media_type), _) => Some(json!({media_type: {"schema": {"format": "binary"}}})),
        _ => None,
    };
    let gives = match (route.gives, tool) {
        (_, Some(tool)) => Some(json!({JSON: {"schema": tool.output_schema()}})),
        (Content::Json(describe), _) => Some(json!({JSON: {"schema": describe(generator)}})),
        (Content::Mcp, _) => Some(json!({JSON: {"schema": {"type": "object"}}, EVENTS: event})),
        (Content::Other(EVENTS), _) => Some(json!({EVENTS: event})),
        (Content::Other(media_type), _) => Some(json!({media_type: text()})),
        _ => None,
    };
    let mut operation =
        json!({"operationId": route.id, "summary": route.summary, "parameters": parameters(route)});
    // As a second media type, events would make the result's generated type a union with text.
    if route.flow == Flow::Job {
        operation["description"] =
            "With `Accept: text/event-stream`, its output comes as events, and then its result.".into();
    }
    if let Some(tool) = tool {
        (operation["operationId"], operation["summary"]) =
            (format!("tool_{}", tool.name).into(), tool.title.into());
        operation["description"] = tool.description().into();
    }
    if let Some(takes) = takes {
        operation["requestBody"] = json!({"required": true, "content": takes});
    }
    operation["responses"] = match gives {
        Some(gives) => json!({"200": {"description": "The result", "content": gives}}),
        None => json!({"101": {"description": "The connection is the port's from here on"}}),
    };
    if route.id == "up" {
        operation["responses"]["201"] =
            json!({"description": "It is new", "content": operation["responses"]["200"]["content"]});
    }
    let failure = json!({JSON: {"schema": generator.subschema_for::<Failed>()}});
    operation["responses"]["default"] = json!({"description": "Why there is no result", "content": failure});
    operation
}

fn parameters(route: &Route) -> Vec<Value> {
    let in_path = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<Value> = (in_path.filter(|name| *name != "tool"))
        .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string", "minLength": 1}}))
        .collect();
    let query = route.query.map(|describe| request(describe, route.options)).unwrap_or_default();
    for (name, schema) in query["properties"].as_object().into_iter().flatten() {
        let required = query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        let mut parameter = json!({"name": name, "in": "query", "required": required});
        match schema["type"].as_str() {
            Some("object") => parameter["content"] = json!({JSON: {"schema": schema}}),
            _ => parameter["schema"] = schema.clone(),
        }
        parameters.push(parameter);
    }
    let headers: &[_] = match route.gives {
        _ if route.options.contains(&"id") || matches!(route.takes, Content::Tool) => &[
            ("Idempotency-Key", "The call's id. A repeat gives the first result."),
            (
                "Idempotency-Scope",
                "`retry` for a key that is only repeated at once, so that its output need not be kept.",
            ),
        ],
        Content::Other(EVENTS) => &[("Last-Event-ID", "Go on after this event.")],
        _ => &[],
    };
    let header = |(name, meaning): &(&str, &str)| json!({"name": name, "in": "header", "description": meaning, "schema": {"type": "string"}});
    parameters.into_iter().chain(headers.iter().map(header)).collect()
}

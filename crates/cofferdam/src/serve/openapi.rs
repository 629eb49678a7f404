//! The API's description, from the table of routes and the types that they take and give.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::routes::{self, Content, EVENTS, Route};
use crate::tools::{self, Audience, TOOLS, Tool};

pub static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let settings = SchemaSettings::draft2020_12().for_serialize().with(|settings| {
        settings.definitions_path = "/components/schemas".into();
        settings.transforms.push(Box::new(RecursiveTransform(tidy)));
    });
    let (mut generator, mut paths) = (settings.into_generator(), json!({}));
    for route in routes::all() {
        let method = route.method.to_lowercase();
        if !matches!(route.takes, Content::Tool) {
            paths[route.path][&method] = operation(&route, None, &mut generator);
        }
        for tool in TOOLS.iter().filter(|_| matches!(route.takes, Content::Tool)) {
            paths[route.path.replace("{tool}", tool.name)][&method] =
                operation(&route, Some(tool), &mut generator);
        }
    }
    let healthy = json!({"200": {"description": "It is", "content": {"application/json": {}}}});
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
});

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it describes what `tools::failure` gives")]
struct Failure {
    error: crate::Error,
    repairs: Vec<crate::Repair>,
}

/// Links between Rust items mean nothing here.
fn tidy(schema: &mut Schema) {
    static LINK: LazyLock<Option<regex::Regex>> =
        LazyLock::new(|| regex::Regex::new(r"\[(`[^`]*`)\](\([^)]*\))?").ok());
    tools::merge_constants(schema);
    if let (Some(Value::String(description)), Some(link)) = (schema.get_mut("description"), &*LINK) {
        *description = link.replace_all(description, "$1").into();
    }
}

fn operation(route: &Route, tool: Option<&Tool>, generator: &mut SchemaGenerator) -> Value {
    let failure = json!({"application/json": {"schema": generator.subschema_for::<Failure>()}});
    let mut content = |content| match content {
        Content::Json(describe) => Some(json!({"application/json": {"schema": describe(generator)}})),
        Content::Other(EVENTS) => Some(json!({EVENTS: {}})),
        Content::Mcp => Some(json!({"application/json": {}, EVENTS: {}})),
        Content::Other(media_type) => Some(json!({media_type: {"schema": {"type": "string"}}})),
        Content::Nothing | Content::Tool => None,
    };
    let (mut takes, mut gives) = (content(route.takes), content(route.gives));
    let mut operation =
        json!({"operationId": route.id, "summary": route.summary, "parameters": parameters(route)});
    if let Some(tool) = tool {
        (operation["operationId"], operation["summary"]) = (tool.name.into(), tool.title.into());
        operation["description"] = tool.description().into();
        takes = Some(json!({"application/json": {"schema": tool.input_schema(Audience::Program)}}));
        gives = Some(json!({"application/json": {"schema": tool.output_schema()}, EVENTS: {}}));
    }
    if let Some(takes) = takes {
        operation["requestBody"] = json!({"required": true, "content": takes});
    }
    operation["responses"] = match gives {
        Some(gives) => json!({"2XX": {"description": "The result", "content": gives}}),
        None => json!({"101": {"description": "The connection is the port's from here on"}}),
    };
    operation["responses"]["default"] = json!({"description": "Why there is no result", "content": failure});
    operation
}

fn parameters(route: &Route) -> Vec<Value> {
    let in_path = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<Value> = (in_path.filter(|name| *name != "tool"))
        .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string", "minLength": 1}}))
        .collect();
    let query = Value::from(route.query.map(tools::of_query).unwrap_or_default());
    for (name, schema) in query["properties"].as_object().into_iter().flatten() {
        let required = query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        parameters.push(json!({"name": name, "in": "query", "required": required, "schema": schema}));
    }
    let headers: &[_] = match (route.takes, route.gives) {
        (Content::Tool | Content::Other(_), _) => &[
            ("Idempotency-Key", "The call's id. A repeat gives the first result."),
            (
                "Idempotency-Scope",
                "`retry` for a key that is only repeated at once, so that its output need not be kept.",
            ),
        ],
        (_, Content::Other(EVENTS)) => &[("Last-Event-ID", "Go on after this event.")],
        _ => &[],
    };
    let header = |(name, meaning): &(&str, &str)| json!({"name": name, "in": "header", "description": meaning, "schema": {"type": "string"}});
    parameters.into_iter().chain(headers.iter().map(header)).collect()
}

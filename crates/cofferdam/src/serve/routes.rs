//! The one table of routes, from which both the router and the API's description are made.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::{MethodFilter, get, on};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::api::{calls, files, mcp, ports, sandboxes, transcript};
use super::gate::{self, Asked, Handler};
use super::reply::{self, Refusal, Reply};
use super::{Service, assets, openapi};
use crate::Status;
use crate::error::{Code, Error};

pub type Describe = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone, Copy)]
pub enum Content {
    Nothing,
    Json(Describe),
    /// Of each tool in turn.
    Tool,
    /// As MCP has it, for errors too.
    Mcp,
    Other(&'static str),
}

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub id: &'static str,
    pub summary: &'static str,
    pub query: Option<Describe>,
    pub takes: Content,
    pub gives: Content,
    handler: Handler,
}

macro_rules! routes {
    ($($method:literal $path:literal $id:literal $summary:literal $(? $query:ty)?, $takes:expr => $gives:expr, $handler:path;)*) => {
        pub fn all() -> Vec<Route> {
            use Content::*;
            vec![$(Route {
                method: $method,
                path: $path,
                id: $id,
                summary: $summary,
                query: None$(.or(Some(<$query>::json_schema as Describe)))?,
                takes: $takes,
                gives: $gives,
                handler: |asked| Box::pin($handler(asked)),
            }),*]
        }
    };
}

pub const EVENTS: &str = "text/event-stream";
pub const BYTES: &str = "application/octet-stream";
const METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

fn json<T: JsonSchema>() -> Content {
    Content::Json(SchemaGenerator::subschema_for::<T>)
}

routes! {
    "GET" "/v1/sandboxes" "list" "List your sandboxes" ? sandboxes::Filter,
        Nothing => json::<Vec<Status>>(), sandboxes::list;
    "PUT" "/v1/sandboxes/{name}" "up" "Make a sandbox, or bring it back. Safe to repeat",
        Json(sandboxes::options_schema) => json::<sandboxes::Up>(), sandboxes::up;
    "GET" "/v1/sandboxes/{name}" "status" "Look at a sandbox, and repair nothing",
        Nothing => json::<Status>(), sandboxes::status;
    "DELETE" "/v1/sandboxes/{name}" "remove" "Remove a sandbox. Its transcript stays",
        Nothing => json::<sandboxes::Removed>(), sandboxes::remove;
    "POST" "/v1/sandboxes/{name}/stop" "stop" "End its processes and keep its files. The next call wakes it",
        Nothing => json::<Status>(), sandboxes::stop;
    "DELETE" "/v1/sandboxes/{name}/lease" "keep" "Let a leased sandbox stay until it is removed",
        Nothing => json::<Status>(), sandboxes::keep;
    "POST" "/v1/leases" "renew" "Renew the leases of these sandboxes. The answer names those that exist",
        json::<sandboxes::Leases>() => json::<sandboxes::Leases>(), sandboxes::renew;
    "POST" "/v1/sandboxes/{name}/tools/{tool}" "tool" "Call a tool",
        Tool => Tool, calls::tool;
    "GET" "/v1/sandboxes/{name}/jobs/{id}/output" "job_output" "Follow a job's output" ? calls::Following,
        Nothing => Other(EVENTS), calls::output;
    "GET" "/v1/sandboxes/{name}/log" "log" "Follow the transcript" ? transcript::Selection,
        Nothing => Other(EVENTS), transcript::follow;
    "GET" "/v1/sandboxes/{name}/files" "download_file" "Read a file, of any size" ? files::Reading,
        Nothing => Other(BYTES), files::read;
    "PUT" "/v1/sandboxes/{name}/files" "upload_file" "Replace a file, whole or not at all" ? files::Target,
        Other(BYTES) => json::<crate::Done<crate::Written>>(), files::write;
    "GET" "/v1/sandboxes/{name}/tree" "download_tree" "Copy a tree out, for Cofferdam's own clients" ? files::Download,
        Nothing => Other(BYTES), files::download;
    "PUT" "/v1/sandboxes/{name}/tree" "upload_tree" "Copy a tree in, for Cofferdam's own clients" ? files::Upload,
        Other(BYTES) => json::<crate::Done<crate::Copied>>(), files::upload;
    "GET" "/v1/sandboxes/{name}/ports/{port}" "connect" "With `Upgrade: tcp`, become a connection to a port in the sandbox",
        Nothing => Nothing, ports::connect;
    "POST" "/mcp" "mcp" "MCP, over streamable HTTP" ? mcp::Choice,
        json::<serde_json::Value>() => Mcp, mcp::serve;
    "GET" "/metrics" "metrics" "Prometheus metrics",
        Nothing => Other(METRICS), metrics;
    "GET" "/openapi.json" "openapi" "This description",
        Nothing => json::<serde_json::Value>(), description;
}

async fn metrics(asked: Asked) -> Reply {
    Ok(reply::typed(METRICS, asked.service.metrics.render(&asked.service.fleet)?))
}

async fn description(_: Asked) -> Reply {
    Ok(reply::json(&*openapi::DOCUMENT))
}

async fn refuse(status: StatusCode) -> Reply {
    let message = if status == StatusCode::NOT_FOUND {
        "there is no such route"
    } else {
        "the route has no such method"
    };
    Err(Refusal {
        status,
        error: Error::new(Code::InvalidArgument, message).with_hint("GET /openapi.json lists the routes."),
    })
}

pub fn router(service: Arc<Service>) -> Router {
    let gated = |path: &'static str, handler: Handler| {
        let service = service.clone();
        move |request: Request| gate::pass(service, path, handler, request)
    };
    let healthy = async || reply::json(&serde_json::json!({"ok": true}));
    let mut router = assets::router().route("/healthz", get(healthy));
    for route in all() {
        let method =
            route.method.parse::<axum::http::Method>().ok().and_then(|method| method.try_into().ok());
        router = router
            .route(route.path, on(method.unwrap_or(MethodFilter::GET), gated(route.path, route.handler)));
    }
    router
        .method_not_allowed_fallback(gated("other", |_| Box::pin(refuse(StatusCode::METHOD_NOT_ALLOWED))))
        .fallback(gated("other", |_| Box::pin(refuse(StatusCode::NOT_FOUND))))
}

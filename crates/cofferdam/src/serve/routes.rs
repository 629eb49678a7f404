//! The table of routes: one for each typed operation, and the few that are none.

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::{MethodFilter, get, on};
use cofferdam_api::history::{Browse, CallDetails, History, Summary};
use cofferdam_api::http::{CALL_PATH, Control, InputPiece, InputTaken};
use cofferdam_api::{
    Apply, Code, CreatePreview, Error, FindContext, Flow, Leases, ListAllSnapshots, ListSandboxes, Operation,
    ReadTranscript, Remove, RemoveSnapshot, Up, Update, UploadContext, sandbox_operations,
};
use cofferdam_engine::Execute;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::Value;

use super::api::events::EVENTS;
use super::api::{
    builds, calls, history, mcp, ports, previews, sandboxes, snapshots, tools, transcript, typed,
};
use super::gate::{self, Handler, RequestContext};
use super::reply::{self, Refusal, Reply};
use super::route::{Content, Describe, Route};
use super::service::Service;
use super::{assets, openapi};

const METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

fn json<T: JsonSchema>() -> Content {
    Content::Json(SchemaGenerator::subschema_for::<T>)
}

fn operation<O: Operation>(handler: Handler) -> Route {
    let cofferdam_api::Route { name: id, summary, method, path, kind, flow } = O::ROUTE;
    let takes = match flow {
        Flow::Upload(media_type) => Content::Other(media_type),
        _ if O::ROUTE.has_query() => Content::Nothing,
        _ => Content::Json(O::json_schema),
    };
    let gives =
        if let Flow::Download(media_type) = flow { Content::Other(media_type) } else { json::<O::Output>() };
    let query = O::ROUTE.has_query().then_some(O::json_schema as Describe);
    Route { method, path, id, summary, query, options: kind.options(), flow, takes, gives, handler }
}

fn passed_on<O: Execute>() -> Route {
    operation::<O>(|context| Box::pin(typed::handle(context, typed::pass_on::<O>)))
}

macro_rules! operations {
    ($($request:ident => $handler:path,)*) => {
        vec![$(operation::<$request>(|context| Box::pin(typed::handle(context, $handler))),)*]
    };
}

macro_rules! routes {
    ($($method:literal $path:expr, $id:literal $summary:literal $(? $query:ty)?, $takes:expr => $gives:expr, $handler:path;)*) => {
        [$(Route {
            method: $method,
            path: $path,
            id: $id,
            summary: $summary,
            query: None$(.or(Some(<$query>::json_schema as Describe)))?,
            options: &[],
            flow: Flow::Plain,
            takes: $takes,
            gives: $gives,
            handler: |context| Box::pin($handler(context)),
        }),*]
    };
}

fn all() -> Vec<Route> {
    use Content::*;
    // These concern a tenant's names, quotas or policy. Any other goes to the sandbox as it is.
    let mut all = operations! {
        ListSandboxes => sandboxes::list,
        Up => sandboxes::up,
        Update => sandboxes::update,
        Remove => sandboxes::remove,
        CreatePreview => previews::create,
        Leases => sandboxes::renew,
        ReadTranscript => transcript::read,
        ListAllSnapshots => snapshots::list,
        RemoveSnapshot => snapshots::remove,
        Apply => snapshots::apply,
        FindContext => builds::find,
        UploadContext => builds::upload,
    };
    for route in sandbox_operations!(passed_on) {
        if all.iter().all(|own| own.id != route.id) {
            all.push(route);
        }
    }
    all.extend(routes! {
        "POST" "/v1/sandboxes/{name}/tools/{tool}", "tool" "Call a tool",
            Tool => Tool, tools::call;
        "GET" "/v1/sandboxes/{name}/jobs/{id}/output", "job_output" "Follow a job's output" ? tools::Following,
            Nothing => Other(EVENTS), tools::output;
        "GET" "/v1/sandboxes/{name}/log", "log" "Follow the transcript" ? transcript::Selection,
            Nothing => Other(EVENTS), transcript::follow;
        "GET" "/v1/overview", "overview" "Your sandboxes at a glance, with their failures and repairs" ? history::Wanted,
            Nothing => json::<Vec<Summary>>(), history::overview;
        "GET" "/v1/sandboxes/{name}/history", "history" "Browse or search a transcript, by the call" ? Browse,
            Nothing => json::<History>(), history::browse;
        "GET" "/v1/sandboxes/{name}/history/{seq}", "call_details" "One call, with its hosts and its diff",
            Nothing => json::<CallDetails>(), history::call;
        "GET" "/v1/sandboxes/{name}/ports/{port}", "connect" "With `Upgrade: tcp`, become a connection to a port in the sandbox",
            Nothing => Nothing, ports::connect;
        "POST" CALL_PATH, "steer" "Cancel, leave or resize a call that has an attachment",
            Json(Control::json_schema) => json::<cofferdam_api::Empty>(), calls::steer;
        "PUT" CALL_PATH, "feed" "Give input to a call that has an attachment" ? InputPiece,
            Other("application/octet-stream") => json::<InputTaken>(), calls::feed;
        "POST" "/mcp", "mcp" "MCP, over streamable HTTP" ? mcp::Choice,
            json::<Value>() => Mcp, mcp::serve;
        "GET" "/metrics", "metrics" "Prometheus metrics",
            Nothing => Other(METRICS), metrics;
        "GET" "/openapi.json", "openapi" "This description",
            Nothing => json::<Value>(), describe;
    });
    all
}

pub fn description() -> &'static Value {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(|| openapi::document(all()));
    &DOCUMENT
}

async fn describe(_: RequestContext) -> Reply {
    Ok(reply::json(description()))
}

async fn metrics(context: RequestContext) -> Reply {
    Ok(reply::typed(METRICS, context.service.metrics.render(&context.service.fleet)?))
}

async fn refuse(status: StatusCode) -> Reply {
    let message = if status == StatusCode::NOT_FOUND {
        "there is no such route"
    } else {
        "the route has no such method; the Allow header names its own"
    };
    Err(Refusal {
        status,
        error: Error::new(Code::InvalidArgument, message).with_hint("GET /openapi.json lists the routes."),
    })
}

pub fn router(service: Arc<Service>) -> Router {
    router_of(service, |_| true)
}

/// With only the routes whose ids are wanted.
pub fn router_of(service: Arc<Service>, is_wanted: impl Fn(&str) -> bool) -> Router {
    let gated = |path: &'static str, handler: Handler| {
        let service = service.clone();
        move |request: Request| gate::pass(service, path, handler, request)
    };
    let healthy = async || reply::json(&serde_json::json!({"ok": true}));
    let mut router = assets::router().route("/healthz", get(healthy));
    for route in all().into_iter().filter(|route| is_wanted(route.id)) {
        let method =
            route.method.parse::<axum::http::Method>().ok().and_then(|method| method.try_into().ok());
        router = router
            .route(route.path, on(method.unwrap_or(MethodFilter::GET), gated(route.path, route.handler)));
    }
    let router = router
        .method_not_allowed_fallback(gated("other", |_| Box::pin(refuse(StatusCode::METHOD_NOT_ALLOWED))))
        .fallback(gated("other", |_| Box::pin(refuse(StatusCode::NOT_FOUND))));
    match service.previews.wildcard {
        // Around the router and not in it, so that no route is matched first.
        Some(_) => Router::new()
            .fallback_service(router)
            .layer(axum::middleware::from_fn_with_state(service.clone(), super::previews::divert)),
        None => router,
    }
}

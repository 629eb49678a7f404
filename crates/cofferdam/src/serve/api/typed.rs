//! The route of a typed operation: its request read strictly, and its result as it is.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use axum::http::StatusCode;
use cofferdam_api::text::name_of;
use cofferdam_api::{CallOptions, Error, Flow, Kind, Notifier, Operation, Perform, Receipt, Route, Streams};
use cofferdam_engine::lock::locked;
use cofferdam_engine::{Execute, offload};
use serde_json::{Map, Value};

use super::answer::{Plan, answer};
use crate::Sandbox;
use crate::serve::gate::RequestContext;
use crate::serve::query;
use crate::serve::reply::{Refusal, Reply, Success};

/// A tenant's call of one operation.
pub struct TenantCall<O> {
    pub context: Arc<RequestContext>,
    pub request: O,
    pub options: CallOptions,
    pub streams: Streams<'static>,
    pub notifier: Notifier,
}

pub type Answered<O> = Result<(StatusCode, <O as Operation>::Output), Refusal>;

type Fields = Map<String, Value>;

pub async fn handle<O: Operation, F>(
    mut context: RequestContext,
    serve: impl FnOnce(TenantCall<O>) -> F + Send + 'static,
) -> Reply
where
    F: Future<Output = Answered<O>> + Send + 'static,
{
    let (fields, plan) = read(&mut context, O::ROUTE, query::fields_of::<O>).await?;
    let (request, mut options) = O::from_json(fields)?;
    if O::ROUTE.kind.is_keyed() {
        (options.id, options.id_is_for_retries) = context.key(options.id)?;
    }
    let work = move |context, streams: Streams<'static>, notifier| {
        options.client_call = streams.resume.writer.filter(|_| !options.id_is_for_retries);
        let serving = serve(TenantCall { context, request, options, streams, notifier });
        Box::pin(async {
            let (status, output) = serving.await?;
            let size = as_receipt(&output)
                .map_or(0, |receipt| receipt.stdout.data.len() + receipt.stderr.data.len());
            Ok(offload::if_large(size, || Success::new(status, &output)))
        }) as _
    };
    answer(context, plan, Box::new(work)).await
}

fn as_receipt(output: &dyn Any) -> Option<&Receipt> {
    output.downcast_ref()
}

async fn read(
    context: &mut RequestContext,
    route: Route,
    own_fields: fn() -> Fields,
) -> Result<(Fields, Plan), Refusal> {
    static SCHEMAS: LazyLock<Mutex<HashMap<&str, Arc<Fields>>>> = LazyLock::new(Mutex::default);
    // A sandbox that is not the tenant's is refused before its body is read. These two do without one.
    if route.path.contains("{name}") && !matches!(route.name, "up" | "transcript") {
        context.found = Some(context.sandbox()?);
    }
    let query = context.head.uri.query().unwrap_or_default();
    let fields = if route.has_query() {
        let schemas =
            || Arc::new(query::fields_of::<CallOptions>().into_iter().chain(own_fields()).collect());
        let schemas = locked(&SCHEMAS).entry(route.name).or_insert_with(schemas).clone();
        query::read(query, &schemas)?
    } else if query.is_empty() {
        context.fields().await?
    } else {
        return Err(Error::invalid("this route takes no query", "Put the fields in the JSON body.").into());
    };
    let field = |name| fields.get(name).unwrap_or(&Value::Null);
    context.reserve_output(field("max_output").as_u64().unwrap_or(0))?;
    let since = [0, 1].map(|stream| field("since")[stream].as_u64().unwrap_or(0));
    let plan = Plan {
        flow: route.flow,
        only_looks: matches!(route.kind, Kind::Query | Kind::Read),
        follows: *field("follow") == true,
        events_since: context.events_since(since)?.filter(|_| route.flow == Flow::Job),
    };
    Ok((fields, plan))
}

/// Gives the request to the tenant's sandbox of this name.
pub async fn pass_on<O: Execute>(call: TenantCall<O>) -> Answered<O> {
    let (entry, began) =
        (call.context.found.clone().map_or_else(|| call.context.sandbox(), Ok)?, Instant::now());
    // These do not keep a sandbox from being idle.
    let is_a_use =
        !call.options.passive && !matches!(O::ROUTE.name, "status" | "describe" | "stop" | "keep" | "update");
    let _use = if is_a_use { Some(entry.begin_use().await) } else { None };
    let sandbox = Sandbox::local(entry.sandbox.clone().with_notifier(call.notifier));
    let result = sandbox.perform(call.request, call.options, call.streams).await;
    if is_a_use {
        let outcome =
            result.as_ref().map(|output| as_receipt(output).map(|receipt| name_of(receipt.outcome)));
        call.context.service.metrics.count_call(O::ROUTE.name, outcome, began.elapsed());
    }
    Ok((StatusCode::OK, result?))
}

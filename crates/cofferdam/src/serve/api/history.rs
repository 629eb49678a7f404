//! The routes for browsing: the fleet at a glance, a transcript by the call, and one call in full.

use std::time::Duration;

use cofferdam_api::history::Browse;
use cofferdam_api::{Error, Result};
use cofferdam_engine::offload;
use schemars::JsonSchema;
use serde::Deserialize;

use super::transcript::{places, rename_places};
use crate::serve::gate::RequestContext;
use crate::serve::reply::{self, Reply};

/// A sandbox that does not answer must not keep its transcript from being read.
const TO_COLLECT: Duration = Duration::from_millis(300);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Wanted {
    /// Also the last 5,000 that were removed, and still have a transcript.
    removed: bool,
    /// Only the one of this name, removed or not.
    name: Option<String>,
}

pub async fn overview(context: RequestContext) -> Reply {
    let (Wanted { removed, name }, service) = (context.query()?, &context.service);
    let rows = offload::blocking(|| {
        service.overview.rows(&service.fleet, &context.caller.tenant.name, removed, name.as_deref())
    })?;
    Ok(reply::json(&service.overview.with_states(&service.fleet, rows).await))
}

pub async fn browse(context: RequestContext) -> Reply {
    let (request, places): (Browse, _) = (context.query()?, places(&context)?);
    if let Ok(entry) = context.sandbox() {
        let _ = tokio::time::timeout(TO_COLLECT, tokio::spawn(async move { entry.sandbox.collect().await }))
            .await;
    }
    let mut history = offload::blocking(|| context.service.fleet.home.history(&places, &request))?;
    history
        .items
        .iter_mut()
        .for_each(|item| rename_places(&mut item.event, &places, context.parameter("name")));
    Ok(reply::json(&history))
}

pub async fn call(context: RequestContext) -> Reply {
    let seq: Result<u64> = context
        .parameter("seq")
        .parse()
        .map_err(|_| Error::invalid("that is no call's number", "Give the seq of an item."));
    let (seq, places) = (seq?, places(&context)?);
    let mut details = offload::blocking(|| context.service.fleet.home.call_details(&places, seq))?;
    rename_places(&mut details.call, &places, context.parameter("name"));
    Ok(reply::json(&details))
}

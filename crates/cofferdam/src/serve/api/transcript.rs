//! A tenant's transcript, page by page or as events.

use axum::http::StatusCode;
use cofferdam_api::{Code, Door, Error, Event, Happening, Page, ReadTranscript, Result};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::events::{named, server_sent};
use super::typed::{Answered, TenantCall};
use crate::serve::gate::RequestContext;
use crate::serve::reply::{Refusal, Reply};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// Start after the entry with this seq.
    after: Option<u64>,
    /// Leave out what happened before this time, in seconds since 1970.
    #[schemars(range(min = 0, max = 100_000_000_000_u64))]
    since: Option<f64>,
    /// Only calls that have this label: KEY or KEY=VALUE.
    #[serde(default)]
    label: Vec<String>,
    /// Start this many entries from the end.
    tail: Option<u32>,
    /// Go on until the sandbox is removed. True by default.
    follow: Option<bool>,
}

/// Every place that has had the name, and still has a transcript.
pub fn places(context: &RequestContext) -> Result<Vec<String>> {
    let (fleet, tenant, name) =
        (&context.service.fleet, &context.caller.tenant.name, context.parameter("name"));
    let mut places = fleet.places(tenant, name)?;
    places.retain(|place| matches!(fleet.home.journal.find(place), Ok(Some(_))));
    if places.is_empty() { Err(fleet.not_found(tenant, name)) } else { Ok(places) }
}

async fn page(context: &RequestContext, request: ReadTranscript) -> Result<Page> {
    let places = places(context)?;
    let mut page = context.service.fleet.home.read_transcript(&places, request).await?;
    page.events.iter_mut().for_each(|event| rename_places(event, &places, context.parameter("name")));
    Ok(page)
}

pub fn rename_places(event: &mut Event, places: &[String], name: &str) {
    if let Happening::Result(ended) = &mut event.happening {
        let renamed = |error| places.iter().fold(error, |error: Error, place| error.renaming(place, name));
        ended.error = ended.error.take().map(renamed);
    }
}

pub async fn read(
    TenantCall { context, request, streams, .. }: TenantCall<ReadTranscript>,
) -> Answered<ReadTranscript> {
    let page = streams.cancel.run_until_cancelled(page(&context, request)).await;
    Ok((StatusCode::OK, page.ok_or_else(|| Error::new(Code::Cancelled, "the call was cancelled"))??))
}

pub async fn follow(mut context: RequestContext) -> Reply {
    let Selection { mut after, since, label, mut tail, follow } = context.query()?;
    places(&context)?;
    if let Some(last) = context.header("last-event-id")? {
        let invalid = |_| Error::invalid("Last-Event-ID is no event's id", "Send the last one that came.");
        (after, tail) = (Some(last.parse().map_err(invalid)?), None);
    }
    context.become_stream()?;
    let (after, since, follow) = (after.unwrap_or(0), since.unwrap_or(0.0), follow.unwrap_or(true));
    let request = ReadTranscript { after, since, tail, label, follow, screenshots: false };
    let ending = context.caller.endings.watching.clone().cancelled_owned();
    let pages = stream::unfold(Some((context, request)), async |state| {
        let (context, request) = state?;
        Some(match page(&context, request.clone()).await {
            Ok(page) if page.events.is_empty() => (vec![named("end", &json!({}))], None),
            Ok(page) => {
                let events =
                    page.events.iter().map(|entry| named("message", entry).id(entry.seq.to_string()));
                (
                    events.collect(),
                    Some((context, ReadTranscript { after: page.next, tail: None, ..request })),
                )
            }
            Err(error) => (vec![named("error", &Refusal::from(error).body(Door::Http))], None),
        })
    });
    Ok(server_sent(pages.flat_map(stream::iter).take_until(ending)))
}

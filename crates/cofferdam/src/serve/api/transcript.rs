use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::events::Events;
use crate::Transcript;
use crate::builder::apply;
use crate::error::{Error, Result};
use crate::serve::gate::Asked;
use crate::serve::reply::Reply;

#[derive(Deserialize, JsonSchema)]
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

pub async fn follow(mut asked: Asked) -> Reply {
    let (mut selection, fleet) = (asked.query::<Selection>()?, &asked.service.fleet);
    let (tenant, name) = (&asked.caller.tenant.name, asked.parameter("name"));
    let places = fleet.store.history(tenant, name)?;
    let transcripts: Vec<_> =
        places.iter().filter_map(|place| Some((place.clone(), fleet.home.transcript(place).ok()?))).collect();
    if transcripts.is_empty() {
        return Err(fleet.not_found(tenant, name).into());
    }
    if let Some(last) = asked.header("last-event-id")? {
        let invalid = |_| Error::invalid("Last-Event-ID is no event's id", "Send the last one that came.");
        (selection.after, selection.tail) = (Some(last.parse().map_err(invalid)?), None);
    }
    if let Some(tail) = selection.tail {
        selection.after = selection.after.max(Some(fleet.home.journal.seq_before_last(&places, tail)?));
    }
    asked.become_stream()?;
    let (events, response) = Events::open();
    asked.service.tasks.clone().spawn(async move {
        let sent = tokio::select! {
            sent = send(transcripts, asked.parameter("name"), &selection, &events) => sent,
            () = events.given_up() => return,
            () = asked.caller.endings.watching.cancelled() => return,
        };
        match sent {
            Ok(()) => events.send("end", None, &json!({})).await,
            Err(error) => events.send("error", None, &crate::tools::failure(&error)).await,
        };
    });
    Ok(response)
}

async fn send(
    transcripts: Vec<(String, Transcript)>,
    name: &str,
    selection: &Selection,
    events: &Events,
) -> Result<()> {
    let mut after = selection.after.unwrap_or(0);
    for (place, transcript) in transcripts {
        let since = selection.since.map(|since| SystemTime::UNIX_EPOCH + Duration::from_secs_f64(since));
        let mut transcript = selection
            .label
            .iter()
            .fold(apply(transcript.after(after), since, Transcript::since), Transcript::label);
        loop {
            let page = if selection.follow == Some(false) {
                transcript.read().await?
            } else {
                transcript.follow().await?
            };
            if page.is_empty() {
                break;
            }
            for entry in page {
                let mut data = json!(entry);
                if let Some(serde_json::Value::String(message)) = data.pointer_mut("/error/message") {
                    *message = message.replace(&place, name);
                }
                after = entry.seq;
                events.send("message", Some(after.to_string()), &data).await;
            }
        }
    }
    Ok(())
}

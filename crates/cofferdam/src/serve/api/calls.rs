//! Tool calls, with one answer or with their output as events.

use std::sync::Arc;

use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::events::{Events, Relay};
use crate::error::Error;
use crate::serve::gate::Asked;
use crate::serve::reply::{self, Refusal, Reply};
use crate::serve::routes::EVENTS;
use crate::tools::{self, Call, Tool};

#[derive(Deserialize, JsonSchema)]
pub struct Following {
    /// Skip this many bytes of stdout.
    #[serde(default)]
    since: u64,
    /// Skip this many bytes of stderr.
    #[serde(default)]
    since_stderr: u64,
    /// Go on until all its processes have ended. True by default.
    follow: Option<bool>,
}

pub async fn tool(mut asked: Asked) -> Reply {
    asked.sandbox()?;
    let tool = tools::find(asked.parameter("tool"))
        .map_err(|error| Refusal { status: StatusCode::NOT_FOUND, error })?;
    let (arguments, call) = (asked.json().await?, asked.call()?);
    if asked.header("accept")?.is_some_and(|accepted| accepted.trim().starts_with(EVENTS)) {
        let since = ["since", "since_stderr"].map(|name| arguments[name].as_u64().unwrap_or(0));
        let since = resumed(&asked)?.unwrap_or(since);
        return with_events(asked, tool, arguments, call, since);
    }
    let service = asked.service.clone();
    // A wait for a job is worth nothing to a client that has gone.
    let _gone = (tool.name == "job").then(|| call.leave.clone().drop_guard());
    let result = service.detached(async move { perform(&asked, tool, arguments, call).await }).await?;
    Ok(crate::offload::if_large(tools::size_of(&result), move || reply::json(&result)))
}

pub async fn output(asked: Asked) -> Reply {
    let (query, id, held) = (asked.query::<Following>()?, asked.parameter("id"), asked.sandbox()?);
    held.session.sandbox.job(id).call().map_err(|error| held.claim.rename_in(error))?;
    let since = resumed(&asked)?.unwrap_or([query.since, query.since_stderr]);
    let arguments = json!({
        "action": "output", "id": id, "follow": query.follow.unwrap_or(true), "wait": "none",
        "since": since[0], "since_stderr": since[1], "max_output": 0,
    });
    let call = Call { leave: asked.caller.endings.watching.child_token(), ..asked.call()? };
    with_events(asked, tools::find("job")?, arguments, call, since)
}

fn resumed(asked: &Asked) -> crate::Result<Option<[u64; 2]>> {
    let offsets = |last: String| {
        let offsets = last
            .split_once(',')
            .and_then(|(stdout, stderr)| Some([stdout.parse().ok()?, stderr.parse().ok()?]));
        offsets.ok_or_else(|| {
            Error::invalid("Last-Event-ID is no event's id", "Send the last one that came, such as 120,0.")
        })
    };
    asked.header("last-event-id")?.map(offsets).transpose()
}

async fn perform(asked: &Asked, tool: &Tool, arguments: Value, call: Call) -> crate::Result<Value> {
    let held = asked.sandbox()?;
    let session = std::future::ready(Ok(held.session.clone()));
    asked.service.perform(&held, tool.name, tool.call(session, arguments, &call)).await
}

fn with_events(
    mut asked: Asked,
    tool: &'static Tool,
    arguments: Value,
    mut call: Call,
    since: [u64; 2],
) -> Reply {
    asked.become_stream()?;
    let (events, response) = Events::open();
    let (relay, leave) = (Arc::new(Relay::new(events.clone(), since)), call.leave.clone());
    call.watcher = Some(relay.clone());
    asked.service.tasks.clone().spawn(async move {
        // The command goes on as a job, and its output waits in the sandbox.
        let leave_with_client = async {
            relay.given_up().await;
            leave.cancel();
            std::future::pending().await
        };
        let result = tokio::select! {
            result = perform(&asked, tool, arguments, call) => result,
            never = leave_with_client => never,
        };
        relay.finish().await;
        match result {
            Ok(result) => events.send_sized("result", None, &result, tools::size_of(&result)).await,
            Err(error) => events.send("error", None, &tools::failure(&error)).await,
        };
    });
    Ok(response)
}

//! Making, finding and ending sandboxes; their transcripts and ports.

use std::time::SystemTime;

use cofferdam::{Home, Sandbox, Transcript};

use super::{spec, unknown};
use crate::arguments::{Arguments, apply};
use crate::call::Caller;
use crate::event::{Event, Outcome};
use crate::session::Handles;

pub async fn create(
    home: Home,
    name: &str,
    handles: &Handles,
    mut arguments: Arguments,
    caller: Caller,
) -> Outcome {
    let spec = spec::take(&mut arguments)?;
    let making =
        async { if name.is_empty() { home.create(spec).await } else { home.create_named(name, spec).await } };
    match caller.cancel.run_until_cancelled(making).await {
        Some(sandbox) => Ok(Event::result(handles.own(sandbox?).name())),
        None => {
            // A listing first removes what has no owner. No sandbox can have this label, so none is looked at.
            let _ = home.list(&["cofferdam.none"]).await;
            Err(Event::cancelled())
        }
    }
}

pub async fn in_home(
    action: &str,
    home: Home,
    name: &str,
    handles: &Handles,
    mut arguments: Arguments,
) -> Outcome {
    Ok(match action {
        "open" => Event::result(handles.sandbox(name)?.name()),
        "up" => {
            let spec = spec::take(&mut arguments)?;
            let made = match arguments.switch("recreate")? {
                true => home.recreate(name, spec).await,
                false => home.up(name, spec).await,
            };
            Event::result(handles.keep(made?).name())
        }
        "list" => {
            let labels = arguments.list("label")?;
            Event::result(home.list(&labels.iter().map(String::as_str).collect::<Vec<_>>()).await?)
        }
        "transcript" => Event::result(read_transcript(home.transcript(name)?, arguments).await?),
        _ => return Err(unknown(action)),
    })
}

async fn read_transcript(
    transcript: Transcript,
    mut arguments: Arguments,
) -> Result<Vec<cofferdam::Event>, Event> {
    let since = arguments.seconds("since")?.and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
    let transcript = apply(transcript, since, Transcript::since);
    let transcript = apply(transcript, arguments.take("after")?, Transcript::after);
    let transcript = apply(transcript, arguments.take("tail")?, Transcript::tail);
    let mut transcript = arguments.list("label")?.into_iter().fold(transcript, Transcript::label);
    let mut events = Vec::new();
    loop {
        match transcript.read().await? {
            more if more.is_empty() => return Ok(events),
            more => events.extend(more),
        }
        // Other calls share this thread, and a transcript may be long.
        tokio::task::yield_now().await;
    }
}

pub async fn act(action: &str, sandbox: Sandbox) -> Outcome {
    Ok(match action {
        "status" => Event::result(sandbox.status().await?),
        "stop" => sandbox.stop().await.map(Event::result)?,
        "jobs" => Event::result(sandbox.jobs().await?),
        _ => return Err(unknown(action)),
    })
}

/// Tells the port in a `listening` event, and then lasts as long as the forward does.
pub async fn forward(sandbox: Sandbox, mut arguments: Arguments, caller: Caller) -> Outcome {
    let serve = async {
        let forward = sandbox.forward(arguments.require("local_port")?, arguments.require("port")?).await?;
        let _ = caller.events.send(Event::new("listening", forward.address().port())).await;
        Err(forward.ended().await.into())
    };
    let outcome = caller.unless_cancelled(serve).await;
    // The listener's task has been aborted, and closes the port at its next turn.
    tokio::task::yield_now().await;
    outcome
}

//! Tool calls as JSON lines: a request in each line, an answer in each line, in any order.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use cofferdam_api::{Code, Error, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::CancellationToken;
use crate::tools::{self, Audience, MAX_REQUEST, Opening, Rights, ToolCall};

/// More lines wait to be read.
const MAX_CALLS: usize = 512;
const RIGHTS: Rights =
    Rights { audience: Audience::Program, any_user: true, forward: true, max_output: u64::MAX };

/// Ends when the input has ended and all is answered. `stop` cancels the calls under way, which are still answered.
pub async fn serve(
    opening: Arc<Opening>,
    input: impl AsyncBufRead + Send + Unpin + 'static,
    mut output: impl AsyncWrite + Unpin,
    stop: CancellationToken,
) -> io::Result<()> {
    let (sender, mut requests) = mpsc::channel(1);
    tokio::spawn(read_requests(input, sender));
    let (mut calls, mut cancels) = (JoinSet::new(), HashMap::new());
    let (mut is_reading, mut written) = (true, Ok(()));
    while is_reading || !calls.is_empty() {
        let answer = tokio::select! {
            biased;
            Some(ended) = calls.join_next_with_id() => {
                let (task, result) = ended.unwrap_or_else(|error| {
                    (error.id(), Err(Error::new(Code::Cancelled, "the call failed").with_cause(error)))
                });
                answer(cancels.remove(&task).map(|(id, _)| id).unwrap_or_default(), result)
            }
            () = stop.cancelled(), if is_reading => {
                is_reading = false;
                continue;
            }
            request = requests.recv(), if is_reading && calls.len() < MAX_CALLS => match request {
                None => {
                    is_reading = false;
                    continue;
                }
                Some(Err(error)) => answer(Value::Null, Err(error)),
                Some(Ok(mut request)) => match (request["id"].take(), request.get("cancel").filter(|id| !id.is_null())) {
                    (id, Some(other)) => answer(id, Ok(cancel(cancels.values(), other))),
                    (id, None) => {
                        let token = stop.child_token();
                        let task = calls.spawn(perform(opening.clone(), request, token.clone()));
                        cancels.insert(task.id(), (id, token));
                        continue;
                    }
                },
            },
        };
        if written.is_ok() {
            let line = cofferdam_api::text::json_line(&answer);
            written = async { output.write_all(line.as_bytes()).await.and(output.flush().await) }.await;
            if written.is_err() {
                stop.cancel();
            }
        }
    }
    written
}

async fn read_requests(mut input: impl AsyncBufRead + Unpin, requests: mpsc::Sender<Result<Value>>) {
    let mut is_in_long_line = false;
    loop {
        let mut line = Vec::new();
        let Ok(1..) = (&mut input).take(MAX_REQUEST as u64 + 1).read_until(b'\n', &mut line).await else {
            return;
        };
        let is_long = line.len() > MAX_REQUEST && !line.ends_with(b"\n");
        let request = match std::mem::replace(&mut is_in_long_line, is_long) {
            true => continue,
            false if is_long => Err(Error::new(Code::LimitExceeded, "the line is longer than 64 MiB")
                .with_hint("Copy large files with `cofferdam cp`.")),
            false if line.trim_ascii().is_empty() => continue,
            false => tools::parse(&line).and_then(|request| match request {
                Value::Object(_) => Ok(request),
                _ => Err(not_a_request("the line is not a JSON object")),
            }),
        };
        if requests.send(request).await.is_err() {
            return;
        }
    }
}

fn not_a_request(why: &str) -> Error {
    Error::invalid(why, r#"Write {"id": 1, "tool": "exec", "args": {"command": "ls"}}."#)
}

fn cancel<'a>(calls: impl Iterator<Item = &'a (Value, CancellationToken)>, id: &Value) -> Value {
    let cancelled = calls.filter(|(known, _)| known == id).map(|(_, token)| token.cancel()).count() > 0;
    json!({"cancelled": cancelled, "text": if cancelled { "Cancelled." } else { "No such call is under way." }})
}

async fn perform(opening: Arc<Opening>, mut request: Value, cancel: CancellationToken) -> Result<Value> {
    let mut keys = request.as_object().into_iter().flat_map(serde_json::Map::keys);
    if let Some(unknown) = keys.find(|key| !["id", "tool", "args", "cancel"].contains(&key.as_str())) {
        return Err(not_a_request(&format!(
            "a request has no {:?}",
            cofferdam_api::text::clip(unknown, 100)
        )));
    }
    let tool = tools::find(request["tool"].as_str().ok_or_else(|| not_a_request("the line names no tool"))?)?;
    tool.call(opening.session(), request["args"].take(), &ToolCall::new(RIGHTS, cancel)).await
}

fn answer(id: Value, result: Result<Value>) -> Value {
    let mut line = json!({"id": id, "ok": result.is_ok()});
    match result {
        Ok(result) => line["result"] = result,
        Err(error) => {
            let mut failure = tools::failure(&error);
            (line["error"], line["repairs"]) = (failure["error"].take(), failure["repairs"].take());
        }
    }
    line
}

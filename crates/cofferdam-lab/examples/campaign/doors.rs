//! One call, through a whole `cofferdam` process or through a library handle.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use cofferdam_lab::Pinned;
use serde::Deserialize;
use serde_json::Value;

use crate::caller::Errand;
use crate::library_host::Message;
use crate::plan::{Door, PATIENCE, bound, processes_of};
use crate::records::{CallRecord, Done, Failure, Receipt, Reply, Span};
use crate::request::Request;
use crate::stage::Target;

pub fn call(target: &Target, errand: &Errand, door: Door, id: Option<&str>) -> CallRecord {
    let (request, bound) = (&errand.request, bound(&errand.request, target.link));
    let (began, give_up_after) = (Instant::now(), bound + Duration::from_secs(5));
    let (text, exit_status) = target.while_in_flight(|| match door {
        Door::Cli => through_cli(target, request, id, give_up_after),
        Door::Library => through_library(target, request, id, give_up_after),
    });
    let span = Span::since(began);
    let reply = text.map_or_else(|reply| reply, parse);
    let has_ended_the_tree = reply.receipt().is_some_and(|receipt| match request {
        Request::Kill { .. } => receipt.outcome != "lost",
        _ => receipt.outcome == "timed_out",
    });
    let survivors = if has_ended_the_tree { processes_of(&errand.subject).len() } else { 0 };
    CallRecord { kind: request.kind(), door, span, bound, reply, exit_status, survivors }
}

/// The reply's text or why there is none, and the exit status.
type Answer = (Result<String, Reply>, Option<i32>);

fn through_cli(target: &Target, request: &Request, id: Option<&str>, limit: Duration) -> Answer {
    // A socket, unlike a pipe, can be read with a timeout.
    let (ours, theirs) = UnixStream::pair().expect("make a socket pair");
    let (verb, arguments) = request.arguments();
    let content = if let Request::Write { content, .. } = request { Some(content) } else { None };
    let mut child = target
        .cli(&[verb, &target.name, "--json"])
        .args(arguments)
        .arg(format!("--patience={}", PATIENCE.as_secs()))
        .args(id.map(|id| format!("--id={id}")))
        .stdin(content.map_or_else(Stdio::null, |_| Stdio::piped()))
        .stdout(OwnedFd::from(theirs))
        .spawn()
        .expect("start cofferdam");
    let process = Arc::new(Pinned::open(child.id()).expect("pin the caller"));
    // Nobody could find a script again whose caller died with its id.
    if id.is_some() || !request.runs_a_script() {
        target.offer_caller(&process);
    }
    let text = thread::scope(|scope| {
        if let Some((mut stdin, content)) = child.stdin.take().zip(content) {
            scope.spawn(move || stdin.write_all(content.as_bytes()));
        }
        read(ours, limit).inspect_err(|_| drop(child.kill()))
    });
    let status = child.wait().expect("wait for cofferdam");
    match text {
        Ok(_) if status.signal() == Some(9) => (Err(Reply::Killed), None),
        text => (text, status.code()),
    }
}

fn through_library(target: &Target, request: &Request, id: Option<&str>, limit: Duration) -> Answer {
    let message =
        Message { sandbox: target.name.clone(), request: request.clone(), id: id.map(String::from) };
    let mut stream = UnixStream::connect(&target.library().socket).expect("reach the library's process");
    stream.write_all(&serde_json::to_vec(&message).expect("encode a request")).expect("send a request");
    stream.shutdown(Shutdown::Write).expect("end the request");
    match read(stream, limit) {
        Ok(text) => {
            let (status, reply) = text.split_once(' ').unwrap_or_default();
            (Ok(reply.into()), status.parse().ok())
        }
        silence => (silence, None),
    }
}

fn read(stream: UnixStream, limit: Duration) -> Result<String, Reply> {
    stream.set_read_timeout(Some(limit)).expect("set a timeout");
    io::read_to_string(stream).map_err(|_| Reply::Silence)
}

fn parse(text: String) -> Reply {
    let parsed = serde_json::from_str(&text).and_then(|reply: Value| match reply.get("error") {
        Some(error) => Box::<Failure>::deserialize(error).map(Reply::Error),
        None if reply.get("outcome").is_some() => Box::<Receipt>::deserialize(reply).map(Reply::Receipt),
        None => Done::deserialize(reply).map(Reply::Done),
    });
    parsed.unwrap_or(Reply::Garbage(text))
}

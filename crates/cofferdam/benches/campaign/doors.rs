//! One call, through a whole `cofferdam exec` process or through a library handle.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cofferdam_lab::{Pinned, processes_with};
use serde::Deserialize;
use serde_json::Value;

use crate::library_host::Request;
use crate::plan::{Door, PATIENCE, Plan, process_markers};
use crate::records::{CallRecord, Failure, Receipt, Reply, Span};
use crate::stage::Target;

pub fn call(target: &Target, plan: &Plan, door: Door, id: Option<&str>) -> CallRecord {
    let request = Request { script: plan.script(), timeout: plan.timeout, id: id.map(String::from) };
    let (began, give_up_after) = (Instant::now(), plan.bound() + Duration::from_secs(5));
    let (text, exit_status) = target.while_in_flight(|| match door {
        Door::Cli => through_cli(target, &request, give_up_after),
        Door::Library => through_library(target, &request, give_up_after),
    });
    let span = Span::since(began);
    let reply = text.map_or_else(|reply| reply, parse);
    let survivors = match &reply {
        Reply::Receipt(receipt) if receipt.outcome == "timed_out" => {
            process_markers(&plan.id).iter().map(|marker| processes_with(marker).len()).sum()
        }
        _ => 0,
    };
    CallRecord { door, span, reply, exit_status, survivors }
}

/// The reply's text or why there is none, and the exit status.
type Answer = (Result<String, Reply>, Option<i32>);

fn through_cli(target: &Target, request: &Request, limit: Duration) -> Answer {
    // A socket, unlike a pipe, can be read with a timeout.
    let (ours, theirs) = UnixStream::pair().expect("make a socket pair");
    let mut child = target
        .cli(&["exec", &target.name, "--json", "-c", &request.script])
        .arg(format!("--timeout={}", request.timeout.as_secs_f64()))
        .arg(format!("--patience={}", PATIENCE.as_secs()))
        .args(request.id.iter().map(|id| format!("--id={id}")))
        .stdout(OwnedFd::from(theirs))
        .spawn()
        .expect("start cofferdam");
    let process = Arc::new(Pinned::open(child.id()).expect("pin the caller"));
    if request.id.is_some() {
        target.offer_caller(&process);
    }
    let text = read(ours, limit);
    if text.is_err() {
        let _ = child.kill();
    }
    let status = child.wait().expect("wait for cofferdam");
    match text {
        Ok(_) if status.signal() == Some(9) => (Err(Reply::Killed), None),
        text => (text, status.code()),
    }
}

fn through_library(target: &Target, request: &Request, limit: Duration) -> Answer {
    let mut stream = UnixStream::connect(&target.library_socket).expect("reach the library's process");
    stream.write_all(&serde_json::to_vec(request).expect("encode a request")).expect("send a request");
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
        Some(error) => Failure::deserialize(error).map(Reply::Error),
        None => Box::<Receipt>::deserialize(reply).map(Reply::Receipt),
    });
    parsed.unwrap_or(Reply::Garbage(text))
}

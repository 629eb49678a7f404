//! What a call tells Python: any number of events, of which the last is a `result` or an `error`.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use cofferdam::{Code, Error, Ran};
use serde::Serialize;
use serde_json::json;
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

pub struct Event {
    pub kind: &'static str,
    pub json: String,
    /// Bytes travel beside the JSON, exactly and with no encoding.
    pub payloads: Vec<Vec<u8>>,
}

/// The last event of a call.
pub type Outcome = Result<Event, Event>;

impl Event {
    pub fn new(kind: &'static str, value: impl Serialize) -> Self {
        match serde_json::to_string(&value) {
            Ok(json) => Self { kind, json, payloads: Vec::new() },
            Err(error) => Self::failure(Code::IoError, Ran::Maybe, &error.to_string(), REPORT_IT),
        }
    }

    pub fn result(value: impl Serialize) -> Self {
        Self::new("result", value)
    }

    pub fn with(self, payloads: Vec<Vec<u8>>) -> Self {
        Self { payloads, ..self }
    }

    pub fn failure(code: Code, ran: Ran, message: &str, hint: &str) -> Self {
        Self::new("error", json!({"error": {"code": code, "message": message, "hint": hint, "ran": ran}}))
    }

    pub fn invalid(message: &str, hint: &str) -> Self {
        Self::failure(Code::InvalidArgument, Ran::No, message, hint)
    }

    pub fn cancelled() -> Self {
        Self::failure(
            Code::Cancelled,
            Ran::Maybe,
            "the call was cancelled",
            "Repeat it if you still want it.",
        )
    }

    pub fn vanished() -> Self {
        Self::failure(Code::IoError, Ran::Maybe, "the call ended with no result", REPORT_IT)
    }

    pub fn inherited() -> Self {
        Self::invalid(
            "this belongs to the process that forked this one",
            "Make the call again in this process.",
        )
    }
}

const REPORT_IT: &str = "This is a bug in Cofferdam. Please report it.";

impl From<Error> for Event {
    fn from(error: Error) -> Self {
        Self::new("error", cofferdam::api::Failed::from(error.worded(cofferdam::api::Door::Python)))
    }
}

/// Turns an output stream into events. The queue is bounded, so a slow reader slows the command.
pub struct Sink {
    kind: &'static str,
    events: PollSender<Event>,
}

impl Sink {
    pub fn new(kind: &'static str, events: mpsc::Sender<Event>) -> Self {
        Self { kind, events: PollSender::new(events) }
    }
}

impl AsyncWrite for Sink {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let sent = ready!(self.events.poll_reserve(context)).and_then(|()| {
            let event = Event::new(self.kind, ()).with(vec![data.into()]);
            self.events.send_item(event)
        });
        Poll::Ready(sent.map(|()| data.len()).map_err(|_| io::ErrorKind::BrokenPipe.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

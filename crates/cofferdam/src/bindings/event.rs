//! What a call tells its package: any number of events, of which the last is a `result` or an `error`.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use cofferdam_api::{Code, Door, Error, Failed, Notice, Ran, Result, Streams};
use serde::Serialize;
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

use crate::CancellationToken;

pub struct Event {
    pub kind: &'static str,
    pub json: String,
    /// Bytes travel beside the JSON, exactly and with no encoding.
    pub payloads: Vec<Vec<u8>>,
}

impl Event {
    pub(super) fn new(kind: &'static str, value: impl Serialize) -> Self {
        match serde_json::to_string(&value) {
            Ok(json) => Self { kind, json, payloads: Vec::new() },
            Err(error) => Self::bug(&error.to_string()),
        }
    }

    pub fn result(value: impl Serialize) -> Self {
        Self::new("result", value)
    }

    pub fn error(error: Error, door: Door) -> Self {
        Self::new("error", Failed::from(error.worded(door)))
    }

    /// For a call whose work has panicked.
    pub fn vanished() -> Self {
        Self::bug("the call ended with no result")
    }

    fn bug(message: &str) -> Self {
        let error = Error::new(Code::IoError, message).with_effect(Ran::Maybe);
        Self::error(error.with_hint("This is a bug in Cofferdam. Please report it."), Door::CommandLine)
    }

    pub(super) fn with(self, payloads: Vec<Vec<u8>>) -> Self {
        Self { payloads, ..self }
    }
}

tokio::task_local! {
    static EVENTS: mpsc::Sender<Event>;
}

/// An operation's side of its call.
pub struct Caller {
    pub events: mpsc::Sender<Event>,
    pub cancel: CancellationToken,
    pub leave: CancellationToken,
}

impl Caller {
    /// The notices that arise in `work` become events.
    pub fn scope<F: Future>(events: mpsc::Sender<Event>, work: F) -> impl Future<Output = F::Output> {
        EVENTS.scope(events, work)
    }

    pub fn notify(notice: Notice) {
        if !notice.is_progress {
            let _ = EVENTS.try_with(|events| events.try_send(Event::new("notice", notice.text)).is_ok());
        }
    }

    pub fn streams(&self) -> Streams<'static> {
        Streams { cancel: self.cancel.clone(), leave: self.leave.clone(), ..Streams::new() }
    }

    /// Drops `work` if the call is cancelled.
    pub async fn unless_cancelled(&self, work: impl Future<Output = Result<Event>>) -> Result<Event> {
        self.cancel.run_until_cancelled(work).await.unwrap_or_else(|| {
            let error = Error::new(Code::Cancelled, "the call was cancelled").with_effect(Ran::Maybe);
            Err(error.with_hint("Repeat it if you still want it."))
        })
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

//! Server-sent events, and a command's output as such.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::io::{CopyToBytes, SinkWriter};

use crate::command::{Position, Sink};
use crate::lock::locked;
use crate::text::whole_characters;
use crate::tools::Watcher;
use crate::{CancellationToken, Streams};

/// A reader slows its command down. One that takes nothing for this long is dropped, and can resume.
const STALLED: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Events {
    sender: mpsc::Sender<Event>,
    stalled: CancellationToken,
}

impl Events {
    pub fn open() -> (Self, Response) {
        let (sender, mut receiver) = mpsc::channel(2);
        let events = futures_util::stream::poll_fn(move |context| {
            receiver.poll_recv(context).map(|event| event.map(Ok::<Event, io::Error>))
        });
        // Proxies that buffer would hold events back.
        let response = ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default()));
        (Self { sender, stalled: CancellationToken::new() }, response.into_response())
    }

    /// False once the client has gone or stalled. Nothing is sent after that, so what it has is whole.
    pub async fn send(&self, name: &str, id: Option<String>, data: &impl serde::Serialize) -> bool {
        self.send_sized(name, id, data, 0).await
    }

    /// For data of about `size` bytes, which may be many.
    pub async fn send_sized(
        &self,
        name: &str,
        id: Option<String>,
        data: &impl serde::Serialize,
        size: usize,
    ) -> bool {
        let event = crate::builder::apply(Event::default().event(name), id, Event::id);
        let event = crate::offload::if_large(size, || event.data(crate::text::json_line(data).trim_end()));
        if self.stalled.is_cancelled() || self.sender.send_timeout(event, STALLED).await.is_err() {
            self.stalled.cancel();
        }
        !self.stalled.is_cancelled()
    }

    pub async fn given_up(&self) {
        self.stalled.run_until_cancelled(self.sender.closed()).await;
    }
}

pub struct Relay {
    events: Events,
    position: Position,
    /// For each stream: the offset of what comes next, and the start of a character that is not whole yet.
    streams: Mutex<[(u64, Vec<u8>); 2]>,
}

impl Relay {
    pub fn new(events: Events, since: [u64; 2]) -> Self {
        Self {
            events,
            position: Position::default(),
            streams: since.map(|offset| (offset, Vec::new())).into(),
        }
    }

    pub async fn given_up(&self) {
        self.events.given_up().await;
    }

    pub async fn finish(&self) {
        for stream in 0..2 {
            self.pass(stream, None, &[]).await;
        }
    }

    /// With no `start`, it also sends what it has held back.
    async fn pass(&self, stream: usize, start: Option<u64>, bytes: &[u8]) {
        let (offset, data, id) = {
            let mut streams = locked(&self.streams);
            let (next, held) = &mut streams[stream];
            let expected = next.saturating_add(held.len() as u64);
            // The sandbox may have dropped output that nobody was reading.
            if let Some(start) = start.filter(|start| *start > expected) {
                (*next, *held) = (start, Vec::new());
            }
            // A repeated call gives its output from the beginning, which a client that resumes has.
            let known = expected.saturating_sub(start.unwrap_or(expected)).min(bytes.len() as u64);
            held.extend(&bytes[known as usize..]);
            let rest = held.split_off(if start.is_some() { whole_characters(held) } else { held.len() });
            let (offset, data) = (*next, std::mem::replace(held, rest));
            *next += data.len() as u64;
            (offset, data, format!("{},{}", streams[0].0, streams[1].0))
        };
        let mut event = json!({"offset": offset, "text": String::from_utf8_lossy(&data)});
        if str::from_utf8(&data).is_err() {
            event["base64"] = STANDARD.encode(&data).into();
        }
        if !data.is_empty() {
            self.events.send_sized(["stdout", "stderr"][stream], Some(id), &event, data.len()).await;
        }
    }

    /// It never fails, since that would cancel the command.
    fn sink(self: Arc<Self>, stream: usize) -> Sink<'static> {
        let sink = futures_util::sink::unfold(self, move |relay, bytes: bytes::Bytes| {
            let start = relay.position.load(Ordering::Relaxed);
            async move {
                relay.pass(stream, Some(start), &bytes).await;
                Ok::<_, io::Error>(relay)
            }
        });
        Box::new(SinkWriter::new(CopyToBytes::new(Box::pin(sink))))
    }
}

impl Watcher for Relay {
    fn attach(self: Arc<Self>, streams: Streams<'static>) -> Streams<'static> {
        let position = Some(self.position.clone());
        Streams { sinks: [0, 1].map(|stream| Some(self.clone().sink(stream))), position, ..streams }
    }
}

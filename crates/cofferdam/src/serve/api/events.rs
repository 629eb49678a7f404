//! What a call says while it runs, and the forms in which that is sent.

use std::io;

use axum::body::Body;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use cofferdam_api::http::{FRAMES, Frame, FrameKind};
use cofferdam_api::text::{json_line, whole_characters};
use cofferdam_api::{Door, Notice};
use futures_util::{Stream, StreamExt, stream};
use serde_json::json;

use crate::serve::reply::{self, Refusal, Success};

pub const EVENTS: &str = "text/event-stream";
/// Proxies that buffer would hold events back.
const UNBUFFERED: [(&str, &str); 1] = [("x-accel-buffering", "no")];

pub enum Event {
    Begun,
    Output { stream: usize, offset: u64, bytes: Bytes },
    Notice(Notice),
    End(Result<Success, Refusal>),
}

/// For Cofferdam's own client.
pub fn as_frames(events: impl Stream<Item = Event> + Send + 'static) -> Response {
    let parts = events.flat_map(|event| {
        let (kind, offset, bytes) = match event {
            Event::Begun => (FrameKind::Begun, 0, Bytes::new()),
            Event::Output { stream, offset, bytes } => {
                ([FrameKind::Stdout, FrameKind::Stderr][stream], offset, bytes)
            }
            Event::Notice(notice) => (FrameKind::Notice, 0, json!(notice).to_string().into()),
            Event::End(Ok(success)) => (FrameKind::Result, 0, success.json.into()),
            Event::End(Err(refusal)) => (FrameKind::Error, 0, refusal.body(Door::Http).to_string().into()),
        };
        let frame = Frame { kind, offset, bytes };
        stream::iter([frame.head(), frame.bytes].map(io::Result::Ok))
    });
    (UNBUFFERED, reply::typed(FRAMES, Body::from_stream(parts))).into_response()
}

/// A failure breaks the response off, so that no part passes for the whole.
pub fn as_bytes(events: impl Stream<Item = Event> + Send + 'static, media_type: &'static str) -> Response {
    let chunks = events.filter_map(async |event| match event {
        Event::Output { bytes, .. } => Some(Ok(bytes)),
        Event::End(Err(refusal)) => Some(Err(io::Error::other(refusal.error))),
        _ => None,
    });
    ([("content-disposition", "attachment")], reply::typed(media_type, Body::from_stream(chunks)))
        .into_response()
}

/// Server-sent events. `since` is where each stream begins.
pub fn as_text(events: impl Stream<Item = Event> + Send + 'static, since: [u64; 2], door: Door) -> Response {
    let mut texts = Texts(since.map(|offset| (offset, Vec::new())));
    server_sent(events.flat_map(move |event| {
        let mut sent = Vec::new();
        match event {
            Event::Output { stream, offset, bytes } => sent.extend(texts.pass(stream, Some(offset), &bytes)),
            Event::End(end) => {
                sent.extend([0, 1].into_iter().filter_map(|stream| texts.pass(stream, None, &[])));
                sent.push(match end {
                    Ok(success) => sse::Event::default().event("result").data(success.json),
                    Err(refusal) => named("error", &refusal.body(door)),
                });
            }
            Event::Begun | Event::Notice(_) => {}
        }
        stream::iter(sent)
    }))
}

pub fn server_sent(events: impl Stream<Item = sse::Event> + Send + 'static) -> Response {
    (UNBUFFERED, Sse::new(events.map(io::Result::Ok)).keep_alive(KeepAlive::default())).into_response()
}

pub fn named(name: &str, data: &impl serde::Serialize) -> sse::Event {
    sse::Event::default().event(name).data(json_line(data).trim_end())
}

/// For each stream: the offset of what comes next, and the start of a character that is not whole yet.
struct Texts([(u64, Vec<u8>); 2]);

impl Texts {
    /// With no `start`, it also sends what it has held back.
    fn pass(&mut self, stream: usize, start: Option<u64>, bytes: &[u8]) -> Option<sse::Event> {
        let (next, held) = &mut self.0[stream];
        // The sandbox may have dropped output that nobody was reading.
        if let Some(start) = start.filter(|start| *start > next.saturating_add(held.len() as u64)) {
            (*next, *held) = (start, Vec::new());
        }
        held.extend(bytes);
        let rest = held.split_off(if start.is_some() { whole_characters(held) } else { held.len() });
        let (offset, data) = (*next, std::mem::replace(held, rest));
        *next += data.len() as u64;
        let event = cofferdam_engine::offload::if_large(data.len(), || {
            let mut event = json!({"offset": offset, "text": String::from_utf8_lossy(&data)});
            if str::from_utf8(&data).is_err() {
                event["base64"] = BASE64_STANDARD.encode(&data).into();
            }
            named(["stdout", "stderr"][stream], &event)
        });
        (!data.is_empty()).then(|| event.id(format!("{},{}", self.0[0].0, self.0[1].0)))
    }
}

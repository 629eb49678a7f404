//! A caller's input on its way to a job. It is kept until the job has taken it, to be sent again after a break.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use cofferdam_api::Source;
use cofferdam_protocol::{MAX_PAYLOAD, Order, WINDOW_BYTES, WINDOW_FRAMES};
use tokio::io::AsyncReadExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::link::Channel;

/// The writer of a command's own input. A repeat of the call is the same writer, so it adds nothing twice.
pub const FIRST_CALLER: u64 = 0;

/// Places for frames that the link has yet to write. A guest may say that it has taken what it never read.
struct Places(Arc<Semaphore>);

impl Default for Places {
    fn default() -> Self {
        Self(Semaphore::new(WINDOW_FRAMES).into())
    }
}

struct Unwritten {
    data: Bytes,
    _place: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

#[derive(Default)]
pub struct StdinWriter<'a> {
    source: Option<Source<'a>>,
    writer: u64,
    /// Whether the end of the source ends the job's input.
    closes: bool,
    buffer: BytesMut,
    /// Frames by offset. An empty one is the end of input.
    untaken: VecDeque<(u64, Bytes)>,
    next: u64,
    places: Places,
    /// The job closed its input with some of this left.
    pub was_refused: bool,
    pub was_partly_taken: bool,
    /// Why the source could not be read.
    pub failure: Option<std::io::Error>,
}

impl<'a> StdinWriter<'a> {
    pub fn new(source: Option<Source<'a>>, writer: u64, closes: bool) -> Self {
        Self { source, writer, closes, ..Self::default() }
    }

    /// For a source that lacks what the job has taken from an earlier attempt.
    pub fn starting_at(self, next: u64) -> Self {
        Self { next, ..self }
    }

    /// Whether the job has taken all there is, or takes no more.
    pub fn is_done(&self) -> bool {
        self.source.is_none() && self.untaken.is_empty()
    }

    /// Whether the job has taken all so far, and the caller has yet to give more.
    pub fn awaits_caller(&self) -> bool {
        self.source.is_some() && self.untaken.is_empty() && self.places.0.available_permits() > 0
    }

    fn send(&self, channel: &Channel, (offset, data): &(u64, Bytes)) {
        let _place = self.places.0.clone().try_acquire_owned().ok();
        channel.order_with(
            Order::Input { writer: self.writer, offset: *offset, end: data.is_empty() },
            Bytes::from_owner(Unwritten { data: data.clone(), _place }),
        );
    }

    pub fn resume(&self, channel: &Channel) {
        self.untaken.iter().for_each(|frame| self.send(channel, frame));
    }

    /// The next piece of the source, once the window has room; empty at its end. Safe to cancel.
    pub async fn read(&mut self) -> std::io::Result<Bytes> {
        let in_flight = self.untaken.front().map_or(0, |(offset, _)| self.next - offset);
        let has_room = in_flight < WINDOW_BYTES && self.untaken.len() < WINDOW_FRAMES;
        let Some(source) = self.source.as_mut().filter(|_| has_room) else {
            return std::future::pending().await;
        };
        drop(self.places.0.acquire().await);
        // Small input, the usual kind, gets a small buffer.
        self.buffer.reserve(MAX_PAYLOAD.min(4_096 + 4 * self.next.min(MAX_PAYLOAD as u64) as usize));
        source.take(MAX_PAYLOAD as u64).read_buf(&mut self.buffer).await?;
        Ok(self.buffer.split().freeze())
    }

    pub fn push(&mut self, channel: &Channel, data: Bytes) {
        if data.is_empty() {
            self.source = None;
            if !self.closes {
                return;
            }
        }
        let frame = (self.next, data);
        self.next += frame.1.len() as u64;
        self.send(channel, &frame);
        self.untaken.push_back(frame);
    }

    /// True if the job has taken more than was known.
    pub fn taken(&mut self, taken: u64, closed: bool) -> bool {
        let untaken = self.untaken.len();
        self.was_refused |= closed && taken < self.next;
        self.was_partly_taken |= taken > 0;
        self.untaken.retain(|(offset, data)| !closed && offset + (data.len() as u64).max(1) > taken);
        if closed {
            self.source = None;
        }
        self.untaken.len() < untaken
    }
}

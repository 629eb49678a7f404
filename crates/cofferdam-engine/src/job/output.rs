//! A job's output on its way to the caller: each byte once, in order, and no faster than the caller takes it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use bytes::{Buf, Bytes};
use cofferdam_api::{Output, Position, Redrawn, Sink};
use cofferdam_protocol::{WINDOW_BYTES, WINDOW_FRAMES};
use tokio::io::AsyncWriteExt;

use super::pattern::Pattern;
use super::redraws::Redraws;
use crate::support::capture::Capture;

struct Piece {
    stream: usize,
    end: u64,
    length: u64,
    unwritten: Bytes,
}

pub struct OutputReader<'a> {
    sinks: [Option<Sink<'a>>; 2],
    captures: [Capture; 2],
    /// If they are wanted: for each stream, from its first `\r` on.
    redraws: Option<[Option<Redraws>; 2]>,
    /// Where this caller's view of each stream begins.
    origin: [u64; 2],
    /// How much of each stream the sinks have had from an earlier attempt.
    skipped: [u64; 2],
    pattern: Option<Pattern>,
    position: Option<Position>,
    pending: VecDeque<Piece>,
    pub received: [u64; 2],
    consumed: [u64; 2],
    /// Frames and bytes consumed since the guest was last told.
    untold: (usize, u64),
    /// Bytes that a sink should have had, and the sandbox no longer kept.
    pub dropped: u64,
}

impl<'a> OutputReader<'a> {
    pub fn new(sinks: [Option<Sink<'a>>; 2], from: [u64; 2], max_output: u64) -> Self {
        let captures = [(); 2].map(|()| Capture::new(max_output));
        Self {
            sinks,
            captures,
            redraws: None,
            origin: from,
            skipped: [0, 0],
            pattern: None,
            position: None,
            pending: VecDeque::new(),
            received: from,
            consumed: from,
            untold: (0, 0),
            dropped: 0,
        }
    }

    pub fn looking_for(self, pattern: Option<Pattern>) -> Self {
        Self { pattern, ..self }
    }

    pub fn telling(self, position: Option<Position>) -> Self {
        Self { position, ..self }
    }

    pub fn skipping(self, skipped: [u64; 2]) -> Self {
        Self { skipped, ..self }
    }

    pub fn is_resumed(&self) -> bool {
        self.skipped != [0, 0]
    }

    pub fn collapsing_redraws(self, wanted: bool) -> Self {
        Self { redraws: wanted.then_some([None, None]), ..self }
    }

    pub fn has_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    pub fn has_matched(&self) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.has_matched)
    }

    pub fn has_sinks(&self) -> bool {
        self.sinks.iter().any(Option::is_some)
    }

    /// Whether its sinks lead to a client, which may come back for what did not reach it.
    pub fn is_passed_on(&self) -> bool {
        self.position.is_some() && self.has_sinks()
    }

    pub fn is_behind(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn receive(&mut self, stream: usize, offset: u64, bytes: Bytes) -> Result<(), &'static str> {
        let length = bytes.len() as u64;
        let received = self.received.get_mut(stream).ok_or("it named a stream that does not exist")?;
        let end = offset.checked_add(length).filter(|_| offset >= *received).ok_or("it sent output twice")?;
        if self.sinks[stream].is_some() {
            self.dropped =
                self.dropped.saturating_add(offset.saturating_sub(self.skipped[stream].max(*received)));
        }
        if let Some(pattern) = self.pattern.as_mut().filter(|_| offset > *received) {
            pattern.skip(stream);
        }
        *received = end;
        self.capture(stream, offset, &bytes);
        self.pattern.iter_mut().for_each(|pattern| pattern.scan(stream, &bytes));
        let unwritten = bytes.slice(self.skipped[stream].saturating_sub(offset).min(length) as usize..);
        self.pending.push_back(Piece { stream, end, length, unwritten });
        let queued: u64 = self.pending.iter().map(|piece| piece.length).sum();
        if self.pending.len() > WINDOW_FRAMES || queued > WINDOW_BYTES {
            return Err("it sent more than the window allows");
        }
        self.retire_unwanted();
        Ok(())
    }

    fn capture(&mut self, stream: usize, offset: u64, bytes: &[u8]) {
        let (capture, offset) = (&mut self.captures[stream], offset - self.origin[stream]);
        if let Some(redraws) = self.redraws.as_mut().map(|both| &mut both[stream])
            && (redraws.is_some() || memchr::memchr2(b'\r', b'\x1b', bytes).is_some())
        {
            redraws.get_or_insert_with(|| Redraws::after(capture)).push(offset, bytes);
        }
        capture.push(offset, bytes);
    }

    /// Counts the end of a stream that was dropped before anyone read it.
    pub fn end_at(&mut self, lengths: [u64; 2]) {
        for (stream, length) in lengths.into_iter().enumerate() {
            self.capture(stream, length.max(self.received[stream]), &[]);
        }
        self.pattern.iter_mut().for_each(Pattern::finish);
    }

    pub fn take_redrawn(&mut self) -> [Option<Box<Redrawn>>; 2] {
        self.redraws.take().unwrap_or_default().map(|redraws| Some(redraws?.finish().into()))
    }

    fn retire_unwanted(&mut self) {
        while self.pending.front().is_some_and(|piece| self.sinks[piece.stream].is_none()) {
            self.retire();
        }
    }

    fn retire(&mut self) {
        if let Some(piece) = self.pending.pop_front() {
            self.consumed[piece.stream] = piece.end;
            self.untold = (self.untold.0 + 1, self.untold.1 + piece.length);
        }
    }

    /// Writes the oldest piece. A sink that fails is given nothing more. Safe to cancel.
    pub async fn write(&mut self) -> std::io::Result<()> {
        let Some(piece) = self.pending.front_mut() else { return std::future::pending().await };
        let mut result = Ok(());
        if let Some(sink) = &mut self.sinks[piece.stream] {
            result = async {
                while piece.unwritten.has_remaining() {
                    let start = piece.end - piece.unwritten.len() as u64;
                    self.position.iter().for_each(|position| position.store(start, Ordering::Relaxed));
                    if sink.write_buf(&mut piece.unwritten).await? == 0 {
                        return Err(std::io::ErrorKind::WriteZero.into());
                    }
                }
                sink.flush().await
            }
            .await;
        }
        if result.is_err() {
            self.sinks[piece.stream] = None;
        }
        self.retire();
        self.retire_unwanted();
        result
    }

    /// Shuts stdout's sink down, once it has had `length` bytes.
    pub async fn shut_down_at(&mut self, length: u64) {
        if let Some(mut sink) = self.sinks[0].take_if(|_| self.consumed[0] >= length) {
            let _ = sink.shutdown().await;
        }
    }

    pub fn drop_sinks(&mut self) {
        self.sinks = [None, None];
        self.retire_unwanted();
    }

    /// The offsets to tell the guest, once a quarter of the window has been freed.
    pub fn credit(&mut self) -> Option<[u64; 2]> {
        let is_due = self.untold.0 >= WINDOW_FRAMES / 4 || self.untold.1 >= WINDOW_BYTES / 4;
        is_due.then(|| {
            self.untold = (0, 0);
            self.consumed
        })
    }

    pub fn finish(&mut self) -> [Output; 2] {
        [0, 1].map(|stream| {
            let capture = std::mem::replace(&mut self.captures[stream], Capture::new(0));
            Output {
                offset: self.origin[stream],
                ..crate::support::offload::if_large(capture.length() as usize, || capture.finish())
            }
        })
    }
}

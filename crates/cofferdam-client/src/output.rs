//! A call's output on its way to the caller: each byte once, however often the call is repeated.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Buf;
use cofferdam_api::http::{Frame, FrameKind};
use cofferdam_api::{Code, Error, Position, Result, Sink};
use cofferdam_protocol::transfer::Tally;
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

/// After a cancel, a sink that takes nothing for this long is given nothing more.
const STUCK_SINK: Duration = Duration::from_secs(1);

pub struct Output<'a> {
    sinks: [Option<Sink<'a>>; 2],
    position: Option<Position>,
    /// How much of each stream the sinks have had.
    delivered: [u64; 2],
    /// Of a download: what the sink has had, and as much of what this attempt has brought.
    tallies: Option<[Tally; 2]>,
    pub has_failed: bool,
}

impl<'a> Output<'a> {
    pub fn new(sinks: [Option<Sink<'a>>; 2], position: Option<Position>, is_download: bool) -> Self {
        Self {
            sinks,
            position,
            delivered: [0, 0],
            tallies: is_download.then(Default::default),
            has_failed: false,
        }
    }

    /// Where the next attempt's streams are to begin. A download begins again, since its file may have changed.
    pub fn rewind(&mut self) -> [Option<u64>; 2] {
        if let Some([_, again]) = &mut self.tallies {
            *again = Tally::default();
            return [Some(0), None];
        }
        [0, 1].map(|stream| self.sinks[stream].as_ref().map(|_| self.delivered[stream]))
    }

    /// True if it held something new. A command's sink that fails cancels the command.
    pub async fn take(&mut self, mut frame: Frame, cancel: &CancellationToken) -> Result<bool> {
        let stream = usize::from(frame.kind == FrameKind::Stderr);
        if let Some([first, again]) = &mut self.tallies {
            again.add(&frame.bytes.split_to(frame.bytes.len().min((first.length - again.length) as usize)));
            if frame.bytes.is_empty() {
                return Ok(false);
            }
            self.check_unchanged()?;
            self.tallies.iter_mut().flatten().for_each(|tally| tally.add(&frame.bytes));
        }
        let Some(sink) = &mut self.sinks[stream] else { return Ok(true) };
        self.position.iter().for_each(|position| position.store(frame.offset, Ordering::Relaxed));
        let writing = async {
            while frame.bytes.has_remaining() {
                match sink.write_buf(&mut frame.bytes).await? {
                    0 => return Err(std::io::ErrorKind::WriteZero.into()),
                    count => frame.offset += count as u64,
                }
                self.delivered[stream] = frame.offset;
            }
            sink.flush().await
        };
        let stuck = async {
            cancel.cancelled().await;
            tokio::time::sleep(STUCK_SINK).await;
        };
        let written = tokio::select! {
            biased;
            written = writing => written,
            () = stuck => Err(std::io::ErrorKind::TimedOut.into()),
        };
        if let Err(cause) = written {
            (self.sinks[stream], self.has_failed) = (None, true);
            if self.tallies.is_some() {
                return Err(Error::new(Code::IoError, "could not write the output").with_cause(cause));
            }
            cancel.cancel();
        }
        Ok(true)
    }

    /// Fails if a download that was begun again is not the one of which the sink has a part.
    pub fn check_unchanged(&self) -> Result<()> {
        match &self.tallies {
            Some([first, again]) if first.end() != again.end() => Err(Error::new(
                Code::IoError,
                "the connection was cut, and what was being read has changed since",
            )
            .with_hint("What has come is incomplete. Read it again.")),
            _ => Ok(()),
        }
    }

    /// Whoever reads a sink then sees its end.
    pub fn close(&mut self) {
        self.sinks = [None, None];
    }
}

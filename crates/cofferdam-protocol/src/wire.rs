//! Frames over an asynchronous byte stream, for both ends of a link.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::{Buf, Bytes};
use minicbor::{Decode, Encode};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::sync::mpsc;

use crate::{Decoder, encode_head};

pub struct Inbox<R> {
    pub stream: R,
    pub decoder: Decoder,
}

impl<R: AsyncRead + Unpin> Inbox<R> {
    pub fn new(stream: R, decoder: Decoder) -> Self {
        Self { stream, decoder }
    }

    /// The next message; safe to cancel. End-of-file is an error, since it proves nothing.
    pub async fn next<T: for<'b> Decode<'b, ()>>(&mut self) -> io::Result<(T, Bytes)> {
        loop {
            if let Some(frame) = self.decoder.take()? {
                return Ok(frame);
            }
            if self.stream.read_buf(self.decoder.buffer()).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

pub struct Packet {
    head: Vec<u8>,
    payload: Bytes,
    _queued: Option<Queued>,
}

/// Bytes that count towards a backlog until this is dropped.
struct Queued(Arc<AtomicUsize>, usize);

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl Packet {
    pub fn new<T: Encode<()>>(message: &T, payload: Bytes) -> Self {
        Self { head: encode_head(message, payload.len()), payload, _queued: None }
    }
}

/// Two queues into one stream. Urgent packets overtake bulk ones, so that a transfer never delays a cancel.
/// Bulk ones overtake nothing, so that input never comes before its channel's opening.
///
/// Neither queue blocks: each channel's window bounds what it can put in them.
#[derive(Clone)]
pub struct Outbox {
    urgent: mpsc::UnboundedSender<Packet>,
    bulk: mpsc::UnboundedSender<Packet>,
    urgent_backlog: Arc<AtomicUsize>,
}

impl Outbox {
    /// The outbox, and the future that writes it to `stream` until either is closed.
    pub fn new<W: AsyncWrite + Unpin>(mut stream: W) -> (Self, impl Future<Output = io::Result<()>>) {
        const BATCH: usize = 16 << 10;
        let (urgent, urgent_queue) = mpsc::unbounded_channel();
        let (bulk, bulk_queue) = mpsc::unbounded_channel();
        let mut queues = Queues { urgent: urgent_queue, bulk: bulk_queue, first_bulk: None };
        let writer = async move {
            while let Some(mut packet) = queues.next().await {
                // Small packets share one write.
                while packet.head.len() + packet.payload.len() < BATCH
                    && let Some(next) = queues.take()
                {
                    packet.head.extend_from_slice(&packet.payload);
                    packet.head.push(b'\n');
                    packet.head.extend_from_slice(&next.head);
                    packet.payload = next.payload;
                }
                let mut frames = Buf::chain(&packet.head[..], packet.payload).chain(&b"\n"[..]);
                stream.write_all_buf(&mut frames).await?;
                stream.flush().await?;
            }
            Ok(())
        };
        (Self { urgent, bulk, urgent_backlog: Arc::default() }, writer)
    }

    /// A closed link takes packets silently: its reader reports the break.
    pub fn urgent<T: Encode<()>>(&self, message: &T) {
        let packet = Packet::new(message, Bytes::new());
        let size = size_of::<Packet>() + packet.head.capacity();
        self.urgent_backlog.fetch_add(size, Ordering::Relaxed);
        let _ =
            self.urgent.send(Packet { _queued: Some(Queued(self.urgent_backlog.clone(), size)), ..packet });
    }

    /// The memory of urgent packets that are not written yet.
    pub fn urgent_backlog(&self) -> usize {
        self.urgent_backlog.load(Ordering::Relaxed)
    }

    pub fn bulk<T: Encode<()>>(&self, message: &T, payload: Bytes) {
        let _ = self.bulk.send(Packet::new(message, payload));
    }
}

/// The writer's end of an outbox.
struct Queues {
    urgent: mpsc::UnboundedReceiver<Packet>,
    bulk: mpsc::UnboundedReceiver<Packet>,
    first_bulk: Option<Packet>,
}

impl Queues {
    /// The urgent queue is looked at last, since another thread may add to both between the two looks.
    fn take(&mut self) -> Option<Packet> {
        self.first_bulk = self.first_bulk.take().or_else(|| self.bulk.try_recv().ok());
        self.urgent.try_recv().ok().or_else(|| self.first_bulk.take())
    }

    /// `None` once the outbox is closed and empty.
    async fn next(&mut self) -> Option<Packet> {
        if self.first_bulk.is_none() {
            tokio::select! {
                biased;
                Some(packet) = self.urgent.recv() => return Some(packet),
                Some(packet) = self.bulk.recv() => self.first_bulk = Some(packet),
                else => return None,
            }
        }
        self.take()
    }
}

/// Registers a descriptor with the runtime.
pub fn watch(descriptor: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` names the same open file for as long as it is owned.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}

/// Sleeps for ever if there is no deadline.
pub async fn sleep_until(deadline: Option<tokio::time::Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Wake, Waker};

    use super::*;

    /// Stands in for another thread. The queues drop an old waker while the writer looks from one to the other.
    struct SendsWhenDropped(Outbox);

    impl Wake for SendsWhenDropped {
        fn wake(self: Arc<Self>) {}
    }

    impl Drop for SendsWhenDropped {
        fn drop(&mut self) {
            self.0.urgent(&"open");
            self.0.bulk(&"input", Bytes::new());
        }
    }

    #[test]
    fn a_bulk_packet_never_overtakes_an_earlier_urgent_one() {
        let mut decoder = Decoder::default();
        let mut written = Vec::new();
        {
            let (outbox, writer) = Outbox::new(&mut written);
            let mut writer = pin!(writer);
            let mut poll = |waker: &Waker| writer.as_mut().poll(&mut Context::from_waker(waker));
            assert!(poll(&Arc::new(SendsWhenDropped(outbox)).into()).is_pending());
            assert!(poll(Waker::noop()).is_ready());
        }
        decoder.buffer().extend_from_slice(&written);
        let frames = std::iter::from_fn(|| decoder.take::<String>().unwrap());
        assert_eq!(frames.map(|(message, _)| message).collect::<Vec<_>>(), ["open", "input"]);
    }
}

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

use crate::protocol::{Decoder, encode_head};

pub struct Inbox<R> {
    stream: R,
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
        let (urgent, mut urgent_queue) = mpsc::unbounded_channel::<Packet>();
        let (bulk, mut bulk_queue) = mpsc::unbounded_channel::<Packet>();
        let writer = async move {
            loop {
                let mut packet = tokio::select! {
                    biased;
                    Some(packet) = urgent_queue.recv() => packet,
                    Some(packet) = bulk_queue.recv() => packet,
                    else => return Ok(()),
                };
                // Small packets share one write.
                while packet.head.len() + packet.payload.len() < BATCH
                    && let Ok(next) = urgent_queue.try_recv().or_else(|_| bulk_queue.try_recv())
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

//! One connection in a tunnel, with its flow control.
//!
//! All connections share one budget, so that memory stays flat: a few get large windows, and many get small ones.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;

use super::messages::TunnelMessage;
use crate::wire::Outbox;
use crate::{MAX_PAYLOAD, Violation};

const BUDGET: usize = 8 << 20;
/// What either end may send before it has had any credit.
const LEAST_WINDOW: usize = 16 << 10;
const LARGEST_WINDOW: usize = 2 << 20;
/// A smaller payload is copied, since it would keep its frame's whole buffer alive.
const WORTH_SHARING: usize = 64 << 10;

/// By id. `None` once the link has broken.
pub(super) type Flows = Arc<Mutex<Option<HashMap<u32, Arc<Flow>>>>>;

pub(super) struct Flow {
    id: u32,
    open: Arc<AtomicUsize>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What has come and is unread: these, and then the tail.
    chunks: VecDeque<Bytes>,
    tail: BytesMut,
    /// The length of that, and of the chunk that the reader has in hand.
    held: usize,
    may_receive: usize,
    may_send: usize,
    /// In the link's queue.
    unsent: usize,
    has_ended: bool,
    is_closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Flow {
    pub(super) fn new(id: u32, open: &Arc<AtomicUsize>) -> Arc<Self> {
        open.fetch_add(1, Ordering::Relaxed);
        let state = State { may_receive: LEAST_WINDOW, may_send: LEAST_WINDOW, ..State::default() };
        Arc::new(Self { id, open: open.clone(), state: state.into() })
    }

    fn window(&self) -> usize {
        (BUDGET / self.open.load(Ordering::Relaxed).max(1)).clamp(LEAST_WINDOW, LARGEST_WINDOW)
    }

    pub(super) fn receive(&self, payload: Bytes) -> Result<(), Violation> {
        let mut state = locked(&self.state);
        let left = state.may_receive.checked_sub(payload.len()).filter(|_| !state.has_ended);
        state.may_receive = left.ok_or_else(|| Violation("it sent more than the window allows".into()))?;
        state.held += payload.len();
        if payload.len() >= WORTH_SHARING && state.tail.is_empty() {
            state.chunks.push_back(payload);
        } else {
            state.tail.extend_from_slice(&payload);
        }
        state.reader.take().into_iter().for_each(Waker::wake);
        Ok(())
    }

    pub(super) fn credit(&self, bytes: u32) {
        let mut state = locked(&self.state);
        state.may_send = state.may_send.saturating_add(bytes as usize);
        state.writer.take().into_iter().for_each(Waker::wake);
    }

    pub(super) fn end(&self) {
        let mut state = locked(&self.state);
        state.has_ended = true;
        state.reader.take().into_iter().for_each(Waker::wake);
    }

    pub(super) fn close(&self) {
        let mut state = locked(&self.state);
        state.is_closed = true;
        [state.reader.take(), state.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.open.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A payload in the link's queue. Credit alone would not bound that, since the other end gives it.
struct Unsent(Arc<Flow>, Vec<u8>);

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.1
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        let mut state = locked(&self.0.state);
        state.unsent -= self.1.len();
        state.writer.take().into_iter().for_each(Waker::wake);
    }
}

/// Dropping it closes it.
pub struct Connection {
    pub reader: Reader,
    pub writer: Writer,
}

pub struct Reader {
    outbox: Outbox,
    flow: Arc<Flow>,
    /// The length of the last chunk that was read, which counts against the window until the next is.
    lent: usize,
}

pub struct Writer {
    outbox: Outbox,
    flows: Flows,
    flow: Arc<Flow>,
    has_ended: bool,
}

impl Connection {
    pub(super) fn new(outbox: &Outbox, flows: &Flows, flow: Arc<Flow>) -> Self {
        Self {
            reader: Reader { outbox: outbox.clone(), flow: flow.clone(), lent: 0 },
            writer: Writer { outbox: outbox.clone(), flows: flows.clone(), flow, has_ended: false },
        }
    }

    /// Carries bytes both ways, until both have ended. A failure on either side is a reset on the other.
    pub async fn join(mut self, socket: TcpStream) {
        let joined = tokio::try_join!(self.reader.pour_into(&socket), self.writer.fill_from(&socket));
        let _ = rustix::net::sockopt::set_socket_linger(
            &socket,
            joined.is_err().then_some(std::time::Duration::ZERO),
        );
    }
}

impl Reader {
    /// Empty at the end.
    pub fn poll_next(&mut self, context: &mut Context) -> Poll<io::Result<Bytes>> {
        let (mut state, window) = (locked(&self.flow.state), self.flow.window());
        state.held -= std::mem::take(&mut self.lent);
        if state.held + state.may_receive <= window / 2 && !state.has_ended {
            let more = window - state.held - state.may_receive;
            state.may_receive += more;
            self.outbox.urgent(&TunnelMessage::Credit(self.flow.id, more as u32));
        }
        let chunk = state.chunks.pop_front().unwrap_or_else(|| std::mem::take(&mut state.tail).freeze());
        self.lent = chunk.len();
        if !chunk.is_empty() || state.has_ended {
            return Poll::Ready(Ok(chunk));
        }
        if state.is_closed {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        state.reader = Some(context.waker().clone());
        Poll::Pending
    }

    /// The next bytes, or none at the end. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Bytes> {
        poll_fn(|context| self.poll_next(context)).await
    }

    pub async fn pour_into(&mut self, socket: &TcpStream) -> io::Result<()> {
        loop {
            let chunk = self.next().await?;
            if chunk.is_empty() {
                // It fails if the other side has closed already, which is no failure here.
                let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Write);
                return Ok(());
            }
            write_all(socket, &chunk).await?;
        }
    }
}

/// For a socket that another future reads meanwhile.
pub async fn write_all(socket: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match socket.writable().await.and_then(|()| socket.try_write(bytes)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

impl Writer {
    /// How much may be sent now, which is nothing once the other end has closed.
    fn poll_room(&self, context: &mut Context) -> Poll<usize> {
        let mut state = locked(&self.flow.state);
        state.writer = Some(context.waker().clone());
        match state.may_send.min(self.flow.window().saturating_sub(state.unsent)).min(MAX_PAYLOAD) {
            _ if state.is_closed => Poll::Ready(0),
            0 => Poll::Pending,
            room => Poll::Ready(room),
        }
    }

    fn send(&self, message: &TunnelMessage, payload: Vec<u8>) {
        let mut state = locked(&self.flow.state);
        (state.may_send, state.unsent) = (state.may_send - payload.len(), state.unsent + payload.len());
        drop(state);
        self.outbox.bulk(message, Bytes::from_owner(Unsent(self.flow.clone(), payload)));
    }

    fn end(&mut self) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.send(&TunnelMessage::End(self.flow.id), Vec::new());
        }
    }

    /// It holds no buffer while the socket is silent.
    pub async fn fill_from(&mut self, socket: &TcpStream) -> io::Result<()> {
        loop {
            let room = poll_fn(|context| match ready!(self.poll_room(context)) {
                0 => Poll::Ready(Ok(0)),
                room => socket.poll_read_ready(context).map_ok(|()| room),
            });
            let room = match room.await? {
                0 => return Ok(()),
                room => room,
            };
            let mut payload = Vec::with_capacity(room);
            match socket.try_read_buf(&mut bytes::BufMut::limit(&mut payload, room)) {
                Ok(0) => {
                    self.end();
                    return Ok(());
                }
                Ok(_) => payload.shrink_to_fit(),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                Err(error) => return Err(error),
            }
            self.send(&TunnelMessage::Data(self.flow.id), payload);
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        locked(&self.flows).as_mut().and_then(|flows| flows.remove(&self.flow.id));
        self.send(&TunnelMessage::Close(self.flow.id), Vec::new());
    }
}

impl AsyncWrite for Writer {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let length = match ready!(self.poll_room(context)) {
            0 => return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
            room => room.min(bytes.len()),
        };
        self.send(&TunnelMessage::Data(self.flow.id), bytes[..length].into());
        Poll::Ready(Ok(length))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.end();
        Poll::Ready(Ok(()))
    }
}

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

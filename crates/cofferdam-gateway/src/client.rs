//! The sandbox's side of one connection: its own socket, if the guest could hand that over, and else a part of the tunnel.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use cofferdam_protocol::tunnel::{self, Connection, write_all};
use futures_util::{FutureExt, TryFutureExt};
use rustix::net::{RecvFlags, Shutdown, SocketType, sockopt};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::sleep;

const LAST_WORDS: Duration = Duration::from_millis(100);

thread_local! {
    /// One serves all connections, so their number costs no memory.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 512 << 10]);
}

/// Dropping it resets it, unless its writer has ended.
pub struct Client {
    pub reader: Reader,
    pub writer: Writer,
}

pub struct Reader {
    source: Half<tunnel::Reader>,
    /// Read already, and to come first.
    front: Bytes,
}

pub struct Writer(Half<tunnel::Writer>);

enum Half<T> {
    Tunnel(T),
    Socket(Arc<TcpStream>),
}

impl Client {
    pub fn in_tunnel(Connection { reader, writer }: Connection) -> Self {
        Self {
            reader: Reader { source: Half::Tunnel(reader), front: Bytes::new() },
            writer: Writer(Half::Tunnel(writer)),
        }
    }

    /// `None` if it is anything but a TCP connection.
    pub fn of_socket(descriptor: OwnedFd) -> Option<Self> {
        let socket = std::net::TcpStream::from(descriptor);
        socket.peer_addr().ok().filter(|_| sockopt::socket_type(&socket) == Ok(SocketType::STREAM))?;
        let socket = Arc::new(socket.set_nonblocking(true).and_then(|()| TcpStream::from_std(socket)).ok()?);
        let reader = Reader { source: Half::Socket(socket.clone()), front: Bytes::new() };
        Some(Self { reader, writer: Writer(Half::Socket(socket)) })
    }

    /// Carries bytes both ways, until both have ended. A failure on either side is a reset on the other.
    pub async fn join(mut self, server: TcpStream) -> io::Result<()> {
        // A server that refuses the rest of an upload may have said why.
        let outward = self.reader.pour_into(&server).or_else(|error| sleep(LAST_WORDS).map(|()| Err(error)));
        let joined = tokio::try_join!(outward, self.writer.fill_from(&server));
        joined.map(drop).or_else(|_| server.set_zero_linger())
    }
}

impl Reader {
    fn poll_next(&mut self, context: &mut Context) -> Poll<io::Result<Bytes>> {
        match &mut self.source {
            _ if !self.front.is_empty() => Poll::Ready(Ok(std::mem::take(&mut self.front))),
            Half::Tunnel(reader) => reader.poll_next(context),
            Half::Socket(socket) => loop {
                ready!(socket.poll_read_ready(context))?;
                let read = |buffer: &mut Vec<u8>| {
                    socket.try_read(&mut buffer[..32 << 10]).map(|it| buffer[..it].to_vec())
                };
                match BUFFER.with_borrow_mut(read) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    read => break Poll::Ready(read.map(Bytes::from)),
                }
            },
        }
    }

    /// What has been looked at is read again afterwards, also if this is cancelled. False at the end.
    pub async fn look_further(&mut self) -> io::Result<bool> {
        let look = |context: &mut Context| {
            let seen = std::mem::take(&mut self.front);
            let more = self.poll_next(context);
            self.front =
                if let Poll::Ready(Ok(more)) = &more { [&seen[..], more].concat().into() } else { seen };
            more.map_ok(|more| !more.is_empty())
        };
        poll_fn(look).await
    }

    pub fn seen(&self) -> &[u8] {
        &self.front
    }

    pub fn skip(&mut self, length: usize) {
        self.front = self.front.slice(length..);
    }

    pub async fn pour_into(&mut self, server: &TcpStream) -> io::Result<()> {
        write_all(server, &std::mem::take(&mut self.front)).await?;
        match &mut self.source {
            Half::Tunnel(reader) => reader.pour_into(server).await,
            Half::Socket(socket) => pour(socket, server).await,
        }
    }
}

impl Writer {
    /// Safe to cancel.
    pub async fn fill_from(&mut self, server: &TcpStream) -> io::Result<()> {
        match &mut self.0 {
            Half::Tunnel(writer) => writer.fill_from(server).await,
            Half::Socket(socket) => pour(server, socket).await,
        }
    }
}

/// Bytes are only peeked at until they have been written, so those that must wait do so in the kernel.
async fn pour(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let step = |buffer: &mut Vec<u8>| {
        let (length, _) = from
            .try_io(Interest::READABLE, || Ok(rustix::net::recv(from, &mut buffer[..], RecvFlags::PEEK)?))?;
        let written = if length > 0 { to.try_write(&buffer[..length])? } else { return Ok(false) };
        // On TCP this flag drops them with no copy.
        rustix::net::recv(from, &mut buffer[..written], RecvFlags::TRUNC)?;
        io::Result::Ok(true)
    };
    loop {
        from.readable().await?;
        to.writable().await?;
        match BUFFER.with_borrow_mut(step) {
            Ok(false) => return end(to),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
    }
}

fn end(socket: &TcpStream) -> io::Result<()> {
    // It fails if the other side has closed already, which is no failure here.
    let _ = rustix::net::shutdown(socket, Shutdown::Write);
    Ok(sockopt::set_socket_linger(socket, None)?)
}

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let mut chunk = ready!(self.reader.poll_next(context))?;
        buffer.put_slice(&chunk.split_to(chunk.len().min(buffer.remaining())));
        self.reader.front = chunk;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Client {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        match &mut self.writer.0 {
            Half::Tunnel(writer) => Pin::new(writer).poll_write_vectored(context, parts),
            Half::Socket(socket) => loop {
                ready!(socket.poll_write_ready(context))?;
                match socket.try_write_vectored(parts) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    written => break Poll::Ready(written),
                }
            },
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        match &mut self.writer.0 {
            Half::Tunnel(writer) => Pin::new(writer).poll_shutdown(context),
            Half::Socket(socket) => Poll::Ready(end(socket)),
        }
    }
}

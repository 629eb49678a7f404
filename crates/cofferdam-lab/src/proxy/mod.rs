//! A proxy that injects faults between a client and a server, on Unix sockets or TCP.

mod forward;
mod scan;
mod state;

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

pub use state::Direction;
use state::{Fuse, Shared, State, Upstream};

/// Every fault is in force by the time its method returns. Dropping the proxy closes all connections.
pub struct Proxy {
    path: Option<PathBuf>,
    port: Option<u16>,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

impl Proxy {
    /// Listens at `listen`. While `upstream` refuses connections, clients are accepted and closed at once.
    pub fn start(listen: &Path, upstream: &Path) -> Self {
        let listener = UnixListener::bind(listen)
            .unwrap_or_else(|error| panic!("cannot listen at {}: {error}", listen.display()));
        let upstream = upstream.to_owned();
        let connect = move || UnixStream::connect(&upstream).ok().map(OwnedFd::from);
        Self::serve(listener.into(), Box::new(connect), Some(listen.into()), None)
    }

    /// Listens at a free TCP port, and joins each client to what `connect` gives.
    pub fn on_loopback(connect: impl Fn() -> Option<OwnedFd> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("listen on loopback");
        let port = listener.local_addr().expect("a listener has an address").port();
        Self::serve(listener.into(), Box::new(connect), None, Some(port))
    }

    fn serve(listener: OwnedFd, upstream: Upstream, path: Option<PathBuf>, port: Option<u16>) -> Self {
        rustix::io::ioctl_fionbio(&listener, true).expect("make the listener non-blocking");
        let shared = Arc::new(Shared::new(listener, upstream));
        let acceptor = thread::spawn({
            let shared = shared.clone();
            move || forward::accept_until_stopped(&shared)
        });
        Self { path, port, shared, acceptor: Some(acceptor) }
    }

    pub fn path(&self) -> &Path {
        self.path.as_ref().expect("this proxy is on a Unix socket")
    }

    pub fn port(&self) -> u16 {
        self.port.expect("this proxy is on TCP")
    }

    /// Closes all present connections, stalled ones too.
    pub fn cut(&self) {
        forward::admit_waiting(&self.shared);
        self.shared.change(State::cut);
    }

    /// Present connections stay open but never forward anything again. New ones work.
    pub fn stall(&self) {
        forward::admit_waiting(&self.shared);
        self.shared.change(State::stall);
    }

    /// All connections, new ones too, stop forwarding until [`thaw`](Self::thaw).
    pub fn freeze(&self) {
        self.shared.change(|state| state.frozen = [true; 2]);
    }

    /// As [`freeze`](Self::freeze), while what clients send still arrives.
    pub fn freeze_replies(&self) {
        self.shared.change(|state| state.frozen[Direction::ToClient as usize] = true);
    }

    pub fn thaw(&self) {
        self.shared.change(|state| state.frozen = [false; 2]);
    }

    /// Forwards exactly `bytes` more in `direction`, counted over all connections, then cuts, once.
    /// With zero, the cut comes in place of the next byte.
    pub fn cut_after(&self, direction: Direction, bytes: u64) {
        self.shared.state().fuse = Some(Fuse { direction, left: bytes, fault: State::cut });
    }

    /// As [`cut_after`](Self::cut_after), with a [`stall`](Self::stall).
    pub fn stall_after(&self, direction: Direction, bytes: u64) {
        self.shared.state().fuse = Some(Fuse { direction, left: bytes, fault: State::stall });
    }

    /// Cancels a fault that waits for bytes, and tells whether it had yet to fire.
    pub fn disarm(&self) -> bool {
        self.shared.state().fuse.take().is_some()
    }

    /// A client's chunk that contains `pattern` is never forwarded, and its connection stalls.
    /// Replaces any earlier pattern.
    pub fn swallow(&self, pattern: &str) {
        self.shared.state().swallowed_pattern = Some(pattern.to_owned());
    }

    /// Connections that have already stalled stay so.
    pub fn stop_swallowing(&self) {
        self.shared.state().swallowed_pattern = None;
    }

    /// From now on clients' bytes go to the server one at a time, each after this pause.
    pub fn dribble(&self, pause: std::time::Duration) {
        self.shared.state().dribble = Some(pause);
    }

    /// How many connections there have ever been.
    pub fn accepted(&self) -> u64 {
        self.shared.state().next_id
    }

    /// How many connections are open and not stalled.
    pub fn connections(&self) -> usize {
        self.shared.state().connections.values().filter(|connection| !connection.stalled).count()
    }

    pub fn stalled(&self) -> usize {
        self.shared.state().connections.values().filter(|connection| connection.stalled).count()
    }

    /// The bytes forwarded so far.
    pub fn bytes(&self, direction: Direction) -> u64 {
        self.shared.state().forwarded[direction as usize]
    }

    /// The HTTP/1.1 request lines read from clients so far, forwarded or not.
    pub fn requests(&self) -> u64 {
        self.shared.state().requests
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.path.as_ref().map(std::fs::remove_file);
        self.shared.state().stopped = true;
        // Wakes the acceptor.
        let _ = rustix::net::shutdown(&self.shared.listener, rustix::net::Shutdown::Both);
        if let Some(acceptor) = self.acceptor.take() {
            let _ = acceptor.join();
        }
        self.cut();
    }
}

//! The proxy's threads: one that accepts, and one for each direction of each connection.

use std::sync::Arc;
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::Errno;
use rustix::net::{SendFlags, Shutdown, SocketFlags, accept_with, send, shutdown, sockopt};

use super::scan::{RequestCounter, find};
use super::state::{Connection, Direction, Shared};

const CHUNK_SIZE: usize = 256 * 1024;

pub(super) fn accept_until_stopped(shared: &Arc<Shared>) {
    while !shared.state().stopped {
        wait_for(&shared.listener, PollFlags::IN);
        admit_waiting(shared);
    }
}

/// Accepts under the lock, so that afterwards every client that has connected is a known connection.
pub(super) fn admit_waiting(shared: &Arc<Shared>) {
    let mut state = shared.state();
    while let Ok(client) = accept_with(&shared.listener, SocketFlags::CLOEXEC) {
        let Some(server) = (shared.upstream)() else { continue };
        let [client, server] = [client, server].map(|end| {
            let _ = sockopt::set_tcp_nodelay(&end, true);
            Arc::new(end)
        });
        let id = state.next_id;
        state.next_id += 1;
        state.connections.insert(id, Connection { ends: [client.clone(), server.clone()], stalled: false });
        let shared = shared.clone();
        thread::spawn(move || {
            let pump = |direction, from, to| Pump { shared: &shared, id, direction, from, to }.run();
            thread::scope(|scope| {
                scope.spawn(|| pump(Direction::ToServer, &client, &server));
                pump(Direction::ToClient, &server, &client);
            });
            shared.state().connections.remove(&id);
        });
    }
}

/// One direction of one connection. Its steps return `None` when there is nothing more to do.
struct Pump<'a> {
    shared: &'a Shared,
    id: u64,
    direction: Direction,
    from: &'a OwnedFd,
    to: &'a OwnedFd,
}

impl Pump<'_> {
    fn run(self) -> Option<()> {
        let mut buffer = vec![0; CHUNK_SIZE];
        let mut requests = RequestCounter::default();
        loop {
            let chunk = match rustix::io::read(self.from, &mut buffer) {
                Err(Errno::INTR) => continue,
                Ok(0) | Err(_) => return self.pass_on_close(),
                Ok(length) => &buffer[..length],
            };
            if self.direction == Direction::ToServer {
                self.inspect(chunk, requests.count(chunk))?;
            }
            let dribble = self.shared.state().dribble.filter(|_| self.direction == Direction::ToServer);
            for part in chunk.chunks(dribble.map_or(CHUNK_SIZE, |_| 1)) {
                dribble.into_iter().for_each(thread::sleep);
                self.deliver(part)?;
            }
        }
    }

    fn inspect(&self, chunk: &[u8], requests: u64) -> Option<()> {
        let mut state = self.shared.state();
        state.requests += requests;
        if state.swallowed_pattern.as_ref().is_some_and(|pattern| find(chunk, pattern.as_bytes()).is_some()) {
            state.connections.get_mut(&self.id)?.stalled = true;
        }
        Some(())
    }

    /// Sends under the lock, without blocking, so that counts are exact and no byte slips past a fault.
    fn deliver(&self, mut chunk: &[u8]) -> Option<()> {
        while !chunk.is_empty() {
            let mut state = self.shared.when_flowing(self.id, self.direction)?;
            let allowed = &chunk[..state.allowance(self.direction, chunk.len())];
            match send(self.to, allowed, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(sent) => {
                    chunk = &chunk[sent..];
                    if state.record(self.direction, sent as u64) {
                        self.shared.wake();
                    }
                }
                Err(Errno::AGAIN | Errno::INTR) => {
                    drop(state);
                    wait_for(self.to, PollFlags::OUT);
                }
                Err(_) => {
                    // The sender's writes now fail too, while the other direction drains.
                    let _ = shutdown(self.from, Shutdown::Read);
                    return None;
                }
            }
        }
        Some(())
    }

    /// Passes on a half-close, and then the full close when it follows.
    fn pass_on_close(&self) -> Option<()> {
        self.shut_down_receiver(Shutdown::Write)?;
        wait_for(self.from, PollFlags::HUP);
        self.shut_down_receiver(Shutdown::Both)
    }

    fn shut_down_receiver(&self, how: Shutdown) -> Option<()> {
        let _flowing = self.shared.when_flowing(self.id, self.direction)?;
        shutdown(self.to, how).ok()
    }
}

fn wait_for(socket: &impl AsFd, event: PollFlags) {
    while poll(&mut [PollFd::new(socket, event)], None) == Err(Errno::INTR) {}
}

//! What the proxy's handle and threads share: connections, faults and counters.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use rustix::net::{Shutdown, shutdown};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToServer,
    ToClient,
}

pub(super) type Upstream = Box<dyn Fn() -> Option<OwnedFd> + Send + Sync>;

pub(super) struct Shared {
    pub listener: OwnedFd,
    pub upstream: Upstream,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    pub connections: HashMap<u64, Connection>,
    pub next_id: u64,
    pub stopped: bool,
    /// Indexed by [`Direction`].
    pub frozen: [bool; 2],
    pub dribble: Option<std::time::Duration>,
    pub fuse: Option<Fuse>,
    pub swallowed_pattern: Option<String>,
    /// Indexed by [`Direction`].
    pub forwarded: [u64; 2],
    pub requests: u64,
}

/// A fault that waits until some more bytes have passed in one direction.
pub(super) struct Fuse {
    pub direction: Direction,
    pub left: u64,
    pub fault: fn(&mut State),
}

pub(super) struct Connection {
    pub ends: [Arc<OwnedFd>; 2],
    pub stalled: bool,
}

impl Shared {
    pub fn new(listener: OwnedFd, upstream: Upstream) -> Self {
        Self { listener, upstream, state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        crate::lock(&self.state)
    }

    /// Makes a change that threads held up by a fault must hear of.
    pub fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.wake();
    }

    pub fn wake(&self) {
        self.changed.notify_all();
    }

    /// Waits until the connection may forward. `None` once it has been cut.
    pub fn when_flowing(&self, id: u64, direction: Direction) -> Option<MutexGuard<'_, State>> {
        let mut state = self.state();
        while state.connections.get(&id)?.stalled || state.frozen[direction as usize] {
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        Some(state)
    }
}

impl State {
    pub fn cut(&mut self) {
        for end in self.connections.drain().flat_map(|(_, connection)| connection.ends) {
            let _ = shutdown(&end, Shutdown::Both);
        }
    }

    pub fn stall(&mut self) {
        self.connections.values_mut().for_each(|connection| connection.stalled = true);
    }

    /// How many of `wanted` bytes may be forwarded before the fuse blows.
    pub fn allowance(&self, direction: Direction, wanted: usize) -> usize {
        match &self.fuse {
            Some(fuse) if fuse.direction == direction => fuse.left.min(wanted as u64) as usize,
            _ => wanted,
        }
    }

    /// Counts forwarded bytes, and tells whether they blew the fuse, whose fault is then in force.
    pub fn record(&mut self, direction: Direction, bytes: u64) -> bool {
        self.forwarded[direction as usize] += bytes;
        let blown = self.fuse.take_if(|fuse| {
            fuse.direction == direction && {
                fuse.left -= bytes;
                fuse.left == 0
            }
        });
        blown.map(|fuse| (fuse.fault)(self)).is_some()
    }
}

//! When the guest leaves by itself.
//!
//! The host tells the server of a change, and the server tells init, which keeps the time to live and starts the next
//! server.

use std::io;
use std::os::unix::net::UnixDatagram;

use cofferdam_protocol::Settings;
use minicbor::{Decode, Encode};
use rustix::process::{Signal, getppid, kill_process};

use crate::system;

#[derive(Clone, Copy, Encode, Decode)]
pub struct Lifetime {
    #[n(0)]
    pub idle_ms: Option<u64>,
    /// On the guest's clock.
    #[n(1)]
    pub expiry_us: Option<u64>,
    #[n(2)]
    pub abandoned_ms: Option<u64>,
}

impl Lifetime {
    pub fn with_limits(self, idle_ms: Option<u64>, ttl_ms: Option<u64>) -> Self {
        let expiry_us = ttl_ms.map(|ttl| system::clock_us().saturating_add(ttl.saturating_mul(1_000)));
        Self { idle_ms, expiry_us, ..self }
    }
}

/// One process's copy of the lifetime, with its end of the way from server to init.
pub struct SharedLifetime {
    current: std::cell::Cell<Lifetime>,
    socket: UnixDatagram,
}

impl SharedLifetime {
    /// Gives init's copy, and the socket that each server is to have.
    pub fn new(settings: &Settings) -> io::Result<(Self, UnixDatagram)> {
        let (socket, for_servers) = UnixDatagram::pair()?;
        socket.set_nonblocking(true)?;
        for_servers.set_nonblocking(true)?;
        let lifetime = Lifetime { idle_ms: None, expiry_us: None, abandoned_ms: settings.abandoned_ms };
        Ok((
            Self { current: lifetime.with_limits(settings.idle_ms, settings.ttl_ms).into(), socket },
            for_servers,
        ))
    }

    pub fn for_server(&self, socket: &UnixDatagram) -> io::Result<Self> {
        Ok(Self { current: self.current.clone(), socket: socket.try_clone()? })
    }

    pub fn get(&self) -> Lifetime {
        self.current.get()
    }

    /// In the server.
    pub fn set(&self, lifetime: Lifetime) -> io::Result<()> {
        self.socket.send(&cofferdam_protocol::to_bytes(&lifetime))?;
        self.current.set(lifetime);
        // Init waits for signals alone, and this one means nothing else to it.
        Ok(getppid().map_or(Ok(()), |init| kill_process(init, Signal::ALARM))?)
    }

    /// In init: as a server last set it.
    pub fn latest(&self) -> Lifetime {
        let mut message = [0; 64];
        while let Ok(length) = self.socket.recv(&mut message) {
            self.current.update(|last| cofferdam_protocol::from_bytes(&message[..length]).unwrap_or(last));
        }
        self.get()
    }
}

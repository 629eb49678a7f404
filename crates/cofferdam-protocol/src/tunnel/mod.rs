//! The tunnel: a link that carries a sandbox's own connections to its gateway on the host.
//!
//! It begins as any link does, and speaks these messages after [`ToGuest::Tunnel`](crate::ToGuest::Tunnel). Unlike a job,
//! a connection dies with its link.
//!
//! On a direct link the guest's first word is one byte, with a [`Carrier`] for an `Open` and its socket to come by.

mod connection;
mod handover;
mod messages;

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

pub use self::connection::{Connection, Reader, Writer, write_all};
use self::connection::{Flow, Flows, locked};
pub use self::handover::Carrier;
pub use self::messages::{Configuration, TunnelMessage};
use crate::Violation;
use crate::wire::Outbox;

/// Open at once, in one tunnel.
pub const MAX_CONNECTIONS: usize = 4_096;
/// The sandbox's name server, on its own loopback.
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);
/// With any search list, also the one that a host name with dots implies, a lookup would look like another host's.
pub const RESOLV_CONF: &str = "nameserver 127.77.0.1\nsearch .\noptions ndots:0\n";
/// What the other end may leave unread of the messages that have no window.
const MAX_BACKLOG: usize = 8 << 20;

/// Either end's table of connections.
#[derive(Clone)]
pub struct Tunnel {
    outbox: Outbox,
    flows: Flows,
    /// A connection counts until its last bytes have been written to the link.
    open: Arc<AtomicUsize>,
}

impl Tunnel {
    pub fn new(outbox: Outbox) -> Self {
        Self { outbox, flows: Arc::new(Some(HashMap::new()).into()), open: Arc::default() }
    }

    pub fn say(&self, message: &TunnelMessage) {
        self.outbox.urgent(message);
    }

    /// `None` if there are too many, the id is taken or the link has broken.
    pub fn connection(&self, id: u32) -> Option<Connection> {
        let mut flows = locked(&self.flows);
        let flows = flows.as_mut().filter(|flows| !flows.contains_key(&id))?;
        let flow =
            (self.open.load(Ordering::Relaxed) < MAX_CONNECTIONS).then(|| Flow::new(id, &self.open))?;
        flows.insert(id, flow.clone());
        Some(Connection::new(&self.outbox, &self.flows, flow))
    }

    /// Deals with what concerns open connections, and gives any other message back.
    pub fn take(&self, message: TunnelMessage, payload: Bytes) -> Result<Option<TunnelMessage>, Violation> {
        if self.outbox.urgent_backlog() > MAX_BACKLOG {
            return Err(Violation("it sends, and does not read".into()));
        }
        let flow = |id| locked(&self.flows).as_ref()?.get(&id).cloned();
        match message {
            TunnelMessage::Data(id) => flow(id).map_or(Ok(()), |flow| flow.receive(payload))?,
            TunnelMessage::Credit(id, bytes) => flow(id).into_iter().for_each(|flow| flow.credit(bytes)),
            TunnelMessage::End(id) => flow(id).into_iter().for_each(|flow| flow.end()),
            TunnelMessage::Close(id) => flow(id).into_iter().for_each(|flow| flow.close()),
            TunnelMessage::Ping => self.say(&TunnelMessage::Pong),
            other => return Ok(Some(other)),
        }
        Ok(None)
    }

    /// For when the link has broken.
    pub fn close(&self) {
        let flows = locked(&self.flows).take();
        flows.iter().flat_map(HashMap::values).for_each(|flow| flow.close());
    }
}

//! The tunnel: a link that carries a sandbox's own connections to its gateway on the host.
//!
//! It begins as any link does, and speaks these messages after [`ToGuest::Tunnel`](crate::ToGuest::Tunnel). Unlike a job,
//! a connection dies with its link.
//!
//! On a direct link the guest's first word is one byte, with a [`Carrier`] for an `Open` and its socket to come by.

mod connection;
mod handover;

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use minicbor::{Decode, Encode};

use self::connection::Flow;
pub use self::connection::{Connection, Reader, Writer, write_all};
pub use self::handover::Carrier;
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

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum TunnelMessage {
    /// From the host, at first and after each change.
    #[n(0)]
    Configure(#[n(0)] Configuration),
    /// Whether the kernel hands the guest every connection, and not only those to ports that it listens on.
    #[n(1)]
    Configured {
        #[n(0)]
        is_diverted: bool,
    },
    #[n(2)]
    Ping,
    #[n(3)]
    Pong,
    #[n(4)]
    Lookup {
        #[n(0)]
        id: u32,
        #[n(1)]
        name: String,
    },
    /// The ports to listen on for that name, or `None` if there is no such name. No real address is told.
    #[n(5)]
    Found {
        #[n(0)]
        id: u32,
        #[n(1)]
        ports: Option<Vec<u16>>,
    },
    /// From the guest. `host` is a name or an address.
    #[n(6)]
    Open {
        #[n(0)]
        id: u32,
        #[n(1)]
        host: String,
        #[n(2)]
        port: u16,
    },
    /// The payload is a connection's next bytes.
    #[n(7)]
    Data(#[n(0)] u32),
    /// So many more bytes may be sent on it.
    #[n(8)]
    Credit(#[n(0)] u32, #[n(1)] u32),
    /// No more bytes come.
    #[n(9)]
    End(#[n(0)] u32),
    /// None are taken either. With no `End` before it, it is a reset.
    #[n(10)]
    Close(#[n(0)] u32),
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Configuration {
    /// The certificates that programs are to trust beside their own, in PEM.
    #[n(0)]
    pub authorities: String,
    /// The names of the variables that the user has set, and the guest leaves alone.
    #[n(1)]
    pub own_variables: Vec<String>,
    /// Loopback addresses, with their ports, that lead to the host's.
    #[n(2)]
    pub loopback: Vec<([u8; 4], u16)>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Either end's table of connections.
#[derive(Clone)]
pub struct Tunnel(Arc<Shared>);

struct Shared {
    outbox: Outbox,
    /// `None` once the link has broken.
    flows: Mutex<Option<HashMap<u32, Arc<Flow>>>>,
    /// A connection counts until its last bytes have been written to the link.
    open: Arc<AtomicUsize>,
}

impl Tunnel {
    pub fn new(outbox: Outbox) -> Self {
        Self(Arc::new(Shared { outbox, flows: Some(HashMap::new()).into(), open: Arc::default() }))
    }

    pub fn say(&self, message: &TunnelMessage) {
        self.0.outbox.urgent(message);
    }

    /// `None` if there are too many, the id is taken or the link has broken.
    pub fn connection(&self, id: u32) -> Option<Connection> {
        let mut flows = locked(&self.0.flows);
        let flows = flows.as_mut().filter(|flows| !flows.contains_key(&id))?;
        let flow =
            (self.0.open.load(Ordering::Relaxed) < MAX_CONNECTIONS).then(|| Flow::new(id, &self.0.open))?;
        flows.insert(id, flow.clone());
        Some(Connection::new(self, flow))
    }

    /// Deals with what concerns open connections, and gives any other message back.
    pub fn take(&self, message: TunnelMessage, payload: Bytes) -> Result<Option<TunnelMessage>, Violation> {
        if self.0.outbox.urgent_backlog() > MAX_BACKLOG {
            return Err(Violation("it sends, and does not read".into()));
        }
        let flow = |id| locked(&self.0.flows).as_ref()?.get(&id).cloned();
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
        let flows = locked(&self.0.flows).take();
        flows.iter().flat_map(HashMap::values).for_each(|flow| flow.close());
    }

    fn forget(&self, id: u32) {
        locked(&self.0.flows).as_mut().and_then(|flows| flows.remove(&id));
    }
}

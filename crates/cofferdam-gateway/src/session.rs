//! One tunnel to one guest.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_api::spec::Host;
use cofferdam_protocol::tunnel::{Carrier, MAX_CONNECTIONS, Tunnel, TunnelMessage};
use cofferdam_protocol::wire::{Inbox, Outbox};
use cofferdam_protocol::{ToGuest, Violation};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, watch};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use crate::access::Reach;
use crate::client::Client;
use crate::gateway::{Gateway, Rules};

/// For a relay, which can die with no sign of it.
const HEARTBEAT: Duration = Duration::from_secs(3);
const SILENCE: Duration = Duration::from_secs(12);
/// Above one with the longest name that a lookup can hold.
const LONGEST_OPEN: usize = 2 << 10;
/// More than a guest has under way.
const MAX_LOOKUPS: usize = 1_024;

/// Dropping it cuts the connections that are in its tunnel.
pub struct Session {
    gateway: Rc<Gateway>,
    tunnel: Tunnel,
    /// Whether the guest is diverted, as it last said.
    configured: watch::Receiver<bool>,
    task: JoinHandle<()>,
}

impl Session {
    /// Takes a link whose greeting has been read, with its `socket` if it is a direct one.
    pub fn start(
        gateway: &Rc<Gateway>,
        inbox: Inbox<impl AsyncRead + Unpin + 'static>,
        writer: impl AsyncWrite + Unpin + 'static,
        socket: Option<OwnedFd>,
    ) -> Self {
        let is_relayed = socket.is_none();
        let ((outbox, writing), (answers, configured)) = (Outbox::new(writer), watch::channel(false));
        outbox.urgent(&ToGuest::Tunnel { is_direct: !is_relayed });
        let tunnel = Tunnel::new(outbox);
        let reading = Reading {
            gateway: gateway.clone(),
            tunnel: tunnel.clone(),
            answers,
            lookups: Semaphore::new(MAX_LOOKUPS).into(),
        };
        let task = spawn_local(async move {
            let beating = async {
                loop {
                    sleep(HEARTBEAT).await;
                    reading.tunnel.say(&TunnelMessage::Ping);
                }
            };
            tokio::select! {
                biased;
                _ = reading.run(inbox, socket) => {}
                _ = writing => {}
                () = beating, if is_relayed => {}
            }
        });
        Self { gateway: gateway.clone(), tunnel, configured, task }
    }

    /// Tells the guest of the present rules. Gives whether it is diverted, or `None` if the link broke.
    pub async fn configure(&mut self) -> Option<bool> {
        self.configured.mark_unchanged();
        self.tunnel.say(&TunnelMessage::Configure(self.gateway.configuration()));
        timeout(SILENCE, self.configured.changed()).await.ok()?.ok()?;
        Some(*self.configured.borrow())
    }

    /// Safe to cancel.
    pub async fn closed(&mut self) {
        while self.configured.changed().await.is_ok() {}
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Reading {
    gateway: Rc<Gateway>,
    tunnel: Tunnel,
    answers: watch::Sender<bool>,
    lookups: Arc<Semaphore>,
}

impl Reading {
    async fn run(&self, inbox: Inbox<impl AsyncRead + Unpin>, socket: Option<OwnedFd>) -> io::Result<()> {
        let Some(socket) = socket else { return self.read(inbox, true).await };

        let (_, carrier) = Carrier::new(socket)?.receive(1).await?;
        let Some(carrier) = carrier.map(Carrier::new).transpose()? else {
            return self.read(inbox, false).await;
        };
        tokio::select! {
            read = self.read(inbox, false) => read,
            taken = self.take_sockets(carrier) => taken,
        }
    }

    async fn take_sockets(&self, carrier: Carrier) -> io::Result<()> {
        loop {
            let (message, socket) = carrier.receive(LONGEST_OPEN).await?;
            if let TunnelMessage::Open { host, port, .. } = cofferdam_protocol::from_bytes(&message)? {
                self.open(&host, port, socket.and_then(Client::of_socket));
            }
        }
    }

    fn open(&self, host: &str, port: u16, client: Option<Client>) {
        // Each connection holds one count, and this session a few.
        let has_room = Rc::strong_count(&self.gateway) < MAX_CONNECTIONS + 3;
        if let Some((host, client)) = Host::parse(host).zip(client).filter(|_| has_room) {
            spawn_local(self.gateway.clone().serve(client, host, port));
        }
    }
    async fn read(&self, mut inbox: Inbox<impl AsyncRead + Unpin>, is_relayed: bool) -> io::Result<()> {
        loop {
            let (message, payload) =
                if is_relayed { timeout(SILENCE, inbox.next()).await?? } else { inbox.next().await? };
            match self.tunnel.take(message, payload)? {
                Some(TunnelMessage::Open { id, host, port }) => match self.tunnel.connection(id) {
                    Some(connection) => self.open(&host, port, Some(Client::in_tunnel(connection))),
                    None => self.tunnel.say(&TunnelMessage::Close(id)),
                },
                Some(TunnelMessage::Lookup { id, name }) => self.look_up(id, Host::parse(&name))?,
                Some(TunnelMessage::Configured { is_diverted }) => {
                    self.answers.send_modify(|own| *own = is_diverted)
                }
                _ => {}
            }
        }
    }

    /// A name that is not allowed is never looked up, or data could leave in it. It is said to exist, so that the connection
    /// comes, and can be refused with its port and in plain words.
    fn look_up(&self, id: u32, name: Option<Host>) -> Result<(), Violation> {
        let turn = self
            .lookups
            .clone()
            .try_acquire_owned()
            .map_err(|_| Violation("it asks for too many names".into()))?;
        let (gateway, tunnel) = (self.gateway.clone(), self.tunnel.clone());
        let find = async move {
            let host = name.filter(|name| matches!(name, Host::Name(_)))?;
            let (is_listed, is_known, may_be_peer) = {
                let Rules { access, has_peers, .. } = &*gateway.rules.borrow();
                let is_listed = access.listed.iter().any(|entry| entry.has_host(&host));
                (
                    is_listed,
                    is_listed || access.reach != Reach::Nothing,
                    *has_peers && !host.to_string().contains('.'),
                )
            };
            let exists = (is_listed || !may_be_peer)
                && (!is_known
                    || gateway.upstream.has_proxy(&host)
                    || !gateway.upstream.addresses(&host).await.is_empty());
            exists.then(|| gateway.rules.borrow().access.ports_of(&host))
        };
        spawn_local(async move {
            tunnel.say(&TunnelMessage::Found { id, ports: find.await });
            drop(turn);
        });
        Ok(())
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.tunnel.close();
    }
}

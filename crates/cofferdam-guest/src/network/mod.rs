//! The sandbox's end of its gateway. It judges nothing: each lookup and connection goes to the host, by name if it has one.
//!
//! Where connections are diverted, one listener takes them all. Elsewhere, as under gVisor, each name gets a loopback
//! address, with a listener on each port that the host has named for it.

mod names;
pub mod trust;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use cofferdam_protocol::Settings;
use cofferdam_protocol::tunnel::{Carrier, Configuration, NAME_SERVER, Tunnel, TunnelMessage};
use cofferdam_protocol::wire::{Inbox, Outbox};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::net::unix::OwnedReadHalf;
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{sleep, timeout};

use self::names::{Names, Query};

/// For TCP and UDP. The port is above those that the kernel hands out.
pub const DIVERTED_TO: SocketAddrV4 = SocketAddrV4::new(NAME_SERVER, 61_999);
/// The sandbox has this address once it is diverted.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// How long connections wait for a gateway that is on its way back. After that they are refused at once.
const FOR_A_GATEWAY: Duration = Duration::from_secs(3);
const MAX_LOOKUPS: usize = 256;
/// Of those for names. The oldest gives way.
const MAX_LISTENERS: usize = 512;

/// One gateway's tunnel. Several machines may share a pod, and the newest serves it.
struct Way {
    tunnel: Tunnel,
    carrier: Option<Carrier>,
    last_id: Cell<u32>,
    lookups: RefCell<HashMap<u32, oneshot::Sender<Option<Vec<u16>>>>>,
}

impl Way {
    fn new_id(&self) -> u32 {
        self.last_id.replace(self.last_id.get().wrapping_add(1))
    }
}

/// A task that serves a socket, until this is dropped.
struct Listener(SocketAddrV4, AbortHandle);

impl Drop for Listener {
    fn drop(&mut self) {
        self.1.abort();
    }
}

#[derive(Default)]
struct Listeners {
    name_servers: Vec<Listener>,
    /// The one for diverted connections, and those that lead to the host's loopback.
    fixed: Vec<Listener>,
    of_names: VecDeque<Listener>,
}

#[derive(Default)]
pub struct Network {
    ways: watch::Sender<Vec<Rc<Way>>>,
    names: RefCell<Names>,
    listeners: RefCell<Listeners>,
    is_diverted: Cell<bool>,
}

impl Network {
    /// Serves a link that has become a tunnel, until it breaks. A relay may also be silent for only so long.
    pub async fn serve(
        self: &Rc<Self>,
        settings: &Settings,
        mut inbox: Inbox<OwnedReadHalf>,
        outbox: Outbox,
        silence: Option<Duration>,
    ) -> io::Result<()> {
        let mut carrier = None;
        if silence.is_none() {
            let (ours, theirs) = rustix::net::socketpair(
                AddressFamily::UNIX,
                SocketType::SEQPACKET,
                SocketFlags::CLOEXEC,
                None,
            )?;
            Carrier::new(inbox.stream.as_ref().as_fd().try_clone_to_owned()?)?
                .send(b"\n", theirs.as_fd())
                .await?;
            carrier = Some(Carrier::new(ours)?);
        }
        let way = Rc::new(Way {
            tunnel: Tunnel::new(outbox),
            carrier,
            last_id: 0.into(),
            lookups: RefCell::default(),
        });
        let reading = async {
            loop {
                let (message, payload) = match silence {
                    Some(silence) => timeout(silence, inbox.next()).await??,
                    None => inbox.next().await?,
                };
                match way.tunnel.take(message, payload)? {
                    Some(TunnelMessage::Configure(configuration)) => {
                        self.configure(settings, &configuration);
                        self.forget(&way);
                        self.ways.send_modify(|ways| ways.push(way.clone()));
                        way.tunnel.say(&TunnelMessage::Configured { is_diverted: self.is_diverted.get() });
                    }
                    Some(TunnelMessage::Found { id, ports }) => {
                        way.lookups.borrow_mut().remove(&id).map(|asker| asker.send(ports));
                    }
                    _ => {}
                }
            }
        };
        let result = reading.await;
        self.forget(&way);
        way.tunnel.close();
        way.lookups.take();
        let network = self.clone();
        spawn_local(async move {
            if network.way().await.is_none() {
                network.listeners.take();
            }
        });
        result
    }

    fn forget(&self, way: &Rc<Way>) {
        self.ways.send_modify(|ways| ways.retain(|other| !Rc::ptr_eq(other, way)));
    }

    async fn way(&self) -> Option<Rc<Way>> {
        let mut ways = self.ways.subscribe();
        timeout(FOR_A_GATEWAY, ways.wait_for(|ways| !ways.is_empty())).await.ok()?.ok()?.last().cloned()
    }

    fn configure(self: &Rc<Self>, settings: &Settings, configuration: &Configuration) {
        self.is_diverted.set(std::net::UdpSocket::bind((OWN_ADDRESS, 0)).is_ok());
        if let Err(error) = trust::install(settings, configuration) {
            eprintln!("cofferdam-guest: could not write the authorities: {error}");
        }
        let Listeners { name_servers, fixed, .. } = &mut *self.listeners.borrow_mut();
        if name_servers.is_empty() {
            names::become_name_server();
        }
        let name_server =
            if self.is_diverted.get() { DIVERTED_TO } else { SocketAddrV4::new(NAME_SERVER, 53) };
        if name_servers.iter().all(|known| known.0 != name_server) {
            name_servers.extend(self.answer_at(name_server).ok());
        }
        let loopback = configuration.loopback.iter().map(|(ip, port)| SocketAddrV4::new((*ip).into(), *port));
        let mut wanted = Vec::from_iter(loopback.chain(self.is_diverted.get().then_some(DIVERTED_TO)));
        fixed.retain(|known| wanted.contains(&known.0));
        wanted.retain(|address| fixed.iter().all(|known| known.0 != *address));
        // A server of the sandbox's own keeps its port.
        fixed.extend(wanted.into_iter().filter_map(|address| self.listen(address).ok()));
    }

    fn listen(self: &Rc<Self>, address: SocketAddrV4) -> io::Result<Listener> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        // Where BBR is the default, its pacing would halve the speed of this hop, which has no wire to be fair to.
        let _ = rustix::net::sockopt::set_tcp_congestion(&socket, "reno");
        socket.bind(address.into())?;
        let (listener, network) = (socket.listen(4_096)?, self.clone());
        let task = spawn_local(async move {
            loop {
                match listener.accept().await {
                    Ok((socket, _)) => drop(spawn_local(network.clone().carry(socket, address))),
                    // Out of descriptors: connections will end and free some.
                    Err(_) => sleep(Duration::from_millis(20)).await,
                }
            }
        });
        Ok(Listener(address, task.abort_handle()))
    }

    async fn carry(self: Rc<Self>, socket: TcpStream, listener: SocketAddrV4) {
        let open = async {
            let to = match listener {
                DIVERTED_TO => rustix::net::sockopt::ip_original_dst(&socket).ok()?,
                _ => listener,
            };
            let host = self.names.borrow().name_of(*to.ip()).map_or(to.ip().to_string(), String::from);
            let way = self.way().await?;
            let id = way.new_id();
            let opening = TunnelMessage::Open { id, host, port: to.port() };
            if let Some(carrier) = &way.carrier
                && carrier.send(&cofferdam_protocol::to_bytes(&opening), socket.as_fd()).await.is_ok()
            {
                return None;
            }
            way.tunnel.connection(id).inspect(|_| way.tunnel.say(&opening))
        };
        // Unless it is ended in good order, it is reset: also if whoever holds it is killed.
        let _ = socket.set_zero_linger().and(socket.set_nodelay(true));
        if let Some(connection) = open.await {
            connection.join(socket).await;
        }
    }

    fn answer_at(self: &Rc<Self>, address: SocketAddrV4) -> io::Result<Listener> {
        let socket = std::net::UdpSocket::bind(address)?;
        socket.set_nonblocking(true)?;
        let (socket, network) = (Rc::new(UdpSocket::from_std(socket)?), self.clone());
        let task = spawn_local(async move {
            let (room, mut packet) = (std::sync::Arc::new(Semaphore::new(MAX_LOOKUPS)), [0; 1_232]);
            while let Ok(turn) = room.clone().acquire_owned().await {
                let Ok((length, asker)) = socket.recv_from(&mut packet).await else { continue };
                let Some(query) = Query::parse(&packet[..length]) else { continue };
                let answering = network.clone().answer(query, socket.clone(), asker);
                spawn_local(async move { (answering.await, turn) });
            }
        });
        Ok(Listener(address, task.abort_handle()))
    }

    async fn answer(self: Rc<Self>, query: Query, socket: Rc<UdpSocket>, asker: SocketAddr) {
        let found = match query.name() {
            Some(name) => self.look_up(name).await,
            None => Some(None),
        };
        let _ = socket.send_to(&query.reply(found), asker).await;
    }

    /// `None` if no gateway answers, and `Some(None)` if it knows no such name.
    async fn look_up(self: &Rc<Self>, name: String) -> Option<Option<Ipv4Addr>> {
        let (way, (asker, answer)) = (self.way().await?, oneshot::channel());
        let id = way.new_id();
        way.lookups.borrow_mut().insert(id, asker);
        way.tunnel.say(&TunnelMessage::Lookup { id, name: name.clone() });
        let Some(ports) = answer.await.ok()? else { return Some(None) };
        let address = self.names.borrow_mut().address_of(name, self.is_diverted.get());
        let of_names = &mut self.listeners.borrow_mut().of_names;
        for wanted in
            ports.into_iter().filter(|_| address.is_loopback()).map(|it| SocketAddrV4::new(address, it))
        {
            if of_names.iter().all(|known| known.0 != wanted) {
                of_names.extend(self.listen(wanted).ok());
                of_names.drain(..of_names.len().saturating_sub(MAX_LISTENERS));
            }
        }
        Some(Some(address))
    }
}

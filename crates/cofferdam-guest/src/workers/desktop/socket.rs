//! The way to an X server, on which no wait is endless.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use x11rb::rust_connection::{DefaultStream, PollMode, Stream};
use x11rb::utils::RawFdContainer;

pub const FOLDER: &str = "/tmp/.X11-unix";
const FIRST_PORT: u16 = 6_000;

/// A display's name, taken apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address {
    pub host: Option<IpAddr>,
    pub number: u16,
    pub screen: usize,
}

impl Address {
    /// A static program has no resolver, so a host is an IP address or `localhost`.
    pub fn parse(name: &str) -> Option<Self> {
        let (host, rest) = name.rsplit_once(':')?;
        let (number, screen) = rest.split_once('.').unwrap_or((rest, "0"));
        let host = match host {
            "" | "unix" => None,
            "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            address => Some(address.trim_matches(['[', ']']).parse().ok()?),
        };
        Some(Self { host, number: number.parse().ok()?, screen: screen.parse().ok()? })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.host.iter().try_for_each(|host| write!(formatter, "{host}"))?;
        write!(formatter, ":{}", self.number)?;
        if self.screen > 0 { write!(formatter, ".{}", self.screen) } else { Ok(()) }
    }
}

/// The X server's process, where it is in this sandbox.
#[derive(Clone, Copy)]
pub struct Peer {
    pub pid: i32,
    pub uid: u32,
}

pub struct Socket {
    stream: DefaultStream,
    pub peer: Option<Peer>,
    /// How long a wait may last; `None` is for ever.
    pub silence: Cell<Option<Duration>>,
    is_unix: bool,
    sends_itself: Cell<bool>,
}

impl Socket {
    pub fn connect(address: Address, silence: Duration) -> io::Result<Self> {
        let (stream, _) = match address.host {
            None => DefaultStream::from_unix_stream(connect_unix(address.number)?.into())?,
            Some(host) => {
                let port = FIRST_PORT.checked_add(address.number).ok_or(io::ErrorKind::InvalidInput)?;
                let stream = TcpStream::connect_timeout(&SocketAddr::new(host, port), silence)?;
                stream.set_nodelay(true)?;
                DefaultStream::from_tcp_stream(stream)?
            }
        };
        let (peer, is_unix) = (peer_of(&stream), address.host.is_none());
        Ok(Self { stream, peer, silence: Some(silence).into(), is_unix, sends_itself: false.into() })
    }

    /// An X server drops the unread requests of a client that has hung up. So the next write takes this end of the
    /// socket along, which keeps it open after this process, until the server has read that far.
    pub fn outlive_process(&self) {
        self.sends_itself.set(self.is_unix);
    }
}

/// A server that may not write the folder has only the abstract socket.
fn connect_unix(number: u16) -> io::Result<std::os::fd::OwnedFd> {
    let path = format!("{FOLDER}/X{number}");
    let connect = |address: SocketAddrUnix| {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        rustix::net::connect(&socket, &address).map(|()| socket)
    };
    match connect(SocketAddrUnix::new(&path)?) {
        Err(error) if error != Errno::AGAIN => connect(SocketAddrUnix::new_abstract_name(path.as_bytes())?),
        result => result,
    }
    // A frozen server's queue of callers fills up.
    .map_err(|error| if error == Errno::AGAIN { io::ErrorKind::TimedOut.into() } else { error.into() })
}

/// rustix's call for this cannot give the pid 0, which stands for a process of another namespace.
fn peer_of(socket: &impl AsRawFd) -> Option<Peer> {
    let mut found = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (place, mut length) = ((&raw mut found).cast(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: `place` points to `length` writable bytes, and any bytes are a valid `ucred`.
    unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut length) };
    (found.pid > 0).then_some(Peer { pid: found.pid, uid: found.uid })
}

impl Stream for Socket {
    fn poll(&self, mode: PollMode) -> io::Result<()> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, mode.readable());
        flags.set(PollFlags::OUT, mode.writable());
        let limit = self.silence.get().and_then(|silence| silence.try_into().ok());
        match poll(&mut [PollFd::new(&self.stream, flags)], limit.as_ref()) {
            Ok(0) => Err(io::ErrorKind::TimedOut.into()),
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn read(&self, buffer: &mut [u8], descriptors: &mut Vec<RawFdContainer>) -> io::Result<usize> {
        self.stream.read(buffer, descriptors)
    }

    fn write(&self, bytes: &[u8], descriptors: &mut Vec<RawFdContainer>) -> io::Result<usize> {
        if self.sends_itself.take() {
            descriptors.push(self.stream.as_fd().try_clone_to_owned()?);
        }
        self.stream.write(bytes, descriptors)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_displays_are_understood_or_refused() {
        let understood = |name| Address::parse(name).map(|address| address.to_string());
        for (name, plain) in [(":0.0", ":0"), ("unix:7.1", ":7.1"), ("localhost:10", "127.0.0.1:10")] {
            assert_eq!(understood(name).as_deref(), Some(plain));
        }
        for name in ["", "99", ":", ":-1", ":70000", ":1.x", "elsewhere:0"] {
            assert_eq!(understood(name), None, "{name}");
        }
    }
}

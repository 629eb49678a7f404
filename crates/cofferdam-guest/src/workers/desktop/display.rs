//! An open display, and the small requests that several kinds of call make.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use x11rb::connection::Connection;
use x11rb::protocol::xproto::{Atom, AtomEnum, ConnectionExt, GetPropertyReply, Window, WindowClass};
use x11rb::rust_connection::RustConnection;

use super::error::{Error, Result};
use super::socket::{Address, Socket};
use crate::system::tree;
use cofferdam_protocol::{Extent, Failure, Point, Reason};

pub struct Display {
    pub x: RustConnection<Socket>,
    pub address: Address,
    pub root: Window,
    pub size: Extent,
    /// Differs for each run of a server, where its process can be seen.
    pub identity: u32,
}

/// The right to send input, so that the keys of two calls do not mix. It ends with its process, however that ends.
pub struct InputLock {
    _name: UnixDatagram,
}

/// For a request about a window, which may close at any time.
pub fn unless_gone<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Rejected(_)) => Ok(None),
        other => other.map(Some),
    }
}

impl Display {
    pub fn new(x: RustConnection<Socket>, address: Address) -> Result<Self> {
        let screen = x.setup().roots.get(address.screen).ok_or(Error::Rejected("no such screen".into()))?;
        let (root, size) = (screen.root, (screen.width_in_pixels.into(), screen.height_in_pixels.into()));
        let process = x.stream().peer.and_then(|peer| tree::read_stat(peer.pid));
        let process = process.map(|process| (process.pid.as_raw_pid(), process.started));
        let identity = crc32fast::hash(format!("{address} {process:?}").as_bytes());
        Ok(Self { x, address, root, size, identity })
    }

    /// Returns once the server has dealt with all that was sent.
    pub fn sync(&self) -> Result<()> {
        self.x.get_input_focus()?.reply()?;
        Ok(())
    }

    pub fn atoms<const N: usize>(&self, names: [&str; N]) -> Result<[Atom; N]> {
        let mut atoms = [0; N];
        for (atom, asked) in
            atoms.iter_mut().zip(names.map(|name| self.x.intern_atom(false, name.as_bytes())))
        {
            *atom = asked?.reply()?.atom;
        }
        Ok(atoms)
    }

    /// Its `type_` is 0 if the window does not have it.
    pub fn property(&self, window: Window, name: Atom, max_bytes: usize) -> Result<GetPropertyReply> {
        let words = max_bytes.div_ceil(4) as u32;
        Ok(self.x.get_property(false, window, name, AtomEnum::ANY, 0, words)?.reply()?)
    }

    pub fn pointer(&self) -> Result<Point> {
        let pointer = self.x.query_pointer(self.root)?.reply()?;
        Ok((pointer.root_x.into(), pointer.root_y.into()))
    }

    pub fn hidden_window(&self) -> Result<Window> {
        let (window, class) = (self.x.generate_id()?, WindowClass::INPUT_ONLY);
        self.x.create_window(0, window, self.root, 0, 0, 1, 1, 0, class, 0, &Default::default())?;
        Ok(window)
    }

    pub fn lock_input(&self, wait: Duration) -> Result<InputLock> {
        let (name, began) = (format!("cofferdam-input-{}", self.identity), Instant::now());
        loop {
            match SocketAddr::from_abstract_name(&name).and_then(|name| UnixDatagram::bind_addr(&name)) {
                Ok(name) => return Ok(InputLock { _name: name }),
                Err(error) if error.kind() != std::io::ErrorKind::AddrInUse => {
                    return Err(Failure::system("wait for other input", error).into());
                }
                Err(_) if began.elapsed() < wait => std::thread::sleep(Duration::from_millis(2)),
                Err(_) => {
                    let failure = Failure::new(Reason::LimitExceeded, "another call is still sending input");
                    return Err(failure.hint("Repeat this call when that one has ended.").into());
                }
            }
        }
    }
}

/// Old programs write Latin-1.
pub fn text_of(bytes: &[u8], kind: Atom) -> String {
    match kind == u32::from(AtomEnum::STRING) && str::from_utf8(bytes).is_err() {
        true => bytes.iter().copied().map(char::from).collect(),
        false => String::from_utf8_lossy(bytes).into(),
    }
}

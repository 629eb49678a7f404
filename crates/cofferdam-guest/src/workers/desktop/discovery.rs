//! Which display a call is for: the one that it or `DISPLAY` names, or else the first whose server runs here.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use x11rb::errors::ConnectError;
use x11rb::rust_connection::RustConnection;

use super::authority;
use super::display::Display;
use super::error::{Error, Result};
use super::socket::{Address, FOLDER, Peer, Socket};
use crate::system::read_table;
use cofferdam_protocol::{Failure, FoundDisplay, MAX_DISPLAYS, Reason};

/// A list is wanted quickly, and names a silent display all the same.
const SILENCE_IN_A_LIST: Duration = Duration::from_secs(1);
const START_ONE: &str = "Start an X server with a command, such as `Xvfb :0 -screen 0 1280x800x24 -noreset`, and leave it running.";

pub struct DisplayFinder {
    named: Option<String>,
    authority: PathBuf,
    silence: Duration,
}

fn unavailable(message: String) -> Failure {
    Failure::new(Reason::DisplayUnavailable, message)
}

/// The displays that have a socket, which may be a dead server's.
fn with_sockets() -> impl Iterator<Item = Address> {
    let (table, prefix) = (read_table("/proc/net/unix"), format!("@{FOLDER}/X"));
    let unnamed = table.lines().filter_map(|line| line.split_once(&prefix)?.1.parse().ok());
    let files = std::fs::read_dir(FOLDER).into_iter().flatten().flatten().take(1_000);
    let named = files.filter_map(|file| file.file_name().to_str()?.strip_prefix('X')?.parse().ok());
    unnamed.chain(named).collect::<BTreeSet<u16>>().into_iter().map(|number| Address {
        host: None,
        number,
        screen: 0,
    })
}

/// The desktop of the host, whose network a sandbox may share, or of another user, is used only if it is named.
fn is_own(peer: Option<Peer>) -> bool {
    let user = rustix::process::geteuid().as_raw();
    peer.is_some_and(|peer| user == 0 || [0, user].contains(&peer.uid))
}

impl DisplayFinder {
    pub fn new(display: Option<&str>, env: &BTreeMap<String, String>, silence: Duration) -> Self {
        let variable = |name| env.get(name).map(String::as_str).filter(|value| !value.is_empty());
        let in_home = || Path::new(variable("HOME").unwrap_or("/")).join(".Xauthority");
        Self {
            named: display.or(variable("DISPLAY")).map(String::from),
            authority: variable("XAUTHORITY").map_or_else(in_home, PathBuf::from),
            silence: silence.max(Duration::from_millis(1)),
        }
    }

    pub fn open(&self) -> Result<Display> {
        let Some(name) = &self.named else { return self.open_first() };
        let address = Address::parse(name).ok_or_else(|| {
            unavailable(format!("{name:?} is not the name of a display"))
                .hint("Write it as :0, or with localhost or an IP address before the colon.")
        })?;
        self.connect(address, self.silence, |_| true)?.ok_or_else(|| {
            let others: Vec<_> = self.list().into_iter().map(|display| display.name).collect();
            let hint = match others.join(", ") {
                none if none.is_empty() => START_ONE.replace(":0", name),
                others => format!("Start one there, or name another display: {others}."),
            };
            unavailable(format!("no X server runs on the display {name}")).hint(hint).into()
        })
    }

    fn open_first(&self) -> Result<Display> {
        let mut refusal = None;
        for address in with_sockets() {
            match self.connect(address, self.silence, is_own) {
                Ok(Some(display)) => return Ok(display),
                Ok(None) => {}
                Err(Error::Refused(failure)) => refusal = refusal.or(Some(failure)),
                // Going on would send the input for a frozen desktop to another.
                Err(error) => return Err(error),
            }
        }
        Err(refusal.unwrap_or_else(|| unavailable("there is no display".into()).hint(START_ONE)).into())
    }

    /// Those that this user can reach, the default first.
    pub fn list(&self) -> Vec<FoundDisplay> {
        let named = self.named.as_deref().and_then(Address::parse);
        let addresses = named.into_iter().chain(with_sockets().filter(|found| Some(*found) != named));
        let began = Instant::now();
        let found = addresses.filter_map(|address| {
            let silence = self.silence.saturating_sub(began.elapsed());
            let silence = silence.clamp(Duration::from_millis(1), SILENCE_IN_A_LIST);
            let size = match self.connect(address, silence, |peer| Some(address) == named || is_own(peer)) {
                Ok(display) => Some(display?.size),
                Err(error) if error.is_silence() => None,
                Err(_) => return None,
            };
            Some(FoundDisplay { name: address.to_string(), size })
        });
        found.take(MAX_DISPLAYS).collect()
    }

    /// `None` if no server listens there that is `wanted`.
    fn connect(
        &self,
        address: Address,
        silence: Duration,
        wanted: impl Fn(Option<Peer>) -> bool,
    ) -> Result<Option<Display>> {
        let (began, mut tried) = (Instant::now(), 0);
        loop {
            let socket = match Socket::connect(address, silence) {
                Ok(socket) if wanted(socket.peer) => socket,
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                    return Err(Error::Connection(error));
                }
                _ => return Ok(None),
            };
            let cookies = authority::cookies(&self.authority, address, socket.peer);
            let cookie = cookies.get(tried).cloned().unwrap_or_default();
            let scheme = if cookie.is_empty() { Vec::new() } else { authority::SCHEME.to_vec() };
            match RustConnection::connect_to_stream_with_auth_info(socket, address.screen, scheme, cookie) {
                Ok(connection) => return Display::new(connection, address).map(Some),
                Err(ConnectError::SetupFailed(_)) if tried + 1 < cookies.len() => tried += 1,
                // A server resets when its last client leaves, and drops those who come meanwhile.
                Err(ConnectError::IoError(_)) if began.elapsed() < silence => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                Err(ConnectError::IoError(error)) => return Err(Error::Connection(error)),
                Err(error) => {
                    let hint = "Set XAUTHORITY to a file with its cookie, or act as the user who started it.";
                    let failure = unavailable(format!("the display {address} refuses this user"));
                    return Err(failure.cause(error).hint(hint).into());
                }
            }
        }
    }
}

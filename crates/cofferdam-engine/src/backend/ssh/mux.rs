//! Asks a shared connection for a session, in OpenSSH's multiplexing protocol. Starting `ssh` to ask takes longer than
//! the session does.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use cofferdam_protocol::tunnel::Carrier;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::backend::{Stream, short_path};

const HELLO: u32 = 1;
const VERSION: u32 = 4;
const NEW_SESSION: u32 = 0x1000_0002;
const SESSION_OPENED: u32 = 0x8000_0006;
const NO_ESCAPE_KEY: u32 = u32::MAX;
const MAX_REPLY: u32 = 64 << 10;

/// The stdin and stdout of `command`. Dropping them ends the session.
pub async fn open_session(folder: &Path, socket: &str, command: &str) -> io::Result<Stream> {
    let folder = File::open(folder)?;
    let mut master = UnixStream::connect(short_path(&folder, socket)).await?;
    expect(&mut master, &[HELLO, VERSION]).await?;
    // The flags ask for a terminal, X11, the agent and a subsystem. An empty string is its length alone.
    let (request, reserved, flags, terminal_type) = (1, 0, [0; 4], 0);
    let session = [&[NEW_SESSION, request, reserved][..], &flags, &[NO_ESCAPE_KEY, terminal_type]].concat();
    let session = [numbers(&session), with_length(command.as_bytes())].concat();
    master.write_all(&[with_length(&numbers(&[HELLO, VERSION])), with_length(&session)].concat()).await?;

    let ((ours, theirs), stderr) = (UnixStream::pair()?, File::options().write(true).open("/dev/null")?);
    let carrier = Carrier::new(master.as_fd().try_clone_to_owned()?)?;
    for descriptor in [theirs.as_fd(), theirs.as_fd(), stderr.as_fd()] {
        carrier.send(&[0], descriptor).await?;
    }
    expect(&mut master, &[SESSION_OPENED, request]).await?;
    let (reader, writer) = ours.into_split();
    Ok(Stream { reader: Box::new(reader), writer: Box::new(writer), reaches_guest: false, socket: None }
        .holding(master))
}

fn numbers(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()).collect()
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&numbers(&[bytes.len() as u32]), bytes].concat()
}

async fn expect(master: &mut UnixStream, start: &[u32]) -> io::Result<()> {
    let mut reply = vec![0; master.read_u32().await?.min(MAX_REPLY) as usize];
    master.read_exact(&mut reply).await?;
    if reply.starts_with(&numbers(start)) { Ok(()) } else { Err(io::ErrorKind::ConnectionRefused.into()) }
}

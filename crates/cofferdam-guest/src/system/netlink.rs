//! Requests to the kernel's network stack, for an image that has no `ip` and no `nft`.

use rustix::io::Errno;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketType};

pub const ACK: i32 = libc::NLM_F_ACK;
pub const CREATE: i32 = libc::NLM_F_CREATE;

pub fn attribute(name: u16, value: impl AsRef<[u8]>) -> Vec<u8> {
    let value = value.as_ref();
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &name.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn message(kind: u16, flags: i32, parts: &[Vec<u8>]) -> Vec<u8> {
    let body = parts.concat();
    let (length, flags) = (16 + body.len() as u32, (libc::NLM_F_REQUEST | flags) as u16);
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat()
}

/// One of the messages must ask for an [`ACK`]. A failure of any is answered before that. `None` is for routes.
pub fn send(protocol: Option<Protocol>, messages: &[u8]) -> Result<(), Errno> {
    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, protocol)?;
    rustix::net::send(&socket, messages, SendFlags::empty())?;
    let mut answer = [0; 256];
    rustix::net::recv(&socket, &mut answer, RecvFlags::empty())?;
    match i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]) {
        0 => Ok(()),
        error => Err(Errno::from_raw_os_error(-error)),
    }
}

/// As [`send`], for something that may be there already.
pub fn add(kind: u16, parts: &[Vec<u8>]) -> Result<(), Errno> {
    match send(None, &message(kind, ACK | CREATE | libc::NLM_F_EXCL, parts)) {
        Err(Errno::EXIST) => Ok(()),
        sent => sent,
    }
}

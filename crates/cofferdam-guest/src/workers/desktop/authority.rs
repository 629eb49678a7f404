//! The cookies that an X server may accept: the user's own, then those that the server was started with.

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::socket::{Address, Peer};

pub const SCHEME: &[u8] = b"MIT-MAGIC-COOKIE-1";
const ANY_HOST: u16 = 0xffff;
const MAX_FROM_ONE_FILE: usize = 4;

struct AuthEntry<'a> {
    family: u16,
    host: &'a [u8],
    number: &'a [u8],
    cookie: &'a [u8],
}

/// x11rb reads only the file that this process's own environment names.
fn entries(mut bytes: &[u8]) -> Vec<AuthEntry<'_>> {
    fn short(bytes: &mut &[u8]) -> Option<u16> {
        Some(u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?))
    }
    fn field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = short(bytes)?.into();
        bytes.split_off(..length)
    }
    let next = || {
        let (family, host, number) = (short(&mut bytes)?, field(&mut bytes)?, field(&mut bytes)?);
        let (scheme, cookie) = (field(&mut bytes)?, field(&mut bytes)?);
        Some((scheme == SCHEME).then_some(AuthEntry { family, host, number, cookie }))
    };
    std::iter::from_fn(next).flatten().collect()
}

fn read(path: &Path, may_belong_to: impl Fn(u32) -> bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Ok(file) = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
        && file.metadata().is_ok_and(|found| found.is_file() && may_belong_to(found.uid()))
    {
        let _ = file.take(1 << 20).read_to_end(&mut bytes);
    }
    bytes
}

/// Another user's server must not get at the caller's cookies by naming the caller's file.
fn servers_file(peer: Peer) -> Option<Vec<u8>> {
    let line = std::fs::read(format!("/proc/{}/cmdline", peer.pid)).ok()?;
    let path = line.split(|byte| *byte == 0).skip_while(|word| *word != b"-auth").nth(1)?;
    let path = Path::new(&format!("/proc/{}/cwd", peer.pid)).join(std::ffi::OsStr::from_bytes(path));
    let is_trusted = [0, rustix::process::geteuid().as_raw()].contains(&peer.uid);
    Some(read(&path, |owner| is_trusted || owner == peer.uid))
}

/// In the order to try them. The last is empty, for a server that asks for none.
pub fn cookies(users_file: &Path, address: Address, peer: Option<Peer>) -> Vec<Vec<u8>> {
    let host = match address.host.filter(|host| !host.is_loopback()) {
        Some(IpAddr::V4(host)) => host.octets().to_vec(),
        Some(IpAddr::V6(host)) => host.octets().to_vec(),
        None => rustix::system::uname().nodename().to_bytes().to_vec(),
    };
    let number = address.number.to_string();
    let is_for_it = |entry: &AuthEntry| {
        (entry.family == ANY_HOST || entry.host == host) && [b"", number.as_bytes()].contains(&entry.number)
    };
    let (users, servers) = (read(users_file, |_| true), peer.and_then(servers_file).unwrap_or_default());
    let users = entries(&users).into_iter().filter(is_for_it).take(MAX_FROM_ONE_FILE);
    let all = users.chain(entries(&servers).into_iter().take(MAX_FROM_ONE_FILE));
    all.map(|entry| entry.cookie.to_vec()).chain([Vec::new()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_cut_anywhere_gives_its_whole_entries() {
        let entry = [b"\x01\x00\x00\x01h\x00\x0299\x00\x12", SCHEME, b"\x00\x03abc"].concat();
        let file = entry.repeat(2);
        for length in 0..=file.len() {
            let cookies: Vec<_> = entries(&file[..length]).iter().map(|entry| entry.cookie).collect();
            assert_eq!(cookies, vec![b"abc"; length / entry.len()]);
        }
    }
}

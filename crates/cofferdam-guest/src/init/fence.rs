//! Keeps a pod of a group to its peers with routing rules, since a cluster may ignore its NetworkPolicy.
//!
//! This runs in a container that has the capability and runs no command.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use cofferdam_protocol::PRIVATE_RANGES;
use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType};

use crate::system::{self, Context};

/// The rules' priorities. The first that matches holds.
const PEERS: u32 = 100;
const NEW_PEERS: u32 = 101;
const NAME_SERVERS: u32 = 110;
const BARRED: u32 = 200;
/// All that can be sent with no raw socket. A rule for every protocol would also make `rp_filter` drop the gateway's ARP.
const PROTOCOLS: [u8; 8] = [1, 6, 17, 33, 58, 115, 132, 136];

// From linux/fib_rules.h.
const FRA_DST: u16 = 1;
const FRA_PRIORITY: u16 = 6;
const FRA_IP_PROTO: u16 = 22;
const FRA_DPORT_RANGE: u16 = 24;
const FR_ACT_TO_TBL: u8 = 1;
const FR_ACT_UNREACHABLE: u8 = 7;

/// The host runs `set` as this process's own program, which the sandbox cannot replace.
pub fn hold() -> io::Result<i32> {
    system::block_signals(true);
    while system::next_signal(Duration::from_secs(3_600)) != Some(libc::SIGTERM) {}
    Ok(0)
}

/// With a way out, public IPv4 addresses and name servers stay in reach.
pub fn set(has_way_out: bool, peers: &[&str]) -> io::Result<i32> {
    let peers = peers
        .iter()
        .map(|peer| peer.parse().map_err(io::Error::other))
        .collect::<io::Result<Vec<IpAddr>>>()?;
    let rules = Rules(rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?);
    let mut everything = vec![IpAddr::from([0; 4])];
    everything.extend(std::fs::exists("/proc/net/if_inet6")?.then(|| IpAddr::from([0; 16])));
    let mut barred = Vec::from_iter(everything.iter().map(|all| (*all, 0)));
    if has_way_out {
        barred.splice(..1, PRIVATE_RANGES.map(|(address, bits)| (address.into(), bits)));
        let port = [53_u16.to_ne_bytes(); 2].concat();
        rules.add(NAME_SERVERS, FR_ACT_TO_TBL, (everything[0], 0), &[(FRA_DPORT_RANGE, &port)])?;
    }
    for (range, protocol) in barred.into_iter().flat_map(|range| PROTOCOLS.map(|protocol| (range, protocol)))
    {
        rules.add(BARRED, FR_ACT_UNREACHABLE, range, &[(FRA_IP_PROTO, &[protocol])])?;
    }
    // A peer that stays is never without a rule.
    for (new, old) in [(NEW_PEERS, PEERS), (PEERS, NEW_PEERS)] {
        for &peer in &peers {
            rules.add(new, FR_ACT_TO_TBL, (peer, if peer.is_ipv4() { 32 } else { 128 }), &[])?;
        }
        for &family in &everything {
            while rules.send(libc::RTM_DELRULE, old, 0, (family, 0), &[]).is_ok() {}
        }
    }
    println!("fenced");
    Ok(0)
}

type Attributes<'a> = &'a [(u16, &'a [u8])];

struct Rules(OwnedFd);

impl Rules {
    fn add(&self, priority: u32, action: u8, range: (IpAddr, u8), more: Attributes) -> io::Result<()> {
        match self.send(libc::RTM_NEWRULE, priority, action, range, more) {
            Err(Errno::EXIST) => Ok(()),
            sent => sent.context("add a routing rule"),
        }
    }

    fn send(
        &self,
        kind: u16,
        priority: u32,
        action: u8,
        (to, bits): (IpAddr, u8),
        more: Attributes,
    ) -> Result<(), Errno> {
        let (family, address) = match to {
            IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
            IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
        };
        let table = if action == FR_ACT_TO_TBL { libc::RT_TABLE_MAIN } else { 0 };
        let mut body = vec![family as u8, bits, 0, 0, table, 0, 0, action, 0, 0, 0, 0];
        let priority = priority.to_ne_bytes();
        let own =
            [(FRA_PRIORITY, &priority[..])].into_iter().chain((bits > 0).then_some((FRA_DST, &address[..])));
        for (name, value) in own.chain(more.iter().copied()) {
            body.extend([&(4 + value.len() as u16).to_ne_bytes(), &name.to_ne_bytes(), value].concat());
            body.resize(body.len().next_multiple_of(4), 0);
        }
        let making = if kind == libc::RTM_NEWRULE { libc::NLM_F_CREATE | libc::NLM_F_EXCL } else { 0 };
        let (length, flags) =
            (16 + body.len() as u32, (libc::NLM_F_REQUEST | libc::NLM_F_ACK | making) as u16);
        let message =
            [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat();
        rustix::net::send(&self.0, &message, SendFlags::empty())?;
        let mut answer = [0; 256];
        rustix::net::recv(&self.0, &mut answer, RecvFlags::empty())?;
        match i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]) {
            0 => Ok(()),
            error => Err(Errno::from_raw_os_error(-error)),
        }
    }
}

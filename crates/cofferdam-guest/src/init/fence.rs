//! Keeps a pod of a group to its peers with routing rules, since a cluster may ignore its NetworkPolicy.
//!
//! This runs in a container that has the capability and runs no command.

use std::io;
use std::net::IpAddr;

use std::time::Duration;

use cofferdam_protocol::PRIVATE_RANGES;

use super::divert;
use crate::system::netlink::{self, attribute};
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

/// The way out is `open` to public IPv4 addresses and name servers, `closed`, or through the `gateway`.
pub fn set(way_out: &str, peers: &[&str]) -> io::Result<i32> {
    // On a kernel that cannot divert, the rules below close the pod all the same.
    if way_out == "gateway" && divert::set(peers).is_ok() {
        println!("fenced");
        return Ok(0);
    }
    let peers = peers
        .iter()
        .map(|peer| peer.parse().map_err(io::Error::other))
        .collect::<io::Result<Vec<IpAddr>>>()?;

    let mut everything = vec![IpAddr::from([0; 4])];
    everything.extend(std::fs::exists("/proc/net/if_inet6")?.then(|| IpAddr::from([0; 16])));
    let mut barred = Vec::from_iter(everything.iter().map(|all| (*all, 0)));
    if way_out == "open" {
        barred.splice(..1, PRIVATE_RANGES.map(|(address, bits)| (address.into(), bits)));
        let port = [53_u16.to_ne_bytes(); 2].concat();
        add(NAME_SERVERS, FR_ACT_TO_TBL, (everything[0], 0), &[(FRA_DPORT_RANGE, &port)])?;
    }
    for (range, protocol) in barred.into_iter().flat_map(|range| PROTOCOLS.map(|protocol| (range, protocol)))
    {
        add(BARRED, FR_ACT_UNREACHABLE, range, &[(FRA_IP_PROTO, &[protocol])])?;
    }
    // A peer that stays is never without a rule.
    for (new, old) in [(NEW_PEERS, PEERS), (PEERS, NEW_PEERS)] {
        for &peer in &peers {
            add(new, FR_ACT_TO_TBL, (peer, if peer.is_ipv4() { 32 } else { 128 }), &[])?;
        }
        for &family in &everything {
            let removal = netlink::message(libc::RTM_DELRULE, netlink::ACK, &rule(old, 0, (family, 0), &[]));
            while netlink::send(None, &removal).is_ok() {}
        }
    }
    println!("fenced");
    Ok(0)
}

type Attributes<'a> = &'a [(u16, &'a [u8])];

fn add(priority: u32, action: u8, range: (IpAddr, u8), more: Attributes) -> io::Result<()> {
    netlink::add(libc::RTM_NEWRULE, &rule(priority, action, range, more)).context("add a routing rule")
}

fn rule(priority: u32, action: u8, (to, bits): (IpAddr, u8), more: Attributes) -> Vec<Vec<u8>> {
    let (family, address) = match to {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    let table = if action == FR_ACT_TO_TBL { libc::RT_TABLE_MAIN } else { 0 };
    let header = vec![family as u8, bits, 0, 0, table, 0, 0, action, 0, 0, 0, 0];
    let mut parts = vec![header, attribute(FRA_PRIORITY, priority.to_ne_bytes())];
    parts.extend((bits > 0).then(|| attribute(FRA_DST, address)));
    parts.extend(more.iter().map(|(name, value)| attribute(*name, value)));
    parts
}

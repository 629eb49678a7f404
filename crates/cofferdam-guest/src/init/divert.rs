//! Has the kernel hand every outgoing connection and lookup to the guest, and drop all else that would leave.
//!
//! This needs NET_ADMIN, so it runs beside the sandbox and never in it: in a local sandbox's monitor, or in a container
//! that shares the network namespace.

use std::io;
use std::net::Ipv4Addr;

use cofferdam_protocol::tunnel::NAME_SERVER;

use super::nftables::{self, Chain, IPV4, IPV6, family, protocol, to_block, to_port, verdict};
use crate::network::{DIVERTED_TO, OWN_ADDRESS};
use crate::system::netlink::{self, attribute};
use crate::system::{Context, read_table};

/// Before an engine's own translation.
const NAT_PRIORITY: i32 = -150;
const LOOPBACK_INDEX: u32 = 1;

/// An argument is a peer's address or block, `!ADDRESS` for one in that block that is no peer, or `any-name-server`
/// where resolv.conf cannot be written.
pub fn set(arguments: &[&str]) -> io::Result<()> {
    let (mut kept, mut barred, mut name_servers) = (own_addresses(), Vec::new(), (NAME_SERVER, 32));
    for argument in arguments {
        match argument.strip_prefix('!') {
            Some(address) => barred.push(block(address)?),
            None if *argument == "any-name-server" => name_servers.1 = 0,
            None => kept.push(block(argument)?),
        }
    }
    let lookups = |to| vec![to, protocol(libc::IPPROTO_UDP), to_port(53), nftables::redirect(DIVERTED_TO)];
    let both = |to: nftables::Step| {
        [vec![to.clone(), protocol(libc::IPPROTO_TCP), nftables::redirect(DIVERTED_TO)], lookups(to)]
    };
    let keeping = || kept.iter().map(|block| vec![to_block(*block), verdict(true)]);

    let mut nat = vec![lookups(to_block(name_servers))];
    nat.extend(
        barred.iter().flat_map(|block| both(to_block(*block))).chain(keeping()).chain(both(family(IPV4))),
    );
    let mut filter = Vec::from_iter(barred.iter().map(|block| vec![to_block(*block), verdict(false)]));
    filter.extend(
        keeping().chain([vec![family(IPV6), nftables::on_loopback(), verdict(true)], vec![verdict(false)]]),
    );
    let chains = [
        Chain { kind: "nat", priority: NAT_PRIORITY, rules: nat },
        Chain { kind: "filter", priority: 0, rules: filter },
    ];
    nftables::install(&chains).context("add nftables rules")?;
    add_route().context("add a route")
}

fn block(text: &str) -> io::Result<(Ipv4Addr, u8)> {
    let (address, bits) = text.split_once('/').unwrap_or((text, "32"));
    address
        .parse()
        .ok()
        .zip(bits.parse().ok())
        .ok_or_else(|| io::Error::other(format!("{text} is no IPv4 block")))
}

fn own_addresses() -> Vec<(Ipv4Addr, u8)> {
    let table = read_table("/proc/net/fib_trie");
    let pairs = table.lines().zip(table.lines().skip(1)).filter(|(_, kind)| kind.trim() == "/32 host LOCAL");
    let found = pairs.filter_map(|(line, _)| Some((line.rsplit(' ').next()?.parse().ok()?, 32)));
    [(Ipv4Addr::LOCALHOST, 8), (OWN_ADDRESS, 32)].into_iter().chain(found).collect()
}

/// A packet needs a route before any rule sees it. And with no address but the loopback's, resolvers look nothing up.
fn add_route() -> Result<(), rustix::io::Errno> {
    let (inet, index) = (libc::AF_INET as u8, LOOPBACK_INDEX.to_ne_bytes());
    let header = [[inet, 32, 0, libc::RT_SCOPE_UNIVERSE], index].concat();
    netlink::add(libc::RTM_NEWADDR, &[header, attribute(libc::IFA_LOCAL, OWN_ADDRESS.octets())])?;
    let kind = [libc::RT_TABLE_MAIN, libc::RTPROT_STATIC, libc::RT_SCOPE_LINK, libc::RTN_UNICAST];
    let route = [
        [[inet, 0, 0, 0], kind, [0; 4]].concat(),
        attribute(libc::RTA_OIF, index),
        attribute(libc::RTA_PREFSRC, OWN_ADDRESS.octets()),
        // Behind any default route that a pod needs for its peers.
        attribute(libc::RTA_PRIORITY, 65_535_u32.to_ne_bytes()),
    ];
    netlink::add(libc::RTM_NEWROUTE, &route)
}

//! Small subnets for groups. An engine's own are so large that it has about thirty.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

/// A free /24. The blocks are tried from the end of Docker's own pool, which gives them out from its start.
pub fn choose(taken: &[Ipv4Net]) -> Option<Ipv4Net> {
    let blocks =
        (18..=30).rev().map(|second| [172, second]).chain((208..=223).rev().map(|second| [10, second]));
    blocks.into_iter().find_map(|[first, second]| {
        let all = (0..=255).map(|third| Ipv4Net::new_assert(Ipv4Addr::new(first, second, third, 0), 24));
        let free = all.filter(|net| taken.iter().all(|other| !other.contains(net) && !net.contains(other)));
        // At random, so that two callers seldom ask for the same.
        fastrand::choice(free.collect::<Vec<_>>())
    })
}

/// Where this machine has a route of its own, such as a VPN's.
pub fn routed(table: &str) -> impl Iterator<Item = Ipv4Net> {
    let address = |hex: &str| Some(Ipv4Addr::from(u32::from_str_radix(hex, 16).ok()?.to_ne_bytes()));
    let routes = table.lines().filter_map(move |line| {
        let mut fields = line.split_whitespace();
        Ipv4Net::with_netmask(address(fields.nth(1)?)?, address(fields.nth(5)?)?).ok()
    });
    // Shorter ones are default routes, whole or in halves.
    routes.filter(|route| route.prefix_len() >= 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnet_overlaps_no_network_and_no_route() {
        let table = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\n\
                     eth0\t00000000\t0100000A\t0003\t0\t0\t0\t00000000\n\
                     tun0\t000010AC\t00000000\t0001\t0\t0\t0\t0000F0FF\n";
        let mut taken = Vec::from_iter(routed(table));
        assert_eq!(taken, ["172.16.0.0/12".parse().unwrap()]);
        for _ in 0..257 {
            let chosen = choose(&taken).unwrap();
            assert!(chosen.addr().octets()[0] == 10 && !taken.contains(&chosen));
            taken.push(chosen);
        }
    }
}

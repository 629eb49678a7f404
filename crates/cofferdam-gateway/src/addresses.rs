//! Which addresses are anyone's to reach.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::LazyLock;

use ipnet::IpNet;
use rustix::io::Errno;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Public,
    /// Of a private network, or the host's own.
    Private,
    /// Loopback, link-local, or a cloud's metadata service.
    Closed,
}

/// The first that holds an address says what it is.
const RANGES: &[(Kind, &str)] = &[
    (
        Kind::Closed,
        "0.0.0.0/8 127.0.0.0/8 169.254.0.0/16 224.0.0.0/4 255.255.255.255/32 ::/96 fe80::/10 ff00::/8",
    ),
    // The metadata services of Azure, Alibaba, Oracle, AWS and Google that are not link-local.
    (Kind::Closed, "168.63.129.16/32 100.100.100.200/32 192.0.0.0/24 fd00:ec2::/32 fd20:ce::254/128"),
    (Kind::Private, "10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16 198.18.0.0/15 240.0.0.0/4"),
    // Teredo and 6to4 lead to any IPv4 address.
    (Kind::Private, "2001::/32 2002::/16"),
    (Kind::Public, "0.0.0.0/0 2000::/3"),
];

impl Kind {
    pub fn of(address: IpAddr) -> Self {
        match Self::by_range(address) {
            Self::Public if is_own(address) => Self::Private,
            kind => kind,
        }
    }

    pub fn by_range(address: IpAddr) -> Self {
        static BLOCKS: LazyLock<Vec<(Kind, IpNet)>> = LazyLock::new(|| {
            let each =
                RANGES.iter().flat_map(|(kind, blocks)| blocks.split(' ').map(move |block| (*kind, block)));
            each.map(|(kind, block)| (kind, block.parse().expect("the table has only blocks"))).collect()
        });
        let address = match address.to_canonical() {
            // NAT64 has an IPv4 address in its last bytes.
            IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
                Ipv4Addr::from_bits(address.to_bits() as u32).into()
            }
            address => address,
        };
        BLOCKS.iter().find(|(_, block)| block.contains(&address)).map_or(Self::Private, |(kind, _)| *kind)
    }
}

/// The kernel takes only an address of its own as a source. Nothing is sent, and doubt counts as yes.
fn is_own(address: IpAddr) -> bool {
    let tried = UdpSocket::bind((address, 0)).and_then(|socket| socket.connect((address, 9)));
    let says_no = [Errno::ADDRNOTAVAIL, Errno::AFNOSUPPORT, Errno::NETUNREACH, Errno::INVAL];
    !tried.is_err_and(|error| Errno::from_io_error(&error).is_some_and(|errno| says_no.contains(&errno)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_in_disguise_is_what_it_leads_to() {
        for (kind, addresses) in [
            (
                Kind::Closed,
                "127.9.9.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1 64:ff9b::a9fe:a9fe fd00:ec2::254 168.63.129.16",
            ),
            (
                Kind::Private,
                "10.0.0.1 172.31.0.1 100.64.0.1 fd12::1 ::ffff:192.168.0.1 64:ff9b::a00:1 2002:7f00:1::1",
            ),
            (Kind::Public, "172.32.0.1 203.0.113.1 2001:db8::1 64:ff9b::cb00:7101"),
        ] {
            addresses.split(' ').for_each(|it| assert_eq!(Kind::by_range(it.parse().unwrap()), kind, "{it}"));
        }
        assert!(is_own([127, 0, 0, 1].into()) && !is_own([203, 0, 113, 77].into()));
    }
}

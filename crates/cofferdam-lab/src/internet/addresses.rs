use std::net::Ipv4Addr;

pub const PUBLIC: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);
pub const PRIVATE: Ipv4Addr = Ipv4Addr::new(10, 99, 0, 10);
/// The machine's own address, which is in a public range.
pub const MACHINE: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 53);

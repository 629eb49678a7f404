//! What a sandbox may reach. A name is judged before it is looked up, and each address before it is dialled.

use std::net::IpAddr;

use cofferdam_api::spec::destination::{Hosts, Ports, WEB_PORTS};
use cofferdam_api::spec::{Destination, Host};

use crate::addresses::Kind;

/// What it reaches beside its list.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reach {
    #[default]
    Nothing,
    Public,
    /// Private addresses too.
    On,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub reach: Reach,
    pub listed: Vec<Destination>,
    /// For a server's tenant: all that may be other than public.
    pub of_the_operator: Option<Vec<Destination>>,
}

impl Access {
    pub fn admits(&self, host: &Host, port: u16) -> bool {
        match host {
            Host::Name(_) => self.reach != Reach::Nothing || self.listed.iter().any(|it| it.has(host, port)),
            Host::Address(address) => self.permits(host, port, *address),
        }
    }

    /// Whether `address` may be dialled for `host`.
    pub fn permits(&self, host: &Host, port: u16, address: IpAddr) -> bool {
        let naming = |entry: &&Destination| entry.has(host, port) || entry.has(&Host::Address(address), port);
        let is_asked = self.reach != Reach::Nothing || self.listed.iter().any(|entry| naming(&entry));
        // A block that merely includes it, such as 0.0.0.0/0, does not name it.
        let names_address = |entry: &Destination| {
            entry
                .block()
                .is_some_and(|block| block.prefix_len() >= 8 && Kind::by_range(block.addr()) == Kind::Closed)
                && entry.has(&Host::Address(address), port)
        };
        match (Kind::of(address), &self.of_the_operator) {
            (Kind::Public, _) => is_asked,
            (Kind::Private, _) if self.reach == Reach::On => true,
            (Kind::Private, None) => {
                self.listed.iter().filter(naming).any(|it| !matches!(it.hosts, Hosts::Below(_)))
            }
            (Kind::Private, Some(granted)) => is_asked && granted.iter().any(|entry| naming(&entry)),
            (Kind::Closed, granted) => {
                self.listed.iter().any(names_address)
                    && granted.iter().all(|list| list.iter().any(names_address))
            }
        }
    }

    /// Where a guest that is handed no connections by its kernel has to listen, for this name.
    pub fn ports_of(&self, name: &Host) -> Vec<u16> {
        let own =
            self.listed.iter().filter(|entry| entry.has_host(name)).flat_map(|entry| entry.ports.listed());
        WEB_PORTS.iter().chain(own).copied().collect()
    }

    /// The ports of the host's loopback that the list names.
    pub fn loopback(&self) -> Vec<([u8; 4], u16)> {
        let mut found = Vec::new();
        for entry in self.listed.iter().filter(|entry| entry.ports != Ports::All) {
            if let Some(ipnet::IpNet::V4(block)) = entry.block().filter(|block| block.addr().is_loopback()) {
                found.extend(entry.ports.listed().iter().map(|port| (block.addr().octets(), *port)));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use cofferdam_api::spec::destination::entries;

    use super::*;

    const ADDRESSES: [&str; 4] = ["203.0.113.7", "10.0.0.7", "127.0.0.1", "169.254.169.254"];

    #[test]
    fn a_name_reaches_only_the_kinds_of_address_that_its_entry_opens() {
        let list = |text: &str| Destination::all(&entries(text).unwrap_or_default());
        for (reach, listed, operator, expected) in [
            (Reach::Nothing, "other.test", None, "----"),
            (Reach::Nothing, "a.b.test", None, "yy--"),
            (Reach::Nothing, "a.b.test:8443", None, "----"),
            (Reach::Nothing, "*.b.test", None, "y---"),
            (Reach::Nothing, "*.b.test,10.0.0.0/8", None, "yy--"),
            (Reach::Nothing, "a.b.test,127.0.0.1", None, "yyy-"),
            (Reach::Nothing, "a.b.test,0.0.0.0/0,0.0.0.0/1", None, "yy--"),
            (Reach::Nothing, "a.b.test,169.254.0.0/16", None, "yy-y"),
            (Reach::Public, "", None, "y---"),
            (Reach::On, "", None, "yy--"),
            (Reach::Public, "a.b.test,10.0.0.7,127.0.0.1,169.254.169.254", Some(""), "y---"),
            (Reach::Nothing, "a.b.test", Some("*.b.test"), "yy--"),
            (Reach::Nothing, "other.test", Some("a.b.test"), "----"),
            (Reach::Public, "", Some("10.0.0.0/8,127.0.0.1"), "yy--"),
            (Reach::Public, "127.0.0.1", Some("127.0.0.1"), "y-y-"),
        ] {
            let access = Access { reach, listed: list(listed), of_the_operator: operator.map(list) };
            let host = Host::Name("a.b.test".into());
            let reaches = |address: &str| {
                access.admits(&host, 443) && access.permits(&host, 443, address.parse().unwrap())
            };
            let found = String::from_iter(ADDRESSES.map(|address| if reaches(address) { 'y' } else { '-' }));
            assert_eq!(found, expected, "{reach:?} {listed} {operator:?}");
        }
    }
}

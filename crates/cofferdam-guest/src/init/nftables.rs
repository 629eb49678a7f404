//! The few nftables expressions that diverting needs, as the kernel takes them. Numbers are from linux/netfilter/nf_tables.h.

use std::net::{Ipv4Addr, SocketAddrV4};

use rustix::io::Errno;

use crate::system::netlink::{self, ACK, CREATE, attribute, message};

const TABLE: &str = "cofferdam";
/// Of a table for IPv4 and IPv6 alike.
const INET: u8 = 1;
pub const IPV4: u8 = 2;
pub const IPV6: u8 = 10;
const NESTED: u16 = 1 << 15;

/// One or more expressions. A rule is a row of them.
pub type Step = Vec<u8>;

fn number(name: u16, value: i32) -> Vec<u8> {
    attribute(name, value.to_be_bytes())
}

fn text(name: u16, value: &str) -> Vec<u8> {
    attribute(name, format!("{value}\0"))
}

fn nested(name: u16, parts: &[Vec<u8>]) -> Vec<u8> {
    attribute(name | NESTED, parts.concat())
}

fn data(name: u16, value: &[u8]) -> Vec<u8> {
    nested(name, &[attribute(1, value)])
}

fn expression(kind: &str, parts: &[Vec<u8>]) -> Step {
    nested(1, &[text(1, kind), nested(2, parts)])
}

/// Whether register 1 holds this, after `loading`.
fn equals(loading: &[Step], value: &[u8]) -> Step {
    [loading.concat(), expression("cmp", &[number(1, 1), number(2, 0), data(3, value)])].concat()
}

fn meta(key: i32, value: &[u8]) -> Step {
    equals(&[expression("meta", &[number(1, 1), number(2, key)])], value)
}

fn payload(header: i32, offset: i32, length: i32) -> Step {
    expression("payload", &[number(1, 1), number(2, header), number(3, offset), number(4, length)])
}

pub fn family(family: u8) -> Step {
    meta(15, &[family])
}

pub fn protocol(protocol: i32) -> Step {
    meta(16, &[protocol as u8])
}

pub fn on_loopback() -> Step {
    meta(5, &1_u32.to_ne_bytes())
}

pub fn to_port(port: u16) -> Step {
    equals(&[payload(2, 2, 2)], &port.to_be_bytes())
}

pub fn to_block((address, bits): (Ipv4Addr, u8)) -> Step {
    let mask = u32::MAX.checked_shl(32 - u32::from(bits.min(32))).unwrap_or(0);
    let masking = [number(1, 1), number(2, 1), number(3, 4), data(4, &mask.to_be_bytes()), data(5, &[0; 4])];
    let loading = [family(IPV4), payload(1, 16, 4), expression("bitwise", &masking)];
    equals(&loading, &(address.to_bits() & mask).to_be_bytes())
}

pub fn verdict(accepts: bool) -> Step {
    expression("immediate", &[number(1, 0), nested(2, &[nested(2, &[number(1, accepts.into())])])])
}

pub fn redirect(to: SocketAddrV4) -> Step {
    let load = |register, value: &[u8]| expression("immediate", &[number(1, register), data(2, value)]);
    let translation = expression("nat", &[number(1, 1), number(2, IPV4.into()), number(3, 1), number(5, 2)]);
    [load(1, &to.ip().octets()), load(2, &to.port().to_be_bytes()), translation].concat()
}

/// For packets that this namespace sends.
pub struct Chain {
    /// `nat` or `filter`.
    pub kind: &'static str,
    pub priority: i32,
    pub rules: Vec<Vec<Step>>,
}

/// Replaces the table, in one transaction.
pub fn install(chains: &[Chain]) -> Result<(), Errno> {
    const SUBSYSTEM: u8 = 10;
    let [new_table, remove_table, new_chain, new_rule] = [0, 2, 3, 6];
    let request = |kind: u16, flags, parts: &[Vec<u8>]| {
        message(
            u16::from(SUBSYSTEM) << 8 | kind,
            flags,
            &[vec![INET, 0, 0, 0], text(1, TABLE), parts.concat()],
        )
    };
    let bracket = |kind| message(kind, 0, &[vec![0, 0, 0, SUBSYSTEM]]);
    let mut batch = vec![bracket(16)];
    batch.extend([new_table, remove_table, new_table].map(|kind| request(kind, 0, &[])));
    for Chain { kind, priority, rules } in chains {
        let hook = nested(4, &[number(1, libc::NF_INET_LOCAL_OUT), number(2, *priority)]);
        batch.push(request(new_chain, CREATE, &[text(3, kind), hook, text(7, kind)]));
        let append = |rule: &Vec<Step>| {
            request(new_rule, CREATE | libc::NLM_F_APPEND, &[text(2, kind), nested(4, rule)])
        };
        batch.extend(rules.iter().map(append));
    }
    batch.extend([request(new_table, ACK, &[]), bracket(17)]);
    netlink::send(Some(rustix::net::netlink::NETFILTER), &batch.concat())
}

//! The private internet's name server. It logs `dns NAME`, and `udp` for a datagram that is not for it.

use std::net::{IpAddr, Ipv6Addr};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use super::addresses::{MACHINE, NAME_SERVER, PRIVATE, PUBLIC};
use super::log::Log;

/// A name's first label says where it leads.
fn addresses(name: &str) -> Vec<IpAddr> {
    match name.split('.').next().unwrap_or_default() {
        "missing" => vec![],
        "private" => vec![PRIVATE.into()],
        "both" => vec![PRIVATE.into(), PUBLIC.into()],
        "machine" => vec![MACHINE.into()],
        "loopback" => vec![[127, 0, 0, 1].into()],
        "metadata" => vec![[169, 254, 169, 254].into()],
        "six" => vec![Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0x10).into()],
        _ => vec![PUBLIC.into()],
    }
}

pub async fn serve(socket: std::net::UdpSocket, log: Log) {
    socket.set_nonblocking(true).unwrap();
    let (socket, mut bytes, mut flips) = (tokio::net::UdpSocket::from_std(socket).unwrap(), [0; 1_500], 0);
    while let Ok((length, asker)) = socket.recv_from(&mut bytes).await {
        let query =
            Packet::parse(&bytes[..length]).ok().filter(|_| socket.local_addr().unwrap().ip() == NAME_SERVER);
        let Some((id, question)) =
            query.and_then(|query| Some((query.id(), query.questions.into_iter().next()?)))
        else {
            log.add("udp".into());
            continue;
        };
        let (name, mut reply) = (question.qname.to_string(), Packet::new_reply(id));
        log.add(format!("dns {name}"));
        // Public at the first asking, and private from then on.
        flips += u32::from(name.starts_with("flip.") && question.qtype == QTYPE::TYPE(TYPE::A));
        let found = addresses(if name.starts_with("flip.") && flips > 1 { "private" } else { &name });
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        if found.is_empty() {
            *reply.rcode_mut() = RCODE::NameError;
        }
        let data = found.into_iter().map(|address| match address {
            IpAddr::V4(address) => RData::A(address.into()),
            IpAddr::V6(address) => RData::AAAA(address.into()),
        });
        let records = data.map(|data| ResourceRecord::new(question.qname.clone(), CLASS::IN, 0, data));
        reply.answers.extend(records.filter(|record| record.match_qtype(question.qtype)));
        reply.questions.push(question);
        let _ = socket.send_to(&reply.build_bytes_vec().unwrap(), asker).await;
    }
}

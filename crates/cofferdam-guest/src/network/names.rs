//! The sandbox's name server. Each name gets an address of its own, so that a connection tells which name it is for.

use std::collections::HashMap;
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::unix::fs::OpenOptionsExt;
use std::rc::Rc;

use cofferdam_protocol::tunnel::RESOLV_CONF;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};

use crate::system::read_table;

/// The first address of each range. One is set aside for benchmarks, and the other needs no route.
const DIVERTED: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const ON_LOOPBACK: Ipv4Addr = Ipv4Addr::new(127, 77, 1, 1);
/// After so many, the oldest address is given to the next name.
const MAX_NAMES: usize = 60_000;
const TTL: u32 = 60;
/// Docker's, which knows a group's services and passes other names on.
const OF_THE_ENGINE: &str = "nameserver 127.0.0.11";

#[derive(Default)]
pub struct Names {
    numbers: HashMap<Rc<str>, usize>,
    names: Vec<Rc<str>>,
    count: usize,
}

impl Names {
    pub fn address_of(&mut self, name: String, is_diverted: bool) -> Ipv4Addr {
        let number = self.numbers.get(name.as_str()).copied().unwrap_or_else(|| self.add(name.into()));
        Ipv4Addr::from_bits(if is_diverted { DIVERTED } else { ON_LOOPBACK }.to_bits() + number as u32)
    }

    fn add(&mut self, name: Rc<str>) -> usize {
        let number = self.count % MAX_NAMES;
        self.count += 1;
        match self.names.get_mut(number) {
            Some(oldest) => drop(self.numbers.remove(&std::mem::replace(oldest, name.clone()))),
            None => self.names.push(name.clone()),
        }
        self.numbers.insert(name, number);
        number
    }

    pub fn name_of(&self, address: Ipv4Addr) -> Option<&str> {
        let named =
            |first: Ipv4Addr| self.names.get(address.to_bits().checked_sub(first.to_bits())? as usize);
        named(DIVERTED).or(named(ON_LOOPBACK)).map(|name| &**name)
    }
}

/// Where the file is read-only, the backend has seen to it.
pub fn become_name_server() {
    const PATH: &str = "/etc/resolv.conf";
    if !read_table(PATH).lines().any(|line| line.trim() == OF_THE_ENGINE) {
        let mut options = std::fs::File::options();
        let file = options.write(true).create(true).truncate(true).custom_flags(libc::O_NONBLOCK).open(PATH);
        let _ = file.and_then(|mut file| file.write_all(RESOLV_CONF.as_bytes()));
    }
}

pub struct Query {
    id: u16,
    question: Question<'static>,
}

impl Query {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let packet = Packet::parse(bytes).ok().filter(|packet| !packet.has_flags(PacketFlag::RESPONSE))?;
        Some(Self { id: packet.id(), question: packet.questions.into_iter().next()?.into_owned() })
    }

    /// The name, if it asks for its IPv4 address. There are no other records.
    pub fn name(&self) -> Option<String> {
        (self.question.qtype == QTYPE::TYPE(TYPE::A))
            .then(|| self.question.qname.to_string().to_ascii_lowercase())
    }

    /// `None` is a failure, and `Some(None)` says that there is no such record.
    pub fn reply(self, found: Option<Option<Ipv4Addr>>) -> Vec<u8> {
        let mut reply = Packet::new_reply(self.id);
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        match found {
            None => *reply.rcode_mut() = RCODE::ServerFailure,
            Some(None) if self.name().is_some() => *reply.rcode_mut() = RCODE::NameError,
            Some(None) => {}
            Some(Some(address)) => {
                let name = self.question.qname.clone();
                reply.answers.push(ResourceRecord::new(name, CLASS::IN, TTL, RData::A(address.into())));
            }
        }
        reply.questions.push(self.question);
        reply.build_bytes_vec_compressed().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_address_until_all_are_taken() {
        let mut names = Names::default();
        let [first, second] = ["a", "b"].map(|name| names.address_of(name.into(), true));
        assert_eq!((names.address_of("a".into(), true), names.name_of(second)), (first, Some("b")));
        assert_eq!(
            [cofferdam_protocol::tunnel::NAME_SERVER, Ipv4Addr::new(198, 19, 0, 3)]
                .map(|it| names.name_of(it)),
            [None; 2]
        );
        let last = (2..=MAX_NAMES).map(|number| names.address_of(number.to_string(), true)).last();
        assert_eq!((last, names.name_of(second), names.numbers.len()), (Some(first), Some("b"), MAX_NAMES));
    }
}

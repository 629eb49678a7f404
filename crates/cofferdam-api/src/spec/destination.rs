//! What `--allow` names: hosts and their ports.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use crate::error::{Error, Result};
use crate::text::clip;

pub const WEB_PORTS: [u16; 2] = [80, 443];

pub const PRESETS: &[(&str, &[&str])] = &[
    ("pypi", &["pypi.org", "files.pythonhosted.org"]),
    ("npm", &["registry.npmjs.org", "registry.yarnpkg.com"]),
    ("crates", &["crates.io", "index.crates.io", "static.crates.io"]),
    (
        "apt",
        &[
            "deb.debian.org",
            "security.debian.org",
            "archive.ubuntu.com",
            "*.archive.ubuntu.com",
            "security.ubuntu.com",
            "ports.ubuntu.com",
        ],
    ),
    ("github", &["github.com", "api.github.com", "codeload.github.com", "*.githubusercontent.com"]),
    ("huggingface", &["huggingface.co", "*.huggingface.co", "hf.co", "*.hf.co"]),
];

/// Where one connection goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// In lower case, with no dot at its end.
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// `None` for text that resolvers might read in different ways, such as `127.1`.
    pub fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_number = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
        (name.len() <= 253 && name.split('.').all(is_label) && !is_number).then_some(Self::Name(name))
    }

    /// As it stands in a URL.
    pub fn with_port(&self, port: impl fmt::Display) -> String {
        match self {
            Self::Address(IpAddr::V6(address)) => format!("[{address}]:{port}"),
            _ => format!("{self}:{port}"),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(formatter),
            Self::Address(address) => address.fmt(formatter),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Hosts {
    Name(String),
    /// Every name that ends with this, which begins with a dot.
    Below(String),
    Block(IpNet),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ports {
    Web,
    One(u16),
    All,
}

/// One entry of an allow-list.
#[derive(Clone, Debug, PartialEq)]
pub struct Destination {
    pub hosts: Hosts,
    pub ports: Ports,
}

impl Destination {
    fn parse(text: &str) -> Result<Self> {
        let invalid = |hint: &str| Error::invalid(format!("{:?} is not a host", clip(text, 100)), hint);
        if let Some((_, rest)) = text.split_once("://") {
            let host = rest.split(['/', '?', '#']).next().and_then(|it| it.rsplit('@').next());
            let hint = format!("Write the host alone: {}.", clip(host.unwrap_or_default(), 100));
            return Err(Error::invalid("a URL is not a host", hint));
        }
        let is_bare_ipv6 = !text.starts_with('[') && text.matches(':').count() > 1;
        let (hosts, ports) = match text.rsplit_once(':').filter(|_| !is_bare_ipv6 && !text.ends_with(']')) {
            None => (text, Ports::Web),
            Some((hosts, "*")) => (hosts, Ports::All),
            Some((hosts, port)) => {
                let port = port.parse().ok().filter(|port| *port > 0);
                (hosts, Ports::One(port.ok_or_else(|| invalid("A port is from 1 to 65535, or * for all."))?))
            }
        };
        let block = hosts.trim_start_matches('[').trim_end_matches(']').parse::<IpNet>();
        let hosts = match (Host::parse(hosts), hosts.strip_prefix("*.").and_then(Host::parse), block) {
            (Some(Host::Name(name)), ..) => Hosts::Name(name),
            (Some(Host::Address(address)), ..) => Hosts::Block(address.into()),
            (_, Some(Host::Name(name)), _) => Hosts::Below(format!(".{name}")),
            (.., Ok(block)) => Hosts::Block(block.trunc()),
            _ if hosts == "*" => return Err(invalid("For every public host, use --network public.")),
            _ if !hosts.is_ascii() => {
                return Err(invalid("Type it in ASCII. A name with other letters has an xn-- form."));
            }
            _ => {
                return Err(invalid("Write example.com, *.example.com, 10.0.0.5:5432, 10.0.0.0/24 or pypi."));
            }
        };
        Ok(Self { hosts, ports })
    }

    /// Then its name needs a dot at its end, so that a mistyped preset is not taken for a host.
    fn looks_like_a_preset(&self) -> bool {
        let is_bare = |name: &str| !name.contains('.') && name != "localhost" && self.ports == Ports::Web;
        matches!(&self.hosts, Hosts::Name(name) if is_bare(name) || preset(name).is_some())
    }

    /// The entries of lists that [`entries`] has made, with the presets spelled out.
    pub fn all<'a>(entries: impl IntoIterator<Item = &'a String>) -> Vec<Self> {
        let spelled = entries.into_iter().flat_map(|entry| preset(entry).map_or(vec![&**entry], Vec::from));
        spelled.filter_map(|text| Self::parse(text).ok()).collect()
    }

    /// The addresses that it names outright. `localhost` is one by another name.
    pub fn block(&self) -> Option<IpNet> {
        match &self.hosts {
            Hosts::Block(block) => Some(*block),
            Hosts::Name(name) if name == "localhost" => Some(IpAddr::from(Ipv4Addr::LOCALHOST).into()),
            _ => None,
        }
    }

    pub fn has_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::Name(own), Host::Name(name)) => own == name,
            (Hosts::Below(end), Host::Name(name)) => name.ends_with(end),
            (_, Host::Address(address)) => self.block().is_some_and(|block| block.contains(address)),
            _ => false,
        }
    }

    pub fn has(&self, host: &Host, port: u16) -> bool {
        self.has_host(host) && self.ports.has(port)
    }

    /// Whether it allows all that the other does.
    pub fn includes(&self, other: &Self) -> bool {
        let has_hosts = match &other.hosts {
            Hosts::Name(name) => self.has_host(&Host::Name(name.clone())),
            Hosts::Below(end) => matches!(&self.hosts, Hosts::Below(own) if end.ends_with(own)),
            Hosts::Block(block) => self.block().is_some_and(|own| own.contains(block)),
        };
        has_hosts
            && match other.ports {
                Ports::All => self.ports == Ports::All,
                ports => ports.listed().iter().all(|port| self.ports.has(*port)),
            }
    }
}

impl Ports {
    fn has(self, port: u16) -> bool {
        self == Self::All || self.listed().contains(&port)
    }

    pub fn listed(&self) -> &[u16] {
        match self {
            Self::One(port) => std::slice::from_ref(port),
            Self::Web | Self::All => &WEB_PORTS,
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = match &self.hosts {
            Hosts::Name(name) if self.looks_like_a_preset() => format!("{name}."),
            Hosts::Name(name) => name.clone(),
            Hosts::Below(end) => format!("*{end}"),
            Hosts::Block(block) if block.prefix_len() == block.max_prefix_len() => block.addr().to_string(),
            Hosts::Block(block) => block.to_string(),
        };
        let (open, close) = if hosts.contains(':') { ("[", "]") } else { ("", "") };
        match self.ports {
            Ports::Web => hosts.fmt(formatter),
            Ports::One(port) => write!(formatter, "{open}{hosts}{close}:{port}"),
            Ports::All => write!(formatter, "{open}{hosts}{close}:*"),
        }
    }
}

fn preset(name: &str) -> Option<&'static [&'static str]> {
    PRESETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, hosts)| *hosts)
}

fn no_preset(text: &str, as_a_host: &Destination) -> Error {
    let presets = Vec::from_iter(PRESETS.iter().map(|(name, _)| *name)).join(", ");
    Error::invalid(
        format!("{:?} is neither a preset nor a host's full name", clip(text, 100)),
        format!(
            "The presets are {presets}. For a host of that very name, write \"{as_a_host}\", with the dot."
        ),
    )
}

/// From a value as it was typed, perhaps with commas, to entries in their one spelling.
pub fn entries(text: &str) -> Result<BTreeSet<String>> {
    let entry = |text: &str| match preset(text) {
        Some(_) => Ok(text.to_ascii_lowercase()),
        None => match Destination::parse(text)? {
            it if it.looks_like_a_preset() && !text.contains('.') => Err(no_preset(text, &it)),
            it => Ok(it.to_string()),
        },
    };
    text.trim().trim_end_matches(',').split(',').map(str::trim).map(entry).collect()
}

/// The list without these entries. One with no port takes every port of its hosts along.
pub fn without(list: &BTreeSet<String>, unwanted: &BTreeSet<String>) -> BTreeSet<String> {
    let all_ports =
        |it: Destination| if it.ports == Ports::Web { Destination { ports: Ports::All, ..it } } else { it };
    let unwanted = Vec::from_iter(Destination::all(unwanted).into_iter().map(all_ports));
    let what_stays = |entry: &String| {
        let (gone, kept): (Vec<_>, Vec<_>) =
            Destination::all([entry]).into_iter().partition(|own| unwanted.iter().any(|it| it.includes(own)));
        if gone.is_empty() { vec![entry.clone()] } else { kept.iter().map(Destination::to_string).collect() }
    };
    list.iter().flat_map(what_stays).collect()
}

/// The entry that a user would add, to let this connection through.
pub fn entry_for(host: &Host, port: u16) -> String {
    let has_it =
        |hosts: &[&str]| hosts.iter().any(|it| Destination::parse(it).is_ok_and(|it| it.has(host, port)));
    match PRESETS.iter().find(|(_, hosts)| has_it(hosts)) {
        Some((name, _)) => name.to_string(),
        None => {
            let text = if WEB_PORTS.contains(&port) { host.to_string() } else { host.with_port(port) };
            Destination::parse(&text).map_or(text, |entry| entry.to_string())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> BTreeSet<String> {
        entries(text).unwrap()
    }

    #[test]
    fn each_entry_has_one_spelling() {
        for (typed, kept) in [
            (" Example.COM. ", "example.com"),
            ("*.Example.com:8443", "*.example.com:8443"),
            ("PyPI", "pypi"),
            ("npm.", "npm."),
            ("nas.", "nas."),
            ("db:5432", "db:5432"),
            ("npm.:4873", "npm.:4873"),
            ("10.1.2.3/8:*", "10.0.0.0/8:*"),
            ("10.1.2.3/32", "10.1.2.3"),
            ("::ffff:10.1.2.3", "10.1.2.3"),
            ("[FD00::1]", "fd00::1"),
            ("[fd00::/8]:5432", "[fd00::/8]:5432"),
        ] {
            assert_eq!(list(typed), [kept.to_owned()].into());
            assert_eq!(list(kept), list(typed));
        }
        for bad in [
            "",
            "*",
            "a*.com",
            "*.10.0.0.1",
            "a:0",
            "a:70000",
            "a/b",
            "127.1",
            "0x7f.0x1",
            "bü.de",
            "a b",
            "a.com,,b.com",
            "pipy",
            "public",
            "true",
            "pypi:443",
        ] {
            assert!(entries(bad).is_err(), "{bad}");
        }
        assert_eq!(entries("https://me:pw@a.com/b").unwrap_err().hint(), "Write the host alone: a.com.");
    }

    #[test]
    fn an_entry_has_only_its_own_hosts_and_ports() {
        for (entry, host, port, expected) in [
            ("a.com", "A.com.", 443, true),
            ("a.com", "a.com", 22, false),
            ("a.com:22", "a.com", 443, false),
            ("a.com", "b.a.com", 443, false),
            ("*.a.com", "c.b.a.com", 80, true),
            ("*.a.com", "a.com", 80, false),
            ("*.a.com", "evila.com", 80, false),
            ("10.0.0.0/8:*", "10.9.9.9", 1, true),
            ("10.0.0.0/8", "11.0.0.0", 80, false),
            ("localhost:5", "127.0.0.1", 5, true),
            ("pypi", "files.pythonhosted.org", 443, true),
        ] {
            let has =
                Destination::all(&list(entry)).iter().any(|it| it.has(&Host::parse(host).unwrap(), port));
            assert_eq!(has, expected, "{entry} {host} {port}");
        }
    }

    #[test]
    fn taking_a_host_off_takes_its_ports_and_splits_a_preset() {
        let before = list("pypi,npm,a.com:1,a.com:2,b.com:1,b.com:2");
        assert_eq!(
            without(&before, &list("pypi.org,a.com,b.com:1")),
            list("files.pythonhosted.org,npm,b.com:2")
        );
    }
}

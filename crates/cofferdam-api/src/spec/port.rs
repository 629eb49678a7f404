use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub address: IpAddr,
    /// `None` lets the engine choose.
    pub host: Option<u16>,
    pub sandbox: u16,
    pub protocol: String,
}

impl Port {
    pub fn parse(text: &str) -> Result<Self> {
        let parsed = || {
            let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
            let protocol =
                Some(protocol.to_lowercase()).filter(|protocol| protocol == "tcp" || protocol == "udp")?;
            let mut parts = ports.rsplitn(3, ':');
            let sandbox = parts.next()?.parse().ok().filter(|port| *port > 0)?;
            let host = parts.next().filter(|port| !port.is_empty()).map(str::parse).transpose().ok()?;
            let address =
                parts.next().map(|address| address.trim_matches(['[', ']']).parse()).transpose().ok()?;
            Some(Self { address: address.unwrap_or(Ipv4Addr::LOCALHOST.into()), host, sandbox, protocol })
        };
        let hint = "Write it as 80, 8080:80 or 0.0.0.0:8080:80/tcp, with ports up to 65535.";
        parsed().ok_or_else(|| Error::invalid(format!("{text:?} is not a port to publish"), hint))
    }
}

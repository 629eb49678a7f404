//! Where previews are served.

use std::net::SocketAddr;

use cofferdam_api::{Error, Result};

/// What the operator has chosen, and the second port once it is open.
#[derive(Default)]
pub struct PreviewHosts {
    pub(super) wildcard: Option<Wildcard>,
    /// By default, any free port of the server's own address.
    pub(super) address: Option<SocketAddr>,
    pub(super) port: tokio::sync::OnceCell<u16>,
}

/// `https://*.preview.example.com`
pub struct Wildcard {
    pub scheme: String,
    /// From the first dot on.
    pub domain: String,
    /// With its colon, or empty.
    port: String,
}

impl PreviewHosts {
    pub fn new(url: Option<&str>, address: Option<&str>) -> Result<Self> {
        let address = address.map(|address| super::listener::address("--preview-listen", address));
        Ok(Self {
            wildcard: url.map(Wildcard::parse).transpose()?,
            address: address.transpose()?,
            ..Self::default()
        })
    }
}

impl Wildcard {
    fn parse(url: &str) -> Result<Self> {
        let lower = url.trim().trim_end_matches('/').to_ascii_lowercase();
        let parts = lower.split_once("://*").filter(|(scheme, _)| matches!(*scheme, "http" | "https"));
        let wildcard = parts.and_then(|(scheme, rest)| {
            let (domain, port) = rest.split_at(rest.find(':').unwrap_or(rest.len()));
            let is_label = |label: &str| {
                !label.is_empty() && label.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
            };
            let is_sound = domain.strip_prefix('.')?.split('.').all(is_label)
                && (port.is_empty() || port[1..].parse::<u16>().is_ok());
            is_sound.then(|| Self { scheme: scheme.into(), domain: domain.into(), port: port.into() })
        });
        wildcard.ok_or_else(|| {
            Error::invalid(
                format!("--preview-url: {url:?} is not a URL with a wildcard"),
                "Write it as 'https://*.preview.example.com'.",
            )
        })
    }

    pub fn url(&self, key: &str) -> String {
        format!("{}://{key}{}{}/", self.scheme, self.domain, self.port)
    }
}

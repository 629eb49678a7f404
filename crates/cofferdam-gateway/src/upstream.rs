//! Finds and dials hosts as this machine's own programs do: with its resolver, and through the proxy that its variables name.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use cofferdam_api::spec::Host;
use futures_util::stream::{FuturesUnordered, StreamExt};
use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tower_service::Service;

const LOOKUP: Duration = Duration::from_secs(15);
/// Behind a proxy this machine may have no resolver that answers.
const LOOKUP_BESIDE_PROXY: Duration = Duration::from_secs(2);
/// A client looks a name up, and then connects. Both are to cost one lookup.
const REMEMBERED: Duration = Duration::from_secs(5);
const MAX_REMEMBERED: usize = 4_096;
const DIAL: Duration = Duration::from_secs(30);
/// Before the next address is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Upstream {
    proxies: Matcher,
    lookups: RefCell<HashMap<String, (Instant, Vec<IpAddr>)>>,
}

impl Upstream {
    pub fn from_environment() -> Self {
        Self { proxies: Matcher::from_env(), lookups: RefCell::default() }
    }

    /// `scheme` is `http` or `https`.
    pub fn proxy(&self, scheme: &str, host: &Host) -> Option<Intercept> {
        let is_here = matches!(host, Host::Address(address) if address.is_loopback());
        self.proxies
            .intercept(&format!("{scheme}://{}", host.with_port(1)).parse().ok()?)
            .filter(|_| !is_here)
    }

    pub fn has_proxy(&self, host: &Host) -> bool {
        ["http", "https"].iter().any(|scheme| self.proxy(scheme, host).is_some())
    }

    /// Empty if the name leads nowhere.
    pub async fn addresses(&self, host: &Host) -> Vec<IpAddr> {
        let name = match host {
            Host::Address(address) => return vec![*address],
            Host::Name(name) => name,
        };
        if let Some((_, known)) = self.lookups.borrow().get(name).filter(|(at, _)| at.elapsed() < REMEMBERED)
        {
            return known.clone();
        }
        let has_proxy = self.has_proxy(host);
        let lookup = timeout(
            if has_proxy { LOOKUP_BESIDE_PROXY } else { LOOKUP },
            tokio::net::lookup_host((&**name, 0)),
        );
        let found = lookup.await.into_iter().flatten().flatten().map(|it| it.ip().to_canonical()).take(32);
        let (found, mut lookups) = (Vec::from_iter(found), self.lookups.borrow_mut());
        if lookups.len() >= MAX_REMEMBERED {
            lookups.clear();
        }
        if has_proxy || !found.is_empty() {
            lookups.insert(name.clone(), (Instant::now(), found.clone()));
        }
        found
    }
}

/// These very addresses, with no second lookup.
pub async fn dial(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let (mut waiting, mut trying) = (addresses.iter(), FuturesUnordered::new());
    let mut failure = io::Error::other("the name has no address");
    let racing = async {
        loop {
            trying.extend(waiting.next().map(|address| TcpStream::connect((*address, port))));
            tokio::select! {
                biased;
                tried = trying.next() => match tried {
                    Some(Ok(socket)) => return socket.set_nodelay(true).map(|()| socket),
                    Some(Err(error)) => failure = error,
                    None => return Err(failure),
                },
                () = sleep(HEAD_START), if waiting.len() > 0 => {}
            }
        }
    };
    timeout(DIAL, racing).await?
}

pub fn speaks_http(proxy: &Intercept) -> bool {
    proxy.uri().scheme_str() == Some("http")
}

/// A connection to `target` through the proxy, or with none to the proxy itself.
pub async fn dial_through(proxy: &Intercept, target: Option<(&Host, u16)>) -> io::Result<TcpStream> {
    let (mut connector, uri) = (HttpConnector::new(), proxy.uri().clone());
    connector.enforce_http(false);
    connector.set_nodelay(true);
    let target = target.map(|(host, port)| format!("https://{}", host.with_port(port)).parse::<Uri>());
    let dialling = async {
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(
            match (target.transpose()?, proxy.uri().scheme_str()) {
                (None, _) => connector.call(uri).await?,
                (Some(target), Some("http")) => {
                    let logins = proxy.basic_auth().cloned().into_iter();
                    logins.fold(Tunnel::new(uri, connector), Tunnel::with_auth).call(target).await?
                }
                (Some(target), Some("socks5" | "socks5h")) => {
                    let with_login = |socks: SocksV5<_>, (user, password): (&str, &str)| {
                        socks.with_auth(user.into(), password.into())
                    };
                    proxy
                        .raw_auth()
                        .into_iter()
                        .fold(SocksV5::new(uri, connector), with_login)
                        .call(target)
                        .await?
                }
                _ => return Err("only http:// and socks5:// proxies can be used".into()),
            },
        )
    };
    let dialled = timeout(DIAL, dialling).await.unwrap_or_else(|late| Err(late.into()));
    dialled
        .map(|socket| socket.into_inner())
        .map_err(|error| io::Error::other(format!("the host's proxy: {error}")))
}

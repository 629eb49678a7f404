//! One connection: it is refused, passed on as it is, or opened.

use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use cofferdam_api::spec::Host;
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::header::{HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, StatusCode};
use hyper_util::client::proxy::matcher::Intercept;
use rustls::pki_types::ServerName;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::client::Client;
use crate::gateway::Gateway;
use crate::hello::Hello;
use crate::http::{self, Problem};
use crate::opening::Opening;
use crate::route::{Refusal, Route};
use crate::scrub::Needles;
use crate::secrets::Secret;
use crate::{downloads, upstream};

/// How long a client is given to show its protocol, where that would choose the way or the words of a refusal.
const FIRST_WORD: Duration = Duration::from_millis(300);
const HANDSHAKE: Duration = Duration::from_secs(30);
/// The fatal alerts `access_denied` and `internal_error`. Clients report these, where they would retry a reset.
const ALERTS: [[u8; 7]; 2] = [[21, 3, 3, 0, 2, 2, 49], [21, 3, 3, 0, 2, 2, 80]];
const HTTP: [&[u8]; 3] = [b"h2", b"http/1.1", b"http/1.0"];

impl Gateway {
    pub(crate) async fn serve(self: Rc<Self>, client: Client, host: Host, port: u16) {
        let mut changes = self.rules.subscribe();
        let mut route = Route { gateway: self, host, port, addresses: Vec::new() };
        if let Err(refusal) = route.find().await {
            return route.refuse(client, refusal).await;
        }
        let route = Rc::new(route);
        tokio::select! {
            biased;
            _ = changes.wait_for(|rules| !route.takes(&rules.access, &route.host)) => {}
            _ = route.carry(client) => {}
        }
    }
}

impl Route {
    /// In the client's own protocol, if it shows one, and else with a reset. A server that is down is a reset too.
    async fn refuse(&self, mut client: Client, refusal: Refusal) {
        let is_down = matches!(&refusal, Refusal::Unreachable(error) if error.raw_os_error().is_some());
        let problem = self.problem(refusal);
        let time = if self.is_web_port() { HANDSHAKE } else { FIRST_WORD };
        if is_down {
            return;
        }
        match timeout(time, Opening::read(&mut client.reader, false)).await {
            Ok(Ok(Opening::Http)) => problem.tell(client).await,
            Ok(Ok(Opening::Tls(_) | Opening::BadTls)) => {
                let _ = client.write_all(&ALERTS[usize::from(problem.0 != StatusCode::FORBIDDEN)]).await;
                let _ = client.shutdown().await;
            }
            _ => {}
        }
    }

    async fn carry(self: &Rc<Self>, mut client: Client) -> io::Result<()> {
        let has_proxy = self.gateway.upstream.has_proxy(&self.host);
        let must_look = has_proxy || !self.is_open() || !self.gateway.rules.borrow().secrets.is_empty();
        let direct = pin!(upstream::dial(&self.addresses, self.port));
        let (mut direct, mut early) = (direct.fuse(), None);
        // On most ports the server may be the first to speak.
        let server_speaks = async {
            if must_look && self.is_web_port() && !self.is_open() {
                std::future::pending::<()>().await;
            }
            if has_proxy {
                sleep(if self.is_web_port() { HANDSHAKE } else { FIRST_WORD }).await;
            }
            match early.insert((&mut direct).await) {
                Ok(server) if must_look => drop(server.peek(&mut [0]).await),
                Err(_) if has_proxy => sleep(HANDSHAKE).await,
                _ => {}
            }
        };
        let opening = tokio::select! {
            biased;
            opening = Opening::read(&mut client.reader, self.is_web_port() && !self.is_open()), if must_look => Some(opening?),
            () = server_speaks => None,
        };
        let asked = match self.check(opening.as_ref().unwrap_or(&Opening::Other)) {
            Ok(asked) => asked,
            Err(refusal) => return self.refuse(client, refusal).map(Ok).await,
        };
        let proxy = match opening {
            Some(Opening::Tls(_)) => self.gateway.upstream.proxy("https", &self.host),
            Some(Opening::Http) => self.gateway.upstream.proxy("http", &self.host),
            _ => None,
        };
        let http_proxy =
            proxy.clone().filter(|proxy| opening == Some(Opening::Http) && upstream::speaks_http(proxy));
        let server = match (&proxy, early) {
            (Some(proxy), _) => {
                upstream::dial_through(proxy, http_proxy.is_none().then_some((&self.host, self.port))).await
            }
            (None, Some(dialled)) => dialled,
            (None, None) => direct.await,
        };
        let server = match server {
            Ok(server) => server,
            Err(error) => return self.refuse(client, Refusal::Unreachable(error)).map(Ok).await,
        };
        if let Some(Opening::Tls(Hello { protocols, .. })) = &opening
            && self.has_secret_for(&asked)
            && (protocols.is_empty() || protocols.iter().any(|protocol| HTTP.contains(&&protocol[..])))
        {
            return Box::pin(self.open_tls(client, server, asked, protocols.clone())).await;
        }
        self.record(&self.host, true, None);
        match opening {
            Some(Opening::Http) if http_proxy.is_some() || !self.is_open() => {
                if http_proxy.is_none() {
                    tokio::select! {
                        passed = downloads::pass(&mut client.reader, &server, |host| self.check_authority(host.as_bytes()).is_ok()) => passed?,
                        ended = client.writer.fill_from(&server) => return ended,
                    }
                }
                let route = self.clone();
                let prepare =
                    Rc::new(move |request: &mut _| route.prepare_plain(request, http_proxy.as_ref()));
                Box::pin(http::relay_http1(client, server, prepare)).await.map_err(io::Error::other)
            }
            None if !self.is_open() => self.join_after_greeting(client, server).await,
            _ => client.join(server).await,
        }
    }

    async fn join_after_greeting(&self, mut client: Client, server: TcpStream) -> io::Result<()> {
        let outward = async {
            let opening = Opening::read(&mut client.reader, false).await?;
            self.check(&opening).map_err(|refusal| io::Error::other(self.problem(refusal).1))?;
            client.reader.pour_into(&server).await
        };
        tokio::try_join!(outward, client.writer.fill_from(&server)).map(drop)
    }

    fn prepare_plain(
        &self,
        request: &mut Request<Incoming>,
        proxy: Option<&Intercept>,
    ) -> Result<Needles, Problem> {
        self.names_in(request)?;
        let Some(proxy) = proxy else { return Ok(Needles::default()) };
        let authority = self.host.with_port(self.port);
        let path =
            request.uri().path_and_query().map(|path| path.as_str()).filter(|path| path.starts_with('/'));
        let target =
            format!("http://{}{}", authority.strip_suffix(":80").unwrap_or(&authority), path.unwrap_or("/"));
        *request.uri_mut() =
            target.parse().map_err(|_| Problem(StatusCode::BAD_REQUEST, "the path is not valid".into()))?;
        request.headers_mut().extend(proxy.basic_auth().map(|login| (PROXY_AUTHORIZATION, login.clone())));
        // A proxy's error page may quote the request.
        let token = |login: &HeaderValue| login.as_bytes().rsplit(|byte| *byte == b' ').next().map(Vec::from);
        Ok(proxy.basic_auth().and_then(token).into_iter().collect())
    }

    fn prepare_with_secrets(
        &self,
        request: &mut Request<Incoming>,
        verified: &Host,
    ) -> Result<Needles, Problem> {
        if let Some(other) = self.names_in(request)?.into_iter().find(|named| named != verified) {
            let words = format!("a connection to {verified}, which has a secret, cannot ask for {other}");
            return Err(Problem(StatusCode::MISDIRECTED_REQUEST, words));
        }
        let secrets = &self.gateway.rules.borrow().secrets;
        secrets
            .iter()
            .filter(|it| it.is_for(verified, self.port))
            .for_each(|it| it.put_into(request.headers_mut()));
        Ok(secrets.iter().flat_map(Secret::spellings).collect())
    }

    /// The server is verified first, and chooses the protocol for both sides.
    async fn open_tls(
        self: &Rc<Self>,
        client: Client,
        server: TcpStream,
        host: Host,
        mut protocols: Vec<Vec<u8>>,
    ) -> io::Result<()> {
        protocols.retain(|protocol| HTTP.contains(&&protocol[..]));
        let verifying = async {
            let mut config =
                self.gateway.verifying.clone().ok_or(io::Error::other("the host trusts no authority"))?;
            config.alpn_protocols = protocols;
            let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
            timeout(HANDSHAKE, TlsConnector::from(std::sync::Arc::new(config)).connect(name, server)).await?
        };
        let server = verifying.await;
        let protocol =
            server.as_ref().ok().and_then(|server| server.get_ref().1.alpn_protocol().map(Vec::from));
        let authority = self.gateway.authority.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let config = authority
            .stand_in_for(&host, protocol.as_deref())
            .map_err(|error| io::Error::other(error.to_string()))?;
        let server = server
            .inspect(|_| self.record(&host, true, None))
            .map_err(|it| self.problem(Refusal::Unreachable(it)));
        let client = timeout(HANDSHAKE, TlsAcceptor::from(config).accept(client)).await??;
        let route = self.clone();
        let prepare = Rc::new(move |request: &mut _| route.prepare_with_secrets(request, &host));
        match (server, protocol.as_deref()) {
            (Err(problem), _) => problem.tell(client).map(Ok).await,
            (Ok(server), Some(b"h2")) => {
                // Each connection holds one count.
                http::relay_http2(client, server, prepare, Rc::strong_count(&self.gateway))
                    .await
                    .map_err(io::Error::other)
            }
            (Ok(server), _) => http::relay_http1(client, server, prepare).await.map_err(io::Error::other),
        }
    }
}

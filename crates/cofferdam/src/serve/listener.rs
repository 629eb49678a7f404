//! Connections: TCP, TLS, and the limits that keep a slow or silent client from holding anything for long.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use cofferdam_api::{Code, Error, Result};
use hyper::service::Service as _;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::AbortHandle;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

use crate::CancellationToken;

/// For a TLS handshake, for a request's head, and between requests.
const HEAD_WITHIN: Duration = Duration::from_secs(30);
/// A client that acknowledges nothing for this long is dropped.
#[cfg(target_os = "linux")]
const UNREAD_FOR: Duration = Duration::from_secs(60);
const MAX_HEAD: usize = 256 << 10;
/// Of connections that have shown no token, the oldest is closed to let in one more.
const MAX_STRANGERS: usize = 1_024;

/// In each request's extensions. Set once its connection has shown a token.
#[derive(Clone, Default)]
pub struct Known(pub Arc<AtomicBool>);

/// A bare port is on loopback.
pub fn address(option: &str, address: &str) -> Result<SocketAddr> {
    let on_loopback =
        address.trim_start_matches(':').parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|| address.to_socket_addrs().ok()?.next()).ok_or_else(|| {
        Error::invalid(
            format!("{option}: {address:?} is not an address"),
            "Write PORT, or IP:PORT such as 0.0.0.0:7411.",
        )
    })
}

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

impl Endpoint {
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// With the same certificate.
    pub async fn listen_at(&self, wanted: SocketAddr, option: &str) -> Result<Listener> {
        let bound = TcpListener::bind(wanted).await.and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) = bound.map_err(|error| {
            Error::new(Code::IoError, format!("could not listen on {wanted}"))
                .with_hint(format!("Choose another with {option}."))
                .with_cause(error)
        })?;
        Ok(Listener { socket, endpoint: Self { address, tls: self.tls.clone() } })
    }
}

pub struct Listener {
    socket: TcpListener,
    pub endpoint: Endpoint,
}

impl Listener {
    pub async fn bind(wanted: &str, tls: Option<(&Path, &Path)>) -> Result<Self> {
        let address = address("--listen", wanted)?;
        let tls = tls.map(|(certificate, key)| acceptor(certificate, key)).transpose()?;
        Endpoint { address, tls }.listen_at(address, "--listen").await
    }

    pub async fn on_loopback(port: u16) -> Result<Self> {
        let address = (Ipv4Addr::LOCALHOST, port).into();
        Endpoint { address, tls: None }.listen_at(address, "--port").await
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.endpoint.scheme(), self.endpoint.address)
    }

    pub fn shows_tokens_to_the_network(&self) -> bool {
        self.endpoint.tls.is_none() && !self.endpoint.address.ip().is_loopback()
    }

    pub async fn accept(&self, router: Router, tasks: &TaskTracker, draining: &CancellationToken) {
        let mut strangers: VecDeque<(AbortHandle, Known)> = VecDeque::new();
        loop {
            let accepted = self.socket.accept().await;
            strangers.retain(|(task, known)| !task.is_finished() && !known.0.load(Ordering::Relaxed));
            if accepted.is_err() || strangers.len() >= MAX_STRANGERS {
                strangers.pop_front().inspect(|(task, _)| task.abort());
            }
            let Ok((stream, _)) = accepted else {
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            #[cfg(target_os = "linux")]
            let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, UNREAD_FOR.as_millis() as u32);
            let (known, tls) = (Known::default(), self.endpoint.tls.clone());
            let connection =
                Connection { router: router.clone(), known: known.clone(), draining: draining.clone() };
            let task = tasks.spawn(async move {
                let Some(tls) = tls else { return connection.serve(stream).await };
                let handshake = tokio::time::timeout(HEAD_WITHIN, tls.accept(stream));
                if let Some(Ok(Ok(stream))) = connection.draining.run_until_cancelled(handshake).await {
                    connection.serve(stream).await;
                }
            });
            strangers.push_back((task.abort_handle(), known));
        }
    }
}

struct Connection {
    router: Router,
    known: Known,
    draining: CancellationToken,
}

impl Connection {
    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let (router, known) = (TowerToHyperService::new(self.router), self.known.clone());
        let service =
            hyper::service::service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
                request.extensions_mut().insert(known.clone());
                router.call(request)
            });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).max_buf_size(MAX_HEAD);
        let mut connection =
            std::pin::pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
        if self.draining.run_until_cancelled(connection.as_mut()).await.is_none()
            && self.known.0.load(Ordering::Relaxed)
        {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let unusable = |path: &Path, what: &str, cause: &dyn std::fmt::Display| {
        Error::invalid(
            format!("{} holds no {what}", path.display()),
            "Give a PEM file that this user can read.",
        )
        .with_cause(cause)
    };
    let chain: Vec<_> = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(|error| unusable(certificate, "certificate", &error))?;
    let private = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, "private key", &error))?;
    let config = rustls::ServerConfig::builder_with_provider(cryptography().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
        .map_err(|error| unusable(certificate, "certificate for that key", &error))?;
    Ok(Arc::new(config).into())
}

#[allow(deprecated, reason = "bollard and kube bring this provider, and one is enough")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

//! The private internet's web servers and its proxy. They log `http HOST PATH AUTHORIZATION`, and `proxy TARGET`.
//!
//! | Path | The answer |
//! |---|---|
//! | `/` | `hello from HOST` |
//! | `/echo`, `/gzip`, `/br` | The request's version and headers; compressed, or only said to be |
//! | `/redirect/HOST` | A redirect there |
//! | `/events` | One event with the Authorization header, and then silence |
//! | `/socket` | A WebSocket, whose one message is the same |
//! | `/zeros/N` | N megabytes |
//! | Any other | A file |

use std::convert::Infallible;
use std::io::Write;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{self, ServerConfig};

use super::addresses::PUBLIC;
use super::log::Log;

pub const PROXY_LOGIN: &str = "clerk:proxy-password";

type Body = UnsyncBoxBody<Bytes, Infallible>;

#[derive(Clone)]
pub struct Authority(Arc<CertifiedIssuer<'static, KeyPair>>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut own = CertificateParams::default();
        own.distinguished_name.push(DnType::CommonName, name);
        (own.is_ca, own.key_usages) =
            (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
        Self(CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap().into())
    }

    pub fn pem(&self) -> String {
        let lines: String = self.0.der().chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    }

    fn config(&self, name: String) -> ServerConfig {
        let (key, mut leaf) = (KeyPair::generate().unwrap(), CertificateParams::new([name]).unwrap());
        leaf.use_authority_key_identifier_extension = true;
        #[allow(deprecated, reason = "it is the one that the product has")]
        let builder = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let chain = vec![leaf.signed_by(&key, &self.0).unwrap().into()];
        let mut config =
            builder.with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into())).unwrap();
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        config
    }
}

#[derive(Clone)]
pub struct Site {
    pub(super) log: Log,
    pub files: PathBuf,
    pub of_proxy: Authority,
}

fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).boxed_unsync()
}

impl Site {
    /// Boxed, since a proxy's tunnel comes back here.
    pub fn serve(
        self,
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        authority: Option<Authority>,
    ) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(async move {
            let service = service_fn(move |request| std::future::ready(self.answer(request)));
            let mut server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
            server.http1().half_close(true);
            let Some(authority) = authority else {
                return drop(server.serve_connection_with_upgrades(TokioIo::new(socket), service).await);
            };
            let Ok(start) = LazyConfigAcceptor::new(Default::default(), socket).await else { return };
            let config =
                authority.config(start.client_hello().server_name().map_or(PUBLIC.to_string(), String::from));
            if let Ok(socket) = start.into_stream(config.into()).await {
                let _ = server.serve_connection_with_upgrades(TokioIo::new(socket), service).await;
            }
        })
    }

    fn answer(&self, request: Request<Incoming>) -> hyper::http::Result<Response<Body>> {
        let header =
            |name| request.headers().get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
        let (uri, authorization, reply) =
            (request.uri().clone(), header("authorization"), Response::builder());
        let host = uri.host().map_or_else(|| header("host"), String::from);
        if uri.authority().is_some() && request.version() < hyper::Version::HTTP_2 {
            if header("proxy-authorization") != format!("Basic {}", BASE64_STANDARD.encode(PROXY_LOGIN)) {
                return reply.status(407).body(full(""));
            }
            self.log.add(format!("proxy {uri}"));
        }
        if request.method() == Method::CONNECT {
            let site = self.clone();
            tokio::spawn(async move {
                let Ok(tunnel) = hyper::upgrade::on(request).await else { return };
                site.clone().serve(TokioIo::new(tunnel), Some(site.of_proxy)).await;
            });
            return reply.body(full(""));
        }
        self.log.add(format!("http {host} {} {authorization}", uri.path()).trim_end().into());
        let headers =
            request.headers().iter().map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap()));
        let echo = format!("{:?}\n{}", request.version(), headers.collect::<String>());
        let streamed = |chunks: stream::BoxStream<'static, Bytes>| {
            StreamBody::new(chunks.map(Frame::data).map(Ok)).boxed_unsync()
        };
        match uri.path().trim_start_matches('/').split('/').collect::<Vec<_>>()[..] {
            [""] => reply.body(full(format!("hello from {host}\n"))),
            ["echo"] => reply.header("x-echo", authorization).body(full(echo)),
            ["br"] => reply.header("content-encoding", "br").body(full(echo)),
            ["gzip"] => {
                let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                packer.write_all(echo.as_bytes()).unwrap();
                reply.header("content-encoding", "gzip").body(full(packer.finish().unwrap()))
            }
            ["redirect", to] => reply.status(302).header("location", format!("http://{to}/")).body(full("")),
            ["events"] => {
                let event = stream::iter([format!("data: {authorization}\n\n").into()]);
                reply
                    .header("content-type", "text/event-stream")
                    .body(streamed(event.chain(stream::pending()).boxed()))
            }
            ["socket"] => {
                tokio::spawn(async move {
                    let mut socket = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
                    let _ = socket
                        .write_all(&[&[0x81, authorization.len() as u8], authorization.as_bytes()].concat())
                        .await;
                    let (mut reader, mut writer) = tokio::io::split(socket);
                    let _ = tokio::io::copy(&mut reader, &mut writer).await;
                });
                reply
                    .status(101)
                    .header("connection", "upgrade")
                    .header("upgrade", "websocket")
                    .body(full(""))
            }
            ["zeros", count] if let Ok(count) = count.parse::<usize>() => {
                let chunks = stream::repeat(Bytes::from(vec![0; 1_000_000])).take(count);
                reply.header("content-length", count * 1_000_000).body(streamed(chunks.boxed()))
            }
            ref path => {
                let path = self.files.join(host).join(path.join("/"));
                match std::fs::read(if path.is_dir() { path.join("index.html") } else { path.clone() }) {
                    Ok(bytes) if path.is_dir() => reply.header("content-type", "text/html").body(full(bytes)),
                    Ok(bytes) => reply.body(full(bytes)),
                    Err(_) => reply.status(404).body(full("")),
                }
            }
        }
    }
}

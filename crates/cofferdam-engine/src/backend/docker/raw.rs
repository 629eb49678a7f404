//! Requests that bollard cannot make, each on a connection of its own.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bollard::errors::Error as EngineError;
use bytes::Bytes;
use cofferdam_api::Result;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
use hyper::http::request::Builder;
use hyper::{Response, header};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::engine::Engine;
use super::over_ssh;

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

impl Engine {
    /// A POST with no body. The connection ends with the response, or with what it is upgraded to.
    pub(super) async fn post(
        &self,
        action: &str,
        path: &str,
        request: Builder,
    ) -> Result<Response<Incoming>> {
        self.client().await?;
        let uri = format!("/v{}{path}", self.agreed().unwrap_or_default().api);
        self.send(request.method("POST").uri(uri)).await.map_err(|error| self.explain(action, error))
    }

    /// `path` begins with the API's version.
    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, EngineError> {
        let body = self.send(Builder::new().uri(path)).await?.into_body().collect().await?;
        Ok(serde_json::from_slice(&body.to_bytes())?)
    }

    async fn send(&self, request: Builder) -> Result<Response<Incoming>, EngineError> {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(self.open().await?)).await?;
        tokio::spawn(connection.with_upgrades());
        let request = request.header(header::HOST, "docker");
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        let status_code = response.status().as_u16();
        if status_code < 300 {
            return Ok(response);
        }
        let body =
            Limited::new(response.into_body(), 64 << 10).collect().await.unwrap_or_default().to_bytes();
        let said: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let message =
            said["message"].as_str().map_or_else(|| String::from_utf8_lossy(&body).into(), String::from);
        Err(EngineError::DockerResponseServerError { status_code, message })
    }

    async fn open(&self) -> io::Result<Box<dyn Duplex>> {
        let endpoint = &self.endpoint;
        Ok(match (endpoint.host.split_once("://").unwrap_or_default(), &endpoint.tls) {
            (("unix", path), _) => Box::new(UnixStream::connect(path).await?),
            (("ssh", address), _) => Box::new(
                over_ssh::Way::new(address, endpoint.ssh_config.as_deref(), &self.state_folder)
                    .open()
                    .await?,
            ),
            ((_, address), None) => Box::new(TcpStream::connect(address).await?),
            ((_, address), Some(folder)) => {
                let host = address.rsplit_once(':').unwrap_or_default().0.trim_matches(['[', ']']);
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                let connector = tokio_rustls::TlsConnector::from(tls(folder).map_err(io::Error::other)?);
                Box::new(connector.connect(name, TcpStream::connect(address).await?).await?)
            }
        })
    }
}

fn tls(folder: &Path) -> Result<Arc<rustls::ClientConfig>, Box<dyn std::error::Error + Send + Sync>> {
    let certificates =
        |name| CertificateDer::pem_file_iter(folder.join(name))?.collect::<Result<Vec<_>, _>>();
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(certificates("ca.pem")?);
    let (chain, key) = (certificates("cert.pem")?, PrivateKeyDer::from_pem_file(folder.join("key.pem"))?);
    #[allow(deprecated, reason = "bollard enables this provider, and no other")]
    let builder =
        rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    Ok(builder
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)?
        .into())
}

//! An engine at `ssh://`, reached as the docker CLI reaches it: through `docker system dial-stdio` on its host.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bollard::errors::Error as EngineError;
use bollard::{BollardRequest, ClientVersion, Docker};
use cofferdam_api::{Code, Error, Sink, Source};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;

use crate::backend::script::Script;
use crate::backend::ssh::{Client, Destination};
use crate::support::lock::locked;

pub struct Way {
    client: Client,
    /// The engine's socket on its host, if it is not the usual one.
    socket: Option<String>,
}

impl Way {
    /// `address` is `[USER@]HOST[:PORT][/SOCKET]`.
    pub fn new(address: &str, config: Option<&Path>, state_folder: &Path) -> Self {
        let (host, socket) = address.split_once('/').unwrap_or((address, ""));
        let destination = Destination { ssh: format!("ssh://{host}"), config: config.map(Into::into) };
        Self {
            client: Client::new(destination, state_folder),
            socket: (!socket.is_empty()).then(|| format!("--host=unix:///{socket}")),
        }
    }

    pub async fn open(&self) -> io::Result<tokio::io::Join<Source<'static>, Sink<'static>>> {
        let argv = ["docker"].into_iter().chain(self.socket.as_deref()).chain(["system", "dial-stdio"]);
        let script = Script::becoming(&argv.collect::<Vec<_>>());
        let stream = self.client.open(&script).await.map_err(io::Error::other)?;
        Ok(tokio::io::join(stream.reader, stream.writer))
    }
}

struct Transport<B> {
    way: Way,
    idle: Mutex<Vec<SendRequest<B>>>,
}
pub fn connect(
    address: &str,
    config: Option<&Path>,
    state_folder: &Path,
    timeout: u64,
    version: &ClientVersion,
) -> Result<Docker, EngineError> {
    let transport =
        Arc::new(Transport { way: Way::new(address, config, state_folder), idle: Mutex::default() });
    let send = move |request: BollardRequest| transport.clone().send(request);
    Docker::connect_with_custom_transport(send, Some("http://docker"), timeout, version)
}

impl<B> Transport<B>
where
    B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
{
    async fn send(self: Arc<Self>, mut request: Request<B>) -> Result<Response<Incoming>, EngineError> {
        request.headers_mut().insert(HOST, HeaderValue::from_static("docker"));
        if let Some(path) = request.uri().path_and_query().cloned() {
            *request.uri_mut() = path.into();
        }
        let (mut connection, is_new) = match self.take_idle() {
            Some(connection) => (connection, false),
            None => (self.dial().await?, true),
        };
        let response = match connection.send_request(request).await {
            // What came was the shell's complaint, or the docker CLI's.
            Err(error) if is_new => {
                let silent = Error::new(
                    Code::BackendUnreachable,
                    "`docker system dial-stdio` reaches no engine on the host",
                );
                let hint = "Check that `docker version` works there, for that user.";
                return Err(io::Error::other(silent.with_hint(hint).with_cause(error)).into());
            }
            response => response?,
        };
        locked(&self.idle).push(connection);
        Ok(response)
    }

    fn take_idle(&self) -> Option<SendRequest<B>> {
        let mut idle = locked(&self.idle);
        idle.retain(|connection| !connection.is_closed());
        let ready = idle.iter().position(SendRequest::is_ready)?;
        Some(idle.swap_remove(ready))
    }

    async fn dial(&self) -> Result<SendRequest<B>, EngineError> {
        let (sender, connection) = http1::handshake(TokioIo::new(self.way.open().await?)).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }
}

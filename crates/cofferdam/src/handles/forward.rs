//! A port of this machine that leads to one in a sandbox.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use cofferdam_api::{Code, CreatePreview, Error, Preview, Result, Wake};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use super::sandbox::{Carrier, Sandbox};

/// More wait to be accepted, and leave the sandbox room for commands.
const MAX_CONNECTIONS: usize = 256;

/// A port on this machine's loopback that leads to one in a sandbox. Dropping it closes it and its connections.
#[derive(Debug)]
pub struct Forward {
    address: SocketAddr,
    task: JoinHandle<Error>,
}

impl Forward {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// It listens through every repair. This ends when a connection finds the sandbox removed, and says so.
    pub async fn ended(mut self) -> Error {
        (&mut self.task)
            .await
            .unwrap_or_else(|error| Error::new(Code::Cancelled, "the forward was stopped").with_cause(error))
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Sandbox {
    /// Listens on `local_port` of this machine's loopback, or on a free port if that is 0, and carries each
    /// connection to `port` on the sandbox's. The sandbox needs no network.
    pub async fn forward(&self, local_port: u16, port: u16) -> Result<Forward> {
        checked(port)?;
        let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, local_port))
            .await
            .and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|error| {
            Error::new(Code::IoError, format!("could not listen on port {local_port}"))
                .with_hint(format!("Choose another with LOCAL:{port}, or any free one with 0:{port}."))
                .with_cause(error)
        })?;
        self.call(Wake {}).await?.repairs.iter().for_each(|repair| self.notifier().say(repair.to_string()));
        Ok(Forward { address, task: tokio::spawn(serve(self.clone(), listener, port)) })
    }

    /// A URL that leads to `port` in a server's sandbox until `ttl` has passed, by default an hour. It needs no token.
    pub async fn preview(&self, port: u16, ttl: impl Into<Option<Duration>>) -> Result<Preview> {
        self.call(CreatePreview { port: checked(port)?, ttl: ttl.into().map(Some) }).await
    }
}

fn checked(port: u16) -> Result<std::num::NonZeroU16> {
    port.try_into().map_err(|_| Error::invalid("0 is not a port", "Give one from 1 to 65535."))
}

async fn serve(sandbox: Sandbox, listener: TcpListener, port: u16) -> Error {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((client, _)) => drop(connections.spawn(carry(sandbox.clone(), client, port))),
                // Out of descriptors: connections will close and free some.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            },
            Some(Ok(carried)) = connections.join_next() => match carried {
                Err(error) if error.code() == Code::SandboxNotFound => return error,
                Err(error) => sandbox.notifier().say(error.message()),
                Ok(()) => {}
            },
        }
    }
}

async fn carry(sandbox: Sandbox, mut client: TcpStream, port: u16) -> Result<()> {
    let _ = client.set_nodelay(true);
    let result = match &sandbox.carrier {
        Carrier::Engine(engine) => {
            let (mut reader, mut writer) = client.split();
            engine
                .clone()
                .with_options(&sandbox.options())
                .carry(&mut reader, &mut writer, port)
                .await
                .map(|receipt| receipt.success())
        }
        Carrier::Client { client: server, .. } => server.carry(&mut client, port).await.map(|()| true),
    };
    // A reset tells the client that what it has received may not be all.
    if !matches!(result, Ok(true)) {
        let _ = rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO));
    }
    result.map(drop)
}

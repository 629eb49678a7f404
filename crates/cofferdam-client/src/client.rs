//! A handle on a server, and on one of its sandboxes.

use std::sync::Arc;
use std::time::Duration;

use cofferdam_api::spec::check_name_or_member;
use cofferdam_api::text::{clip, short_id};
use cofferdam_api::{
    CallOptions, Code, DEFAULT_PATIENCE, Error, Leases, Notifier, Operation, Perform, Remove, Result,
    Started, Streams, Up,
};
use reqwest::header::{CONNECTION, UPGRADE};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::exchange::Call;
use crate::leases::{Lease, Leased};
use crate::server::{Fault, Server};

const RENEW_EVERY: Duration = Duration::from_secs(2);
const TO_CANCEL: Duration = Duration::from_secs(2);
/// A server spends 10 s on it at most.
const TO_UNDO: Duration = Duration::from_secs(12);
const SHORTEST_LEASE: Duration = Duration::from_secs(10);

/// Clones share their connections.
#[derive(Clone)]
pub struct Client {
    server: Arc<Server>,
    leased: Arc<Leased>,
    /// The sandbox that requests go to.
    name: Arc<str>,
    pub patience: Duration,
    pub notifier: Notifier,
}

impl Client {
    /// It makes no connection yet.
    pub fn new(url: &str, token: &str) -> Result<Self> {
        let (server, leased, notifier) =
            (Server::new(url, token)?.into(), Arc::default(), Notifier::default());
        Ok(Self { server, leased, name: "".into(), patience: DEFAULT_PATIENCE, notifier })
    }

    pub fn url(&self) -> &str {
        &self.server.url
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A client whose requests go to this sandbox.
    pub fn at(&self, name: &str) -> Result<Self> {
        let absent =
            |_| Error::new(Code::SandboxNotFound, format!("there is no sandbox {:?}", clip(name, 100)));
        check_name_or_member(name).map(|()| Self { name: name.into(), ..self.clone() }).map_err(absent)
    }

    /// As long as the owner itself would try to get through.
    pub fn lease_length(&self) -> Duration {
        self.patience.max(SHORTEST_LEASE)
    }

    /// Renews this sandbox's lease from now on.
    pub fn hold_lease(&self) -> Lease {
        let (lease, is_first) = self.leased.add(&self.name);
        let client = Self { patience: SHORTEST_LEASE, notifier: Notifier::default(), ..self.clone() };
        let renewing = async move {
            while let () = tokio::time::sleep(RENEW_EVERY).await
                && let Some(sandboxes) = client.leased.names()
            {
                let _ = client.perform(Leases { sandboxes }, CallOptions::default(), Streams::new()).await;
            }
        };
        is_first.then(|| tokio::spawn(renewing));
        lease
    }

    /// Makes this sandbox or brings it back. If dropped, it goes on until the server has removed what is half made.
    pub async fn up(&self, request: Up) -> Result<Started> {
        let (client, cancel, (sender, answer)) = (self.clone(), CancellationToken::new(), oneshot::channel());
        let _cancels_on_drop = cancel.clone().drop_guard();
        self.server.starts.spawn(async move {
            let is_owned = request.exclusive && request.lease.is_some();
            let started =
                client.perform(request, CallOptions::default(), Streams::new().cancel_on(cancel)).await;
            // The cancel came too late, and nobody else will remove it.
            if matches!(sender.send(started), Err(Ok(_))) && is_owned {
                let _ = client.perform(Remove {}, CallOptions::default(), Streams::new()).await;
            }
        });
        answer.await.unwrap_or_else(|_| Err(Error::new(Code::Cancelled, "the call was cancelled")))
    }

    /// Gives the cancels of dropped calls a moment to reach the server, and a dropped `up` time to be undone.
    pub async fn flush(&self) {
        for (tasks, time) in [(&self.server.cancels, TO_CANCEL), (&self.server.starts, TO_UNDO)] {
            tasks.close();
            let _ = tokio::time::timeout(time, tasks.wait()).await;
        }
    }

    /// Joins a connection to `port` on the sandbox's loopback, until both ends are done.
    pub async fn carry(
        &self,
        connection: &mut (impl AsyncRead + AsyncWrite + Unpin),
        port: u16,
    ) -> Result<()> {
        let (server, deadline) = (&self.server, Instant::now() + self.patience);
        let response = loop {
            let request = server.request("GET", &format!("/v1/sandboxes/{}/ports/{port}", self.name), &[]);
            let sending = server.send(request.header(CONNECTION, "upgrade").header(UPGRADE, "tcp"));
            let sent = tokio::time::timeout_at(deadline, sending).await;
            let error = match sent.unwrap_or_else(|_| Err(Fault::Cut("it does not answer".into()))) {
                Ok(response) => break response,
                Err(Fault::Final(error)) => return Err(error),
                Err(Fault::Busy(error)) => error,
                Err(Fault::Unsent(cause) | Fault::Cut(cause)) => server.unreachable(cause),
            };
            tokio::time::sleep(Duration::from_millis(100)).await;
            if Instant::now() >= deadline {
                return Err(error);
            }
        };
        let mut upgraded = response.upgrade().await.map_err(|error| server.stranger(error))?;
        let carried =
            tokio::io::copy_bidirectional_with_sizes(connection, &mut upgraded, 64 << 10, 64 << 10).await;
        carried.map(drop).map_err(|error| {
            Error::new(Code::IoError, format!("the connection to port {port} was cut")).with_cause(error)
        })
    }
}

impl<O: Operation> Perform<O> for Client {
    async fn perform(
        &self,
        mut request: O,
        mut options: CallOptions,
        streams: Streams<'_>,
    ) -> Result<O::Output> {
        options.id.take_if(|_| !O::ROUTE.kind.is_keyed());
        options.check()?;
        if O::ROUTE.kind.is_keyed() && options.id.is_none() {
            // Longer than the engine's short ones, since nothing can check that it is new.
            let id = if request.wants_short_id() { short_id(11) } else { ulid::Ulid::generate().to_string() };
            (options.id, options.id_is_for_retries) = (Some(id), true);
        }
        let call = Call {
            server: &self.server,
            route: O::ROUTE,
            path: O::ROUTE.path.replace("{name}", &self.name),
            patience: *options.patience.get_or_insert(self.patience),
            options,
            notifier: &self.notifier,
            number: (ulid::Ulid::generate().random() as u64).max(1),
            bulk: request.take_bulk(),
        };
        let mut encode = |elapsed: Option<Duration>| match elapsed
            .is_none_or(|elapsed| request.prepare_repeat(elapsed))
            .then(|| json!(request))
        {
            Some(Value::Object(fields)) => Some(fields),
            _ => None,
        };
        let result = call.perform(&mut encode, streams).await?;
        serde_json::from_slice(&result).map_err(|error| self.server.stranger(error))
    }
}

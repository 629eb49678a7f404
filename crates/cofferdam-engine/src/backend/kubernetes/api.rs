//! Requests to the API server, and what their failures mean.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use cofferdam_api::{Code, Error, Result};
use futures_util::{StreamExt, TryStreamExt};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, DeleteParams, ListParams, PostParams, WatchEvent, WatchParams};
use kube::{Api, Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Handle, Id};
use tokio::time::timeout;

use super::cluster::Cluster;
use super::objects::CONTAINER;
use crate::backend::script::{BOOTSTRAP, Ran, Script};
use crate::backend::{Stream, causes};
use crate::support::lock::locked;

/// kube's own are 1 KiB.
const PIPE_BYTES: usize = 256 << 10;
const FIRST_SILENCE: Duration = Duration::from_secs(5);
/// The API server gives up on a request after a minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(80);
pub const RBAC_HINT: &str = "Bind the role in deploy/kubernetes-rbac.yaml to this user, in this namespace.";

pub trait Object:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
{
}

impl<K> Object for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
{
}

/// A backend is opened anew at each step, and a client costs a handshake and perhaps a credential plugin's run.
/// A client lives on the runtime that made it.
fn clients() -> MutexGuard<'static, HashMap<(Cluster, Id), Client>> {
    static CLIENTS: LazyLock<Mutex<HashMap<(Cluster, Id), Client>>> = LazyLock::new(Mutex::default);
    locked(&CLIENTS)
}

/// How long a connection may say nothing before it is taken for stalled. Each one that is given up makes this
/// longer, since the server may only be slow. Everything asked of it here is safe to ask again.
struct Silence(Duration);

impl Silence {
    /// `None` if the work took too long. The pool's other connections went the same way, so they are dropped too.
    async fn bear<T>(&mut self, cluster: &Cluster, work: impl Future<Output = T>) -> Option<T> {
        let done = timeout(self.0, work).await.ok();
        if done.is_none() {
            clients().remove(&cluster.key());
            self.0 = LONGEST_SILENCE.min(self.0 * 2);
        }
        done
    }
}

fn status_of(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// `None` in place of the failure with this status.
fn unless<T>(status: u16, result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(error) if status_of(&error) == Some(status) => Ok(None),
        result => result.map(Some),
    }
}

fn noun<K: Object>() -> String {
    K::kind(&()).into()
}

impl Cluster {
    fn key(&self) -> (Self, Id) {
        (self.clone(), Handle::current().id())
    }

    async fn client(&self) -> Result<Client> {
        if let Some(client) = clients().get(&self.key()) {
            return Ok(client.clone());
        }
        let client = self.connect().await?;
        clients().insert(self.key(), client.clone());
        Ok(client)
    }

    async fn answer<T, F>(&self, request: impl Fn(Client) -> F) -> Result<kube::Result<T>>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let mut silence = Silence(FIRST_SILENCE);
        loop {
            if let Some(answer) = silence.bear(self, request(self.client().await?)).await {
                return Ok(answer);
            }
        }
    }

    pub async fn call<T, F>(&self, action: &str, request: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let error = match self.answer(&request).await? {
            Err(error) if matches!(status_of(&error), Some(401 | 403)) => error,
            result => return result.map_err(|error| self.explain(action, &error)),
        };
        // Credentials may have expired; and a server that is starting refuses everyone, until it has read the roles.
        clients().remove(&self.key());
        let probe = |client: Client| async move {
            client.request_text(hyper::Request::get("/readyz").body(Vec::new()).unwrap_or_default()).await
        };
        match self.answer(probe).await? {
            Err(unready) if status_of(&unready) != Some(401) => Err(self.unreachable(&error)),
            _ => self.answer(&request).await?.map_err(|error| self.explain(action, &error)),
        }
    }

    fn unreachable(&self, error: &kube::Error) -> Error {
        Error::new(Code::BackendUnreachable, format!("the cluster of {self} does not answer"))
            .with_hint("Check that `kubectl version` reaches it, or raise --patience.")
            .with_cause(words(error))
    }

    fn explain(&self, action: &str, error: &kube::Error) -> Error {
        let said = words(error);
        let refused = |code| Error::new(code, format!("could not {action} in {self}")).with_cause(&said);
        match status_of(error) {
            Some(401) => refused(Code::BackendDenied).with_hint("Log in to the cluster again."),
            // Quotas, roles and admission rules all answer Forbidden, and only their words tell them apart.
            Some(403) if said.contains(" quota: ") => refused(Code::LimitExceeded).with_hint(
                "Remove a sandbox, set --memory, --cpus and --storage-size to fit, or raise the quota.",
            ),
            Some(403) if said.contains(" cannot ") => refused(Code::BackendDenied).with_hint(RBAC_HINT),
            // A new namespace gets its service account after a moment.
            Some(403) if said.contains("error looking up service account") => self.unreachable(error),
            Some(403) => refused(Code::BackendDenied)
                .with_hint("Change the option or the cluster's rule that the cause names."),
            Some(400 | 404 | 413 | 422) => {
                refused(Code::InvalidArgument).with_hint("Correct what the cause names.")
            }
            Some(409) => refused(Code::GuestUnavailable).transient(),
            Some(_) => self.unreachable(error),
            None => {
                clients().remove(&self.key());
                if causes(error)
                    .any(|cause| cause.is::<rustls::Error>() || cause.is::<kube::client::AuthError>())
                {
                    return refused(Code::BackendDenied)
                        .with_hint("Check the kubeconfig's certificates and credentials.");
                }
                self.unreachable(error)
            }
        }
    }

    pub async fn with<K: Object, T, F>(&self, verb: &str, request: impl Fn(Api<K>) -> F) -> Result<T>
    where
        F: Future<Output = kube::Result<T>>,
    {
        self.call(&format!("{verb} a {}", noun::<K>()), |client| request(Api::default_namespaced(client)))
            .await
    }

    pub async fn get<K: Object>(&self, name: &str) -> Result<Option<K>> {
        self.with("get", |api: Api<K>| async move { unless(404, api.get(name).await) }).await
    }

    pub async fn list<K: Object>(&self, filter: &ListParams) -> Result<kube::core::ObjectList<K>> {
        self.with("list", |api: Api<K>| async move { api.list(filter).await }).await
    }

    /// False if one of its name is there.
    pub async fn create<K: Object>(&self, object: &K) -> Result<bool> {
        let create = |api: Api<K>| async move {
            match api.create(&PostParams::default(), object).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(false),
                created => created.map(|_| true),
            }
        };
        self.with("make", create).await
    }

    /// False if there was none.
    pub async fn delete<K: Object>(&self, name: &str, how: &DeleteParams) -> Result<bool> {
        let delete = |api: Api<K>| async move { unless(404, api.delete(name, how).await) };
        Ok(self.with("delete", delete).await?.is_some())
    }

    /// Watches until the object is gone, or is as `wanted`.
    pub async fn until<K: Object + 'static>(
        &self,
        name: &str,
        mut wanted: impl FnMut(&K) -> bool,
    ) -> Result<Option<K>> {
        let (selector, mut silence) = (format!("metadata.name={name}"), Silence(FIRST_SILENCE));
        loop {
            let mut listed = self.list::<K>(&ListParams::default().fields(&selector)).await?;
            match listed.items.pop() {
                Some(object) if !wanted(&object) => {}
                found => return Ok(found),
            }
            let (filter, since) = (
                &WatchParams::default().fields(&selector),
                &listed.metadata.resource_version.unwrap_or_default(),
            );
            let watch = |api: Api<K>| async move { Ok(api.watch(filter, since).await?.boxed()) };
            let mut events = self.with("watch", watch).await?;
            // A quiet watch cannot be told from a stalled one.
            while let Some(Some(event)) = silence.bear(self, events.next()).await {
                match event.map_err(|error| self.explain("watch", &error))? {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) if wanted(&object) => {
                        return Ok(Some(object));
                    }
                    WatchEvent::Deleted(_) => return Ok(None),
                    WatchEvent::Error(status) if status.code == 410 => break,
                    WatchEvent::Error(status) => return Err(self.unreachable(&kube::Error::Api(status))),
                    _ => {}
                }
            }
        }
    }

    /// An exec, as a byte stream. If it ends with nothing said, the runtime's complaint is what is read.
    pub async fn exec(&self, pod: &str, container: &str, argv: &[&str]) -> Result<Stream> {
        let pipes = &AttachParams::default()
            .container(container)
            .stdin(true)
            .stderr(false)
            .max_stdin_buf_size(PIPE_BYTES)
            .max_stdout_buf_size(PIPE_BYTES);
        let exec = |api: Api<Pod>| async move { api.exec(pod, argv.iter().copied(), pipes).await };
        let not_running = || Error::new(Code::GuestUnavailable, "the pod does not run").transient();
        let mut process = self.with("exec in", exec).await.map_err(|error| match error.code() {
            Code::InvalidArgument => not_running().with_cause(error.cause().unwrap_or_default()),
            _ => error,
        })?;
        let ((writer, output), status) =
            process.stdin().zip(process.stdout()).zip(process.take_status()).ok_or_else(not_running)?;
        let read = async move {
            let mut output = tokio::io::BufReader::new(output);
            let spoke = !tokio::io::AsyncBufReadExt::fill_buf(&mut output).await?.is_empty();
            let complaint = if spoke { None } else { status.await.and_then(|status| status.message) };
            let all =
                tokio::io::AsyncReadExt::chain(output, std::io::Cursor::new(complaint.unwrap_or_default()));
            Ok::<_, std::io::Error>(tokio_util::io::ReaderStream::with_capacity(all, PIPE_BYTES))
        };
        let reader =
            tokio_util::io::StreamReader::new(futures_util::stream::once(read).try_flatten().boxed());
        Ok(Stream { reader: Box::new(reader), writer: Box::new(writer), reaches_guest: false, socket: None }
            .holding(process))
    }

    pub async fn run(&self, pod: &str, script: &Script) -> Result<Ran> {
        let no_shell =
            |said| Error::new(Code::GuestUnavailable, "no shell ran in the pod").with_cause(said).transient();
        // A script may carry the guest's program.
        let mut silence = Silence(FIRST_SILENCE * 2);
        loop {
            let shell = self.exec(pod, CONTAINER, &["sh", "-c", BOOTSTRAP]).await?;
            let run = async { script.finish(script.begin(shell).await.map_err(no_shell)?).await };
            if let Some(ran) = silence.bear(self, run).await {
                return ran;
            }
        }
    }
}

/// The cluster's own words, or the innermost cause.
fn words(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        _ => causes(error).last().map(ToString::to_string).unwrap_or_default(),
    }
}

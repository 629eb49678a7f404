//! Where sandboxes are kept: this machine's state folder, or a server.

use std::path::Path;
use std::time::Duration;

use cofferdam_api::spec::check_name_or_member;
use cofferdam_api::text::random_id;
use cofferdam_api::units::LONGEST;
use cofferdam_api::{
    CallOptions, Code, Command, Describe, Error, ListSandboxes, Notice, Notifier, Operation, Perform, Remove,
    Removed, Result, Spec, Started, Status, Streams, Up,
};
use cofferdam_client::Client;
use cofferdam_engine::{Check, Collected, StateFolder};

use super::sandbox::{Carrier, Sandbox};
use super::uploads::for_server;

/// A state folder, or a server's. Processes that share one share its sandboxes; a folder needs no daemon.
#[derive(Clone)]
pub struct Home(pub(super) Keeper);

#[derive(Clone)]
pub(super) enum Keeper {
    Folder(StateFolder),
    Server(Client),
}

impl std::fmt::Debug for Home {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Keeper::Folder(folder) => formatter.debug_tuple("Home").field(&folder.path).finish(),
            Keeper::Server(client) => formatter.debug_tuple("Home").field(&client.url()).finish(),
        }
    }
}

pub(super) async fn ask<O: Operation>(client: &Client, request: O) -> Result<O::Output> {
    Box::pin(client.perform(request, CallOptions::default(), Streams::new())).await
}

async fn up(client: &Client, name: &str, spec: &Spec, how: Up) -> Result<(Client, Started)> {
    let client = check_name_or_member(name).and_then(|()| client.at(name))?;
    let started = client.up(Up { options: Box::pin(for_server(&client, spec)).await?, ..how }).await?;
    Ok((client, started))
}

impl Sandbox {
    pub(super) fn home(&self) -> Home {
        Home(match &self.carrier {
            Carrier::Engine(sandbox) => Keeper::Folder(sandbox.home().clone()),
            Carrier::Client { client, .. } => Keeper::Server(client.clone()),
        })
    }
}

impl Home {
    /// Opens `$COFFERDAM_HOME`, or else `cofferdam` in the platform's state folder.
    pub fn open() -> Result<Self> {
        StateFolder::open().map(|folder| Self(Keeper::Folder(folder)))
    }

    /// Opens a state folder, and makes it if need be.
    pub fn open_at(path: impl AsRef<Path>) -> Result<Self> {
        StateFolder::open_at(path.as_ref()).map(|folder| Self(Keeper::Folder(folder)))
    }

    /// The sandboxes that a token has on a server. It is not contacted until the first call.
    pub fn connect(url: &str, token: &str) -> Result<Self> {
        Client::new(url, token).map(|client| Self(Keeper::Server(client)))
    }

    /// How long calls try to reach and repair a sandbox, each time they cannot. 30 s by default.
    #[must_use]
    pub fn with_patience(mut self, patience: Duration) -> Self {
        *match &mut self.0 {
            Keeper::Folder(folder) => &mut folder.patience,
            Keeper::Server(client) => &mut client.patience,
        } = patience.min(LONGEST);
        self
    }

    /// Calls `listener` with the progress of pulls and the reasons for waits.
    #[must_use]
    pub fn with_notices(mut self, listener: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        *match &mut self.0 {
            Keeper::Folder(folder) => &mut folder.notifier,
            Keeper::Server(client) => &mut client.notifier,
        } = Notifier::new(listener);
        self
    }

    pub(crate) fn notifier(&self) -> &Notifier {
        match &self.0 {
            Keeper::Folder(folder) => &folder.notifier,
            Keeper::Server(client) => &client.notifier,
        }
    }

    /// The state folder, unless it is a server's.
    pub(crate) fn folder(&self) -> Option<&StateFolder> {
        if let Keeper::Folder(folder) = &self.0 { Some(folder) } else { None }
    }

    /// A sandbox that exists. It is not contacted until the first call, and of a server's only that shows if it is missing.
    pub fn sandbox(&self, name: &str) -> Result<Sandbox> {
        match &self.0 {
            Keeper::Folder(folder) => folder.sandbox(name).map(Sandbox::local),
            Keeper::Server(client) => Ok(Sandbox::remote(client.at(name)?, None)),
        }
    }

    /// Every sandbox that has all of `labels`, each `KEY` or `KEY=VALUE`, by name.
    pub async fn list(&self, labels: &[&str]) -> Result<Vec<Status>> {
        match &self.0 {
            Keeper::Folder(folder) => folder.list(labels).await,
            Keeper::Server(client) => {
                ask(client, ListSandboxes { label: labels.iter().map(|label| label.to_string()).collect() })
                    .await
            }
        }
    }

    /// The names that [`list`](Self::list) would give, with no look at this machine's sandboxes.
    #[cfg(feature = "cli")]
    pub(crate) async fn names(&self, labels: &[&str]) -> Result<Vec<String>> {
        Ok(match &self.0 {
            Keeper::Folder(folder) => {
                folder.labelled(labels)?.into_iter().map(|record| record.name).collect()
            }
            Keeper::Server(_) => self.list(labels).await?.into_iter().map(|status| status.name).collect(),
        })
    }

    /// Makes a sandbox that belongs to this process.
    ///
    /// Call [`Sandbox::remove`] when done. If the handle is dropped or the process is killed instead, the sandbox
    /// stops by itself within seconds, and a later `up`, `create`, `list` or `gc` removes it. A server removes it
    /// once the patience has passed.
    pub async fn create(&self, spec: Spec) -> Result<Sandbox> {
        self.create_owned(&format!("run-{}", &random_id()[..10]), spec).await
    }

    /// [`create`](Self::create), with a name that no sandbox has.
    pub async fn create_named(&self, name: &str, spec: Spec) -> Result<Sandbox> {
        // A repeat after a cut takes what has the name for its own, so a server is asked first.
        if self.folder().is_none()
            && let Ok(sandbox) = self.sandbox(name)
        {
            match sandbox.call(Describe {}).await {
                Err(error) if error.code() == Code::SandboxNotFound => {}
                found => return found.and(Err(Error::name_taken(name))),
            }
        }
        self.create_owned(name, spec).await
    }

    async fn create_owned(&self, name: &str, spec: Spec) -> Result<Sandbox> {
        match &self.0 {
            Keeper::Folder(folder) => {
                folder.create_named(name, spec.options().clone()).await.map(Sandbox::local)
            }
            Keeper::Server(client) => {
                let how = Up { exclusive: true, lease: Some(client.lease_length()), ..Up::default() };
                let (client, _) = up(client, name, &spec, how).await?;
                Ok(Sandbox::remote(client.clone(), Some(client.hold_lease())))
            }
        }
    }

    /// Makes a named sandbox, or brings it back. Safe to repeat.
    ///
    /// An empty spec takes a sandbox that exists as it is; any other must be the one that it was made with.
    pub async fn up(&self, name: &str, spec: Spec) -> Result<Sandbox> {
        self.up_as(name, spec, Up::default()).await
    }

    /// Like [`up`](Self::up), but a sandbox that exists is made anew from `spec`, on the same workspace.
    pub async fn recreate(&self, name: &str, spec: Spec) -> Result<Sandbox> {
        self.up_as(name, spec, Up { recreate: true, ..Up::default() }).await
    }

    pub(crate) async fn up_as(&self, name: &str, spec: Spec, how: Up) -> Result<Sandbox> {
        let options = spec.options().clone();
        match &self.0 {
            Keeper::Folder(folder) if how.lazy => folder.find_or_up(name, options).await.map(Sandbox::local),
            Keeper::Folder(folder) => {
                folder.up_reporting(name, options, how.recreate, &mut Vec::new()).await.map(Sandbox::local)
            }
            Keeper::Server(client) => Ok(Sandbox::remote(up(client, name, &spec, how).await?.0, None)),
        }
    }

    /// `up`, for a caller who wants to hear how it went.
    #[cfg(feature = "cli")]
    pub(crate) async fn start(&self, name: &str, spec: Spec, recreate: bool) -> Result<Started> {
        match &self.0 {
            Keeper::Folder(folder) => {
                let mut repairs = Vec::new();
                let status =
                    folder.up_with_status(name, spec.options().clone(), recreate, &mut repairs).await?;
                Ok(Started { status, repairs })
            }
            Keeper::Server(client) => Ok(up(client, name, &spec, Up { recreate, ..Up::default() }).await?.1),
        }
    }

    /// Finishes what dropped calls have left, such as a sandbox that was half made. Call it before the process exits.
    pub async fn settle(&self) {
        match &self.0 {
            Keeper::Folder(folder) => folder.sweep().await,
            Keeper::Server(client) => client.flush().await,
        }
    }

    /// Removes a sandbox and all that was made for it, whatever its state. False if there was none.
    pub async fn remove(&self, name: &str) -> Result<bool> {
        Ok(self.remove_noting(name.into(), |_| {}).await?.removed)
    }

    pub(super) async fn remove_noting(&self, name: String, missing: impl Fn(&Error)) -> Result<Removed> {
        match async { self.sandbox(&name)?.call(Remove {}).await }.await {
            Err(error) if error.code() == Code::SandboxNotFound => {
                missing(&error);
                Ok(Removed { name, removed: false })
            }
            removal => removal,
        }
    }

    /// Removes expired and abandoned sandboxes, and whatever else carries this state folder's label and
    /// belongs to no sandbox. Prunes transcripts after 30 days. A server does this by itself, and refuses.
    pub async fn gc(&self) -> Result<Collected> {
        self.own_folder()?.gc().await
    }

    /// [`gc`](Self::gc), with another retention. After it, a removed sandbox's transcript is deleted, and a
    /// living one's loses the output of calls that had no key.
    pub async fn gc_keeping(&self, retention: Duration) -> Result<Collected> {
        self.own_folder()?.gc_keeping(retention).await
    }

    fn own_folder(&self) -> Result<&StateFolder> {
        let refusal = || Error::new(Code::Unsupported, "gc acts on a state folder, and not through a server");
        self.folder().ok_or_else(|| refusal().with_hint("A server runs it every hour by itself."))
    }

    /// Tries each backend, and then each other machine that has a sandbox of this state folder.
    ///
    /// Of a server, it tries the token, and a command in a sandbox of the server's defaults.
    pub async fn doctor(&self) -> Vec<Check> {
        let client = match &self.0 {
            Keeper::Folder(folder) => return folder.doctor().await,
            Keeper::Server(client) => client,
        };
        let hasty = self.clone().with_patience(client.patience.min(Duration::from_secs(5)));
        let listed = hasty.list(&[]).await.map(|_| format!("{} answers, and takes the token", client.url()));
        let mut checks = vec![Check::new("server", listed)];
        if checks[0].ok {
            checks.push(Check::new("sandbox", self.try_sandbox().await));
        }
        checks
    }

    async fn try_sandbox(&self) -> Result<String> {
        let sandbox = self.create(Spec::default()).await?;
        let (receipt, status) = (sandbox.exec(Command::script("exit 0")).await, sandbox.status().await);
        sandbox.remove().await?;
        match receipt? {
            receipt if receipt.success() => Ok(format!("a command ran in a new {} sandbox", status?.backend)),
            receipt => Err(Error::new(Code::GuestUnavailable, "a script fails in a new sandbox")
                .with_cause(receipt.stderr.text())),
        }
    }
}

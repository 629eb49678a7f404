//! A handle on one sandbox, of this machine's state folder or of a server.

use std::time::Duration;

use cofferdam_api::units::LONGEST;
use cofferdam_api::{
    CallOptions, Code, Command, Done, Error, GetPlatform, GetStatus, JobStatus, Keep, Kind, ListJobs,
    Notifier, Perform, Platform, Ran, Receipt, Remove, RepairPolicy, Result, Status, Stop, Streams, Update,
};
use cofferdam_client::{Client, Lease};
use cofferdam_engine::Execute;

/// A handle on a sandbox. Clones share one link, and any number of calls may run on it at once.
#[derive(Clone)]
pub struct Sandbox {
    pub(super) carrier: Carrier,
    patience: Option<Duration>,
    repair: Option<RepairPolicy>,
}

#[derive(Clone)]
pub(super) enum Carrier {
    Engine(cofferdam_engine::Sandbox),
    Client { client: Client, _lease: Option<Lease> },
}

impl std::fmt::Debug for Sandbox {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Sandbox").field(&self.name()).finish()
    }
}

impl<O: Execute> Perform<O> for Sandbox {
    async fn perform(&self, request: O, mut options: CallOptions, streams: Streams<'_>) -> Result<O::Output> {
        (options.patience, options.repair) =
            (options.patience.or(self.patience), options.repair.or(self.repair));
        let cancel = (!O::ROUTE.flow.heeds_cancel()).then(|| streams.cancel.clone());
        let mut work = std::pin::pin!(async {
            match &self.carrier {
                Carrier::Engine(sandbox) => sandbox.perform(request, options, streams).await,
                // Boxed, so that a call on this machine does not carry its room about.
                Carrier::Client { client, .. } => Box::pin(client.perform(request, options, streams)).await,
            }
        });
        let Some(cancel) = cancel else { return work.await };
        cancel.run_until_cancelled(&mut work).await.unwrap_or_else(|| {
            let ran = if matches!(O::ROUTE.kind, Kind::Query | Kind::Read) { Ran::No } else { Ran::Maybe };
            Err(Error::new(Code::Cancelled, "the call was cancelled").with_effect(ran))
        })
    }
}

impl Sandbox {
    pub(crate) fn local(sandbox: cofferdam_engine::Sandbox) -> Self {
        Self { carrier: Carrier::Engine(sandbox), patience: None, repair: None }
    }

    pub(super) fn remote(client: Client, lease: Option<Lease>) -> Self {
        Self { carrier: Carrier::Client { client, _lease: lease }, patience: None, repair: None }
    }

    /// The sandbox's name.
    pub fn name(&self) -> &str {
        match &self.carrier {
            Carrier::Engine(sandbox) => sandbox.name(),
            Carrier::Client { client, .. } => client.name(),
        }
    }

    pub(super) fn notifier(&self) -> &Notifier {
        match &self.carrier {
            Carrier::Engine(sandbox) => &sandbox.home().notifier,
            Carrier::Client { client, .. } => &client.notifier,
        }
    }

    /// How long calls on this handle try to reach and repair the sandbox, each time they cannot. 30 s by default.
    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience: Some(patience.min(LONGEST)), ..self }
    }

    /// Which repairs calls on this handle may make, in place of the sandbox's own policy.
    #[must_use]
    pub fn with_repair(self, policy: RepairPolicy) -> Self {
        Self { repair: Some(policy), ..self }
    }

    pub(crate) fn options(&self) -> CallOptions {
        CallOptions { patience: self.patience, repair: self.repair, ..CallOptions::default() }
    }

    /// Performs a request that needs no options and no streams.
    pub(crate) fn call<O: Execute>(&self, request: O) -> impl Future<Output = Result<O::Output>> {
        self.perform(request, CallOptions::default(), Streams::new())
    }

    /// Runs a command, at most once. Dropping the future ends the command's process tree.
    pub async fn exec(&self, command: Command) -> Result<Receipt> {
        self.exec_with(command, Streams::new()).await
    }

    /// [`exec`](Self::exec), with input and output streamed while the command runs.
    pub async fn exec_with(&self, mut command: Command, streams: Streams<'_>) -> Result<Receipt> {
        let options = std::mem::take(&mut command.options);
        self.perform(command, options, streams).await
    }

    /// Every job that has a living process, and the latest thousand or more that ended with no caller to see how.
    pub async fn jobs(&self) -> Result<Vec<JobStatus>> {
        Ok(self.call(ListJobs {}).await?.value.jobs)
    }

    /// Asks the sandbox what it is. It needs no program there.
    pub async fn platform(&self) -> Result<Done<Platform>> {
        self.call(GetPlatform {}).await
    }

    /// Looks at the sandbox, and repairs nothing.
    pub async fn status(&self) -> Result<Status> {
        self.call(GetStatus {}).await
    }

    /// Changes its time to live, its idle time or its labels, and ends no process.
    pub async fn update(&self, update: Update) -> Result<Status> {
        self.call(update).await
    }

    /// Lets a sandbox from [`Home::create`](crate::Home::create) outlive this process, as one from `up` does.
    pub async fn keep(&self) -> Result<()> {
        self.call(Keep {}).await.map(drop)
    }

    /// Ends its processes and keeps its files. The next call starts it again.
    pub async fn stop(&self) -> Result<()> {
        self.call(Stop {}).await.map(drop)
    }

    /// Removes the sandbox and all that was made for it. Its transcript stays.
    pub async fn remove(&self) -> Result<()> {
        match self.call(Remove {}).await {
            Err(error) if error.code() != Code::SandboxNotFound => Err(error),
            _ => Ok(()),
        }
    }
}

//! Snapshots, through a sandbox's handle and through its home.

use cofferdam_api::{
    Applied, Apply, CallOptions, Diff, Difference, Done, ListAllSnapshots, ListSnapshots, Perform,
    RemoveSnapshot, RemovedSnapshot, Restore, Restored, Result, Snapshot, Spec, Streams, TakeSnapshot, Undo,
};
use cofferdam_engine::Execute;

use super::home::{Home, Keeper, ask};
use super::sandbox::Sandbox;

/// Snapshot calls on one sandbox, with an id or notes for the transcript.
#[derive(Clone, Debug)]
#[must_use]
pub struct Snapshots {
    sandbox: Sandbox,
    options: CallOptions,
}

impl Sandbox {
    /// Taking, restoring and comparing snapshots of its files.
    pub fn snapshots(&self) -> Snapshots {
        self.snapshots_with(CallOptions::default())
    }

    pub(crate) fn snapshots_with(&self, options: CallOptions) -> Snapshots {
        Snapshots { sandbox: self.clone(), options }
    }

    /// A new sandbox with this one's files and options. It belongs to this process, as one from [`Home::create`] does.
    pub async fn fork(&self) -> Result<Self> {
        let snapshot = self.snapshots().take(TakeSnapshot { for_fork: true, ..TakeSnapshot::new() }).await?;
        self.home().create(Spec::snapshot(snapshot.value.id)).await
    }
}

impl Snapshots {
    /// An idempotency key for one snapshot, restore, undo or apply.
    pub fn id(mut self, key: impl Into<String>) -> Self {
        self.options.id = Some(key.into());
        self
    }

    /// Labels these calls in the transcript.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.label.insert(key.into(), value.into());
        self
    }

    /// Commentary for the transcript.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.options.message = Some(message.into());
        self
    }

    fn call<O: Execute>(&self, request: O) -> impl Future<Output = Result<O::Output>> {
        self.sandbox.perform(request, self.options.clone(), Streams::new())
    }

    /// Takes a snapshot of the files as they are at one moment. Processes go on, and are not in it.
    pub async fn take(&self, request: TakeSnapshot) -> Result<Done<Snapshot>> {
        self.call(request).await
    }

    /// The sandbox's snapshots and the one that it was made from, oldest first.
    pub async fn list(&self) -> Result<Vec<Snapshot>> {
        self.call(ListSnapshots {}).await
    }

    /// Ends the jobs, takes a snapshot of the present, and makes the files those of `snapshot`, an id or a label.
    pub async fn restore(&self, snapshot: &str) -> Result<Done<Restored>> {
        self.call(Restore { snapshot: snapshot.into() }).await
    }

    /// Restores the files as they were before a call, by default the last that changed one.
    pub async fn undo(&self, call: Option<&str>) -> Result<Done<Restored>> {
        self.call(Undo { call: call.map(String::from) }).await
    }

    /// Compares two states of the workspace: by default, the first snapshot and now.
    pub async fn diff(&self, request: Diff) -> Result<Done<Difference>> {
        self.call(request).await
    }

    /// Brings the workspace's changes to the folder that it is a copy of, all of them or none.
    pub async fn apply(&self, request: Apply) -> Result<Done<Applied>> {
        self.call(request).await
    }
}

impl Home {
    /// Every snapshot, oldest first.
    pub async fn snapshots(&self) -> Result<Vec<Snapshot>> {
        match &self.0 {
            Keeper::Folder(folder) => folder.snapshots(None).await,
            Keeper::Server(client) => ask(client, ListAllSnapshots {}).await,
        }
    }

    /// Deletes a snapshot, by its id or its label. One that a sandbox uses goes when none does.
    pub async fn remove_snapshot(&self, snapshot: &str) -> Result<RemovedSnapshot> {
        match &self.0 {
            Keeper::Folder(folder) => folder.remove_snapshot(None, snapshot).await,
            Keeper::Server(client) => ask(client, RemoveSnapshot { snapshot: snapshot.into() }).await,
        }
    }

    /// Takes a snapshot, and makes lasting sandboxes of these names from it, all at once.
    #[cfg(feature = "cli")]
    pub(crate) async fn fork(
        &self,
        source: Snapshots,
        names: &[String],
        spec: Spec,
    ) -> Result<(Done<Snapshot>, Vec<cofferdam_api::Started>)> {
        let existing = self.names(&[]).await?;
        for name in names {
            cofferdam_api::spec::check_name(name)?;
            // A repeat with an id finds its own forks, which `up` takes as they are.
            if existing.contains(name) && source.options.id.is_none() {
                return Err(cofferdam_api::Error::name_taken(name));
            }
        }
        let snapshot = source.take(TakeSnapshot { for_fork: true, ..TakeSnapshot::new() }).await?;
        let spec = spec.with("snapshot", &snapshot.value.id)?;
        let starts =
            futures_util::future::join_all(names.iter().map(|name| self.start(name, spec.clone(), false)))
                .await;
        let made: Vec<&str> = starts.iter().flatten().map(|started| started.status.name.as_str()).collect();
        match starts.iter().find_map(|start| start.as_ref().err()) {
            Some(error) if made.is_empty() => Err(error.clone()),
            Some(error) => Err(error
                .clone()
                .at(format_args!("made {}, and not the rest", made.join(", ")))
                .with_effect(cofferdam_api::Ran::Maybe)),
            None => Ok((snapshot, starts.into_iter().flatten().collect())),
        }
    }
}

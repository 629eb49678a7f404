//! `--track`: a snapshot after each call that may change files, and one before it if anything else may have.

use std::time::Duration;

use cofferdam_api::{Code, Error, Repair, Result, SnapshotReason, Tracked};
use tokio::time::Instant;

use super::sandbox::Sandbox;
use crate::job::GuestClient;
use crate::journal::Synced;
use crate::snapshot_store::{Role, Step};
use crate::snapshots::{Captured, places};
use crate::state_folder::SNAPSHOTS;
use crate::support::lock::Lock;
use crate::support::patience::Patience;

/// How often work on a snapshot is begun again after its link broke. Each attempt keeps what the last one sent.
const ATTEMPTS: u32 = 8;

fn untracked(error: &Error) -> Tracked {
    Tracked { untracked: Some(format!("{}. {}", error.message(), error.hint())), ..Tracked::default() }
}

impl Sandbox {
    /// One caller at a time works on a sandbox's snapshots.
    pub(crate) async fn snapshot_turn(&self, at_most: Duration) -> Result<Lock> {
        let (path, began) = (self.home().folder(&self.record().id).join(SNAPSHOTS), Instant::now());
        loop {
            match Lock::try_take(&path) {
                Ok(Some(turn)) => return Ok(turn.signed()),
                Ok(None) if began.elapsed() < at_most => {}
                Ok(None) => {
                    let message =
                        format!("{} is still at a snapshot of {}", Lock::holder(&path), self.name());
                    let hint = "Try again. If that process is suspended, resume or end it.";
                    return Err(Error::new(Code::Unresponsive, message).with_hint(hint));
                }
                // The sandbox's folder comes with its own lock, unless it has been removed.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                    drop(self.home().try_lock(&self.record())?)
                }
                Err(error) => return Err(Error::state(format_args!("lock {}", path.display()), error)),
            }
            tokio::time::sleep(
                (began.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(50)),
            )
            .await;
        }
    }

    /// Repeats `work`, which gives `None` if its link broke.
    pub(crate) async fn on_some_link<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        repairs: &mut Vec<Repair>,
        is_resuming: bool,
        work: impl Fn(GuestClient) -> F,
    ) -> Result<T> {
        let mut failure = crate::link::unresponsive(self.name());
        for attempt in 0..ATTEMPTS {
            let connection = self
                .connect(&mut Patience::new(self.patience()), repairs, is_resuming || attempt > 0)
                .await?;
            match work(self.client(&connection)).await {
                Ok(Some(value)) => return Ok(value),
                Ok(None) => {}
                Err(error) if error.retryable() && error.code() == Code::GuestUnavailable => failure = error,
                Err(error) => return Err(error),
            }
        }
        Err(failure)
    }

    pub(crate) async fn capture_workspace(
        &self,
        repairs: &mut Vec<Repair>,
        is_resuming: bool,
    ) -> Result<Captured> {
        self.on_some_link(repairs, is_resuming, |client| async move {
            client.capture(places(&client.record, None, &[])).await
        })
        .await
    }

    /// Gives the id of a snapshot of the present, for a caller who has the turn. It takes one only if it must.
    pub(crate) async fn catch_up(&self, repairs: &mut Vec<Repair>) -> Result<String> {
        let connection = self.connect(&mut Patience::new(self.patience()), repairs, false).await?;
        let (store, record) = (self.home().store(&connection.record), connection.record);
        // Others can write a mount.
        if record.layout.owns_workspace
            && store.with(|store| store.is_quiet(&record.id, connection.link.hello.boot))?
            && let Some(head) = store.with(|store| store.used_as(&record.id, Role::Head))?
            && head.details.reason.is_of_history()
        {
            return Ok(head.id);
        }
        let (now, draft) = (
            self.capture_workspace(repairs, false).await?,
            self.home().draft(&record, SnapshotReason::Track, None)?,
        );
        store.run(move |store| store.track(draft, now.top, now.quiet_boot)).await
    }

    /// Before a call is sent. A failure does not keep it from running, and gives what its result is to say.
    pub(super) async fn begin_tracking(&self, call: &str, repairs: &mut Vec<Repair>) -> Option<Tracked> {
        let begin = async {
            let _turn = self.snapshot_turn(self.patience()).await?;
            // A repeat may race the first call with its id, whose step stays.
            if self.home().journal.call(self.key(), call)?.is_some() {
                return Ok(());
            }
            let step =
                Step { call: call.into(), before: Some(self.catch_up(repairs).await?), ..Step::default() };
            let record = self.record();
            self.home().store(&record).run(move |store| store.begin_step(&record.id, step)).await
        };
        begin.await.err().as_ref().map(untracked)
    }

    /// After a call that never ran.
    pub(super) async fn cancel_tracking(&self, call: &str) {
        let (record, call) = (self.record(), call.to_owned());
        let _ = self.home().store(&record).run(move |store| store.drop_step(&record.id, &call)).await;
    }

    /// What has changed since the call began. A caller who did not start it takes an earlier account, if there is one.
    pub(crate) async fn end_tracking(
        &self,
        call: &str,
        is_own: bool,
        has_ended: bool,
        repairs: &mut Vec<Repair>,
    ) -> Tracked {
        let (record, call) = (self.record(), call.to_owned());
        let end = async {
            let store = self.home().store(&record);
            let _turn = self.snapshot_turn(self.patience()).await?;
            let gone = || {
                Error::new(Code::SnapshotNotFound, "no snapshot from before this call is kept")
                    .with_hint("`cofferdam diff` shows all changes.")
            };
            let step = store.with(|store| store.step(&record.id, &call))?.ok_or_else(gone)?;
            if let Some(tracked) = step.tracked.clone().filter(|_| step.is_final || !is_own) {
                return Ok(tracked);
            }
            let (now, draft) = (
                self.capture_workspace(repairs, true).await?,
                self.home().draft(&record, SnapshotReason::Track, Some(&call))?,
            );
            let keep = move |store: &crate::snapshot_store::Store| {
                let tracked = store.changed_in(&step, now.top)?;
                store.save_step(&Step {
                    tracked: has_ended.then(|| tracked.clone()),
                    is_final: has_ended,
                    ..step
                })?;
                store.track(draft, now.top, now.quiet_boot).map(|_| tracked)
            };
            store.run(move |store| store.write(Synced(false), || keep(store))).await
        };
        end.await.unwrap_or_else(|error| untracked(&error))
    }
}

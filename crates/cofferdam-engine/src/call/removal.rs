//! Removing a sandbox: for `rm`, and for the call that finds it expired.

use std::time::Duration;

use cofferdam_api::{Code, Error, Result};
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::journal::Milestone;
use crate::record::{Life, Record};
use crate::state_folder::StateFolder;
use crate::support::boxed;
use crate::support::folders::remove_tree;
use crate::support::patience::Patience;

/// How long `rm` waits for the holder of the lock.
const FOR_THE_HOLDER: Duration = Duration::from_secs(3);

impl StateFolder {
    /// Whether its time is up, also by the backend's copy of the spec, which another machine may have updated.
    pub(crate) async fn confirm_expiry(&self, record: &Record) -> Result<bool> {
        if !record.has_expired() {
            return Ok(false);
        }
        let backend = self.backend(record)?;
        let syncing = || backend.sync_updates();
        match Patience::new(self.patience).retry("answer", &self.notifier, syncing).await? {
            Some(later) if !later.has_expired() => {
                let take = |record: &mut Record| {
                    if record.updates.last_ms < later.updates.last_ms {
                        record.take_updates(&later);
                    }
                };
                self.amend(record.key, take).await.map(|_| false)
            }
            _ => Ok(true),
        }
    }

    /// For one that is half removed, abandoned or expired. False if it has been given more time, and stays.
    pub(crate) async fn remove_unwanted(&self, record: &Record) -> Result<bool> {
        if record.life == Life::Live && record.has_expired() && !self.confirm_expiry(record).await? {
            return Ok(false);
        }
        self.destroy(record).await.map(|_| true)
    }

    /// With its group, unless that has dropped it. False if another caller's removal came first.
    pub async fn destroy(&self, record: &Record) -> Result<bool> {
        let main = self
            .journal
            .main_of(record)?
            .filter(|main| main.life != Life::Removed && record.life == Life::Live);
        self.destroy_with_others(main.as_ref().unwrap_or(record)).await
    }

    async fn destroy_others(&self, main: &Record) -> Result<()> {
        let others = if main.is_other_member() { Vec::new() } else { self.journal.members(main)? };
        let mut removals = Vec::new();
        others
            .iter()
            .filter(|other| other.key != main.key)
            .for_each(|other| removals.push(self.destroy_with_others(other)));
        join_all(removals).await.into_iter().try_for_each(|removed| removed.map(drop))
    }

    #[boxed]
    pub(crate) async fn destroy_with_others(&self, record: &Record) -> Result<bool> {
        if record.life == Life::Removed {
            return Ok(false);
        }
        // With its folder gone, nothing is left to lock.
        let (was_contended, mut _lock) = match self.try_lock(record) {
            Err(error) if error.code() == Code::SandboxNotFound => (false, None),
            taken => taken.map(|lock| (lock.is_none(), lock))?,
        };
        // Each remover shares a lock on the folder itself, so one that is alone there resumes a killed caller's work.
        let folder = std::fs::File::open(self.folder(&record.id)).ok();
        let resumes =
            record.life == Life::Removing && folder.as_ref().is_some_and(|it| it.try_lock().is_ok());
        let _ = folder.as_ref().map(std::fs::File::try_lock_shared);
        let is_first = self.journal.mark_removing(record)?;
        if was_contended {
            // This ends a set-up that the holder waits for. A holder that is stuck cleans up when it wakes.
            if let Err(error) = self.destroy_place(record.key).await {
                return Err(self.blame_holder(record, error).await);
            }
            _lock = self.lock(record, &mut Patience::new(FOR_THE_HOLDER)).await.ok();
        }
        let (own, others) = tokio::join!(self.destroy_place(record.key), self.destroy_others(record));
        own.and(others)?;
        if record.group.is_some() && !record.is_other_member() {
            let backend = self.backend(&self.load(record.key)?)?;
            Patience::new(self.patience)
                .retry("remove the group's networks", &self.notifier, || backend.destroy_shared())
                .await?;
        }
        crate::gateway::end(self, record).await;
        remove_tree(self.folder(&record.id)).await?;
        self.release_snapshots(record).await;
        self.journal.write_off(record.key, None)?;
        let is_last = self.journal.mark_removed(record)?;
        if is_last {
            self.journal.note_milestone(record.key, Milestone::Removed)?;
        }
        Ok(is_first || (is_last && resumes))
    }

    /// An engine holds a container for as long as a request on it lasts, also one whose sender is suspended.
    async fn blame_holder(&self, record: &Record, error: Error) -> Error {
        let answers = async { self.backend(record)?.greet().await };
        if error.code() != Code::BackendUnreachable
            || !matches!(self.try_lock(record), Ok(None))
            || !matches!(timeout(FOR_THE_HOLDER, answers).await, Ok(Ok(())))
        {
            return error;
        }
        let message = format!(
            "{} is stuck in a repair of {}, and the engine waits for it",
            self.lock_holder(record),
            record.name
        );
        Error::new(Code::Unresponsive, message).with_hint("Resume or end that process, then repeat this.")
    }

    async fn destroy_place(&self, key: i64) -> Result<()> {
        let backend = self.backend(&self.load(key)?)?;
        Patience::new(self.patience).retry("remove the sandbox", &self.notifier, || backend.destroy()).await
    }
}

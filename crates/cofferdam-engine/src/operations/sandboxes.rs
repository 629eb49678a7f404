//! Looking at, changing, stopping and removing one sandbox.

use cofferdam_api::{
    Empty, GetStatus, Keep, Remove, Removed, RepairPolicy, Result, Status, Stop, Update, Wake,
};
use cofferdam_protocol::Question;

use super::execute::{Call, Execute};
use super::status::look;
use crate::call::{Attempt, Sandbox};
use crate::job::results::done;
use crate::journal::Milestone;
use crate::record::Life;
use crate::state_folder::StateFolder;
use crate::support::patience::Patience;

impl StateFolder {
    pub async fn stop(&self, key: i64) -> Result<Status> {
        let mut patience = Patience::new(self.patience);
        let _lock = self.lock(&self.load_live(key)?, &mut patience).await?;
        let stopped = self.stop_locked(key, &mut patience).await;
        // `rm` does not wait for the lock.
        let record = self.load_live(key)?;
        if record.life == Life::Removing { Err(self.not_found(&record.name)) } else { stopped }
    }

    async fn stop_locked(&self, key: i64, patience: &mut Patience) -> Result<Status> {
        let mut record = self.load_live(key)?;
        if record.life == Life::Removing || record.revision == 0 {
            return Err(self.not_found(&record.name));
        }
        let backend = self.backend(&record)?;
        patience.retry("stop the sandbox", &self.notifier, || backend.stop()).await?;
        backend.amend(&mut record);
        record
            .stopped_because
            .get_or_insert_with(|| "the sandbox had been stopped with `cofferdam stop`".into());
        self.journal.save(&mut record)?;
        self.journal.write_off(key, None)?;
        self.journal.note_milestone(key, Milestone::Stopped)?;
        look(self, &record).await
    }
}

impl Sandbox {
    /// Repairs nothing.
    pub async fn status(&self) -> Result<Status> {
        Ok(self.named(look(self.home(), &self.home().load_live(self.key())?).await?))
    }

    fn named(&self, status: Status) -> Status {
        Status { name: self.name().into(), ..status }
    }

    /// Gives the status as the stop left it, whatever another caller does next.
    pub async fn stop(&self) -> Result<Status> {
        Ok(self.named(self.ending_jobs(self.home().stop(self.key())).await?))
    }

    /// False if another caller's removal came first.
    pub async fn remove(&self) -> Result<bool> {
        self.ending_jobs(self.home().destroy(&self.home().load(self.key())?)).await
    }
}

impl Execute for GetStatus {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        sandbox.status().await
    }
}

impl Execute for Stop {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        sandbox.stop().await
    }
}

impl Execute for Remove {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        Ok(Removed { name: sandbox.name().into(), removed: sandbox.remove().await? })
    }
}

impl Execute for Wake {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        let mut attempt = Attempt::new(sandbox);
        match attempt.connect().await {
            Ok(connection) => Ok(done(Empty {}, false, connection.record.generation, attempt.repairs)),
            Err(error) => Err(error.after(attempt.repairs)),
        }
    }
}

impl Execute for Keep {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        let is_leased = sandbox.home().load_live(sandbox.key())?.lease_ms.is_some();
        sandbox.amend(|record| (record.abandoned_ms, record.lease_ms) = (None, None)).await?;
        // A guest knows nothing of a lease, and one that starts later has its settings.
        if !is_leased
            && let Err(error) = sandbox.clone().with_repair(RepairPolicy::None).ask(Question::Keep).await
            && error.retryable()
        {
            return Err(error);
        }
        sandbox.status().await
    }
}

impl Execute for Update {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        sandbox.update(&self).await?;
        sandbox.status().await
    }
}

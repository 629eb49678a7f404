//! Looking at, changing, stopping and removing one sandbox.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use cofferdam_api::spec::destination;
use cofferdam_api::{
    Empty, Error, GetStatus, Keep, Remove, Removed, RepairPolicy, Result, Status, Stop, Update, Wake,
};
use cofferdam_protocol::Question;
use futures_util::future::BoxFuture;

use super::execute::{Call, Execute};
use super::status::look;
use crate::call::{Attempt, Sandbox};
use crate::job::results::done;
use crate::journal::Milestone;
use crate::record::{Life, Record};
use crate::state_folder::StateFolder;
use crate::support::boxed;
use crate::support::patience::Patience;

const MEASURING: Duration = Duration::from_secs(120);

impl StateFolder {
    pub async fn stop(&self, key: i64) -> Result<Status> {
        let mut patience = Patience::new(self.patience.max(self.load_live(key)?.time_to_stop() * 2));
        let _lock = self.lock(&self.load_live(key)?, &mut patience).await?;
        let stopped = self.stop_locked(key, &mut patience).await;
        // `rm` does not wait for the lock.
        let record = self.load_live(key)?;
        if record.life == Life::Removing { Err(Self::not_found(&record.name)) } else { stopped }
    }

    /// The bytes that each of these has on disk, by its id. One whose backend does not answer is left out.
    #[boxed]
    pub async fn disk_usage(&self, records: &[Record]) -> BTreeMap<String, u64> {
        let mut found = BTreeMap::new();
        for record in records {
            if !found.contains_key(&record.id)
                && let Ok(backend) = self.backend(record)
            {
                let usage = tokio::time::timeout(MEASURING, backend.disk_usage()).await;
                found.extend(usage.into_iter().flatten().flatten());
            }
        }
        found
    }

    async fn stop_locked(&self, key: i64, patience: &mut Patience) -> Result<Status> {
        let mut record = self.load_live(key)?;
        if record.life == Life::Removing || record.revision == 0 {
            return Err(Self::not_found(&record.name));
        }
        let backend = self.backend(&record)?;
        patience.retry("stop the sandbox", &self.notifier, || backend.stop()).await?;
        crate::gateway::end(self, &record).await;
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
    #[boxed]
    pub async fn status(&self) -> Result<Status> {
        Ok(self.named(look(self.home(), &self.home().load_live(self.key())?).await?))
    }

    fn named(&self, mut status: Status) -> Status {
        if let Some(group) = &mut status.group {
            let own = std::mem::replace(&mut group.name, self.group_name().into());
            group.members.values_mut().for_each(|name| *name = name.replacen(&own, &group.name, 1));
        }
        Status { name: self.name().into(), ..status }
    }

    /// Gives the status as the stop left it, whatever another caller does next.
    #[boxed]
    pub async fn stop(&self) -> Result<Status> {
        let (record, members) = (self.home().load_live(self.key())?, self.members()?);
        if record.is_other_member() {
            self.amend(|record| record.is_set_aside = true).await?;
        }
        // Each before those that it depends on.
        let (order, mut own) = (record.spec.start_order()?, None);
        for service in order.into_iter().rev().filter(|_| !record.is_other_member()) {
            let Some(member) = members.iter().find(|member| member.record().service() == Some(service))
            else {
                continue;
            };
            let status = member.ending_jobs(self.home().stop(member.key())).await?;
            own = own.or((member.key() == self.key()).then_some(status));
        }
        Ok(self.named(match own {
            Some(status) => status,
            None => self.ending_jobs(self.home().stop(self.key())).await?,
        }))
    }

    /// False if another caller's removal came first.
    #[boxed]
    pub async fn remove(&self) -> Result<bool> {
        let record = self.home().load(self.key())?;
        if record.is_other_member() && record.life == Life::Live && !record.has_expired() {
            let message = format!("{} is a part of the group {}", self.name(), self.group_name());
            return Err(Error::invalid(message, "Remove the group, or stop this service."));
        }
        let members = self.members()?;
        let mut removal: BoxFuture<'_, _> = Box::pin(self.home().destroy(&record));
        for member in &members {
            removal = Box::pin(member.ending_jobs(removal));
        }
        removal.await
    }
}

#[async_trait]
impl Execute for GetStatus {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        sandbox.status().await
    }
}

#[async_trait]
impl Execute for Stop {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        sandbox.stop().await
    }
}

#[async_trait]
impl Execute for Remove {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        Ok(Removed { name: sandbox.name().into(), removed: sandbox.remove().await? })
    }
}

#[async_trait]
impl Execute for Wake {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        let mut attempt = Attempt::new(sandbox);
        match attempt.connect().await {
            Ok(connection) => Ok(done(Empty {}, false, connection.record.generation, attempt.repairs)),
            Err(error) => Err(error.after(attempt.repairs)),
        }
    }
}

#[async_trait]
impl Execute for Keep {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        for member in sandbox.members()? {
            let is_leased = member.home().load_live(member.key())?.lease_ms.is_some();

            member.amend(|record| (record.abandoned_ms, record.lease_ms) = (None, None)).await?;
            // A guest knows nothing of a lease, and one that starts later has its settings.
            if !is_leased
                && let Err(error) = member.with_repair(RepairPolicy::None).ask(Question::Keep).await
                && error.retryable()
            {
                return Err(error);
            }
        }
        sandbox.status().await
    }
}

#[async_trait]
impl Execute for Update {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        let record = sandbox.home().load_live(sandbox.key())?;
        if self.idle.flatten().is_some() && record.has_peers() {
            super::groups::check_idle(&record.spec)?;
        }
        if record.is_other_member() && !self.disallow.is_empty() {
            let message = format!("{} has the allow-list of its group", sandbox.name());
            return Err(Error::invalid(message, format!("Update {}.", sandbox.group_name())));
        }
        let members = if record.is_other_member() && !self.allow.is_empty() {
            vec![sandbox.clone()]
        } else {
            sandbox.members()?
        };
        let lists = members
            .iter()
            .map(|member| Ok(sandbox.home().load(member.key())?.spec.allow))
            .collect::<Result<Vec<_>>>()?;
        // The main one last: a repeat finishes the update of a caller that was killed.
        let without_more_hosts = Self { allow: Vec::new(), ..self.clone() };
        for member in members.iter().rev() {
            let shares_list = member.key() == sandbox.key()
                || member.record().spec.member.as_ref().is_some_and(|it| it.has_way_out);
            member.update(if shares_list { &self } else { &without_more_hosts }).await?;
        }
        for entry in self.disallow.iter().flat_map(|text| destination::entries(text).unwrap_or_default()) {
            if lists.iter().all(|list| destination::without(list, &[entry.clone()].into()) == *list) {
                sandbox.home().notifier.say(format!("{entry} was not on the list"));
            }
        }
        sandbox.status().await
    }
}

//! Making, remaking and finding sandboxes.

use std::time::Duration;

use cofferdam_api::spec::{Options, Pull, check_name, check_name_or_member};
use cofferdam_api::text::random_id;
use cofferdam_api::units::millis;
use cofferdam_api::{Code, Error, Repair, Result, State, Status};

use super::groups::drafts;
use super::status::look;
use crate::call::Sandbox;
use crate::journal::Milestone;
use crate::record::{Life, Record};
use crate::state_folder::{OWNERSHIP, StateFolder};
use crate::supervisor::Intent;
use crate::support::boxed;
use crate::support::folders::make_private;
use crate::support::lock::Lock;
use crate::support::patience::Patience;

/// How often `up` starts over because other callers stop or remove the sandbox under it.
const MAX_ROUNDS: u32 = 20;

impl StateFolder {
    /// Makes a sandbox that belongs to this process, with a name that no sandbox has.
    #[boxed]
    pub async fn create_named(&self, name: &str, spec: Options) -> Result<Sandbox> {
        check_name(name)?;
        let (spec, id) = (self.resolve(spec).await?, random_id());
        self.sweep_if_due().await;
        let (builds, folder) = (self.hold_builds(&spec).await?, self.folder(&id));
        let mut records = self.plan_all(drafts(name, id, spec.clone())).await?;
        records.iter_mut().for_each(|record| record.abandoned_ms = Some(millis(self.patience)));
        let own = || {
            make_private(&folder)
                .and_then(|()| Lock::try_take(&folder.join(OWNERSHIP)))
                .map_err(|error| Error::state(format_args!("make {}", folder.display()), error))
        };
        let ownership =
            self.journal.insert_after(&mut records, own)?.map_err(|name| Error::name_taken(&name))?;
        drop(builds);
        self.bring_up(records.swap_remove(0), &spec, ownership, &mut Vec::new()).await
    }

    /// Makes a named sandbox, or brings it back. Safe to repeat.
    ///
    /// An empty spec takes a sandbox that exists as it is; any other must be the one that it was made with.
    pub async fn up(&self, name: &str, spec: Options) -> Result<Sandbox> {
        self.up_reporting(name, spec, false, &mut Vec::new()).await
    }

    /// Every sandbox that has all of `labels`, each `KEY` or `KEY=VALUE`, by name.
    #[boxed]
    pub async fn list(&self, labels: &[&str]) -> Result<Vec<Status>> {
        self.sweep().await;
        let records = self.labelled(labels)?;
        futures_util::future::try_join_all(records.iter().map(|record| look(self, record))).await
    }

    /// Removes a sandbox and all that was made for it, whatever its state. False if there was none.
    pub async fn remove(&self, name: &str) -> Result<bool> {
        match self.find_sandbox(name)? {
            Some(sandbox) => sandbox.remove().await,
            None => Ok(false),
        }
    }

    /// As `up`, but one that is there as asked is left for its first call to repair. `up` would make its repairs
    /// unseen, and against the sandbox's policy.
    #[boxed]
    pub async fn find_or_up(&self, name: &str, spec: Options) -> Result<Sandbox> {
        let spec = self.resolve(spec).await?;
        let is_as_asked =
            |record: &Record| record.is_taken_as_it_is(&spec) || record.differences(&spec).is_empty();
        let is_usable =
            |record: &Record| record.life == Life::Live && record.is_whole() && !record.has_expired();
        match self.journal.find(name)? {
            Some(record) if is_usable(&record) && is_as_asked(&record) => {
                self.keep_secrets(&record, &spec)?;
                let spec = record.spec_for(spec);
                Ok(Sandbox::new(self, self.take_up_start_options(record, &spec).await?, None))
            }
            _ => self.up(name, spec).await,
        }
    }

    /// As `up_reporting`, with a status in which the sandbox runs, whatever other callers do meanwhile.
    #[boxed]
    pub async fn up_with_status(
        &self,
        name: &str,
        spec: Options,
        recreate: bool,
        repairs: &mut Vec<Repair>,
    ) -> Result<Status> {
        let if_running = |sandbox: Sandbox| async move {
            match sandbox.status().await {
                Err(error) if error.code() == Code::SandboxNotFound => Ok(None),
                status => Ok(Some(status?)
                    .filter(|status| matches!(status.state, State::Running | State::Unreachable))),
            }
        };
        self.up_until(name, spec, recreate, repairs, if_running).await
    }

    #[boxed]
    pub async fn up_reporting(
        &self,
        name: &str,
        spec: Options,
        recreate: bool,
        repairs: &mut Vec<Repair>,
    ) -> Result<Sandbox> {
        self.up_until(name, spec, recreate, repairs, |sandbox| std::future::ready(Ok(Some(sandbox)))).await
    }

    /// Starts over until `accept` takes the sandbox.
    async fn up_until<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        name: &str,
        mut spec: Options,
        mut recreate: bool,
        repairs: &mut Vec<Repair>,
        accept: impl Fn(Sandbox) -> F,
    ) -> Result<T> {
        check_name_or_member(name)?;
        spec = self.resolve(spec).await?;
        self.sweep_if_due().await;
        let (mut round, mut last_boot, mut patience) = (0, None, Patience::new(self.patience));
        while round < MAX_ROUNDS {
            round += 1;
            let mut was_there = false;
            let sandbox = match self.up_once(name, spec.clone(), recreate, repairs, &mut was_there).await {
                // That `rm` counts as having come first. One that ends this call's own set-up does not.
                Err(error) if error.code() == Code::SandboxNotFound && was_there && round < MAX_ROUNDS => {
                    continue;
                }
                result => result?,
            };
            let record = sandbox.record();
            (spec, recreate) = (record.spec.clone(), false);
            if let Some(accepted) = accept(sandbox).await? {
                return Ok(accepted);
            }
            if last_boot.replace(record.boot) != Some(record.boot) {
                patience = Patience::new(self.patience.max(record.time_to_stop() * 2));
            } else if !patience.left().is_zero() {
                // The same guest still answers, as that of a deleted pod does for a while. Waiting for its end is no round.
                round -= 1;
                patience.back_off().await;
            }
        }
        Err(Error::new(Code::SandboxStopped, format!("{name} stops as soon as it has started"))
            .with_hint("Raise --idle or --ttl, or end what keeps stopping it."))
    }

    #[boxed]
    async fn up_once(
        &self,
        name: &str,
        spec: Options,
        recreate: bool,
        repairs: &mut Vec<Repair>,
        was_there: &mut bool,
    ) -> Result<Sandbox> {
        let builds = self.hold_builds(&spec).await?;
        let record = loop {
            match self.journal.find(name)?.filter(|record| record.life != Life::Removed) {
                Some(record) if record.is_due_for_removal() => drop(self.remove_unwanted(&record).await?),
                Some(record) => break record,
                None => {
                    let drafts = drafts(name, random_id(), spec.clone());
                    let mut records = self.recall(&drafts[0]).await?;
                    let is_new = records.is_empty();
                    if is_new {
                        check_name(name)?;
                        records = self.plan_all(drafts).await?;
                    }
                    match self.journal.insert_after(&mut records, || Ok(()))? {
                        Ok(()) if is_new => {
                            drop(builds);
                            return self.bring_up(records.swap_remove(0), &spec, None, repairs).await;
                        }
                        Err(taken) if taken != name => return Err(Error::name_taken(&taken)),
                        _ => {}
                    }
                }
            }
        };
        *was_there = record.made;
        // A server gives the whole spec in place of an empty one.
        let keeps_updates = !recreate || record.is_taken_as_it_is(&spec) || spec == record.spec;
        let spec = record.spec_for(spec);
        let differences = record.differences(&spec);
        if !recreate && !differences.is_empty() {
            let is_of_files = differences.iter().all(|name| ["build", "compose"].contains(&name.as_str()));
            let or_files = if is_of_files { ", or the files have changed" } else { "" };
            let message = format!("{name} exists with another --{}{or_files}", differences.join(", --"));
            let error = Error::new(Code::SpecConflict, message);
            let can_update =
                differences.iter().all(|name| ["ttl", "idle", "label", "allow"].contains(&name.as_str()));
            return Err(if can_update { error.with_hint(cofferdam_api::Hint::UseUpdate) } else { error });
        }
        if !recreate {
            match self
                .bring_up(self.take_up_start_options(record.clone(), &spec).await?, &spec, None, repairs)
                .await
            {
                // The user may have made another container of the same name.
                Err(error) if error.code() == Code::SandboxGone => {}
                result => return result,
            }
        }
        let record = self.replace_spec(record, spec.clone(), keeps_updates).await?;
        drop(builds);
        self.bring_up(record, &spec, None, repairs).await
    }

    /// These are no part of what a sandbox is, so one that exists takes new ones.
    async fn take_up_start_options(&self, record: Record, spec: &Options) -> Result<Record> {
        let start_timeout = spec.start_timeout.or(record.spec.start_timeout);
        let pull = if spec.names_pull { spec.pull } else { record.spec.pull };
        if spec.names_pull && pull == Pull::Always && record.made && record.spec.image.is_some() {
            self.notifier.say(format!(
                "{} keeps the image that it was made from; --recreate pulls it anew",
                record.name
            ));
        }
        if (start_timeout, pull) == (record.spec.start_timeout, record.spec.pull) {
            return Ok(record);
        }
        // A first revision would pass for a sandbox that has been begun.
        if record.revision == 0 {
            return Ok(record);
        }
        self.amend(record.key, |record| (record.spec.start_timeout, record.spec.pull) = (start_timeout, pull))
            .await
    }

    async fn bring_up(
        &self,
        record: Record,
        given: &Options,
        ownership: Option<Lock>,
        repairs: &mut Vec<Repair>,
    ) -> Result<Sandbox> {
        let mut patience = Patience::new(self.patience.min(record.spec.start_timeout()));
        let (was_made, sandbox) = (record.made, Sandbox::new(self, record, ownership));
        let reaching = async {
            self.keep_secrets(&sandbox.record(), given)?;
            for member in sandbox.members()? {
                self.hold_origin(&member.record()).await?;
            }
            match sandbox.tends_group() {
                true => sandbox.tend_group(Intent::Up, &mut patience, repairs).await,
                false => sandbox.reach(Intent::Up, &mut patience, repairs, false).await.map(drop),
            }
        };
        let Err(error) = reaching.await else {
            if !was_made
                || !repairs.is_empty()
                || self.journal.recent_deaths(sandbox.key(), Duration::MAX)? > 0
            {
                self.journal.note_milestone(sandbox.key(), Milestone::Up)?;
            }
            return Ok(sandbox);
        };
        // If this fails too, the mark stays and a later command finishes the removal.
        let _ = self.remove_if_unmade(sandbox.key()).await;
        Err(error.after(std::mem::take(repairs)))
    }

    /// Cleans up after an `up` that was dropped.
    pub async fn abandon_start(&self, name: &str) -> Result<()> {
        match self.sandbox(name) {
            Ok(sandbox) => self.remove_if_unmade(sandbox.key()).await,
            Err(_) => Ok(()),
        }
    }

    /// A sandbox that was never ready holds nothing of the user's. One that another caller is making stays.
    async fn remove_if_unmade(&self, key: i64) -> Result<()> {
        let record = self.load_live(key)?;
        if record.is_whole() || record.is_other_member() || self.try_lock(&record)?.is_none() {
            return Ok(());
        }
        self.clone()
            .with_patience(self.patience.min(Duration::from_secs(10)))
            .destroy(&record)
            .await
            .map(drop)
    }
}

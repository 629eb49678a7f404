//! Making, remaking and finding sandboxes.

use std::time::Duration;

use cofferdam_api::spec::{BackendKind, Options, Pull, check_name};
use cofferdam_api::text::random_id;
use cofferdam_api::units::{millis, now_ms};
use cofferdam_api::{Code, Error, Repair, Result, State, Status};
use tokio::time::Instant;

use super::status::look;
use crate::call::Sandbox;
use crate::journal::Milestone;
use crate::record::{Life, Record};
use crate::state_folder::{OWNERSHIP, StateFolder};
use crate::supervisor::Intent;
use crate::support::folders::{make_private, remove_tree};
use crate::support::lock::Lock;
use crate::support::patience::Patience;

/// How often `up` starts over because other callers stop or remove the sandbox under it.
const MAX_ROUNDS: u32 = 20;

impl StateFolder {
    /// Makes a sandbox that belongs to this process, with a name that no sandbox has.
    pub async fn create_named(&self, name: &str, spec: Options) -> Result<Sandbox> {
        check_name(name)?;
        let spec = self.inherit(spec)?;
        spec.check()?;
        self.sweep().await;
        let mut record = self.plan(draft(name, spec)).await?;
        record.abandoned_ms = Some(millis(self.patience));
        let folder = self.folder(&record.id);
        let own = || {
            make_private(&folder)
                .and_then(|()| Lock::try_take(&folder.join(OWNERSHIP)))
                .map_err(|error| Error::state(format_args!("make {}", folder.display()), error))
        };
        let Some(ownership) = self.journal.insert_after(&mut record, own)? else {
            remove_tree(folder).await?;
            return Err(Error::name_taken(name));
        };
        self.bring_up(record, ownership, &mut Vec::new()).await
    }

    /// Makes a named sandbox, or brings it back. Safe to repeat.
    ///
    /// An empty spec takes a sandbox that exists as it is; any other must be the one that it was made with.
    pub async fn up(&self, name: &str, spec: Options) -> Result<Sandbox> {
        self.up_reporting(name, spec, false, &mut Vec::new()).await
    }

    /// Every sandbox that has all of `labels`, each `KEY` or `KEY=VALUE`, by name.
    pub async fn list(&self, labels: &[&str]) -> Result<Vec<Status>> {
        self.sweep().await;
        let records = self.labelled(labels)?;
        futures_util::future::try_join_all(records.iter().map(|record| look(self, record))).await
    }

    /// Removes a sandbox and all that was made for it, whatever its state. False if there was none.
    pub async fn remove(&self, name: &str) -> Result<bool> {
        match self.sandbox(name) {
            Err(error) if error.code() == Code::SandboxNotFound => Ok(false),
            sandbox => sandbox?.remove().await,
        }
    }

    /// As `up`, but one that is there as asked is left for its first call to repair. `up` would make its repairs
    /// unseen, and against the sandbox's policy.
    pub async fn find_or_up(&self, name: &str, spec: Options) -> Result<Sandbox> {
        let spec = self.inherit(spec)?;
        let is_as_asked =
            |record: &Record| record.is_taken_as_it_is(&spec) || record.differences(&spec).is_empty();
        let is_usable = |record: &Record| record.life == Life::Live && record.made && !record.has_expired();
        match self.journal.find(name)? {
            Some(record) if is_usable(&record) && is_as_asked(&record) => {
                let spec = record.spec_for(spec);
                Ok(Sandbox::new(self, self.take_up_start_options(record, &spec).await?, None))
            }
            _ => self.up(name, spec).await,
        }
    }

    /// As `up_reporting`, with a status in which the sandbox runs, whatever other callers do meanwhile.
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
        check_name(name)?;
        spec = self.inherit(spec)?;
        spec.check()?;
        self.sweep().await;
        for round in 1..=MAX_ROUNDS {
            let mut was_there = false;
            let sandbox = match self.up_once(name, spec.clone(), recreate, repairs, &mut was_there).await {
                // That `rm` counts as having come first. One that ends this call's own set-up does not.
                Err(error) if error.code() == Code::SandboxNotFound && was_there && round < MAX_ROUNDS => {
                    continue;
                }
                result => result?,
            };
            (spec, recreate) = (sandbox.record().spec.clone(), false);
            if let Some(accepted) = accept(sandbox).await? {
                return Ok(accepted);
            }
        }
        Err(Error::new(Code::SandboxStopped, format!("{name} stops as soon as it has started"))
            .with_hint("Raise --idle or --ttl, or end what keeps stopping it."))
    }

    async fn up_once(
        &self,
        name: &str,
        spec: Options,
        recreate: bool,
        repairs: &mut Vec<Repair>,
        was_there: &mut bool,
    ) -> Result<Sandbox> {
        let record = loop {
            match self.journal.find(name)?.filter(|record| record.life != Life::Removed) {
                Some(record) if record.is_due_for_removal() => drop(self.remove_unwanted(&record).await?),
                Some(record) => break record,
                None => {
                    let draft = draft(name, spec.clone());
                    if let Some(mut recalled) = self.recall(&draft).await? {
                        self.journal.insert(&mut recalled)?;
                        continue;
                    }
                    let mut record = self.plan(draft).await?;
                    if self.journal.insert(&mut record)? {
                        return self.bring_up(record, None, repairs).await;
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
            let error = Error::new(
                Code::SpecConflict,
                format!("{name} exists with another --{}", differences.join(", --")),
            );
            let can_update = differences.iter().all(|name| ["ttl", "idle", "label"].contains(&name.as_str()));
            return Err(if can_update { error.with_hint(cofferdam_api::Hint::UseUpdate) } else { error });
        }
        if !recreate {
            match self.bring_up(self.take_up_start_options(record.clone(), &spec).await?, None, repairs).await
            {
                // The user may have made another container of the same name.
                Err(error) if error.code() == Code::SandboxGone => {}
                result => return result,
            }
        }
        let record = self.replace_spec(record, spec, keeps_updates).await?;
        self.bring_up(record, None, repairs).await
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

    /// A sandbox that another machine made, where the backend keeps track of them.
    async fn recall(&self, draft: &Record) -> Result<Option<Record>> {
        let backend = self.backend(draft)?;
        Patience::new(self.patience).retry("answer", &self.notifier, || backend.recall()).await
    }

    /// Lets the backend check the spec and settle its defaults. Nothing is made, but for a pulled image.
    async fn plan(&self, mut record: Record) -> Result<Record> {
        Box::pin(self.plan_origin(&mut record)).await?;
        let backend = self.backend(&record)?;
        let limit = record.spec.start_timeout();
        let (mut patience, deadline) = (Patience::new(self.patience.min(limit)), Instant::now() + limit);
        let layout = loop {
            patience.retry("answer", &self.notifier, || backend.greet()).await?;
            match tokio::time::timeout_at(deadline, backend.plan()).await {
                Ok(Err(error)) if error.retryable() && !patience.left().is_zero() => {
                    patience.back_off().await
                }
                Ok(layout) => break layout?,
                Err(_) => {
                    let error = Error::new(
                        Code::ImageUnavailable,
                        format!("the image was not ready within {limit:.1?}"),
                    );
                    return Err(error.with_hint(cofferdam_api::Hint::RaiseStartTimeout));
                }
            }
        };
        backend.amend(&mut record);
        record.layout = layout;
        if record.created_ms == 0 {
            record.created_ms = now_ms();
        }
        Ok(record)
    }

    async fn bring_up(
        &self,
        record: Record,
        ownership: Option<Lock>,
        repairs: &mut Vec<Repair>,
    ) -> Result<Sandbox> {
        let mut patience = Patience::new(self.patience.min(record.spec.start_timeout()));
        let (was_made, sandbox) = (record.made, Sandbox::new(self, record, ownership));
        let reaching = async {
            self.hold_origin(&sandbox.record()).await?;
            sandbox.reach(Intent::Up, &mut patience, repairs, false).await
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
        if record.made || self.try_lock(&record)?.is_none() {
            return Ok(());
        }
        self.clone()
            .with_patience(self.patience.min(Duration::from_secs(10)))
            .destroy(&record)
            .await
            .map(drop)
    }

    /// The new spec is checked, and its image pulled, before anything of the old sandbox is touched.
    async fn replace_spec(&self, record: Record, mut spec: Options, keeps_updates: bool) -> Result<Record> {
        // The workspace is kept, so it is still a copy of that folder, and its snapshots are still that tenant's.
        spec.copy = spec.copy.or_else(|| record.spec.copy.clone());
        spec.tenant = spec.tenant.or_else(|| record.spec.tenant.clone());
        if spec.copy != record.spec.copy || (spec.snapshot.is_some() && spec.snapshot != record.spec.snapshot)
        {
            let message = format!(
                "{} keeps its workspace when it is made anew, and cannot start from other files",
                record.name
            );
            return Err(Error::new(Code::SpecConflict, message)
                .with_hint("Remove it and make a new one, or choose another name. A snapshot can also be restored into it."));
        }
        if let Some(option) = record.spec.first_move(&spec) {
            let message = format!("the workspace of {} cannot move to another --{option}", record.name);
            return Err(Error::new(Code::SpecConflict, message)
                .with_hint("Repeat the options that say where it is; or copy the files out, remove it, and make a new one."));
        }
        let planned = self.plan(Record { spec, ..record.clone() }).await?;
        if record.spec.backend() != BackendKind::ExistingContainer
            && !(record.layout.can_recreate && planned.layout.can_recreate)
        {
            let message = format!("with --no-persist, the workspace of {} would not be kept", record.name);
            return Err(Error::new(Code::SpecConflict, message)
                .with_hint("Copy the files out, remove it, and make a new one."));
        }
        if !keeps_updates && planned.has_expired() {
            let message = format!("{} is older than this --ttl, and would be removed at once", record.name);
            return Err(Error::invalid(
                message,
                "It counts from when the sandbox was first made. Raise it, or leave it out.",
            ));
        }
        let mut patience = Patience::new(self.patience);
        let _lock = self.lock(&record, &mut patience).await?;
        let current = self.load_live(record.key)?;
        let backend = self.backend(&current)?;
        let discarding = patience.retry("remove the container", &self.notifier, || backend.discard());
        Sandbox::new(self, current.clone(), None).ending_jobs(discarding).await?;
        let stopped_because = Some("`up` made it anew".into());
        let mut record = Record {
            spec: planned.spec,
            layout: planned.layout,
            placement: planned.placement,
            root_from: planned.root_from,
            set_up: false,
            stopped_because,
            updates: current.updates.next(None),
            has_pending_update: false,
            ..current.clone()
        };
        if keeps_updates {
            record.take_updates(&current);
        }
        self.journal.save(&mut record)?;
        self.journal.erase_secrets_of(&current).map(|()| record)
    }
}

fn draft(name: &str, spec: Options) -> Record {
    Record { name: name.into(), id: random_id(), spec, ..Record::default() }
}

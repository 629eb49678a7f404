//! Making, remaking, stopping and removing sandboxes.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::error::{Code, Error, Result};
use crate::home::{Home, random_id, remove_tree};
use crate::journal::Milestone;
use crate::lock::Lock;
use crate::receipt::Repair;
use crate::record::{Life, Record};
use crate::sandbox::Sandbox;
use crate::spec::{Options, Spec, check_name};
use crate::supervisor::{Intent, Patience};
use crate::units::{millis, now_ms};

/// The lock that the owner of an unnamed sandbox holds.
pub(crate) const OWNERSHIP: &str = "owner";

impl Home {
    /// Makes a sandbox that belongs to this process.
    ///
    /// Call [`Sandbox::remove`] when done. If the handle is dropped or the process is killed instead, the
    /// sandbox stops by itself within seconds, and a later `up`, `create`, `list` or `gc` removes it.
    pub async fn create(&self, spec: Spec) -> Result<Sandbox> {
        spec.0.check()?;
        self.sweep().await;
        let mut record = self.plan(draft(&format!("run-{}", &random_id()[..10]), spec.0)).await?;
        record.abandoned_ms = Some(millis(self.patience));
        let ownership = self.try_lock(&record, OWNERSHIP)?;
        self.journal.insert(&mut record)?;
        self.bring_up(record, ownership, &mut Vec::new()).await
    }

    /// Makes a named sandbox, or brings it back. Safe to repeat.
    ///
    /// An empty spec takes a sandbox that exists as it is; any other must be the one that it was made with.
    pub async fn up(&self, name: &str, spec: Spec) -> Result<Sandbox> {
        self.up_reporting(name, spec, false, &mut Vec::new()).await
    }

    /// Like [`up`](Self::up), but a sandbox that exists is made anew from `spec`, on the same workspace.
    pub async fn recreate(&self, name: &str, spec: Spec) -> Result<Sandbox> {
        self.up_reporting(name, spec, true, &mut Vec::new()).await
    }

    /// Removes a sandbox and all that was made for it, whatever its state. False if there was none.
    pub async fn remove(&self, name: &str) -> Result<bool> {
        match self.sandbox(name) {
            Err(error) if error.code() == Code::SandboxNotFound => Ok(false),
            sandbox => sandbox?.remove().await.map(|()| true),
        }
    }

    /// As `up`, but one that is there as asked is left for its first call to repair. `up` would make its repairs
    /// unseen, and against the sandbox's policy.
    #[cfg(feature = "cli")]
    pub(crate) async fn find_or_up(&self, name: &str, spec: Spec) -> Result<Sandbox> {
        let is_as_asked =
            |record: &Record| record.is_taken_as_it_is(&spec.0) || record.differences(&spec.0).is_empty();
        let is_usable = |record: &Record| record.life == Life::Live && record.made && !record.has_expired();
        match self.journal.find(name)? {
            Some(record) if is_usable(&record) && is_as_asked(&record) => {
                Ok(Sandbox::new(self, record, None))
            }
            _ => self.up(name, spec).await,
        }
    }

    pub(crate) async fn up_reporting(
        &self,
        name: &str,
        Spec(spec): Spec,
        recreate: bool,
        repairs: &mut Vec<Repair>,
    ) -> Result<Sandbox> {
        check_name(name)?;
        spec.check()?;
        self.sweep().await;
        let record = loop {
            match self.journal.find(name)?.filter(|record| record.life != Life::Removed) {
                Some(record) if record.is_due_for_removal() => self.destroy(&record).await?,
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
        let spec = if record.is_taken_as_it_is(&spec) { record.spec.clone() } else { spec };
        let differences = record.differences(&spec);
        if !recreate && !differences.is_empty() {
            return Err(Error::new(
                Code::SpecConflict,
                format!("{name} exists with another --{}", differences.join(", --")),
            ));
        }
        if !recreate {
            match self.bring_up(record.clone(), None, repairs).await {
                // The user may have made another container of the same name.
                Err(error) if error.code() == Code::SandboxGone => {}
                result => return result,
            }
        }
        let record = self.replace_spec(record, spec).await?;
        self.bring_up(record, None, repairs).await
    }

    /// A sandbox that another machine made, where the backend keeps track of them.
    async fn recall(&self, draft: &Record) -> Result<Option<Record>> {
        let backend = self.backend(draft)?;
        Patience::new(self.patience).retry("answer", &self.notifier, || backend.recall()).await
    }

    /// Lets the backend check the spec and settle its defaults. Nothing is made, but for a pulled image.
    async fn plan(&self, mut record: Record) -> Result<Record> {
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
                    return Err(error.with_hint("Raise --start-timeout."));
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
        let Err(error) = sandbox.reach(Intent::Up, &mut patience, repairs, false).await else {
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

    /// A sandbox that was never ready holds nothing of the user's. One that another caller is making stays.
    pub(crate) async fn remove_if_unmade(&self, key: i64) -> Result<()> {
        let record = self.load_live(key)?;
        if record.made || self.try_lock(&record, "lock")?.is_none() {
            return Ok(());
        }
        self.clone().with_patience(self.patience.min(Duration::from_secs(10))).destroy(&record).await
    }

    /// The new spec is checked, and its image pulled, before anything of the old sandbox is touched.
    async fn replace_spec(&self, record: Record, spec: Options) -> Result<Record> {
        if let Some(option) = record.spec.first_move(&spec) {
            let message = format!("the workspace of {} cannot move to another --{option}", record.name);
            return Err(Error::new(Code::SpecConflict, message)
                .with_hint("Repeat the options that say where it is; or copy the files out, remove it, and make a new one."));
        }
        let planned = self.plan(Record { spec, ..record.clone() }).await?;
        if record.spec.container.is_none() && !(record.layout.can_recreate && planned.layout.can_recreate) {
            let message = format!("with --no-persist, the workspace of {} would not be kept", record.name);
            return Err(Error::new(Code::SpecConflict, message)
                .with_hint("Copy the files out, remove it, and make a new one."));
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
            set_up: false,
            stopped_because,
            ..current
        };
        self.journal.save(&mut record).map(|()| record)
    }

    pub(crate) async fn stop(&self, key: i64) -> Result<()> {
        let mut patience = Patience::new(self.patience);
        let _lock = self.lock(&self.load_live(key)?, &mut patience).await?;
        let mut record = self.load_live(key)?;
        let backend = self.backend(&record)?;
        patience.retry("stop the sandbox", &self.notifier, || backend.stop()).await?;
        backend.amend(&mut record);
        record
            .stopped_because
            .get_or_insert_with(|| "the sandbox had been stopped with `cofferdam stop`".into());
        self.journal.save(&mut record)?;
        self.journal.write_off(key, None)?;
        self.journal.note_milestone(key, Milestone::Stopped)
    }

    pub(crate) async fn destroy(&self, record: &Record) -> Result<()> {
        if record.life == Life::Removed {
            return Ok(());
        }
        self.journal.mark_removing(record)?;
        let mut patience = Patience::new(self.patience);
        let mut lock = self.try_lock(record, "lock")?;
        let was_contended = lock.is_none();
        if was_contended {
            // This ends a set-up that the holder waits for. A holder that is stuck cleans up when it wakes.
            self.destroy_place(record.key, &mut patience).await?;
            lock = timeout(Duration::from_secs(3), self.lock(record, &mut patience))
                .await
                .ok()
                .and_then(Result::ok);
        }
        self.destroy_place(record.key, &mut patience).await?;
        remove_tree(self.folder(&record.id)).await?;
        self.journal.write_off(record.key, None)?;
        if self.journal.mark_removed(record)? {
            self.journal.note_milestone(record.key, Milestone::Removed)?;
        }
        drop(lock);
        Ok(())
    }

    async fn destroy_place(&self, key: i64, patience: &mut Patience) -> Result<()> {
        let backend = self.backend(&self.load(key)?)?;
        patience.retry("remove the sandbox", &self.notifier, || backend.destroy()).await
    }
}

fn draft(name: &str, spec: Options) -> Record {
    Record { name: name.into(), id: random_id(), spec, ..Record::default() }
}

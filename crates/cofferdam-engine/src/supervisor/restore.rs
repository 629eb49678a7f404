//! Makes the files those of a snapshot: for a new sandbox, for a lost workspace, and for `restore` and `undo`.
//!
//! The intent is in the record, and each attempt compares afresh. So whoever comes next finishes it.

use std::sync::Arc;

use cofferdam_api::spec::Source;
use cofferdam_api::units::{age, now_ms};
use cofferdam_api::{Action, Code, Error, Loss, Ran, Repair, Result, SnapshotReason};
use cofferdam_protocol::snapshot::ObjectKind;
use cofferdam_protocol::{Answer, Event, Question};
use tokio::time::{Instant, timeout};

use super::decide::{Step, Symptom};
use super::{Intent, Supervisor, explain};
use crate::backend::ObservedState;
use crate::journal::Synced;
use crate::link::Link;
use crate::record::{Purpose, Restoring, RootFrom};
use crate::snapshot_store::{self, Draft, Role, Saved};
use crate::snapshots::{self, places};
use crate::state_folder::RESTORING;

impl Supervisor<'_> {
    /// A restore that a caller asked for. It is finished whatever the policy, since half of one is of no use.
    pub(super) fn asked_restore(&self) -> Option<&Restoring> {
        self.record.restoring.as_ref().filter(|it| !matches!(it.purpose, Purpose::Start | Purpose::Repair))
    }

    pub(super) fn has_restore_to_finish(&self) -> bool {
        self.intent != Intent::Look
            && (self.record.restoring.is_some() || self.home.folder(&self.record.id).join(RESTORING).exists())
    }

    /// The snapshot that the workspace would come back as, if what was found has lost it.
    pub(super) fn fallback(&self, found: Option<&ObservedState>) -> Option<Saved> {
        let (layout, store) = (&self.record.layout, self.home.store(&self.record));
        let is_lost = match found? {
            ObservedState::WorkspaceGone => true,
            ObservedState::Gone | ObservedState::Stopped(_) => !layout.can_recreate,
            _ => false,
        };
        // What is lost may be a volume, which a workspace's snapshot would not bring back.
        (is_lost
            && !self.record.has_shared_volumes()
            && self.record.made
            && layout.owns_workspace
            && store.exists())
        .then(|| store.with(|store| store.last(&self.record.id)).ok()?)?
    }

    /// Tells a repair as what it is, where a snapshot has a part in it.
    pub(super) fn involve_snapshots(
        &mut self,
        step: Step,
        found: Option<&ObservedState>,
        repair: &mut Repair,
    ) {
        if let Some(Restoring { snapshot: Some(snapshot), .. }) = self.asked_restore() {
            let cause = format!("snapshot {snapshot} was restored");
            *repair = Repair::new(Action::Restored, cause, &[Loss::Processes]);
        } else if let (Step::Recreate { .. }, Some(last)) = (step, self.fallback(found)) {
            let age = age(now_ms().saturating_sub(last.details.created_ms));
            repair.cause += &format!("; it is back as it was {age} ago, from snapshot {}", last.id);
            repair.lost.retain(|loss| *loss != Loss::Workspace);
            repair.lost.push(Loss::ChangesSinceSnapshot);
            let before_setup = self.record.setup_sees_files() && self.record.runs_setup();
            let restoring = Restoring { before_setup, ..Restoring::new(Purpose::Repair, Some(last.id)) };
            self.record.restoring = Some(restoring);
        }
    }

    /// Gives the container up, so that it is made again from the snapshot's image.
    pub(super) async fn renew_root(&mut self) -> Result<()> {
        let Some(snapshot) = self.record.restoring.as_ref().and_then(|it| it.snapshot.clone()) else {
            return Ok(());
        };
        self.patience.retry("remove the container", &self.home.notifier, || self.backend.discard()).await?;
        let (sandbox, id) = (self.record.id.clone(), snapshot.clone());
        self.home.store(&self.record).run(move |store| store.use_as(&sandbox, Role::Root, Some(&id))).await?;
        self.record.root_from =
            Some(RootFrom { snapshot, placement: serde_json::Value::Null, is_set_up: true });
        self.record.set_up = false;
        self.record.restoring.iter_mut().for_each(|restoring| restoring.needs_new_root = false);
        self.save()
    }

    /// The part that comes before set-up. False if the link broke.
    pub(super) async fn restore_before_setup(&mut self, link: &Arc<Link>) -> Result<bool> {
        if !self.record.restoring.as_ref().is_some_and(|restoring| restoring.before_setup) {
            return Ok(true);
        }
        let is_done = self.attempt_restore(link).await?;
        if is_done {
            self.record.restoring.iter_mut().for_each(|restoring| restoring.before_setup = false);
            self.save()?;
        }
        Ok(is_done)
    }

    /// False if the link broke, or the guest was replaced.
    pub(super) async fn finish_restore(&mut self, link: &Arc<Link>) -> Result<bool> {
        if self.record.restoring.as_ref().is_some_and(|it| it.after_setup)
            && !self.attempt_restore(link).await?
        {
            return Ok(false);
        }
        let Some(restoring) = self.record.restoring.clone() else { return self.end_restore().map(|()| true) };
        if restoring.purpose == Purpose::Start && !self.take_first_snapshot(link, &restoring).await? {
            return Ok(false);
        }
        let (sandbox, Restoring { snapshot, call, purpose, .. }) =
            (self.record.id.clone(), restoring.clone());
        let store = self.home.store(&self.record);
        let noting = store.run(move |store| {
            store.write(Synced(false), || {
                let step =
                    call.filter(|_| purpose == Purpose::Restore).map(|call| store.step(&sandbox, &call));
                if let Some(snapshot) = snapshot.filter(|_| purpose != Purpose::Start) {
                    store.note_restored(&sandbox, &snapshot, step.transpose()?.flatten())?;
                }
                store.use_as(&sandbox, Role::Restoring, None)?;
                store.drop_capture(&sandbox)
            })
        });
        noting.await?;
        self.end_restore()?;
        let snapshot = restoring.snapshot.unwrap_or_default();
        match restoring.purpose {
            Purpose::Restore | Purpose::Member => {
                self.tell_of_restore(format!("another caller's restore of {snapshot} was finished"))
            }
            Purpose::Rollback => {
                self.tell_of_restore("another caller's restore had failed, and was taken back".into())
            }
            Purpose::Start | Purpose::Repair => Ok(()),
        }
        .map(|()| true)
    }

    fn tell_of_restore(&mut self, cause: String) -> Result<()> {
        let is_told =
            self.intent == Intent::Restore || self.repairs.iter().any(|it| it.action == Action::Restored);
        self.report((!is_told).then(|| Repair::new(Action::Restored, cause, &[])))
    }

    fn end_restore(&mut self) -> Result<()> {
        if self.record.restoring.take().is_some() {
            // Only an image can give a fresh root file system the snapshot's files again.
            self.record.root_from.take_if(|_| self.record.spec.image.is_none());
            self.record.starting = false;
            self.save()?;
        }
        let _ = std::fs::remove_file(self.home.folder(&self.record.id).join(RESTORING));
        Ok(())
    }

    async fn take_first_snapshot(&mut self, link: &Arc<Link>, restoring: &Restoring) -> Result<bool> {
        let (client, sandbox) = (self.client(link), self.record.id.clone());
        // It has just been made exactly that.
        if let Some(origin) =
            restoring.snapshot.clone().filter(|_| restoring.after_setup && !self.record.spec.track)
        {
            let uses = move |store: &snapshot_store::Store| {
                [Role::Start, Role::Head]
                    .into_iter()
                    .try_for_each(|role| store.use_as(&sandbox, role, Some(&origin)))
            };
            return client.store().run(uses).await.map(|()| true);
        }
        let capturing = client.capture(places(&self.record, None, &[]));
        let Some(now) = self.at_length(capturing).await? else { return Ok(false) };
        let draft = Draft::new(&self.record, SnapshotReason::Start, None);
        let store = client.store();
        let keeping = store.run(move |store| {
            store.write(Synced(true), || {
                store.use_as(&sandbox, Role::Start, Some(&store.add(draft, now.top)?.id))
            })
        });
        keeping.await.map(|()| true)
    }

    /// Work that costs no patience, here or for those who wait for the lock, until the start timeout has passed.
    async fn at_length<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let began = Instant::now();
        let deadline = *self.start_deadline.get_or_insert(began + self.record.spec.start_timeout());
        if !std::mem::replace(&mut self.record.starting, true) {
            self.save()?;
        }
        let result = work.await;
        if result.is_ok() && began < deadline {
            self.patience.refund(began.elapsed());
        }
        result
    }

    async fn attempt_restore(&mut self, link: &Arc<Link>) -> Result<bool> {
        match Box::pin(self.push_snapshot(link)).await {
            Err(error) if !error.retryable() => self.give_up(error).await,
            pushed => pushed,
        }
    }

    async fn push_snapshot(&mut self, link: &Arc<Link>) -> Result<bool> {
        let Some(restoring) = self.record.restoring.clone() else { return Ok(true) };
        if self.asked_restore().is_some() && !self.ensure_no_jobs(link).await? {
            return Ok(false);
        }
        if restoring.snapshot.is_none() && self.record.spec.copy.is_none() {
            return Ok(true);
        }
        let (client, store) = (self.client(link), self.home.store(&self.record));
        let target = self.target(restoring.snapshot).await?;
        let places =
            places(&self.record, restoring.covers_root.then_some(&*self.backend), &restoring.volumes);
        let mount = self.record.spec.mount_over(&self.record.layout.workspace);
        let is_users = !self.record.layout.owns_workspace
            && !mount.is_some_and(|it| matches!(it.source, Source::Shared(_)));
        let Some(present) = self.at_length(client.capture(places.clone())).await? else { return Ok(false) };
        match restoring.purpose {
            Purpose::Start if is_users && !restoring.has_begun => {
                if store.run(move |store| store.workspace(present.top)).await?
                    != Some(ObjectKind::Folder.hash(&[]))
                {
                    let message = format!(
                        "{} has files of its own, which the snapshot or the copy would replace",
                        self.record.layout.workspace
                    );
                    return Err(Error::invalid(
                        message,
                        "Leave out the mount or --workdir, or name an empty folder.",
                    ));
                }
                self.record.restoring.iter_mut().for_each(|restoring| restoring.has_begun = true);
                self.save()?;
            }
            Purpose::Restore => {
                let call = restoring.call.unwrap_or_default();
                let draft = Draft::new(&self.record, SnapshotReason::Restore, Some(&call));
                let keep = move |store: &snapshot_store::Store| {
                    let step = store.step(&draft.sandbox, &call)?.unwrap_or_default();
                    store.keep_present(draft, step, present.top)
                };
                store.run(keep).await?;
            }
            _ => {}
        }
        self.at_length(client.push(places, present.top, &target)).await
    }

    /// With no snapshot named, it is the folder of `--copy`.
    async fn target(&mut self, snapshot: Option<String>) -> Result<Saved> {
        let (draft, store) =
            (Draft::new(&self.record, SnapshotReason::Copy, None), self.home.store(&self.record));
        let (folder, state_folder) =
            (self.record.spec.copy.clone().unwrap_or_default(), self.home.path.clone());
        let find = move |store: &snapshot_store::Store| match (
            snapshot,
            store.used_as(&draft.sandbox, Role::Copied)?,
        ) {
            (Some(snapshot), _) => store.find(&snapshot),
            (None, Some(copied)) => Ok(copied),
            (None, None) => {
                let top = snapshots::import(store, &draft.sandbox, &folder, &state_folder)?;
                store.add(draft, top)
            }
        };
        self.at_length(store.run(find)).await
    }

    /// False if the link broke, or there were some and the guest has been replaced.
    async fn ensure_no_jobs(&mut self, link: &Arc<Link>) -> Result<bool> {
        match timeout(self.patience.left(), link.ask(Question::Living).next()).await {
            Ok(Some((Event::Answer(Answer::Living(jobs)), _))) if jobs.is_empty() => return Ok(true),
            Ok(Some(_)) => {}
            Ok(None) | Err(_) => return Ok(false),
        }
        self.act(Step::RestartGuest, Symptom::NoWay, None).await?;
        // Until then, the old guest would pass for the new one.
        let closed = timeout(self.patience.left(), link.closed()).await;
        closed.map(|()| false).map_err(|_| explain::failure(Code::Unresponsive, None, &self.record))
    }

    /// A restore that cannot succeed must not keep every later call out. It is taken back, or else left as it stands.
    async fn give_up(&mut self, error: Error) -> Result<bool> {
        let Some(restoring) = self.record.restoring.clone().filter(|it| it.purpose != Purpose::Start) else {
            return Err(error);
        };
        let Restoring { call, purpose, covers_root, volumes, .. } = restoring;
        let (sandbox, failure) = (self.record.id.clone(), error.clone());
        let store = self.home.store(&self.record);
        let noting = store.run(move |store| {
            let step = call.map(|call| store.step(&sandbox, &call)).transpose()?.flatten();
            let Some(mut step) = step else { return Ok(None) };
            step.failure = Some(match (step.failure, &step.before) {
                (Some(first), Some(before)) => first
                    .with_effect(Ran::Maybe)
                    .at(format_args!("the files are partly restored, and were as in {before}")),
                _ => failure.at("nothing was restored"),
            });
            store.save_step(&step)?;
            let back = step.before.filter(|_| purpose == Purpose::Restore);
            store.use_as(&sandbox, Role::Restoring, back.as_deref())?;
            Ok(Some((step.call, back)))
        });
        match noting.await {
            Ok(Some((call, Some(before)))) => {
                let needs_new_root = covers_root && self.record.spec.image.is_some();
                let back = Restoring::new(Purpose::Rollback, Some(before));
                self.record.restoring =
                    Some(Restoring { call: Some(call), covers_root, needs_new_root, volumes, ..back });
                self.save().map(|()| false)
            }
            Ok(Some(_)) => {
                self.end_restore()?;
                self.tell_of_restore(format!("another caller's restore failed: {}", error.message()))
                    .map(|()| true)
            }
            _ => self
                .end_restore()
                .and(Err(error.at("the workspace could not be restored, and may lack files"))),
        }
    }
}

//! `restore` and `undo`. These note what is wanted, and the supervisor carries it out.

use async_trait::async_trait;
use cofferdam_api::text::clip;
use cofferdam_api::{Code, Cover, Error, Hint, Ran, Restore, Restored, Result, SnapshotReason, Undo};

use futures_util::future::BoxFuture;

use super::journalled::{Begun, Finished, Turn};
use crate::call::Sandbox;
use crate::journal::Synced;
use crate::operations::execute::{Call, Execute};
use crate::record::{Purpose, Record, Restoring};
use crate::snapshot_store::{Role, Saved, Step, Undoing};
use crate::state_folder::{RESTORING, StateFolder};
use crate::supervisor::Intent;
use crate::support::patience::Patience;

enum Wanted {
    Snapshot(String),
    Before(Option<String>),
}

#[async_trait]
impl Execute for Restore {
    async fn execute(self, call: Call<'_>) -> Result<Self::Output> {
        Box::pin(run(call, format!("restore {}", clip(&self.snapshot, 300)), Wanted::Snapshot(self.snapshot)))
            .await
    }
}

#[async_trait]
impl Execute for Undo {
    async fn execute(self, call: Call<'_>) -> Result<Self::Output> {
        let command = self.call.as_ref().map_or("undo".into(), |call| format!("undo {}", clip(call, 300)));
        Box::pin(run(call, command, Wanted::Before(self.call))).await
    }
}

async fn run(
    Call { sandbox, options, .. }: Call<'_>,
    command: String,
    wanted: Wanted,
) -> Result<cofferdam_api::Done<Restored>> {
    let mut call = match sandbox.begin_snapshot_call(options, command).await? {
        Begun::Earlier(result) => return Ok(result),
        Begun::Now(call) => call,
    };
    let id = call.id();
    let result = call.turn.restore(&id, wanted).await;
    call.conclude(result)
}

impl Turn<'_> {
    fn step(&self, call: &str) -> Result<Option<Step>> {
        Ok(self.store.with(|store| store.step(&self.record.id, call))?)
    }

    async fn restore(&mut self, id: &str, wanted: Wanted) -> Result<Finished<Restored>> {
        let sandbox = self.sandbox;
        // A name that is wrong wakes nothing.
        if let (Wanted::Snapshot(name), None) = (&wanted, self.step(id)?) {
            self.store.with(|store| store.find(name))?;
        }
        // This finishes a restore that is under way, such as that of an earlier caller with this id.
        let connected =
            sandbox.connect(&mut Patience::new(sandbox.patience()), &mut self.repairs, false).await;
        let ran = if self.step(id)?.is_some() { Ran::Maybe } else { Ran::No };
        self.record = connected.map_err(|error| error.with_effect(ran))?.record;
        let was_done = self.step(id)?.is_some_and(|step| step.tracked.is_some());
        if !was_done {
            let (target, step) = self.choose(id, wanted).await?;
            self.carry_out(target, step).await?;
        }
        let step = self.step(id)?.unwrap_or_default();
        let (Some(tracked), Some(snapshot), Some(previous)) = (step.tracked, step.target, step.before) else {
            let lost = || {
                Error::new(Code::SnapshotDamaged, "the store has no note of the restore")
                    .with_effect(Ran::Maybe)
            };
            return Err(step.failure.unwrap_or_else(lost));
        };
        let undone = step.undoing.map(|undoing| undoing.call);
        let called =
            undone.as_ref().and_then(|call| sandbox.home().journal.call(sandbox.key(), call).ok()?);
        let undone_command = called.map(|call| clip(&call.called.command, 1_000));
        let value = Restored {
            id: id.into(),
            snapshot,
            previous,
            covers: Cover::list(step.covers_root),
            undone,
            undone_command,
        };
        Ok(Finished { account: value.to_string(), value, tracked, was_done })
    }

    async fn choose(&mut self, id: &str, wanted: Wanted) -> Result<(Saved, Step)> {
        let (name, with_root, undoing) = match wanted {
            Wanted::Snapshot(name) => (name, true, None),
            Wanted::Before(call) => {
                let Step { call, before, covers_root, previous_change, .. } = self.step_to_undo(call).await?;
                (before.unwrap_or_default(), covers_root, Some(Undoing { call, previous_change }))
            }
        };
        let target = self.store.with(|store| store.find(&name))?;
        let covers_root = with_root && self.sandbox.home().can_take_root(&self.record, &target).await?;
        let say = |notice| self.sandbox.home().notifier.say(notice);
        if target.sandbox != self.record.id && self.record.spec.snapshot.as_ref() != Some(&target.id) {
            say(format!("{name} is a snapshot of another sandbox"));
        }
        if with_root && !covers_root && target.details.root.is_some() {
            say(format!("the root file system of {name} is of another image or place, and is left out"));
        }
        let step = Step {
            call: id.into(),
            target: Some(target.id.clone()),
            covers_root,
            undoing,
            ..Step::default()
        };
        Ok((target, step))
    }

    async fn step_to_undo(&mut self, call: Option<String>) -> Result<Step> {
        let (name, is_tracked) = (self.sandbox.name(), self.record.spec.track);
        // The last change may be that of a job, of a call whose caller was killed, or of the folder's owner.
        if is_tracked || !self.record.layout.owns_workspace {
            self.sandbox.catch_up(&mut self.repairs).await?;
        }
        let step = match &call {
            Some(call) => self.step(call)?,
            None => self.store.with(|store| store.last_change(&self.record.id))?,
        };
        if let Some(step @ Step { before: Some(before), .. }) = &step
            && self.store.with(|store| store.is_before_outside_changes(&self.record.id, step))?
        {
            let message = format!(
                "nothing was undone: going back to {before} would also take back changes that were made between calls"
            );
            return Err(Error::new(Code::ApplyConflict, message).with_hint(Hint::RestoreAnyway));
        }
        step.filter(|step| step.before.is_some()).ok_or_else(|| {
            let error = |message: String| Error::new(Code::SnapshotNotFound, message);
            match call {
                _ if !is_tracked => error(format!("{name} does not track its calls")).with_hint(Hint::TrackFirst),
                Some(call) => error(format!("{name} has no snapshot from before a call {:?}", clip(&call, 100)))
                    .with_hint("Give the id of a call that could change files. The last 100 states of the workspace are kept."),
                None => error(format!("{name} has no change left to undo")),
            }
        })
    }

    async fn carry_out(&mut self, target: Saved, mut step: Step) -> Result<()> {
        let (sandbox, id) = (self.sandbox, self.record.id.clone());
        let own = Restoring {
            call: Some(step.call.clone()),
            ..intent(Purpose::Restore, &self.record, &target, step.covers_root)
        };
        let mut intents = vec![(sandbox.clone(), own, target.details.has_completed)];
        let members = if self.record.is_other_member() { Vec::new() } else { sandbox.members()? };
        for (service, name) in &target.details.others {
            let member = members
                .iter()
                .find(|member| member.record().service() == Some(service))
                .ok_or_else(|| {
                    let message = format!(
                        "the snapshot is of a group, and {} has no service {service}",
                        sandbox.name()
                    );
                    Error::invalid(message, "Make a new group from it with --snapshot.")
                })?;
            let (saved, record) = (self.store.with(|store| store.find(name))?, member.record());
            let covers_root = sandbox.home().can_take_root(&record, &saved).await?;
            intents.push((
                member.clone(),
                intent(Purpose::Member, &record, &saved, covers_root),
                saved.details.has_completed,
            ));
        }
        step.covers_group = intents.len() > 1 || !target.details.volumes.is_empty();
        // First, since the snapshot of the present may push this one out of the history.
        let own = id.clone();
        self.store.run(move |store| store.use_as(&own, Role::Restoring, Some(&target.id))).await?;
        // The supervisor keeps a workspace's present by itself.
        if step.covers_root || step.covers_group {
            step.before = Some(self.take(SnapshotReason::Restore, &step.call, None, true).await?.id);
        }

        self.store
            .run(move |store| store.write(Synced(step.covers_root), || store.begin_step(&id, step)))
            .await?;
        let mut restoring: BoxFuture<'_, Result<()>> = Box::pin(async {
            let mut patience = Patience::new(sandbox.patience());
            sandbox.home().note_intents(&intents, &mut patience).await?;
            let reached = match sandbox.tends_group() {
                true => sandbox.tend_group(Intent::Restore, &mut patience, &mut self.repairs).await,
                false => {
                    sandbox.reach(Intent::Restore, &mut patience, &mut self.repairs, false).await.map(drop)
                }
            };
            reached.map_err(|error| error.with_effect(Ran::Maybe))
        });
        for (member, ..) in &intents {
            restoring = Box::pin(member.ending_jobs(restoring));
        }
        restoring.await?;
        sandbox.home().tidy(&self.store, false).await;
        Ok(())
    }
}

fn intent(purpose: Purpose, record: &Record, target: &Saved, covers_root: bool) -> Restoring {
    let is_kept =
        |path: &&String| record.spec.member.as_ref().is_some_and(|member| member.keeps.contains(path));
    Restoring {
        covers_root,
        needs_new_root: covers_root && record.spec.image.is_some(),
        volumes: target.details.volumes.iter().filter(is_kept).cloned().collect(),
        ..Restoring::new(purpose, Some(target.id.clone()))
    }
}

impl StateFolder {
    /// All at once, so that the next caller finishes the restore of a whole group.
    async fn note_intents(
        &self,
        intents: &[(Sandbox, Restoring, bool)],
        patience: &mut Patience,
    ) -> Result<()> {
        let (mut locks, mut records) = (Vec::new(), Vec::new());
        for (sandbox, restoring, has_completed) in intents {
            locks.push(self.lock(&sandbox.record(), patience).await?);
            let record = self.load_live(sandbox.key())?;
            let marker = self.folder(&record.id).join(RESTORING);
            std::fs::write(&marker, "")
                .map_err(|error| Error::state(format_args!("write {}", marker.display()), error))?;
            records.push(Record {
                restoring: Some(restoring.clone()),
                starting: true,
                has_completed: *has_completed,
                ..record
            });
        }
        self.journal.save_all(&mut records)
    }
}

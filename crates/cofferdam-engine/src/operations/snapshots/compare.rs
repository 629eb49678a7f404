//! `diff` and `apply`.

use async_trait::async_trait;
use cofferdam_api::{Applied, Apply, Code, Diff, Error, Hint, Result, SnapshotReason};

use super::journalled::{Begun, Finished, Turn};
use crate::job::results::done;
use crate::operations::execute::{Call, Execute};
use crate::snapshot_store::{Role, Store};
use crate::snapshots::apply::{Target, apply};
use crate::snapshots::patch;
use crate::snapshots::selection::Selection;

#[async_trait]
impl Execute for Diff {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        let mut turn = sandbox.take_turn().await?;
        match Box::pin(turn.diff(self)).await {
            Ok(difference) => Ok(done(difference, false, sandbox.record().generation, turn.repairs)),
            Err(error) => Err(error.after(turn.repairs)),
        }
    }
}

#[async_trait]
impl Execute for Apply {
    async fn execute(self, Call { sandbox, options, .. }: Call<'_>) -> Result<Self::Output> {
        let mut words: Vec<&str> = self.exclude.iter().flat_map(|pattern| ["--exclude", pattern]).collect();
        words.extend(self.gitignore.then_some("--gitignore"));
        let command = shlex::try_join(["apply"].into_iter().chain(words)).unwrap_or_default();
        let mut call = match sandbox
            .begin_snapshot_call(options, cofferdam_api::text::clip(&command, 64 << 10))
            .await?
        {
            Begun::Earlier(result) => return Ok(result),
            Begun::Now(call) => call,
        };
        let result = Box::pin(call.turn.apply(self)).await;
        call.conclude(result)
    }
}

impl Turn<'_> {
    async fn diff(&mut self, request: Diff) -> Result<cofferdam_api::Difference> {
        let sandbox = self.record.id.clone();
        let none = || {
            Error::new(
                Code::SnapshotNotFound,
                format!("{} has no snapshot to compare with", self.sandbox.name()),
            )
        };
        let (from, to) = self.store.with(|store| {
            let from = match &request.from {
                Some(name) => store.find(name)?,
                None => store.first(&sandbox)?.ok_or_else(|| none().with_hint(Hint::TakeSnapshotFirst))?,
            };
            Ok((from, request.to.as_deref().map(|name| store.find(name)).transpose()?))
        })?;
        let now = match &to {
            Some(to) => to.top,
            None => self.sandbox.capture_workspace(&mut self.repairs, false).await?.top,
        };
        let compare = move |store: &Store| {
            let described = store.read(|| {
                // Either may have been deleted meanwhile, which is no damage.
                to.iter().chain([&from]).try_for_each(|saved| store.find(&saved.id).map(drop))?;
                let differences =
                    Selection::new(store, &request.exclude, request.gitignore)?.between(from.top, now)?;
                patch::describe(store, &differences, request.detail)
            });
            store.drop_capture(&sandbox).and(described)
        };
        self.store.run(compare).await
    }

    async fn apply(&mut self, request: Apply) -> Result<Finished<Applied>> {
        let folder = self.record.spec.copy.clone().ok_or_else(|| {
            let message = format!(
                "{} was not made with --copy, so there is no folder to apply it to",
                self.sandbox.name()
            );
            Error::invalid(message, "Give its diff to `git apply`. Or restore a snapshot of it into the sandbox that has the copy, and apply that.")
        })?;
        let now = self.sandbox.capture_workspace(&mut self.repairs, false).await?;
        let (sandbox, state_folder, shown) =
            (self.record.id.clone(), self.sandbox.home().path.clone(), folder.display().to_string());
        let draft = self.sandbox.home().draft(&self.record, SnapshotReason::Apply, None)?;
        let applying = self.store.run(move |store| {
            // Else a lost workspace would come back without these changes, and the next apply would take them back.
            let kept = store.add(draft, now.top)?;
            store.use_as(&sandbox, Role::Applied, Some(&kept.id))?;
            let applied = apply(
                store,
                &Target { sandbox: &sandbox, folder: &folder, state_folder: &state_folder },
                now.top,
                &request,
            );
            let _ = store.drop_capture(&sandbox);
            applied
        });
        let changes = applying.await?;
        let account = format!("paths changed in {shown}: {}", changes.len());
        Ok(Finished {
            value: Applied { folder: shown, changes },
            tracked: Default::default(),
            account,
            was_done: false,
        })
    }
}

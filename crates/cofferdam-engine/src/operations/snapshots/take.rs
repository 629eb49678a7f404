//! Taking a snapshot, and listing a sandbox's.

use async_trait::async_trait;
use cofferdam_api::spec::check_snapshot_label;
use cofferdam_api::{Hint, ListSnapshots, Result, Snapshot, SnapshotReason, TakeSnapshot};

use futures_util::future::BoxFuture;

use super::journalled::{Begun, Finished, Turn};
use crate::call::Sandbox;
use crate::job::GuestClient;
use crate::journal::Synced;
use crate::operations::execute::{Call, Execute};
use crate::snapshot_store::{Draft, Saved, SavedRoot};
use crate::snapshots::places;

#[async_trait]
impl Execute for TakeSnapshot {
    async fn execute(self, Call { sandbox, options, .. }: Call<'_>) -> Result<Self::Output> {
        self.label.as_deref().map(check_snapshot_label).transpose()?;
        let words = [
            self.label.as_ref().map(|label| format!(" as {label}")),
            self.workspace_only.then(|| " of the workspace".into()),
        ];
        let command = format!("snapshot{}", words.into_iter().flatten().collect::<String>());
        let mut call = match sandbox.begin_snapshot_call(options, command).await? {
            Begun::Earlier(result) => return Ok(result),
            Begun::Now(call) => call,
        };
        let id = call.id();
        let taking = async {
            let turn = &mut call.turn;
            let earlier = turn.store.with(|store| store.asked_by(&turn.record.id, &id))?;
            let reason = if self.for_fork { SnapshotReason::Fork } else { SnapshotReason::Asked };
            let saved = match earlier.clone() {
                Some(saved) => saved,
                None => Box::pin(turn.take(reason, &id, self.label, !self.workspace_only)).await?,
            };
            let value = describe(sandbox, &turn.record.id, &saved);
            let account = format!("{}: {}", value.id, value.coverage());
            Ok(Finished { value, tracked: Default::default(), account, was_done: earlier.is_some() })
        };
        let result = taking.await;
        call.conclude(result)
    }
}

#[async_trait]
impl Execute for ListSnapshots {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        let record = sandbox.record_with_tenant().await?;
        let (store, id) = (sandbox.home().store(&record), record.id.clone());
        let saved =
            if store.exists() { store.run(move |store| store.list(Some(&id))).await? } else { Vec::new() };
        Ok(saved.iter().map(|saved| describe(sandbox, &record.id, saved)).collect())
    }
}

/// A tenant knows its sandboxes by other names than the journal's.
fn describe(sandbox: &Sandbox, id: &str, saved: &Saved) -> Snapshot {
    let snapshot = saved.describe();
    let name = if saved.sandbox == id {
        Some(sandbox.name().into())
    } else {
        snapshot.sandbox.clone().filter(|_| sandbox.tenant().is_none())
    };
    Snapshot { sandbox: name, ..snapshot }
}

impl Turn<'_> {
    pub async fn take(
        &mut self,
        reason: SnapshotReason,
        call: &str,
        label: Option<String>,
        with_root: bool,
    ) -> Result<Saved> {
        let labelled = label.as_deref().and_then(|label| self.store.with(|store| store.find(label)).ok());
        let is_main = !self.record.is_other_member();
        let others = if is_main { self.sandbox.members()?.split_off(1) } else { Vec::new() };
        let mut turns = Vec::new();
        for other in &others {
            turns.push(other.take_turn().await?);
        }
        let others = &others;
        let attempt = |client: GuestClient| {
            let label = label.clone();
            async move {
                let draft = Draft { label, ..client.home.draft(&client.record, reason, Some(call))? };
                take_on(client, draft, with_root, others).await
            }
        };
        let taken = self.sandbox.on_some_link(&mut self.repairs, false, attempt).await;
        let (sandbox, has_failed) = (self.record.id.clone(), taken.is_err());
        let clear = move |store: &crate::snapshot_store::Store| {
            store.drop_unfinished_images(&sandbox)?;
            if has_failed { store.drop_capture(&sandbox) } else { Ok(()) }
        };
        let _ = self.store.run(clear).await;
        if let (Some(old), Ok(Saved { label: Some(label), .. })) = (labelled, &taken)
            && old.sandbox != self.record.id
        {
            let notice =
                format!("the label {label} has moved here from {}, a snapshot of another sandbox", old.id);
            self.sandbox.home().notifier.say(notice);
        }
        self.sandbox.home().tidy(&self.store, false).await;
        taken
    }
}

/// The snapshots of a group's other members. Each is taken while those before it are frozen, so all are of one moment.
fn take_others<'a>(
    others: &'a [Sandbox],
    call: Option<String>,
    is_full: bool,
) -> BoxFuture<'a, Result<Vec<(String, String)>>> {
    Box::pin(async move {
        let Some((next, rest)) = others.split_first() else { return Ok(Vec::new()) };
        let call = call.as_deref();
        let attempt = |client: GuestClient| async move {
            let draft = client.home.draft(&client.record, SnapshotReason::Asked, call)?;
            take_on(client, draft, is_full, rest).await
        };
        let Saved { id, details, .. } = next.on_some_link(&mut Vec::new(), false, attempt).await?;
        Ok([vec![(next.record().service().unwrap_or_default().into(), id)], details.others].concat())
    })
}

async fn take_on(
    client: GuestClient,
    mut draft: Draft,
    is_full: bool,
    others: &[Sandbox],
) -> Result<Option<Saved>> {
    let (record, store) = (client.record.clone(), client.store());
    let backend = client.home.backend(&record)?;
    let with_root = is_full && backend.can_save_root();
    draft.details.volumes =
        record.spec.member.iter().filter(|_| is_full).flat_map(|member| member.keeps.clone()).collect();
    draft.details.has_completed = client.home.load(record.key)?.has_completed;
    let places = places(&record, with_root.then_some(&*backend), &draft.details.volumes);
    let taking_others = take_others(others, draft.details.call.clone(), is_full);
    draft.details.root = with_root
        .then(|| SavedRoot { image: record.spec.image.clone(), placement: record.placement.clone() });
    let captured = if with_root && record.spec.image.is_some() {
        let (id, limit, record) = (draft.id.clone(), record.spec.start_timeout(), record.clone());
        store.run(move |store| store.check_room(0).and_then(|()| store.expect_image(&id, &record))).await?;
        let saving = async {
            let saved = tokio::time::timeout(limit, backend.save_root(&draft.id)).await;
            let message = || format!("the engine did not save the root file system within {limit:.0?}");
            saved.map_err(|_| {
                cofferdam_api::Error::new(cofferdam_api::Code::LimitExceeded, message())
                    .with_hint(Hint::RaiseStartTimeout)
            })?
        };
        client.capture_with(places, async { tokio::try_join!(saving, taking_others) }).await?
    } else if !others.is_empty() {
        client.capture_with(places, async { Ok((0, taking_others.await?)) }).await?
    } else {
        client.capture(places).await?.map(|captured| (captured, Default::default()))
    };
    let Some((captured, (image_bytes, others))) = captured else { return Ok(None) };
    // Only the main one's stands for the group. The others hand the list on.
    if !record.is_other_member() {
        draft.details.others.clone_from(&others);
    }
    let keeping = store.run(move |store| {
        store.write(Synced(true), || {
            store.count_image(&draft.id, image_bytes)?;
            store.check_room(0)?;
            let saved = store.add(draft, captured.top)?;
            store.drop_capture(&saved.sandbox).map(|()| Some(saved))
        })
    });
    let mut saved = keeping.await?;
    saved.iter_mut().for_each(|saved| saved.details.others.clone_from(&others));
    Ok(saved)
}

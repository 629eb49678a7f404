//! Removing what nobody wants any more. With no daemon, later commands do it.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cofferdam_api::Result;
use cofferdam_api::units::{millis, now_ms};
use serde::Serialize;

use crate::record::Record;
use crate::state_folder::{LOCK, OWNERSHIP, StateFolder};
use crate::support::boxed;
use crate::support::folders::remove_tree;
use crate::support::lock::Lock;
use crate::support::patience::Patience;

/// What a command spends on other sandboxes' remains. `gc` has the whole patience.
const IN_PASSING: Duration = Duration::from_secs(3);

/// The records that making one sandbox may have to read, on average.
const SWEPT_FOR_EACH: usize = 32;

const RETENTION: Duration = Duration::from_secs(30 * 86_400);

/// What `gc` removed.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Collected {
    /// Sandboxes that had expired, lost their owner, or were half removed.
    pub sandboxes: Vec<String>,
    /// Containers, pods, networks, volumes, folders, snapshots and images of this state folder that no sandbox had.
    pub leftovers: Vec<String>,
    /// How many entries of transcripts were deleted or lost their output.
    pub pruned_entries: u64,
    /// What could not be looked at or removed, and why.
    pub skipped: Vec<String>,
}

/// As a process leaves it that is killed before its sandbox is in the journal.
fn has_only_locks(folder: &std::path::Path) -> bool {
    let is_lock = |entry: std::fs::DirEntry| entry.file_name() == OWNERSHIP || entry.file_name() == LOCK;
    folder.read_dir().is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_lock)))
}

impl StateFolder {
    /// Removes expired and abandoned sandboxes, and whatever else carries this state folder's label and
    /// belongs to no sandbox. Prunes transcripts after 30 days.
    pub async fn gc(&self) -> Result<Collected> {
        self.gc_keeping(RETENTION).await
    }

    /// [`gc`](Self::gc), with another retention. After it, a removed sandbox's transcript is deleted, and a
    /// living one's loses the output of calls that had no key.
    #[boxed]
    pub async fn gc_keeping(&self, retention: Duration) -> Result<Collected> {
        let mut collected = Collected::default();
        for record in self.unwanted()? {
            match self.remove_unwanted(&record).await {
                Ok(is_gone) => collected.sandboxes.extend(is_gone.then_some(record.name)),
                Err(error) => collected.skipped.push(format!("{}: {error}", record.name)),
            }
        }
        for store in self.stores.all() {
            match self.clear_store(&store).await {
                Ok(cleared) => collected.leftovers.extend(cleared),
                Err(error) => collected.skipped.push(error.to_string()),
            }
        }
        for record in self.journal.one_for_each_endpoint()? {
            let clearing = self.clear_backend(&record, &mut collected);
            if let Err(error) = Patience::new(self.patience).within("answer", clearing).await {
                collected.skipped.push(error.to_string());
            }
        }
        let builds =
            crate::backend::clear_builds(&self.path, &self.label, self.patience, self.images_in_use()).await;
        for cleared in builds.unwrap_or_else(|error| vec![Err(error)]) {
            match cleared {
                Ok(image) => collected.leftovers.push(image),
                Err(error) => collected.skipped.push(error.to_string()),
            }
        }
        collected.leftovers.extend(self.clear_uploads().await?);
        self.clear_folders(&mut collected).await?;
        let before = now_ms().saturating_sub(millis(retention));
        collected.pruned_entries = crate::support::offload::blocking(|| self.journal.prune(before))? as u64;
        if let Err(error) = self.journal.shrink() {
            collected.skipped.push(error.to_string());
        }
        Ok(collected)
    }

    /// A sweep reads every record, so a process that makes many sandboxes shares one among several.
    pub(super) async fn sweep_if_due(&self) {
        if self.until_sweep.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
            self.sweep().await;
        }
    }

    /// What commands that make or list sandboxes do first.
    #[boxed]
    pub async fn sweep(&self) {
        let hasty = self.clone().with_patience(IN_PASSING).with_notifier(Default::default());
        let unwanted = self.unwanted().unwrap_or_default();
        let removals = unwanted.iter().map(async |record| {
            // An engine that is down is not waited for on behalf of a sandbox that nobody wants.
            let is_free = !matches!(self.try_lock(record), Ok(None));
            if is_free && self.backend(record)?.greet().await.is_ok() {
                hasty.remove_unwanted(record).await
            } else {
                Ok(false)
            }
        });
        let _ = tokio::time::timeout(IN_PASSING, futures_util::future::join_all(removals)).await;
    }

    fn unwanted(&self) -> Result<Vec<Record>> {
        let is_abandoned = |record: &Record| {
            let ownership = self.folder(&record.id).join(OWNERSHIP);
            // A group's owner holds the main sandbox.
            record.abandoned_ms.is_some()
                && !record.is_other_member()
                && !matches!(Lock::try_take(&ownership), Ok(None))
        };
        let mut records = self.journal.in_use()?;
        self.until_sweep.store(records.len() / SWEPT_FOR_EACH, Relaxed);
        records.retain(|record| record.is_due_for_removal() || is_abandoned(record));
        Ok(records)
    }

    async fn images_in_use(&self) -> Result<HashSet<String>> {
        let mut images =
            HashSet::from_iter(self.journal.in_use()?.into_iter().filter_map(|record| record.spec.image));
        for store in self.stores.all() {
            images.extend(store.run(|store| store.named_images()).await?);
        }
        Ok(images)
    }

    fn ids_in_use(&self) -> Result<HashSet<String>> {
        Ok(self.journal.in_use()?.into_iter().map(|record| record.id).collect())
    }

    /// The journal is read after the backend, since a sandbox is written there before anything is made for it.
    async fn clear_backend(&self, record: &Record, collected: &mut Collected) -> Result<()> {
        let backend = self.backend(record)?;
        let resources = backend.resources().await?;
        let in_use = self.ids_in_use()?;
        for leftover in resources.into_iter().filter(|resource| !in_use.contains(&resource.sandbox_id)) {
            backend.remove(&leftover).await?;
            collected.leftovers.push(format!("{} {}", leftover.kind, leftover.name));
        }
        collected.leftovers.extend(self.clear_images(record).await?);
        Ok(())
    }

    async fn clear_folders(&self, collected: &mut Collected) -> Result<()> {
        let entries = self.path.join("sandboxes").read_dir().into_iter().flatten().flatten();
        let ids: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        // A folder that the journal has never heard of may be a workspace whose journal was moved away.
        for id in ids {
            let folder = self.folder(&id);
            if self.journal.was_removed(&id)? {
                remove_tree(folder).await?;
            } else if !has_only_locks(&folder)
                || self.journal.unless_known(&id, || std::fs::remove_dir_all(&folder))?.is_none()
            {
                continue;
            }
            collected.leftovers.push(format!("folder {id}"));
        }
        Ok(())
    }
}

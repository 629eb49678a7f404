//! Listing and deleting snapshots, with the images that engines hold for them.

use std::collections::HashSet;

use cofferdam_api::{RemovedSnapshot, Result, Snapshot};

use crate::record::Record;
use crate::snapshot_store::{Saved, StoreHandle};
use crate::state_folder::StateFolder;
use crate::support::patience::Patience;

impl StateFolder {
    /// The state folder's own snapshots or a tenant's, oldest first.
    pub async fn snapshots(&self, tenant: Option<&str>) -> Result<Vec<Snapshot>> {
        let store = self.stores.of(tenant);
        let saved = if store.exists() { store.run(|store| store.list(None)).await? } else { Vec::new() };
        Ok(saved.iter().map(Saved::describe).collect())
    }

    pub async fn remove_snapshot(&self, tenant: Option<&str>, name: &str) -> Result<RemovedSnapshot> {
        let (store, name) = (self.stores.of(tenant), name.to_owned());
        let removed = store.run(move |store| store.remove(&name)).await?;
        self.tidy(&store, true).await;
        Ok(removed)
    }

    /// For a sandbox that is being removed. What fails here is left for `gc`, since `rm` must not depend on it.
    pub(crate) async fn release_snapshots(&self, record: &Record) {
        let (store, id) = (self.store(record), record.id.clone());
        if !store.exists() {
            return;
        }
        match store.run(move |store| store.forget_sandbox(&id)).await {
            Ok(has_freed) => self.tidy(&store, has_freed).await,
            Err(error) => self
                .notifier
                .say(format!("the snapshots of {} are left for `cofferdam gc`: {error}", record.name)),
        }
    }

    /// Deletes the images of snapshots that have gone, and perhaps gives the store's free space back.
    pub(crate) async fn tidy(&self, store: &StoreHandle, shrinks: bool) {
        let shrunk = if shrinks { store.run(|store| store.shrink()).await } else { Ok(()) };
        if let Err(error) = self.free_images(store).await.and(shrunk) {
            self.notifier.say(format!("a part of a deleted snapshot is left for `cofferdam gc`: {error}"));
        }
    }

    async fn free_images(&self, store: &StoreHandle) -> Result<()> {
        for (snapshot, record) in store.run(|store| store.images(true)).await? {
            let backend = self.backend(&record)?;
            if Patience::new(self.patience).within("remove an image", backend.remove_root(&snapshot)).await? {
                store.run(move |store| store.forget_image(&snapshot)).await?;
            }
        }
        Ok(())
    }

    /// For `gc`: frees what is kept for sandboxes that are gone. The store is read before the journal.
    pub(crate) async fn clear_store(&self, store: &StoreHandle) -> Result<Vec<String>> {
        let mut sandboxes = store.run(|store| store.sandboxes()).await?;
        let in_use: HashSet<String> = self.journal.in_use()?.into_iter().map(|record| record.id).collect();
        sandboxes.retain(|id| !in_use.contains(id));
        let forgetting = store.run(move |store| {
            sandboxes.iter().try_for_each(|id| store.forget_sandbox(id).map(drop))?;
            store.shrink().map(|()| sandboxes)
        });
        let cleared = forgetting.await?.iter().map(|id| format!("snapshots of {id}")).collect();
        self.free_images(store).await.map(|()| cleared)
    }

    /// For `gc`: deletes the images that an engine finished after their makers had been killed.
    pub(crate) async fn clear_images(&self, record: &Record) -> Result<Vec<String>> {
        let backend = self.backend(record)?;
        let (mut strays, mut cleared) = (backend.saved_roots().await?, Vec::new());
        // Stores that have been moved away may come back.
        let stores = self.stores.all();
        strays.retain(|_| !stores.is_empty());
        for store in stores {
            let kept = store.run(|store| store.images(false)).await?;
            strays.retain(|id| kept.iter().all(|(snapshot, _)| snapshot != id));
        }
        for id in strays {
            cleared.extend(backend.remove_root(&id).await?.then(|| format!("image {id}")));
        }
        Ok(cleared)
    }
}

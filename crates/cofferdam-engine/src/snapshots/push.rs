//! Sends the guest what makes one tree into another. The guest asks for nothing, so it can read nothing else.

use cofferdam_api::Result;
use cofferdam_api::spec::Source;
use cofferdam_protocol::snapshot::{Hash, Message, Node, Place, SnapshotCall, Task};

use super::exchange::Worker;
use crate::job::GuestClient;
use crate::snapshot_store::tree::folder_of;
use crate::snapshot_store::{self, Fault, Saved, Store};

impl GuestClient {
    /// Makes the places that `present` and the snapshot both have those of the snapshot. False if the link broke.
    pub async fn push(&self, places: Vec<Place>, present: Hash, snapshot: &Saved) -> Result<bool> {
        // Another sandbox's root must not be able to put its own programs into a folder of the user's.
        let mount = self.record.spec.mount_over(&self.record.layout.workspace);
        let adopts = mount
            .map_or(!self.record.layout.owns_workspace, |it| !matches!(it.source, Source::Shared(_)))
            && snapshot.sandbox != self.record.id;
        let (syncs, target) = (self.record.abandoned_ms.is_none(), snapshot.top);
        let talk = move |store: &Store, worker: &mut Worker| {
            let sent = store.read(|| {
                for (old, new) in store.pairs(Some(present), Some(target))? {
                    if let (Some(old), Some(new)) = (folder_of(&old), new) {
                        send(store, worker, Some(old), new)?;
                    }
                }
                Ok(worker.input.say(&Message::End, &[])?)
            });
            // A worker that has stopped reading says why.
            match sent {
                Err(Fault::Error(error)) => Err(error.into()),
                sent => match worker.next()?.0 {
                    Message::Done { .. } => sent,
                    other => Err(other.unexpected().into()),
                },
            }
        };
        let call = SnapshotCall { places, task: Task::Restore { adopts, syncs } };
        Ok(self.exchange(call, self.record.spec.start_timeout(), talk).await?.is_some())
    }
}

/// `old` is the folder that is there now, if one is.
fn send(store: &Store, worker: &mut Worker, old: Option<Hash>, new: Node) -> snapshot_store::Result<()> {
    let (body, is_link) = (new.body.clone(), new.same_as.is_some());
    worker.input.send(&Message::Begin(new), &[])?;
    if body.folder().is_some() {
        send_changes(store, worker, old, body.folder())?;
    } else if !is_link {
        store.content(&body, |offset, data| Ok(worker.input.send(&Message::Data { offset }, data)?))?;
    }
    Ok(worker.input.send(&Message::End, &[])?)
}

fn send_changes(
    store: &Store,
    worker: &mut Worker,
    old: Option<Hash>,
    new: Option<Hash>,
) -> snapshot_store::Result<()> {
    let pairs = store.pairs(old, new)?;
    // Deletions come first, since the disk may be full.
    for (old, new) in &pairs {
        let Some(node) = old else { continue };
        let is_folder = node.body.folder().is_some();
        if new.is_some() && is_folder == folder_of(new).is_some() {
            continue;
        }
        // A folder that holds a mount stays, and loses the rest.
        if is_folder {
            worker.input.send(&Message::Begin(node.clone()), &[])?;
            send_changes(store, worker, node.body.folder(), None)?;
            worker.input.send(&Message::End, &[])?;
        }
        worker.input.send(&Message::Remove(node.name.clone()), &[])?;
    }
    pairs
        .into_iter()
        .try_for_each(|(old, new)| new.map_or(Ok(()), |new| send(store, worker, folder_of(&old), new)))
}

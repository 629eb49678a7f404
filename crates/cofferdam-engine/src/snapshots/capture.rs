//! Has the guest send what the store lacks of its files as they are now.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use cofferdam_api::Result;
use cofferdam_protocol::snapshot::{Hash, MAX_OBJECT, Message, Place, SnapshotCall, Task, WORKSPACE};
use tokio::sync::oneshot;

use super::exchange::Worker;
use super::intake::{Deliver, take_in};
use crate::backend::Backend;
use crate::job::GuestClient;
use crate::record::Record;
use crate::snapshot_store::{self, Store, StoreHandle};

/// A worker speaks twice a second, unless the disk holds it up.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(20);

/// A tree that the store holds for the sandbox, until its next capture or [`Store::drop_capture`].
#[derive(Clone, Copy)]
pub struct Captured {
    pub top: Hash,
    /// The guest's boot, if no job had a process that could change more.
    pub quiet_boot: Option<u64>,
}

/// The workspace, `volumes`, and with `root` those folders of the root file system that the guest has to capture.
pub fn places(record: &Record, root: Option<&dyn Backend>, volumes: &[String]) -> Vec<Place> {
    let workspace = &record.layout.workspace;
    let mut folders = root.map(Backend::root_folders).unwrap_or_default();
    folders.retain(|path| record.spec.mount_over(path).is_none() && !Path::new(path).starts_with(workspace));
    folders.extend(volumes.iter().filter(|path| *path != workspace).cloned());
    let mut places: Vec<Place> =
        folders.into_iter().map(|path| Place { name: path.replace('/', "%"), path }).collect();
    places.push(Place { name: WORKSPACE.into(), path: workspace.clone() });
    places.sort_by(|one, other| one.name.cmp(&other.name));
    places.dedup_by(|one, other| one.name == other.name);
    places
}

impl GuestClient {
    pub fn store(&self) -> StoreHandle {
        self.home.store(&self.record)
    }

    /// `None` if the link broke.
    pub async fn capture(&self, places: Vec<Place>) -> Result<Option<Captured>> {
        self.capture_then(places, false, |_| Ok(())).await
    }

    /// Does `work` just after the capture, before any job has gone on.
    pub async fn capture_with<T>(
        &self,
        places: Vec<Place>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Option<(Captured, T)>> {
        let ((frozen, is_frozen), (working, has_worked)) = (oneshot::channel(), mpsc::channel::<()>());
        let hold = move |worker: &mut Worker| {
            let _ = frozen.send(());
            while has_worked.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                worker.input.say(&Message::Working, &[])?;
            }
            Ok(worker.input.say(&Message::End, &[])?)
        };
        let work = async move {
            let _working = working;
            is_frozen.await.ok()?;
            Some(work.await)
        };
        let (captured, worked) = tokio::join!(self.capture_then(places, true, hold), work);
        Ok(captured?.zip(worked.transpose()?))
    }

    async fn capture_then(
        &self,
        places: Vec<Place>,
        holds: bool,
        then: impl FnOnce(&mut Worker) -> snapshot_store::Result<()> + Send + 'static,
    ) -> Result<Option<Captured>> {
        let (sandbox, boot) = (self.record.id.clone(), self.link.hello.boot);
        let talk = move |store: &Store, worker: &mut Worker| {
            let (top, was_alone) = receive(store, &sandbox, worker)?;
            then(worker).map(|()| Captured { top, quiet_boot: was_alone.then_some(boot) })
        };
        let is_shared = !self.record.layout.owns_workspace;
        let call = SnapshotCall { places, task: Task::Capture { holds, is_shared } };
        let captured = self.exchange(call, self.home.patience.max(SHORTEST_PATIENCE), talk).await;
        // After a mere break, what has arrived spares the next attempt its sending.
        if captured.as_ref().is_err_and(|error| !error.retryable()) {
            let sandbox = self.record.id.clone();
            let _ = self
                .store()
                .run(move |store| store.drop_capture(&sandbox).and_then(|()| store.shrink()))
                .await;
        }
        captured
    }
}

fn receive(store: &Store, sandbox: &str, worker: &mut Worker) -> snapshot_store::Result<(Hash, bool)> {
    let mut held = None;
    loop {
        match (worker.next()?.0, held) {
            (Message::Offer(top), _) => {
                let is_whole =
                    take_in(store, sandbox, top, |hashes, deliver| fetch(worker, hashes, deliver))?;
                held = is_whole.then_some(top);
                worker.input.say(&Message::Had { is_whole }, &[])?;
            }
            (Message::Done { was_alone }, Some(top)) => return Ok((top, was_alone)),
            (other, _) => return Err(other.unexpected().into()),
        }
    }
}

fn fetch(worker: &mut Worker, hashes: &[Hash], deliver: Deliver) -> snapshot_store::Result<()> {
    worker.input.say(&Message::Want, &hashes.iter().flat_map(|hash| hash.0).collect::<Vec<_>>())?;
    let (mut object, mut left) = (Vec::new(), hashes.len());
    loop {
        let whole = match worker.next()? {
            (Message::End, _) if left == 0 => return Ok(()),
            (Message::Stale, _) if left > 0 => None,
            (Message::Part { is_last }, part) if left > 0 && object.len() + part.len() <= MAX_OBJECT => {
                object.extend_from_slice(&part);
                if !is_last {
                    continue;
                }
                Some(std::mem::take(&mut object))
            }
            (other, _) => return Err(other.unexpected().into()),
        };
        left -= 1;
        deliver(whole)?;
    }
}

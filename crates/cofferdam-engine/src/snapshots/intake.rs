//! Takes a tree into the store, from the top down, and asks only for what is not there. Every hash is checked.

use std::collections::HashSet;
use std::path::Path;

use cofferdam_api::{Code, Error};
use cofferdam_protocol::snapshot::{Hash, Index, MAX_PATHS, ObjectKind, Owners, Source, WORKSPACE, scan};
use cofferdam_protocol::{Failure, Reason};

use crate::journal::Synced;
use crate::snapshot_store::{Result, Store};

/// How many objects are asked for at once.
const BATCH: usize = 2_048;
/// How many bytes are written in one transaction. None is open while a guest is waited for.
const BUFFER: usize = 8 << 20;

/// Takes each object that was asked for, in turn; `None` if its file has changed.
pub type Deliver<'a> = &'a mut dyn FnMut(Option<Vec<u8>>) -> Result<()>;

#[derive(Default)]
struct Buffer {
    objects: Vec<(ObjectKind, Hash, Vec<u8>)>,
    bytes: usize,
}

impl Buffer {
    fn write(&mut self, store: &Store, sandbox: &str) -> Result<()> {
        let Self { objects, bytes } = std::mem::take(self);
        if objects.is_empty() {
            return Ok(());
        }
        store.write(Synced(false), || {
            store.check_room(bytes as u64)?;
            objects.iter().try_for_each(|(kind, hash, data)| store.put(sandbox, *kind, *hash, data))
        })
    }
}

/// True if the tree is now whole, and the sandbox's capture.
pub fn take_in(
    store: &Store,
    sandbox: &str,
    top: Hash,
    mut fetch: impl FnMut(&[Hash], Deliver) -> Result<()>,
) -> Result<bool> {
    let (mut wanted, mut asked) = (vec![(ObjectKind::Folder, top)], HashSet::new());
    let (mut buffer, mut is_whole) = (Buffer::default(), true);
    while !wanted.is_empty() {
        let (mut batch, mut chunks) = (Vec::new(), HashSet::new());
        store.read(|| {
            while batch.len() < BATCH
                && let Some((kind, hash)) = wanted.pop()
            {
                let known = if kind == ObjectKind::Chunk { &mut chunks } else { &mut asked };
                if !store.has(hash)? && known.insert(hash) {
                    batch.push((kind, hash));
                }
            }
            Ok(())
        })?;
        if batch.is_empty() {
            continue;
        }
        let (hashes, mut batch) = (Vec::from_iter(batch.iter().map(|(_, hash)| *hash)), batch.into_iter());
        fetch(&hashes, &mut |object| {
            let (Some((kind, hash)), Some(object)) = (batch.next(), object) else {
                is_whole = false;
                return Ok(());
            };
            if kind.hash(&object) != hash {
                return Err(
                    Failure::new(Reason::Corrupt, "a part of a snapshot is not what its hash says").into()
                );
            }
            wanted.extend(kind.references(&object)?.into_iter().rev());
            if (wanted.len() + asked.len()) as u64 > 2 * MAX_PATHS {
                return Err(Error::new(
                    Code::LimitExceeded,
                    "the files are too many or too large for a snapshot",
                )
                .into());
            }
            buffer.bytes += object.len();
            buffer.objects.push((kind, hash, object));
            if buffer.bytes > BUFFER { buffer.write(store, sandbox) } else { Ok(()) }
        })?;
        // Later batches find here what they have in common with this one. A few small objects can wait for the end.
        if !chunks.is_empty() {
            buffer.write(store, sandbox)?;
        }
    }
    buffer.write(store, sandbox)?;
    Ok(is_whole && store.hold_capture(sandbox, top)?)
}

/// Makes a folder of this machine the sandbox's capture, as a workspace. The state folder is left out of it.
pub fn import(store: &Store, sandbox: &str, folder: &Path, state_folder: &Path) -> Result<Hash> {
    let path = folder.canonicalize().map_err(|error| Failure::file("read", folder, error))?;
    if path.starts_with(state_folder) {
        let message = format!("--copy: {} is in Cofferdam's state folder", folder.display());
        return Err(Error::invalid(message, "Choose another folder, or move COFFERDAM_HOME.").into());
    }
    let left_out = state_folder.strip_prefix(&path).into_iter().map(Into::into).collect();
    let (name, index) = (WORKSPACE.into(), Index::default());
    let mut sources = [Source { name, path, owners: Owners::Dropped, left_out, opens_up: false, index }];
    let mut stale = None;
    for _ in 0..5 {
        let tree = scan(&mut sources, &mut || Ok(()))?;
        let mut supply = tree.supply(&sources);
        let fetch = |hashes: &[Hash], deliver: Deliver| {
            hashes.iter().try_for_each(|hash| deliver(supply.object(*hash, &mut || Ok(()))?))
        };
        if take_in(store, sandbox, tree.top, fetch)? {
            return Ok(tree.top);
        }
        stale = supply.stale;
    }
    let message =
        format!("{} keeps changing, so it cannot be copied", stale.unwrap_or(folder.into()).display());
    Err(Error::new(Code::IoError, message)
        .with_hint("Stop what writes it for a moment, and try again.")
        .into())
}

//! Objects by their hashes, and how many others refer to each.

use cofferdam_api::{Code, Error};
use cofferdam_protocol::snapshot::{Body, Hash, MAX_PATHS, Node, ObjectKind, extents, nodes};
use cofferdam_protocol::transfer::MAX_DEPTH;
use rusqlite::params;

use super::{Result, Store, Synced};

/// The top folder, a place, the folders in that, and a large file's extents.
const MAX_LEVELS: i64 = MAX_DEPTH as i64 + 3;

/// Of an object and all that it refers to.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    depth: i64,
    pub paths: i64,
    pub bytes: i64,
}

struct Stored {
    id: i64,
    is_whole: bool,
    is_counted: bool,
    totals: Totals,
}

fn too_large() -> Error {
    let message = format!("the tree has over {MAX_PATHS} paths, or is over {MAX_DEPTH} folders deep");
    Error::new(Code::LimitExceeded, message)
        .with_hint("Delete a part of it, or move that out of the workspace.")
}

impl Store {
    fn stored(&self, hash: Hash) -> Result<Option<Stored>> {
        let query = "SELECT id, is_whole, depth, paths, bytes FROM objects WHERE hash = ?";
        let found = self.select(query, [hash.0], |row| {
            let depth: Option<i64> = row.get(2)?;
            let totals = Totals { depth: depth.unwrap_or(0), paths: row.get(3)?, bytes: row.get(4)? };
            Ok(Stored { id: row.get(0)?, is_whole: row.get(1)?, is_counted: depth.is_some(), totals })
        });
        Ok(found?.pop())
    }

    /// Whether it is here, with all that it refers to.
    pub fn has(&self, hash: Hash) -> Result<bool> {
        Ok(self.stored(hash)?.is_some_and(|stored| stored.is_whole))
    }

    pub fn totals(&self, hash: Hash) -> Result<Totals> {
        Ok(self.stored(hash)?.map(|stored| stored.totals).unwrap_or_default())
    }

    /// The caller has checked the hash. What was there under it is replaced, which mends damage.
    pub fn put(&self, sandbox: &str, kind: ObjectKind, hash: Hash, data: &[u8]) -> Result<()> {
        let insert = "INSERT INTO objects (hash, kind, is_whole, sent_by) VALUES (?1, ?2, ?2 = 0, ?3)
            ON CONFLICT DO UPDATE SET is_whole = is_whole OR kind = 0 RETURNING id";
        let id = self.column::<i64>(insert, params![hash.0, kind as u8, sandbox])?.pop();
        self.change(
            "INSERT OR REPLACE INTO contents VALUES (?, ?, ?)",
            params![id, crc32fast::hash(data), data],
        )
        .map(drop)
    }

    pub fn get(&self, hash: Hash) -> Result<Vec<u8>> {
        let query = "SELECT checksum, data FROM objects JOIN contents USING (id) WHERE hash = ?";
        match self
            .select(query, [hash.0], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, Vec<u8>>(1)?)))?
            .pop()
        {
            Some((checksum, data)) if checksum == i64::from(crc32fast::hash(&data)) => Ok(data),
            _ => {
                self.damaged.set(Some(hash));
                Err(Error::new(
                    Code::SnapshotDamaged,
                    "a part of the snapshot is damaged or missing in the store",
                )
                .into())
            }
        }
    }

    /// Has the next capture send this object again, and every folder that may lead to it.
    pub(super) fn distrust(&self, hash: Hash) -> Result<()> {
        let update = "UPDATE objects SET is_whole = 0 WHERE is_whole AND (kind <> 0 OR hash = ?)";
        self.write(Synced(false), || self.change(update, [hash.0]).map(drop))
    }

    pub fn folder(&self, hash: Option<Hash>) -> Result<Vec<Node>> {
        let bytes = hash.map(|hash| self.get(hash)).transpose()?.unwrap_or_default();
        Ok(nodes(&bytes).collect::<std::result::Result<_, _>>()?)
    }

    /// Gives `take` a file's chunks, each with its offset.
    pub fn content(&self, file: &Body, mut take: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        match file.object() {
            Some((ObjectKind::Chunk, hash)) => take(0, &self.get(hash)?),
            Some((ObjectKind::Extents, list)) => {
                extents(&self.get(list)?).try_for_each(|(offset, hash)| take(offset, &self.get(hash)?))
            }
            _ => Ok(()),
        }
    }

    /// Makes this tree the sandbox's capture. False if a part of it has been deleted since it was looked for.
    pub fn hold_capture(&self, sandbox: &str, top: Hash) -> Result<bool> {
        self.write(Synced(false), || {
            let is_whole = self.seal(ObjectKind::Folder, top, 0)?.is_some();
            if is_whole {
                self.retain(top)?;
                self.release_capture(sandbox)?;
                self.change("INSERT INTO captures VALUES (?, ?)", params![sandbox, top.0])?;
            }
            Ok(is_whole)
        })
    }

    fn release_capture(&self, sandbox: &str) -> Result<()> {
        let held = self.column("DELETE FROM captures WHERE sandbox = ? RETURNING top", [sandbox])?;
        self.release(held.into_iter().map(Hash).collect())
    }

    /// Deletes all that the sandbox has sent and no snapshot holds.
    pub fn drop_capture(&self, sandbox: &str) -> Result<()> {
        self.write(Synced(false), || {
            self.release_capture(sandbox)?;
            let loose = "UPDATE objects SET refs = 1 WHERE refs = 0 AND sent_by = ? RETURNING hash";
            self.release(self.column(loose, [sandbox])?.into_iter().map(Hash).collect())
        })
    }

    /// The totals are the host's own count, since a few small folders that repeat each other can hold billions of paths.
    fn seal(&self, kind: ObjectKind, hash: Hash, level: i64) -> Result<Option<Stored>> {
        let Some(stored) = self.stored(hash)? else { return Ok(None) };
        if level + stored.totals.depth > MAX_LEVELS {
            return Err(too_large().into());
        }
        if stored.is_whole || kind == ObjectKind::Chunk {
            return Ok(stored.is_whole.then_some(stored));
        }
        let (data, mut totals, mut children) = (self.get(hash)?, Totals::default(), Vec::new());
        for node in nodes(if kind == ObjectKind::Folder { &data } else { &[] }) {
            let size =
                if let Body::File { size, .. } = node?.body { size.min(i64::MAX as u64) as i64 } else { 0 };
            (totals.paths, totals.bytes) = (totals.paths + 1, totals.bytes.saturating_add(size));
        }
        let references = kind.references(&data)?;
        drop(data);
        for (kind, hash) in references {
            let Some(Stored { id, totals: below, .. }) = self.seal(kind, hash, level + 1)? else {
                return Ok(None);
            };
            totals.depth = totals.depth.max(below.depth + 1);
            (totals.paths, totals.bytes) =
                (totals.paths + below.paths, totals.bytes.saturating_add(below.bytes));
            children.push(id);
        }
        if totals.paths > MAX_PATHS as i64 + 1_000 {
            return Err(too_large().into());
        }
        for child in children.into_iter().filter(|_| !stored.is_counted) {
            self.change("UPDATE objects SET refs = refs + 1 WHERE id = ?", [child])?;
        }
        let update = "UPDATE objects SET is_whole = 1, depth = ?, paths = ?, bytes = ? WHERE id = ?";
        self.change(update, [totals.depth, totals.paths, totals.bytes, stored.id])?;
        Ok(Some(Stored { totals, ..stored }))
    }

    pub(super) fn retain(&self, hash: Hash) -> Result<()> {
        let is_there = self.change("UPDATE objects SET refs = refs + 1 WHERE hash = ?", [hash.0])?;
        let gone =
            || Error::new(Code::SandboxNotFound, "the sandbox was removed while its snapshot was taken");
        if is_there { Ok(()) } else { Err(gone().into()) }
    }

    /// Takes one reference from each, and deletes what has none left.
    pub(super) fn release(&self, mut hashes: Vec<Hash>) -> Result<()> {
        let update =
            "UPDATE objects SET refs = refs - 1 WHERE hash = ? RETURNING id, kind, depth NOT NULL, refs";
        while let Some(hash) = hashes.pop() {
            let released: Vec<(i64, u8, bool, i64)> = self.select(update, [hash.0], |row| row.try_into())?;
            let [(id, kind, is_counted, ..=0)] = released[..] else { continue };
            // What a damaged folder refers to stays, and is only waste.
            if is_counted && let Ok(data) = self.get(hash) {
                let kind =
                    if kind == ObjectKind::Folder as u8 { ObjectKind::Folder } else { ObjectKind::Extents };
                hashes.extend(kind.references(&data)?.into_iter().map(|(_, hash)| hash));
            }
            self.change("DELETE FROM objects WHERE id = ?", [id])?;
            self.change("DELETE FROM contents WHERE id = ?", [id])?;
        }
        Ok(())
    }
}

//! What only a server does: it watches the end of the journal, and checkpoints in the background.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cofferdam_api::{Repair, Result};
use rusqlite::Connection;

use super::events::StoredRepair;
use super::wal::{LONG_PAGES, MANY_WRITES};
use super::{Journal, from_json, unusable};

impl Journal {
    /// Of all sandboxes.
    pub fn repairs_between(&self, after: u64, last: u64) -> Result<Vec<Repair>> {
        let query = "SELECT body FROM entries WHERE seq > ? AND seq <= ? AND kind = 'repair'";
        let read = |row: &rusqlite::Row| Ok(from_json::<StoredRepair>(row, 0)?.repair);
        self.read(|connection| {
            connection.prepare_cached(query)?.query_map([after as i64, last as i64], read)?.collect()
        })
    }

    /// For one that a pool hands over: its `up` is now, and not when the pool made it.
    pub fn begin_transcript(&self, sandbox: i64) -> Result<()> {
        let delete = "DELETE FROM entries WHERE sandbox = ? AND kind = 'milestone'";
        self.write(super::Synced(false), |transaction| transaction.execute(delete, [sandbox]))?;
        self.note_milestone(sandbox, super::Milestone::Up)
    }

    /// From now on this process checkpoints only in what this gives, which blocks.
    pub fn take_over_checkpoints(self: Arc<Self>) -> Result<impl FnMut() -> Result<()> + Send> {
        let checkpoint = |connection: &Connection| {
            connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |row| row.get::<_, i64>(1))
        };
        let own = Connection::open(&self.path).map_err(|error| unusable(&self.path, error))?;
        self.writes.fetch_add(MANY_WRITES + 1, Ordering::Relaxed);
        self.read(|connection| connection.pragma_update(None, "wal_autocheckpoint", 50 * LONG_PAGES))?;
        let mut seen = 0;
        Ok(move || {
            let writes = self.writes.load(Ordering::Relaxed);
            if std::mem::replace(&mut seen, writes) == writes {
                return Ok(());
            }
            let pages = checkpoint(&own).map_err(|error| unusable(&self.path, error))?;
            // The log starts over only once a checkpoint has caught up, which under steady writes takes a short pause.
            if pages > i64::from(4 * LONG_PAGES) {
                checkpoint(&own).map_err(|error| unusable(&self.path, error))?;
                self.read(|connection| checkpoint(connection))?;
            }
            Ok(())
        })
    }
}

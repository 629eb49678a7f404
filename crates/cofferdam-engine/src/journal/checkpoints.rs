//! How long the write-ahead log may grow before a checkpoint, which syncs twice on the caller's thread.
//!
//! The first process to open the journal reads the whole log, so a process that makes one call wants it short. One
//! that makes many wants the syncs to be rare, and while it lives no other has to read the log. A server
//! leaves them to a thread that no call waits for.

use rusqlite::Connection;

const SHORT_PAGES: u32 = 100;
const LONG_PAGES: u32 = 2_000;
/// More than any one command of the program makes, and fewer than fill a short log twice.
const MANY_WRITES: u64 = 32;

pub fn begin(connection: &Connection) -> rusqlite::Result<()> {
    connection.pragma_update(None, "wal_autocheckpoint", SHORT_PAGES)
}

pub fn adapt(connection: &Connection, writes: u64) -> rusqlite::Result<()> {
    match writes {
        MANY_WRITES => connection.pragma_update(None, "wal_autocheckpoint", LONG_PAGES),
        _ => Ok(()),
    }
}

#[cfg(feature = "serve")]
impl super::Journal {
    /// From now on this process checkpoints only in what this gives, which blocks.
    pub fn take_over_checkpoints(
        self: std::sync::Arc<Self>,
    ) -> cofferdam_api::Result<impl FnMut() -> cofferdam_api::Result<()> + Send> {
        use std::sync::atomic::Ordering;
        let checkpoint = |connection: &Connection| {
            connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |row| row.get::<_, i64>(1))
        };
        let own = Connection::open(&self.path).map_err(|error| super::unusable(&self.path, error))?;
        self.writes.fetch_add(MANY_WRITES + 1, Ordering::Relaxed);
        self.read(|connection| connection.pragma_update(None, "wal_autocheckpoint", 50 * LONG_PAGES))?;
        let mut seen = 0;
        Ok(move || {
            let writes = self.writes.load(Ordering::Relaxed);
            if std::mem::replace(&mut seen, writes) == writes {
                return Ok(());
            }
            let pages = checkpoint(&own).map_err(|error| super::unusable(&self.path, error))?;
            // The log starts over only once a checkpoint has caught up, which under steady writes takes a short pause.
            if pages > i64::from(4 * LONG_PAGES) {
                checkpoint(&own).map_err(|error| super::unusable(&self.path, error))?;
                self.read(|connection| checkpoint(connection))?;
            }
            Ok(())
        })
    }
}

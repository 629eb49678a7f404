//! How long the write-ahead log may grow before a checkpoint, which syncs twice on the caller's thread.
//!
//! The first process to open the journal reads the whole log, so a process that makes one call wants it short. One
//! that makes many wants the syncs to be rare, and while it lives no other has to read the log. A server
//! leaves them to a thread that no call waits for.

use rusqlite::Connection;

const SHORT_PAGES: u32 = 100;
pub const LONG_PAGES: u32 = 2_000;
/// More than any one command of the program makes, and fewer than fill a short log twice.
pub const MANY_WRITES: u64 = 32;

pub fn begin(connection: &Connection) -> rusqlite::Result<()> {
    connection.pragma_update(None, "wal_autocheckpoint", SHORT_PAGES)
}

pub fn adapt(connection: &Connection, writes: u64) -> rusqlite::Result<()> {
    match writes {
        MANY_WRITES => connection.pragma_update(None, "wal_autocheckpoint", LONG_PAGES),
        _ => Ok(()),
    }
}

/// The log has every version of each page that was written since it was last emptied.
pub fn empty(connection: &Connection) -> rusqlite::Result<()> {
    for _ in 0..500 {
        // It waits for readers and writers by itself, and not for another checkpoint.
        let began = std::time::Instant::now();
        let is_busy: bool = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        if !is_busy || began.elapsed().as_secs() > 0 {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    Ok(())
}

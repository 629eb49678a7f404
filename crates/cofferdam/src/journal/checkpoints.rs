//! How long the write-ahead log may grow before a checkpoint, which syncs twice on the caller's thread.
//!
//! The first process to open the journal reads the whole log, so a process that makes one call wants it short. One
//! that makes many wants the syncs to be rare, and while it lives no other has to read the log.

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

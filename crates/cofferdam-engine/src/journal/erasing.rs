//! Leaving nothing of what is deleted: no value of a removed sandbox's environment, and no empty space.
//!
//! SQLite zeroes what it frees, but leaves stale copies where it has moved rows between pages. It moves only the
//! first part of a row, so a record that has secrets begins with more blanks than that part can hold.

use cofferdam_api::Result;
use rusqlite::Connection;

use super::{Journal, to_json};
use crate::offload;
use crate::record::Record;

const PAGE: usize = 4_096;
/// Every process waits while the journal is rewritten, so a larger one only uses its free pages again.
const MAX_REWRITTEN: i64 = 256 << 20;
const ALWAYS_REWRITTEN: i64 = 16 << 20;

pub fn has_secrets(record: &Record) -> bool {
    !(record.spec.env.is_empty() && record.layout.env.is_empty())
}

pub fn stored(record: &Record) -> rusqlite::Result<String> {
    Ok(" ".repeat(if has_secrets(record) { PAGE } else { 0 }) + &to_json(record)?)
}

/// For a journal of the first release, which took neither care.
pub fn catch_up(connection: &Connection) -> rusqlite::Result<()> {
    let pad = "UPDATE sandboxes SET record = ? || ltrim(record) \
        WHERE record -> '$.spec.env' <> '{}' OR record -> '$.layout.env' <> '[]'";
    connection.execute(pad, [" ".repeat(PAGE)])?;
    connection.execute_batch("VACUUM")?;
    empty_log(connection)
}

/// The log has every version of each page that was written since it was last emptied.
fn empty_log(connection: &Connection) -> rusqlite::Result<()> {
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

impl Journal {
    /// Comes after a record has lost its secrets.
    pub fn erase_secrets_of(&self, record: &Record) -> Result<()> {
        if has_secrets(record) {
            offload::blocking(|| self.read(|connection| empty_log(connection)))
        } else {
            Ok(())
        }
    }

    /// Gives free space back to the file system.
    pub fn shrink(&self) -> Result<()> {
        offload::blocking(|| {
            self.read(|connection| {
                let bytes = |pages| {
                    connection.pragma_query_value(None, pages, |row| Ok(row.get::<_, i64>(0)? * PAGE as i64))
                };
                let (size, free) = (bytes("page_count")?, bytes("freelist_count")?);
                if size <= ALWAYS_REWRITTEN || (free > size / 4 && size - free <= MAX_REWRITTEN) {
                    connection.execute_batch("VACUUM")?;
                }
                empty_log(connection)
            })
        })
    }
}

//! Leaving nothing of what is deleted: no value of a removed sandbox's environment, and no empty space.
//!
//! SQLite zeroes what it frees, but leaves stale copies where it has moved rows between pages. It moves only the
//! first part of a row, so a record that has secrets begins with more blanks than that part can hold.

use cofferdam_api::Result;

use super::{Journal, PAGE, to_json, wal};
use crate::record::Record;
use crate::support::offload;

/// Every process waits while the journal is rewritten, so a larger one only uses its free pages again.
const MAX_REWRITTEN: i64 = 256 << 20;
const ALWAYS_REWRITTEN: i64 = 16 << 20;

pub fn has_secrets(record: &Record) -> bool {
    let spec = &record.spec;
    !(spec.env.is_empty()
        && spec.build_arg.is_empty()
        && spec.member.is_none()
        && record.layout.env.iter().all(|(name, _)| name == "LANG"))
}

pub fn stored(record: &Record) -> rusqlite::Result<String> {
    Ok(" ".repeat(if has_secrets(record) { PAGE } else { 0 }) + &to_json(record)?)
}

impl Journal {
    /// Comes after a record has lost its secrets.
    pub fn erase_secrets_of(&self, record: &Record) -> Result<()> {
        if has_secrets(record) {
            offload::blocking(|| self.read(|connection| wal::empty(connection)))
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
                wal::empty(connection)
            })
        })
    }
}

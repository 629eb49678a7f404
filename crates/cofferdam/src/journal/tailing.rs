//! Reading near the end of the journal, for a server that watches it.

use rusqlite::{OptionalExtension, params};

use super::events::StoredRepair;
use super::{Journal, from_json, to_json};
use crate::error::Result;
use crate::receipt::Repair;

impl Journal {
    /// Of all sandboxes.
    pub fn repairs_between(&self, after: u64, last: u64) -> Result<Vec<Repair>> {
        let query = "SELECT body FROM entries WHERE seq > ? AND seq <= ? AND kind = 'repair'";
        let read = |row: &rusqlite::Row| Ok(from_json::<StoredRepair>(row, 0)?.repair);
        self.read(|connection| {
            connection.prepare_cached(query)?.query_map([after as i64, last as i64], read)?.collect()
        })
    }

    /// What to read after, for the last `count` entries of the sandboxes of these names.
    pub fn seq_before_last(&self, names: &[String], count: u32) -> Result<u64> {
        let query = "SELECT seq FROM entries WHERE sandbox IN
                     (SELECT key FROM sandboxes WHERE name IN (SELECT value FROM json_each(?)))
                     ORDER BY +seq DESC LIMIT 1 OFFSET ?";
        let found = self.read(|connection| {
            connection
                .query_row(query, params![to_json(&names)?, count], |row| row.get::<_, i64>(0))
                .optional()
        });
        Ok(found?.unwrap_or(0) as u64)
    }
}

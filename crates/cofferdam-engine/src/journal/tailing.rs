//! Reading near the end of the journal, for a server that watches it.

use cofferdam_api::{Repair, Result};

use super::events::StoredRepair;
use super::{Journal, from_json};

impl Journal {
    /// Of all sandboxes.
    pub fn repairs_between(&self, after: u64, last: u64) -> Result<Vec<Repair>> {
        let query = "SELECT body FROM entries WHERE seq > ? AND seq <= ? AND kind = 'repair'";
        let read = |row: &rusqlite::Row| Ok(from_json::<StoredRepair>(row, 0)?.repair);
        self.read(|connection| {
            connection.prepare_cached(query)?.query_map([after as i64, last as i64], read)?.collect()
        })
    }
}

//! The last few screenshots of each sandbox, and what the very last one showed.
//!
//! They are entries that the transcript does not list, under names that no call can have.

use cofferdam_api::Result;
use cofferdam_api::units::now_ms;
use cofferdam_protocol::View;
use rusqlite::{OptionalExtension, params};

use super::{Journal, Synced};

const MAX_KEPT: i64 = 50;
const MAX_KEPT_BYTES: i64 = 32 << 20;

/// What a caller knows of the desktop.
pub struct Observation {
    pub generation: u64,
    pub view: View,
}

impl Journal {
    /// Keeps the screenshot that the call `id` took, and drops the oldest that are past the bounds.
    pub fn observe(&self, sandbox: i64, observation: &Observation, id: &str, png: &[u8]) -> Result<()> {
        let note = "INSERT INTO entries (sandbox, at_ms, kind, call, body, stdout)
                    VALUES (?1, ?2, 'observation', '@desktop', '', ?3)
                    ON CONFLICT DO UPDATE SET at_ms = ?2, stdout = ?3";
        let keep = "INSERT INTO entries (sandbox, at_ms, kind, call, body, stdout, answers)
                    VALUES (?1, ?2, 'screenshot', '@screenshot/' || ?3, '', ?4,
                            (SELECT seq FROM entries WHERE sandbox = ?1 AND call = ?3 AND kind = 'call'))";
        let trim = "DELETE FROM entries WHERE seq IN (SELECT seq FROM (
                        SELECT seq, count(*) OVER newer AS place, sum(size) OVER newer AS bytes
                        FROM (SELECT seq, length(stdout) AS size FROM entries
                              WHERE sandbox = ? AND call > '@screenshot/' AND call < '@screenshot0')
                        WINDOW newer AS (ORDER BY seq DESC)
                    ) WHERE place > ? OR bytes > ?)";
        let (now, seen) =
            (now_ms() as i64, cofferdam_protocol::to_bytes(&(observation.generation, observation.view)));
        self.write(Synced(false), |transaction| {
            transaction.prepare_cached(note)?.execute(params![sandbox, now, seen])?;
            if png.len() as i64 <= MAX_KEPT_BYTES {
                transaction.prepare_cached(keep)?.execute(params![sandbox, now, id, png])?;
            }
            transaction.prepare_cached(trim)?.execute([sandbox, MAX_KEPT, MAX_KEPT_BYTES]).map(drop)
        })
    }

    pub fn observation(&self, sandbox: i64) -> Result<Option<Observation>> {
        let query =
            "SELECT stdout FROM entries WHERE sandbox = ? AND call = '@desktop' AND kind = 'observation'";
        let stored: Option<Vec<u8>> = self.read(|connection| {
            connection.prepare_cached(query)?.query_row([sandbox], |row| row.get(0)).optional()
        })?;
        let seen = stored.and_then(|stored| cofferdam_protocol::from_bytes(&stored).ok());
        Ok(seen.map(|(generation, view)| Observation { generation, view }))
    }

    /// Of any sandbox that has had this name.
    pub fn screenshot(&self, name: &str, id: &str) -> Result<Option<Vec<u8>>> {
        let query = "SELECT stdout FROM entries WHERE sandbox IN (SELECT key FROM sandboxes WHERE name = ?)
                     AND call = '@screenshot/' || ? AND kind = 'screenshot' AND length(stdout) > 0";
        self.read(|connection| {
            connection.prepare_cached(query)?.query_row([name, id], |row| row.get(0)).optional()
        })
    }
}

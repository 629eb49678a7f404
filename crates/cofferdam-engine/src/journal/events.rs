//! Transcript entries other than calls: repairs, and the milestones of a sandbox's life.

use std::time::Duration;

use cofferdam_api::units::{millis, now_ms};
use cofferdam_api::{Loss, Repair, Result};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::{Journal, Synced, from_json, to_json};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Milestone {
    Up,
    Stopped,
    Removed,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRepair {
    #[serde(flatten)]
    pub repair: Repair,
    pub generation: u64,
}

impl Journal {
    pub(super) fn note(&self, sandbox: i64, kind: &str, lost: bool, body: &impl Serialize) -> Result<()> {
        let insert = "INSERT INTO entries (sandbox, at_ms, kind, lost, body) VALUES (?, ?, ?, ?, ?)";
        self.write(Synced(false), |transaction| {
            transaction
                .execute(insert, params![sandbox, now_ms() as i64, kind, lost, to_json(body)?])
                .map(drop)
        })
    }

    pub fn note_repair(&self, sandbox: i64, repair: &Repair, generation: u64) -> Result<()> {
        self.note(
            sandbox,
            "repair",
            repair.lost.contains(&Loss::Processes),
            &StoredRepair { repair: repair.clone(), generation },
        )
    }

    pub fn note_milestone(&self, sandbox: i64, milestone: Milestone) -> Result<()> {
        self.note(sandbox, "milestone", false, &milestone)
    }

    /// The repair that ended `generation`, which says why a call of that generation was lost.
    pub fn repair_after(&self, sandbox: i64, generation: u64) -> Result<Option<Repair>> {
        let query = "SELECT body FROM entries WHERE sandbox = ? AND call IS NULL AND kind = 'repair' AND lost
                     AND body ->> 'generation' > ? ORDER BY seq LIMIT 1";
        self.read(|connection| {
            let mut statement = connection.prepare(query)?;
            let mut found =
                statement.query_map(params![sandbox, generation as i64], |row| from_json(row, 0))?;
            Ok(found.next().transpose()?.map(|stored: StoredRepair| stored.repair))
        })
    }

    /// How often the sandbox has died of late, with no call finished and no `up` or `stop` since.
    pub fn recent_deaths(&self, sandbox: i64, within: Duration) -> Result<u32> {
        let query = "SELECT kind, lost FROM (SELECT * FROM entries ORDER BY seq DESC LIMIT 2000)
                     WHERE sandbox = ? AND at_ms > ? AND coalesce(call, '') NOT LIKE '@%' AND
                     (kind = 'milestone' OR (kind = 'repair' AND lost) OR (kind = 'result' AND NOT lost AND call NOT NULL))
                     ORDER BY seq DESC";
        let since = now_ms().saturating_sub(millis(within)) as i64;
        self.read(|connection| {
            let mut statement = connection.prepare(query)?;
            let deaths = statement.query_map(params![sandbox, since], |row| row.get::<_, bool>(1))?;
            Ok(deaths.take_while(|died| matches!(died, Ok(true))).count() as u32)
        })
    }
}

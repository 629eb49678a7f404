//! Reading the transcript, and pruning it.

use std::time::Duration;

use cofferdam_api::units::timestamp;
use cofferdam_api::{Called, Ended, Event, Happening, Result};
use rusqlite::{Row, params};

use super::calls::conclusion;
use super::entries::for_transcript;
use super::events::StoredRepair;
use super::{CallRecord, Conclusion, EndingRecord, Journal, Milestone, Synced, from_json};

const PAGE: usize = 200;
pub(super) const STRETCH: u64 = 10_000;
/// As long as a waiting writer sleeps at most.
const TURN_FOR_OTHERS: Duration = Duration::from_millis(2);

fn ended(call: Called, conclusion: Conclusion) -> Happening {
    let (ending, outputs, error) = match conclusion {
        Conclusion::Ended(ending, outputs) => (Some(ending), outputs, None),
        Conclusion::Failed(error) => (None, Default::default(), Some(error)),
    };
    let [stdout, stderr] = for_transcript(call.kind, outputs.each_ref());
    let outcome = ending.as_ref().map(|ending| ending.outcome);
    let EndingRecord { exit_code, signal, duration_ms, order, .. } =
        ending.unwrap_or(EndingRecord::new(cofferdam_api::Outcome::Lost));
    Happening::Result(Box::new(Ended {
        call,
        outcome,
        exit_code,
        signal,
        duration_ms,
        stdout,
        stderr,
        order,
        error,
    }))
}

pub(super) fn event(row: &Row) -> rusqlite::Result<Event> {
    let happening = match row.get_ref(2)?.as_str()? {
        "call" => Happening::Call(from_json::<CallRecord>(row, 4)?.called),
        "result" => ended(from_json::<CallRecord>(row, 3)?.called, conclusion(row, 4)?),
        "repair" => Happening::Repair(from_json::<StoredRepair>(row, 4)?.repair),
        "network" => Happening::Network(from_json(row, 4)?),
        _ => match from_json(row, 4)? {
            Milestone::Up => Happening::Up,
            Milestone::Stopped => Happening::Stopped,
            Milestone::Removed => Happening::Removed,
        },
    };
    let time_ms = row.get::<_, i64>(1)? as u64;
    Ok(Event { seq: row.get::<_, i64>(0)? as u64, time: timestamp(time_ms), time_ms, happening })
}

impl Journal {
    pub fn last_seq(&self) -> Result<u64> {
        self.seq("SELECT coalesce(max(seq), 0) FROM entries", [])
    }

    /// What to read after, so as to pass over all that is older than this.
    pub fn seq_before_time(&self, time_ms: u64) -> Result<u64> {
        let query = "SELECT coalesce((SELECT min(+seq) - 1 FROM entries WHERE at_ms >= ?), (SELECT max(seq) FROM entries), 0)";
        self.seq(query, [time_ms as i64])
    }

    /// What to read after, for the last `count` entries of the sandboxes of these names, oldest name first.
    pub fn seq_before_last(&self, names: &[String], count: u32) -> Result<u64> {
        let keys = "SELECT key FROM sandboxes WHERE name = ? ORDER BY key DESC";
        let entries =
            "SELECT seq FROM entries WHERE sandbox = ? AND +kind IN ('call', 'result', 'repair', 'milestone', 'network')
            ORDER BY seq DESC";
        self.read(|connection| {
            let (mut keys, mut entries, mut left) =
                (connection.prepare(keys)?, connection.prepare(entries)?, count);
            for name in names.iter().rev() {
                for key in keys.query_map([name], |row| row.get::<_, i64>(0))? {
                    for seq in entries.query_map([key?], |row| row.get::<_, i64>(0))? {
                        let Some(fewer) = left.checked_sub(1) else { return Ok(seq? as u64) };
                        left = fewer;
                    }
                }
            }
            Ok(0)
        })
    }

    pub(super) fn seq(&self, query: &str, values: impl rusqlite::Params) -> Result<u64> {
        self.read(|connection| {
            connection.prepare_cached(query)?.query_row(values, |row| Ok(row.get::<_, i64>(0)? as u64))
        })
    }

    /// The next page of entries of the sandboxes that have had this name, and how far the journal was searched.
    ///
    /// It searches a bounded stretch, since other calls wait for the connection meanwhile.
    pub fn events(&self, name: &str, after: u64, last: u64, since_ms: u64) -> Result<(Vec<Event>, u64)> {
        // The plus keeps SQLite on the table's own order, so that a page costs no sort of the whole transcript.
        let query = "SELECT e.seq, e.at_ms, e.kind, asked.body, e.body, e.stdout, e.stderr
                     FROM entries e LEFT JOIN entries asked ON asked.seq = e.answers
                     WHERE e.seq > ? AND e.seq <= ? AND +e.at_ms >= ? AND e.kind IN ('call', 'result', 'repair', 'milestone', 'network')
                     AND +e.sandbox IN (SELECT key FROM sandboxes WHERE name = ?) ORDER BY e.seq LIMIT ?";
        let next =
            "SELECT coalesce(min((SELECT min(seq) FROM entries WHERE sandbox = key AND seq > ?)) - 1, ?)
            FROM sandboxes WHERE name = ?";
        let after = self.seq(next, params![after as i64, last as i64, name])?;
        let until = last.min(after + STRETCH);
        let values = params![after as i64, until as i64, since_ms as i64, name, PAGE as i64];
        let events: Vec<Event> =
            self.read(|connection| connection.prepare_cached(query)?.query_map(values, event)?.collect())?;
        let searched = events.get(PAGE - 1).map_or(until, |event| event.seq);
        Ok((events, searched))
    }

    /// Deletes the transcripts of sandboxes removed before `before_ms`, and older output of those that live.
    /// Their calls stay, and what a user's key must give again, since an id is good until `rm`. Gives how many entries it touched.
    ///
    /// It takes a stretch at a time, since every process's calls wait for it meanwhile.
    pub fn prune(&self, before_ms: u64) -> Result<usize> {
        let entries = [
            "DELETE FROM entries WHERE seq > ?2 AND seq <= ?3
             AND +sandbox IN (SELECT key FROM sandboxes WHERE removed_ms <= ?1)",
            "UPDATE entries SET stdout = x'', stderr = x'' WHERE seq > ?2 AND seq <= ?3
             AND +at_ms <= ?1 AND length(stdout) + length(stderr) > 0
             AND (SELECT NOT asked.body ->> 'keyed' OR asked.body ->> 'for_retries' NOT NULL
                    FROM entries asked WHERE asked.seq = entries.answers)",
        ];
        let the_rest = [
            "DELETE FROM open_calls WHERE ended AND NOT EXISTS (SELECT 1 FROM entries e WHERE +at_ms > ?1
                AND (e.sandbox, e.call, e.kind) = (open_calls.sandbox, open_calls.call, 'result'))",
            "DELETE FROM sandboxes WHERE removed_ms <= ?1 AND NOT EXISTS (SELECT 1 FROM entries WHERE sandbox = key)",
        ];
        let (mut touched, mut until) = (0, self.last_seq()?);
        // Newest first, so that a reader never meets a result whose call has gone.
        while until > 0 {
            let after = until.saturating_sub(STRETCH);
            let values = [before_ms, after, until].map(|number| number as i64);
            touched += self.write(Synced(false), |transaction| {
                entries
                    .iter()
                    .map(|statement| transaction.execute(statement, values))
                    .sum::<rusqlite::Result<usize>>()
            })?;
            until = self.seq("SELECT coalesce(max(seq), 0) FROM entries WHERE seq <= ?", [after as i64])?;
            if until > 0 {
                std::thread::sleep(TURN_FOR_OTHERS);
            }
        }
        self.write(Synced(false), |transaction| {
            the_rest
                .iter()
                .try_for_each(|statement| transaction.execute(statement, [before_ms as i64]).map(drop))
        })?;
        Ok(touched)
    }
}

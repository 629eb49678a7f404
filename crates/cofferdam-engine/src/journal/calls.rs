//! Calls and their results. A call is written before it is sent, which is what makes a repeat safe.

use cofferdam_api::units::now_ms;
use cofferdam_api::{CallKind, Error, Outcome, Output, Result};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::outputs::OutputFile;
use super::{CallRecord, Conclusion, EndingRecord, Journal, Seen, Synced, from_json, to_json};

/// The plus keeps SQLite off the index of all calls.
pub(super) const USED_SHELL: &str =
    "SELECT 1 FROM entries WHERE sandbox = ? AND +call NOT NULL AND kind = 'call'
                                     AND body ->> 'shell' = ? AND body ->> 'generation' < ?";

/// A result as JSON. The output's bytes are in columns of their own.
#[derive(Serialize, Deserialize)]
struct StoredResult {
    ending: Option<EndingRecord>,
    error: Option<Error>,
    /// For each stream, its length and where bytes are omitted.
    streams: [(u64, Option<u64>); 2],
    /// Where the rest is, if the columns have only the transcript's part of what a key must give again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    whole: Option<OutputFile>,
}

/// Reads the columns `body, stdout, stderr`, from `first` on.
pub(super) fn conclusion(row: &rusqlite::Row, first: usize) -> rusqlite::Result<Conclusion> {
    let stored: StoredResult = from_json(row, first)?;
    let output = |stream: usize| {
        let data = row.get::<_, Option<Vec<u8>>>(first + 1 + stream)?.unwrap_or_default();
        let (bytes, omitted_at) = stored.streams[stream];
        Ok::<_, rusqlite::Error>(Output {
            omitted: bytes.saturating_sub(data.len() as u64),
            data,
            offset: 0,
            bytes,
            omitted_at,
        })
    };
    let outputs = [output(0)?, output(1)?];
    let ended = || Conclusion::Ended(stored.ending.unwrap_or(EndingRecord::new(Outcome::Lost)), outputs);
    Ok(stored.error.map_or_else(ended, Conclusion::Failed))
}

fn find_call(connection: &Connection, sandbox: i64, id: &str) -> rusqlite::Result<Option<CallRecord>> {
    let query = "SELECT body FROM entries WHERE sandbox = ? AND call = ? AND kind = 'call'";
    connection.prepare_cached(query)?.query_row(params![sandbox, id], |row| from_json(row, 0)).optional()
}

fn release_id(connection: &Connection, sandbox: i64, id: &str) -> rusqlite::Result<()> {
    connection
        .execute("UPDATE entries SET call = NULL WHERE sandbox = ? AND call = ?", params![sandbox, id])
        .map(drop)
}

fn mark_seen(connection: &Connection, sandbox: i64, id: &str) -> rusqlite::Result<()> {
    let delete = "DELETE FROM open_calls WHERE sandbox = ? AND call = ? AND ended";
    connection.execute(delete, params![sandbox, id]).map(drop)
}

fn conclude(
    connection: &Connection,
    sandbox: i64,
    id: &str,
    conclusion: &Conclusion,
    whole: Option<OutputFile>,
    seen: Seen,
) -> rusqlite::Result<()> {
    let nothing = [Output::default(), Output::default()];
    let (ending, error, outputs) = match conclusion {
        Conclusion::Ended(ending, outputs) => (Some(ending.clone()), None, outputs),
        Conclusion::Failed(error) => (None, Some(error.clone()), &nothing),
    };
    let lost = ending.as_ref().is_some_and(|ending| ending.outcome == Outcome::Lost);
    let close = match seen {
        Seen(true) => "DELETE FROM open_calls WHERE sandbox = ? AND call = ? AND NOT ended",
        Seen(false) => "UPDATE open_calls SET ended = 1 WHERE sandbox = ? AND call = ? AND NOT ended",
    };
    let was_open = connection.prepare_cached(close)?.execute(params![sandbox, id])? > 0;
    if !was_open {
        if seen.0 {
            mark_seen(connection, sandbox, id)?;
        }
        // Whoever repaired the sandbox may have written it off, while its own caller held more of the truth.
        let replace = "UPDATE entries SET call = NULL, kind = 'superseded' WHERE sandbox = ?1 AND call = ?2
                       AND kind = 'result' AND lost AND (NOT ?3 OR length(stdout) + length(stderr) < ?4)";
        let kept = outputs.iter().map(|output| output.data.len() as i64).sum::<i64>();
        if connection.execute(replace, params![sandbox, id, lost, kept])? == 0 {
            return Ok(());
        }
    }
    let streams = outputs.each_ref().map(|output| (output.bytes, output.omitted_at));
    let body = to_json(&StoredResult { ending, error, streams, whole })?;
    let insert = "INSERT INTO entries (sandbox, at_ms, kind, call, lost, body, stdout, stderr, answers)
                  VALUES (?1, ?2, 'result', ?3, ?4, ?5, ?6, ?7,
                          (SELECT seq FROM entries WHERE sandbox = ?1 AND call = ?3 AND kind = 'call'))";
    let values = params![sandbox, now_ms() as i64, id, lost, body, outputs[0].data, outputs[1].data];
    connection.prepare_cached(insert)?.execute(values).map(drop)
}

impl Journal {
    /// Writes a call, unless its id is taken: then this gives the call that has it.
    ///
    /// The ids of Cofferdam's own jobs, which start with `@`, pass from each boot to the next.
    pub fn begin(&self, sandbox: i64, call: &CallRecord) -> Result<Option<CallRecord>> {
        self.write(Synced(call.keying.keyed), |transaction| {
            let is_own = cofferdam_api::is_own_job(call.id());
            if (call.keying.keyed || is_own)
                && let Some(first) = find_call(transaction, sandbox, call.id())?
            {
                if !is_own || first.boot == call.boot {
                    return Ok(Some(first));
                }
                conclude(transaction, sandbox, call.id(), &Conclusion::lost(), None, Seen(true))?;
                release_id(transaction, sandbox, call.id())?;
            }
            let insert = "INSERT INTO entries (sandbox, at_ms, kind, call, body) VALUES (?, ?, 'call', ?, ?)";
            transaction.prepare_cached(insert)?.execute(params![
                sandbox,
                now_ms() as i64,
                call.id(),
                to_json(call)?
            ])?;
            transaction
                .prepare_cached("INSERT INTO open_calls VALUES (?, ?, 0)")?
                .execute(params![sandbox, call.id()])?;
            Ok(None)
        })
    }

    /// Writes a call's result, unless it has one. If nothing ran, its id may be used again.
    pub fn conclude(
        &self,
        sandbox: i64,
        call: &CallRecord,
        conclusion: &Conclusion,
        seen: Seen,
    ) -> Result<()> {
        let set_aside = self.set_aside(sandbox, call, conclusion)?;
        let (whole, conclusion) =
            set_aside.as_ref().map_or((None, conclusion), |(file, rest)| (file.clone(), rest));
        self.write(Synced(false), |transaction| {
            // Neither a slow repeat of a call that never ran, nor an earlier boot's service, may conclude the call that has its id now.
            let is_own = cofferdam_api::is_own_job(call.id());
            let is_another = |now: CallRecord| now.ticket != call.ticket || (is_own && now.boot != call.boot);
            if (call.keying.keyed || is_own)
                && find_call(transaction, sandbox, call.id())?.is_none_or(is_another)
            {
                return Ok(());
            }
            conclude(transaction, sandbox, call.id(), conclusion, whole, seen)?;
            match conclusion {
                Conclusion::Failed(_) => release_id(transaction, sandbox, call.id()),
                Conclusion::Ended(..) => Ok(()),
            }
        })
    }

    /// Writes off every open call that is not `boot`'s. A snapshot call is the host's own work, and outlives a guest.
    pub fn write_off(&self, sandbox: i64, boot: Option<u64>) -> Result<()> {
        self.write(Synced(false), |transaction| {
            let is_lost = |call: &CallRecord| {
                boot.is_none_or(|boot| call.boot != boot && call.called.kind != CallKind::Snapshot)
            };
            let mut calls = open_calls(transaction, sandbox)?.into_iter().filter(is_lost);
            calls.try_for_each(|call| {
                conclude(transaction, sandbox, call.id(), &Conclusion::lost(), None, Seen(false))
            })
        })
    }

    pub fn mark_seen(&self, sandbox: i64, id: &str) -> Result<()> {
        self.write(Synced(false), |transaction| mark_seen(transaction, sandbox, id))
    }

    /// The newest commands whose results no caller has had.
    pub fn unseen_commands(&self, sandbox: i64) -> Result<Vec<CallRecord>> {
        let query = "SELECT body FROM open_calls CROSS JOIN entries USING (sandbox, call)
                     WHERE sandbox = ? AND kind = 'call' AND body ->> 'kind' = 'command'
                     ORDER BY ended, seq DESC LIMIT 2000";
        self.read(|connection| {
            connection.prepare(query)?.query_map([sandbox], |row| from_json(row, 0))?.collect()
        })
    }

    /// Whether a command has run in this call's shell under an earlier guest.
    pub fn has_used_shell(&self, sandbox: i64, call: &CallRecord) -> Result<bool> {
        let values = params![sandbox, call.called.shell, call.generation as i64];
        self.read(|connection| Ok(call.generation > 1 && connection.prepare(USED_SHELL)?.exists(values)?))
    }

    pub fn open_calls(&self, sandbox: i64) -> Result<Vec<CallRecord>> {
        self.read(|connection| open_calls(connection, sandbox))
    }

    pub fn has_open_calls(&self, sandbox: i64) -> Result<bool> {
        self.read(|connection| {
            connection
                .prepare_cached("SELECT 1 FROM open_calls WHERE sandbox = ? AND NOT ended")?
                .exists([sandbox])
        })
    }

    pub fn call(&self, sandbox: i64, id: &str) -> Result<Option<CallRecord>> {
        self.read(|connection| find_call(connection, sandbox, id))
    }

    pub fn conclusion(&self, sandbox: i64, id: &str) -> Result<Option<Conclusion>> {
        let query =
            "SELECT body, stdout, stderr FROM entries WHERE sandbox = ? AND call = ? AND kind = 'result'";
        let read = |row: &rusqlite::Row| Ok((conclusion(row, 0)?, from_json::<StoredResult>(row, 0)?.whole));
        let stored =
            self.read(|connection| connection.query_row(query, params![sandbox, id], read).optional())?;
        Ok(stored.map(|(conclusion, whole)| match (conclusion, whole) {
            (Conclusion::Ended(ending, part), Some(whole)) => {
                Conclusion::Ended(ending, self.fetch(&whole, &part).unwrap_or(part))
            }
            (conclusion, _) => conclusion,
        }))
    }

    /// Whether this many sends to the sandbox's jobs have come after the call `id`.
    pub fn has_inputs_after(&self, sandbox: i64, id: &str, count: u32) -> Result<bool> {
        let query = "SELECT 1 FROM entries WHERE sandbox = ?1 AND +kind = 'call' AND body ->> 'kind' = 'input'
            AND seq > (SELECT seq FROM entries WHERE sandbox = ?1 AND call = ?2 AND kind = 'call') LIMIT 1 OFFSET ?3";
        self.read(|connection| connection.prepare(query)?.exists(params![sandbox, id, count]))
    }
}

fn open_calls(connection: &Connection, sandbox: i64) -> rusqlite::Result<Vec<CallRecord>> {
    let query = "SELECT body FROM open_calls CROSS JOIN entries USING (sandbox, call) 
                 WHERE sandbox = ? AND NOT ended AND kind = 'call'";
    connection.prepare_cached(query)?.query_map([sandbox], |row| from_json(row, 0))?.collect()
}

impl Conclusion {
    pub fn lost() -> Self {
        Self::Ended(EndingRecord::new(Outcome::Lost), Default::default())
    }
}

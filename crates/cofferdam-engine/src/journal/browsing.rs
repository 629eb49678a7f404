//! The transcript by the call, from either end, and searched. These queries may take long, so they get a connection of their own.

use std::collections::HashMap;

use cofferdam_api::history::{Browse, Sort, Tally};
use cofferdam_api::{Contact, Event, Happening, Result};
use rusqlite::{Connection, OptionalExtension, named_params, params};

use super::reading::event;
use super::{Journal, from_json};

/// Joins each entry `e` to its result `r`. A call whose id was freed has to be followed by its number.
const WITH_RESULTS: &str = "entries e INDEXED BY entries_by_sandbox LEFT JOIN entries r ON r.seq = CASE
    WHEN e.kind <> 'call' THEN NULL
    WHEN e.call NOT NULL THEN (SELECT seq FROM entries WHERE (sandbox, call, kind) = (e.sandbox, e.call, 'result'))
    ELSE (SELECT seq FROM entries INDEXED BY entries_by_sandbox
          WHERE sandbox = e.sandbox AND seq > e.seq AND answers = e.seq AND +kind = 'result' LIMIT 1) END";
/// As `event` reads them.
const COLUMNS: &str =
    "e.seq, e.at_ms, coalesce(r.kind, e.kind), e.body, coalesce(r.body, e.body), r.stdout, r.stderr";
/// Of a result `r`. A service is lost with every stop, which is no failure of its own. A screenshot's body is no JSON,
/// and outside a WHERE, SQLite evaluates both sides of an AND.
const FAILED: &str = "iif(r.kind = 'result', r.body ->> '$.ending.exit_code' IS NOT 0
    AND r.body ->> '$.ending.outcome' IS NOT 'cancelled' AND NOT (r.lost AND coalesce(r.call, '@') LIKE '@%'), 0)";
const HAS_TEXT: &str = "(e.kind = 'call' AND instr(lower(concat_ws(char(10), e.body ->> 'command', e.body ->> 'id', e.body ->> 'message',
        (SELECT group_concat(key || '=' || value, char(10)) FROM json_each(e.body, '$.labels')), r.body ->> '$.error.code',
        replace(r.body ->> '$.ending.outcome', '_', ' '), r.body ->> '$.error.message',
        iif(e.body ->> 'kind' = 'command', CAST(r.stdout AS TEXT), ''), CAST(r.stderr AS TEXT))), :text)
    OR e.call IN (SELECT value FROM json_each(:matched))
    OR e.kind <> 'call' AND instr(lower(concat_ws(char(10), e.body ->> 'action', e.body ->> 'cause', e.body ->> 'host')), :text))";
const MAX_HOSTS: usize = 400;

fn keys(connection: &Connection, names: &[String]) -> rusqlite::Result<Vec<i64>> {
    let (mut named, mut keys) =
        (connection.prepare_cached("SELECT key FROM sandboxes WHERE name = ?")?, Vec::new());
    for name in names {
        keys.extend(
            named.query_map([name], |row| row.get::<_, i64>(0))?.collect::<rusqlite::Result<Vec<_>>>()?,
        );
    }
    keys.sort_unstable();
    Ok(keys)
}

fn clamped(seq: u64) -> i64 {
    seq.try_into().unwrap_or(i64::MAX)
}

impl Journal {
    /// For work that must not hold up calls.
    pub fn apart(&self) -> Result<Self> {
        Self::open(&self.path)
    }

    /// Up to `limit` entries of the sandboxes of these names, each with its sandbox's key. They run from the place that
    /// was asked for, so backwards unless that is `after` or `changed_since`. The calls in `matched` pass the search as they are.
    pub fn browse(
        &self,
        names: &[String],
        request: &Browse,
        matched: &[String],
        limit: usize,
    ) -> Result<Vec<(i64, Event)>> {
        let sort = match request.only {
            None => "e.kind IN ('call', 'repair', 'milestone', 'network')",
            Some(Sort::Failures) => FAILED,
            Some(Sort::Repairs) => "e.kind = 'repair'",
            Some(Sort::Blocked) => {
                "e.kind = 'network' AND (NOT e.body ->> 'allowed' OR e.body ->> 'cause' NOT NULL)"
            }
        };
        let (from, range, order) = match *request {
            Browse { changed_since: Some(seq), .. } => (
                seq,
                "IN (SELECT coalesce(answers, seq) FROM entries WHERE sandbox = :sandbox AND seq > :from)",
                "ASC",
            ),
            Browse { after: Some(seq), .. } => (seq, "> :from", "ASC"),
            Browse { before, .. } => (before.unwrap_or(u64::MAX), "< :from", "DESC"),
        };
        let query = format!(
            "SELECT {COLUMNS} FROM {WITH_RESULTS} WHERE e.sandbox = :sandbox AND e.seq {range} AND {sort}
             AND e.kind NOT IN ('result', 'superseded') AND (:text = '' OR {HAS_TEXT}) ORDER BY e.seq {order} LIMIT :limit"
        );
        let (from, text, matched) =
            (clamped(from), request.search.to_ascii_lowercase(), serde_json::json!(matched).to_string());
        self.read(|connection| {
            let (mut keys, mut found) = (keys(connection, names)?, Vec::new());
            if order == "DESC" {
                keys.reverse();
            }
            let mut statement = connection.prepare_cached(&query)?;
            for key in keys {
                let left = (limit - found.len()) as i64;
                let values = named_params! {":sandbox": key, ":from": from, ":text": text, ":matched": matched, ":limit": left};
                for row in statement.query_map(values, event)? {
                    found.push((key, row?));
                }
            }
            Ok(found)
        })
    }

    /// The call that began at `seq`, with its sandbox's key and the hosts that were asked for until it ended.
    pub fn call_at(&self, names: &[String], seq: u64) -> Result<Option<(i64, Event, Vec<Contact>)>> {
        let call = format!(
            "SELECT {COLUMNS}, r.seq FROM {WITH_RESULTS} WHERE (e.sandbox, e.seq, +e.kind) = (?, ?, 'call')"
        );
        let hosts = "SELECT body FROM entries WHERE sandbox = ? AND seq > ? AND seq < ? AND at_ms <= ? AND +kind = 'network'
            GROUP BY body ->> 'allowed', body ->> 'host', body ->> 'port', body ->> 'cause' ORDER BY min(seq) LIMIT ?";
        self.read(|connection| {
            for key in keys(connection, names)? {
                let read = |row: &rusqlite::Row| Ok((event(row)?, row.get::<_, Option<i64>>(7)?));
                let Some((call, end)) = connection.query_row(&call, [key, clamped(seq)], read).optional()?
                else {
                    continue;
                };
                // A job's result may have been fetched long after its end.
                let until_ms = match &call.happening {
                    Happening::Result(ended) if ended.duration_ms > 0.0 => {
                        call.time_ms as f64 + ended.duration_ms + super::contacts::SLACK_MS
                    }
                    _ => f64::MAX,
                };
                let values = params![key, clamped(seq), end.unwrap_or(i64::MAX), until_ms, MAX_HOSTS as i64];
                let hosts: rusqlite::Result<_> =
                    connection.prepare(hosts)?.query_map(values, |row| from_json(row, 0))?.collect();
                return Ok(Some((key, call, hosts?)));
            }
            Ok(None)
        })
    }

    /// By sandbox's key, what the entries between these numbers come to.
    pub fn tally(&self, after: u64, last: u64) -> Result<HashMap<i64, Tally>> {
        let query = format!(
            "SELECT sandbox, sum(kind = 'call'), sum({FAILED}), sum(kind = 'repair'), max(at_ms)
             FROM entries r NOT INDEXED WHERE seq > ? AND seq <= ? GROUP BY sandbox"
        );
        let read = |row: &rusqlite::Row| {
            let [calls, failures, repairs, active_ms] =
                [1, 2, 3, 4].map(|column| row.get::<_, i64>(column).unwrap_or(0) as u64);
            Ok((row.get(0)?, Tally { calls, failures, repairs, active_ms }))
        };
        self.read(|connection| {
            connection.prepare_cached(&query)?.query_map([after, last].map(clamped), read)?.collect()
        })
    }

    /// The key and the name of every sandbox that has a transcript, oldest first, and whether it was removed.
    pub fn census(&self) -> Result<Vec<(i64, String, bool)>> {
        let query = "SELECT key, name, life = 'removed' FROM sandboxes ORDER BY key";
        self.read(|connection| {
            connection.prepare_cached(query)?.query_map([], |row| row.try_into())?.collect()
        })
    }
}

//! The hosts that a sandbox's gateway was asked for. Each is written once between two calls, and only so many are.

use std::collections::HashSet;

use cofferdam_api::{Contact, Endpoint, Result};
use rusqlite::params;

use super::{Journal, from_json};

/// Between two calls: of the allowed, and of the blocked, so that neither crowds the other out.
const MAX_CONTACTS: usize = 100;
/// Between a call's entry and its command's start.
pub(super) const SLACK_MS: f64 = 2_000.0;

/// What one gateway has written since the sandbox's last call.
#[derive(Default)]
pub struct Contacts {
    last_call: u64,
    /// The blocked and the allowed, each with whether it had a cause.
    written: [HashSet<(String, u16, bool)>; 2],
}

impl Journal {
    pub fn note_contact(&self, sandbox: i64, known: &mut Contacts, mut contact: Contact) -> Result<()> {
        let query = "SELECT coalesce((SELECT seq FROM entries WHERE sandbox = ? AND +kind = 'call' ORDER BY seq DESC LIMIT 1), 0)";
        let last_call = self.seq(query, [sandbox])?;
        if last_call != known.last_call {
            *known = Contacts { last_call, ..Contacts::default() };
        }
        let written = &mut known.written[usize::from(contact.allowed)];
        let Endpoint { host, port, cause } = &contact.endpoint;
        if written.len() >= MAX_CONTACTS || !written.insert((host.clone(), *port, cause.is_some())) {
            return Ok(());
        }
        contact.is_last = written.len() == MAX_CONTACTS;
        self.note(sandbox, "network", false, &contact)
    }

    /// The connections that failed, from the call until its result. One that had ended long before anyone asked gives its duration.
    pub fn failures_during(
        &self,
        sandbox: i64,
        call: &str,
        duration_ms: Option<f64>,
    ) -> Result<Vec<Contact>> {
        let query = "SELECT e.body FROM entries asked CROSS JOIN entries e INDEXED BY entries_by_sandbox
            WHERE (asked.sandbox, asked.call, asked.kind) = (?1, ?2, 'call') AND e.sandbox = ?1 AND e.seq > asked.seq
            AND e.seq < coalesce((SELECT seq FROM entries WHERE (sandbox, call, kind) = (?1, ?2, 'result')), 1 << 62)
            AND e.kind = 'network' AND (NOT e.body ->> 'allowed' OR e.body ->> 'cause' NOT NULL)
            AND e.at_ms - asked.at_ms <= ?3 GROUP BY e.body ->> 'allowed', e.body ->> 'host', e.body ->> 'port' ORDER BY min(e.seq) LIMIT ?4";
        let values =
            params![sandbox, call, duration_ms.map_or(f64::MAX, |ms| ms + SLACK_MS), 2 * MAX_CONTACTS as i64];
        self.read(|connection| {
            connection.prepare_cached(query)?.query_map(values, |row| from_json(row, 0))?.collect()
        })
    }
}

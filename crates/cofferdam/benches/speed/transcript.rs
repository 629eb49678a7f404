//! What the transcript adds to a call.
//!
//! It cannot be turned off, since its two writes are also what makes a call run at most once. So the
//! statements of `src/journal/calls.rs` are replayed, with its pragmas and a real call's entries, on a copy
//! of the real journal. That leaves out only the encoding of the entries as JSON.

use std::time::Duration;

use cofferdam::Command;
use rusqlite::{Connection, Result, ToSql, params};

use crate::rig::{Rig, Subject};
use crate::table::{Row, milliseconds};
use crate::timing::{median, time};

/// Enough for many checkpoints.
const CALLS: u32 = 3_000;

pub fn cost(rig: &Rig, subject: &Subject) -> [Row; 2] {
    let call = || subject.exec(Command::script("true")).id;
    let replay = Replay::new(rig, &call()).expect("copy the journal");
    let samples: Vec<Duration> = (0..CALLS)
        .map(|_| {
            // A real call between replays leaves the processor's caches as cold as they are in use.
            let id = call();
            time(|| replay.write(&id).expect("replay a call's writes"))
        })
        .collect();
    let mean = samples.iter().sum::<Duration>() / CALLS;
    let work = "A call's two journal writes, replayed on a copy of the journal";
    [
        Row::alone(work, milliseconds(median(samples.into_iter()))),
        Row::alone("The same as a mean, which includes checkpoints", milliseconds(mean)),
    ]
}

struct Replay {
    journal: Connection,
    sandbox: i64,
    at_ms: i64,
    call: String,
    result: String,
}

impl Replay {
    fn new(rig: &Rig, model: &str) -> Result<Self> {
        let copy = rig.scratch();
        Connection::open(rig.home().join("journal.db"))?.execute("VACUUM INTO ?", [copy.to_str()])?;
        let journal = Connection::open(copy)?;
        journal.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 2000",
        )?;
        let query = "SELECT asked.sandbox, asked.at_ms, asked.body, answer.body
                     FROM entries asked JOIN entries answer ON answer.answers = asked.seq WHERE asked.call = ?";
        let (sandbox, at_ms, call, result) = journal.query_row(query, [model], |row| row.try_into())?;
        Ok(Self { journal, sandbox, at_ms, call, result })
    }

    fn write(&self, id: &str) -> Result<()> {
        let Self { journal, sandbox, at_ms, call, result } = self;
        let run = |statement: &str, values: &[&dyn ToSql]| journal.prepare_cached(statement)?.execute(values);

        run("BEGIN IMMEDIATE", &[])?;
        let insert = "INSERT INTO entries (sandbox, at_ms, kind, call, body) VALUES (?, ?, 'call', ?, ?)";
        run(insert, params![sandbox, at_ms, id, call])?;
        run("INSERT INTO open_calls VALUES (?, ?, 0)", params![sandbox, id])?;
        run("COMMIT", &[])?;

        run("BEGIN IMMEDIATE", &[])?;
        run("DELETE FROM open_calls WHERE sandbox = ? AND call = ? AND NOT ended", params![sandbox, id])?;
        let insert = "INSERT INTO entries (sandbox, at_ms, kind, call, lost, body, stdout, stderr, answers)
                      VALUES (?1, ?2, 'result', ?3, 0, ?4, x'', x'',
                              (SELECT seq FROM entries WHERE sandbox = ?1 AND call = ?3 AND kind = 'call'))";
        run(insert, params![sandbox, at_ms, id, result])?;
        run("COMMIT", &[]).map(drop)
    }
}

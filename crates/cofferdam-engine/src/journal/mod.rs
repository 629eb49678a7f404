//! The journal: one SQLite file that all processes of a user share.
//!
//! Statements take microseconds, so they run on the caller's thread. A server hands that over before it waits.

#[cfg(feature = "serve")]
mod browsing;
mod calls;
mod contacts;
mod entries;
mod erasing;
mod events;
mod outputs;
mod reading;
mod sandboxes;
mod screenshots;
#[cfg(feature = "serve")]
mod serving;
#[cfg(test)]
mod tests;
mod wal;

use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cofferdam_api::{Code, Error, Result};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::support::offload;

pub use self::contacts::Contacts;
pub use self::entries::{
    CallRecord, Conclusion, EndingRecord, Keying, Seen, TRANSCRIPT_OUTPUT, for_transcript,
};
pub use self::events::Milestone;
pub use self::screenshots::Observation;

const PAGE: usize = 4_096;
const VERSION: i64 = 1;
/// "Cofd", so that another program's database is never taken for ours.
const APPLICATION_ID: i64 = 0x436f_6664;
/// Every program that knows this version keeps them up to date, whether it uses them or not.
const LATER_INDEXES: &str =
    "CREATE INDEX IF NOT EXISTS entries_by_shell ON entries (sandbox, body ->> 'shell')
                             WHERE kind = 'call' AND body ->> 'shell' NOT NULL;
    CREATE INDEX IF NOT EXISTS entries_by_sandbox ON entries (sandbox);
    CREATE INDEX IF NOT EXISTS entries_by_time ON entries (at_ms)";
/// Tables and indexes, with those.
const SCHEMA_OBJECTS: i64 = 11;

pub struct Journal {
    path: PathBuf,
    connection: Mutex<Connection>,
    writes: AtomicU64,
}

/// Whether a write must outlive a crash of the machine. Every write outlives a crash of the process.
#[derive(Clone, Copy, PartialEq)]
pub struct Synced(pub bool);

impl Journal {
    pub fn open(path: &Path) -> Result<Self> {
        // SQLite gives its side files the mode of this one. Closing a descriptor of an open database would
        // drop its locks, so an existing file is not opened here.
        let _ = std::fs::File::options().create_new(true).append(true).mode(0o600).open(path);
        let connection = Connection::open(path).map_err(|error| unusable(path, error))?;
        let journal = Self { path: path.into(), connection: connection.into(), writes: 0.into() };
        match journal.read(identify)? {
            (APPLICATION_ID, VERSION, SCHEMA_OBJECTS..) => {}
            // A journal on a full disk is used as it is. The indexes come last, so that this is tried again until it works.
            (APPLICATION_ID, VERSION, _) => {
                let _ = journal.read(|connection| {
                    catch_up(connection)?;
                    in_transaction(connection, |transaction| transaction.execute_batch(LATER_INDEXES))
                });
            }
            (0, 0, 0) => journal.create()?,
            (APPLICATION_ID, version, _) => {
                let message =
                    format!("{} has version {version}, and this program knows {VERSION}", path.display());
                return Err(Error::new(Code::JournalUnavailable, message).with_hint(
                    "A newer Cofferdam wrote it. Upgrade, or point COFFERDAM_HOME at another folder.",
                ));
            }
            _ => {
                let message = format!("{} is another program's database", path.display());
                return Err(Error::new(Code::JournalUnavailable, message)
                    .with_hint("Point COFFERDAM_HOME at another folder."));
            }
        }
        Ok(journal)
    }

    fn create(&self) -> Result<()> {
        // SQLite does not wait for others when it changes the mode.
        let deadline = Instant::now() + Duration::from_secs(10);
        while let Err(error) = self.read(|connection| connection.pragma_update(None, "journal_mode", "WAL")) {
            if !error.retryable() || Instant::now() > deadline {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(fastrand::u64(1..5)));
        }
        self.write(Synced(false), |transaction| {
            if transaction.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? == 0 {
                transaction.execute_batch(include_str!("schema.sql"))?;
                transaction.execute_batch(LATER_INDEXES)?;
                transaction.execute("INSERT INTO home VALUES (?)", [cofferdam_api::text::random_id()])?;
                transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
                transaction.pragma_update(None, "user_version", VERSION)?;
            }
            Ok(())
        })
    }

    pub fn home_id(&self) -> Result<String> {
        self.read(|connection| connection.query_row("SELECT id FROM home", [], |row| row.get(0)))
    }

    fn read<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&mut offload::lock(&self.connection)).map_err(|error| unusable(&self.path, error))
    }

    fn write<T>(&self, synced: Synced, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let write = || {
            self.read(|connection| {
                wal::adapt(connection, self.writes.fetch_add(1, Ordering::Relaxed))?;
                if synced.0 {
                    connection.pragma_update(None, "synchronous", "FULL")?;
                }
                let result = in_transaction(connection, work);
                if synced.0 {
                    connection.pragma_update(None, "synchronous", "NORMAL")?;
                }
                result
            })
        };
        if synced.0 { offload::blocking(write) } else { write() }
    }
}

/// For a journal of the first release, whose records had no padding, and whose free pages were not zeroed.
fn catch_up(connection: &Connection) -> rusqlite::Result<()> {
    let pad = "UPDATE sandboxes SET record = ? || ltrim(record) \
        WHERE record -> '$.spec.env' <> '{}' OR record -> '$.layout.env' <> '[]'";
    connection.execute(pad, [" ".repeat(PAGE)])?;
    connection.execute_batch("VACUUM")?;
    wal::empty(connection)
}

/// rusqlite's own transactions compile their statements anew each time.
fn in_transaction<T>(
    connection: &Connection,
    work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    struct UnlessCommitted<'a>(&'a Connection);
    impl Drop for UnlessCommitted<'_> {
        fn drop(&mut self) {
            if !self.0.is_autocommit() {
                let _ = self.0.execute_batch("ROLLBACK");
            }
        }
    }
    connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
    let _roll_back = UnlessCommitted(connection);
    let result = work(connection)?;
    connection.prepare_cached("COMMIT")?.execute([]).map(|_| result)
}

/// Sets the connection up, and reads the application id, the version and the number of tables. Writes nothing.
fn identify(connection: &mut Connection) -> rusqlite::Result<(i64, i64, i64)> {
    connection.busy_handler(Some(wait_for_other_writer))?;
    // A checkpoint at each exit would cost a short-lived process two syncs.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")?;
    connection.set_prepared_statement_cache_capacity(64);
    wal::begin(connection)?;
    let snapshot = connection.transaction()?;
    let number = |query| snapshot.query_row(query, [], |row| row.get(0));
    Ok((
        number("PRAGMA application_id")?,
        number("PRAGMA user_version")?,
        number("SELECT count(*) FROM sqlite_schema")?,
    ))
}

/// Writers hold the lock for microseconds, and SQLite's own back-off sleeps far longer. Gives up after about 10 s.
fn wait_for_other_writer(attempts: i32) -> bool {
    offload::blocking(|| std::thread::sleep(Duration::from_micros(if attempts < 50 { 100 } else { 2_000 })));
    attempts < 5_000
}

fn unusable(path: &Path, error: rusqlite::Error) -> Error {
    let failure =
        |what| Error::new(Code::JournalUnavailable, format!("the journal {} {what}", path.display()));
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => failure("is on a full disk").with_hint("Free some space there, and try again."),
        Some(ErrorCode::DatabaseBusy) => {
            failure("is locked by another process").with_hint("End or resume the process that holds it.").transient()
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => failure("is damaged").with_hint(
            "It is left as it is. Restore it from a backup, or move it and its -wal file away to start afresh.",
        ),
        Some(_) => failure("cannot be read or written"),
    }
    .with_cause(error)
}

fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

pub(crate) fn from_json<T: DeserializeOwned>(row: &rusqlite::Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into())
    })
}

//! Where snapshots are kept: one SQLite file for the state folder's own, and one for each tenant.
//!
//! Content lies in the same file as what refers to it, so one transaction makes a snapshot whole or absent, and no
//! tenant's guest can learn or change what another's has stored. Everything here blocks.

mod catalog;
mod history;
mod objects;
#[cfg(test)]
mod tests;
pub mod tree;

use std::cell::Cell;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cofferdam_api::text::digest;
use cofferdam_api::{Code, Error, Hint};
use cofferdam_protocol::Failure;
use cofferdam_protocol::snapshot::Hash;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Params, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::catalog::{Draft, Role, Saved, SavedRoot};
pub use self::history::{Step, Undoing};
use crate::journal::Synced;
use crate::support::folders::make_private;
use crate::support::lock::locked;

const VERSION: i64 = 1;
/// "Cofs".
const APPLICATION_ID: i64 = 0x436f_6673;
const PAGE: usize = 16 << 10;
/// Each new process reads the whole log, so it is kept short.
const LONGEST_LOG: u64 = 2 << 20;
/// Of the disk, this much is left for the journal, and for deleting snapshots.
const RESERVE: u64 = 16 << 20;
const WAIT_FOR_WRITERS: Duration = Duration::from_secs(60);
const SPARE_CONNECTIONS: usize = 8;

/// How many bytes of snapshots a tenant may have.
pub type Quotas = Arc<dyn Fn(&str) -> u64 + Send + Sync>;

/// The stores of one state folder.
#[derive(Clone)]
pub struct Stores {
    folder: Arc<Path>,
    spare: Arc<Mutex<Vec<Store>>>,
    pub quotas: Option<Quotas>,
}

/// One store, which need not exist yet.
#[derive(Clone)]
pub struct StoreHandle {
    path: PathBuf,
    quota: Option<u64>,
    spare: Arc<Mutex<Vec<Store>>>,
}

pub struct Store {
    connection: Connection,
    path: PathBuf,
    quota: Option<u64>,
    /// An object that a read has found damaged.
    damaged: Cell<Option<Hash>>,
}

pub enum Fault {
    Error(Error),
    /// Of the code that host and guest share. Only the caller knows on which side it was.
    Failure(Failure),
}

pub type Result<T> = std::result::Result<T, Fault>;

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Error(error) => error,
            Fault::Failure(failure) => Self::from_failure(failure),
        }
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        let failure = |code, what| Error::new(code, format!("the snapshot store in the state folder {what}"));
        let failure = match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => full_disk(),
            Some(ErrorCode::DatabaseBusy) => failure(Code::JournalUnavailable, "is locked by another process")
                .with_hint("End or resume the process that holds it.")
                .transient(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => failure(Code::SnapshotDamaged, "is damaged")
                .with_hint("It is left as it is. Restore its folder `snapshots` from a backup, or move that away to start afresh."),
            Some(_) => failure(Code::JournalUnavailable, "cannot be read or written"),
        };
        Self::Error(failure.with_cause(error))
    }
}

fn full_disk() -> Error {
    let hint = format!("Free some space there. {}", Hint::FreeSnapshots.text());
    Error::new(Code::NoSpace, "the snapshot store in the state folder is on a full disk").with_hint(hint)
}

impl Stores {
    pub fn new(state_folder: &Path) -> Self {
        Self { folder: state_folder.join("snapshots").into(), spare: Arc::default(), quotas: None }
    }

    pub fn of(&self, tenant: Option<&str>) -> StoreHandle {
        // The digest keeps two names apart that differ only in their letters' case.
        let name =
            tenant.map_or("own.db".into(), |name| format!("tenant-{name}-{:.8}.db", digest(name.as_bytes())));
        let quota = self.quotas.as_ref().zip(tenant).map(|(quota, tenant)| quota(tenant));
        StoreHandle { path: self.folder.join(name), quota, spare: self.spare.clone() }
    }

    pub fn all(&self) -> Vec<StoreHandle> {
        let paths = self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let stores = paths.filter(|path| path.extension().is_some_and(|it| it == "db"));
        stores.map(|path| StoreHandle { path, quota: None, spare: self.spare.clone() }).collect()
    }
}

impl StoreHandle {
    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// On this thread. A reader waits for nobody.
    pub fn with<T>(&self, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let mut spare = locked(&self.spare);
        let open = spare.iter().position(|store| store.path == self.path).map(|at| spare.remove(at));
        drop(spare);
        let store = Store { quota: self.quota, ..open.map_or_else(|| Store::open(&self.path), Ok)? };
        let result = work(&store);
        if let Some(hash) = store.damaged.take() {
            let _ = store.distrust(hash);
        }
        if store.connection.is_autocommit() {
            let mut spare = locked(&self.spare);
            spare.insert(0, store);
            spare.truncate(SPARE_CONNECTIONS);
        }
        result
    }

    /// On a thread of its own.
    pub async fn try_run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let handle = self.clone();
        let done = tokio::task::spawn_blocking(move || handle.with(work)).await;
        done.map_err(|error| Error::state("use the snapshot store", error))?
    }

    /// As `try_run`, for work in which no guest has a part.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> cofferdam_api::Result<T> {
        Ok(self.try_run(work).await?)
    }
}

impl Store {
    fn open(path: &Path) -> Result<Self> {
        let folder = path.parent().unwrap_or(path);
        make_private(folder)
            .map_err(|error| Error::state(format_args!("make {}", folder.display()), error))?;
        // As for the journal: SQLite's side files get this one's mode.
        let _ = std::fs::File::options().create_new(true).append(true).mode(0o600).open(path);
        let connection = Connection::open(path)?;
        connection.busy_timeout(WAIT_FOR_WRITERS)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.execute_batch(
            "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST; PRAGMA wal_autocheckpoint = 0",
        )?;
        let store = Self { connection, path: path.into(), quota: None, damaged: None.into() };
        if store.number("PRAGMA user_version")? == 0 {
            store.create(folder)?;
        }
        match (store.number("PRAGMA application_id")?, store.number("PRAGMA user_version")?) {
            (APPLICATION_ID, VERSION) => Ok(store),
            (_, version) => {
                let message =
                    format!("{} has version {version}, and this program knows {VERSION}", path.display());
                Err(Error::new(Code::JournalUnavailable, message)
                    .with_hint("A newer Cofferdam wrote it. Upgrade.")
                    .into())
            }
        }
    }

    fn create(&self, folder: &Path) -> Result<()> {
        // SQLite does not wait for others when it changes the mode.
        let turn = std::fs::File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
        let turn = turn.map_err(|error| Error::state("lock the snapshot store", error))?;
        if self.number("PRAGMA user_version")? == 0 {
            let settings = format!(
                "PRAGMA page_size = {PAGE}; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"
            );
            self.connection.execute_batch(&settings)?;
            self.write(Synced(false), || {
                self.connection.execute_batch(include_str!("schema.sql"))?;
                self.connection.pragma_update(None, "application_id", APPLICATION_ID)?;
                Ok(self.connection.pragma_update(None, "user_version", VERSION)?)
            })?;
        }
        let _ = turn.unlock();
        Ok(())
    }

    /// All that `work` reads is of one moment, whatever is deleted meanwhile.
    pub fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.transaction("BEGIN", work)
    }

    pub fn write<T>(&self, synced: Synced, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.connection.is_autocommit() {
            return work();
        }
        // Not cached, since this takes effect when it is compiled.
        let sync =
            |level| synced.0.then(|| self.connection.pragma_update(None, "synchronous", level)).transpose();
        sync("FULL")?;
        let result = self.transaction("BEGIN IMMEDIATE", work);
        sync("NORMAL")?;
        if self.log_size() > LONGEST_LOG {
            let _ = self.empty_log(Duration::ZERO);
        }
        result
    }

    fn transaction<T>(&self, begin: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.connection.is_autocommit() {
            return work();
        }
        self.change(begin, [])?;
        let result = work().and_then(|value| self.change("COMMIT", []).map(|_| value));
        if !self.connection.is_autocommit() {
            let _ = self.connection.execute_batch("ROLLBACK");
        }
        result
    }

    fn log_size(&self) -> u64 {
        self.path.with_extension("db-wal").metadata().map_or(0, |log| log.len())
    }

    fn empty_log(&self, wait: Duration) -> Result<()> {
        self.connection.busy_timeout(wait)?;
        let emptied = self.number("PRAGMA wal_checkpoint(TRUNCATE)");
        self.connection.busy_timeout(WAIT_FOR_WRITERS)?;
        emptied.map(drop)
    }

    /// Gives free pages back to the file system, and with them what was deleted.
    pub fn shrink(&self) -> Result<()> {
        // A stretch at a time, since the log needs room for what is moved, and the disk may be full.
        while self.number("PRAGMA freelist_count")? > 0 {
            self.write(Synced(false), || self.select("PRAGMA incremental_vacuum(512)", [], |_| Ok(())))?;
        }
        self.empty_log(Duration::from_secs(1))
    }

    /// Fails if so many more bytes would fill the disk, or pass the tenant's quota.
    pub fn check_room(&self, more: u64) -> Result<()> {
        // A log that cannot be moved into the file would stop every later write, even a deletion.
        let free = self.number("PRAGMA freelist_count")? as u64 * PAGE as u64;
        let needed = more + (more + self.log_size()).saturating_sub(free) + RESERVE;
        let disk = rustix::fs::statvfs(&self.path);
        if disk.is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < needed) {
            return Err(full_disk().into());
        }
        let Some(quota) = self.quota else { return Ok(()) };
        let pages = self.number("PRAGMA page_count")? - self.number("PRAGMA freelist_count")?;
        let used = pages * PAGE as i64 + self.number("SELECT coalesce(sum(bytes), 0) FROM images")?;
        if used as u64 + more <= quota {
            return Ok(());
        }
        let message = format!("this would pass your quota of {quota} bytes of snapshots");
        Err(Error::new(Code::LimitExceeded, message).with_hint(Hint::FreeSnapshots).into())
    }

    fn change(&self, statement: &str, values: impl Params) -> Result<bool> {
        Ok(self.connection.prepare_cached(statement)?.execute(values)? > 0)
    }

    fn select<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl Fn(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .connection
            .prepare_cached(query)?
            .query_map(values, read)?
            .collect::<rusqlite::Result<_>>()?)
    }

    fn column<T: rusqlite::types::FromSql>(&self, query: &str, values: impl Params) -> Result<Vec<T>> {
        self.select(query, values, |row| row.get(0))
    }

    fn number(&self, query: &str) -> Result<i64> {
        Ok(self.connection.query_row(query, [], |row| row.get(0))?)
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn from_json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    crate::journal::from_json(row, column)
}

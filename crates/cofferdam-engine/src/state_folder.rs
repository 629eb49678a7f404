//! The state folder: the journal, and a private folder for each sandbox.

use std::fmt;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use cofferdam_api::text::{digest, suggest};
use cofferdam_api::units::LONGEST;
use cofferdam_api::{Code, DEFAULT_PATIENCE, Error, Notifier, Result, SnapshotReason};
use tokio::time::Instant;

use crate::journal::Journal;
use crate::record::{Life, Record};
use crate::snapshot_store::{Draft, StoreHandle, Stores};
use crate::support::folders::make_private;
use crate::support::lock::Lock;
use crate::support::patience::Patience;

/// In a sandbox's folder: held by whoever changes it, and by the owner of an unnamed one.
pub const LOCK: &str = "lock";
pub const OWNERSHIP: &str = "owner";
/// Held by whoever takes or restores a snapshot of it.
pub const SNAPSHOTS: &str = "snapshots";
/// There during a restore, for callers who have a link already and so do not read the record.
pub const RESTORING: &str = "restoring";

/// A state folder. Processes that share one share its sandboxes; no daemon is involved.
#[derive(Clone)]
pub struct StateFolder {
    pub path: Arc<Path>,
    pub journal: Arc<Journal>,
    pub stores: Stores,
    /// A copy of the folder has another label, so that its `gc` leaves the original's sandboxes alone.
    pub label: Arc<str>,
    pub notifier: Notifier,
    pub patience: Duration,
    /// How many more sandboxes may be made before the next sweep.
    pub(crate) until_sweep: Arc<AtomicUsize>,
}

impl fmt::Debug for StateFolder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Home").field(&self.path).finish()
    }
}

impl StateFolder {
    /// Opens `$COFFERDAM_HOME`, or else `cofferdam` in the platform's state folder.
    pub fn open() -> Result<Self> {
        let named = std::env::var_os("COFFERDAM_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let path = named.or_else(|| Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("cofferdam")));
        Self::open_at(&path.ok_or_else(|| Error::state("find a state folder", "this user has no home"))?)
    }

    /// Opens a state folder, and makes it if need be.
    pub fn open_at(path: &Path) -> Result<Self> {
        let path = make_private(&path.join("sandboxes"))
            .and_then(|()| path.canonicalize())
            .map_err(|error| Error::state(format_args!("make the state folder {}", path.display()), error))?;
        cofferdam_protocol::descriptors::raise_limit();
        let journal = Journal::open(&path.join("journal.db"))?;
        let label = digest(format!("{}{}", journal.home_id()?, path.display()).as_bytes())[..16].into();
        Ok(Self {
            stores: Stores::new(&path),
            path: path.into(),
            journal: journal.into(),
            label,
            notifier: Notifier::default(),
            patience: DEFAULT_PATIENCE,
            until_sweep: Arc::default(),
        })
    }

    /// How long calls try to reach and repair a sandbox, each time they cannot. 30 s by default.
    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience: patience.min(LONGEST), ..self }
    }

    #[must_use]
    pub fn with_notifier(self, notifier: Notifier) -> Self {
        Self { notifier, ..self }
    }

    pub fn labelled(&self, labels: &[&str]) -> Result<Vec<Record>> {
        let mut records = self.journal.in_use()?;
        records.retain(|record| cofferdam_api::spec::has_labels(&record.spec.label, labels));
        Ok(records)
    }

    pub fn not_found(name: &str) -> Error {
        Error::new(Code::SandboxNotFound, format!("there is no sandbox {name:?}"))
    }

    /// For a name that was typed, and may be a mistake for another.
    pub fn unknown_name(&self, name: &str) -> Error {
        let (error, known) = (Self::not_found(name), self.journal.names_in_use().unwrap_or_default());
        let hint = suggest(name, known.iter().map(String::as_str), error.hint());
        error.with_hint(hint)
    }

    pub fn load(&self, key: i64) -> Result<Record> {
        self.journal.load(key)?.ok_or_else(|| Error::new(Code::SandboxNotFound, "the sandbox was removed"))
    }

    pub fn load_live(&self, key: i64) -> Result<Record> {
        let record = self.load(key)?;
        if record.life == Life::Removed { Err(Self::not_found(&record.name)) } else { Ok(record) }
    }

    /// Where the sandbox's snapshots are.
    pub(crate) fn store(&self, record: &Record) -> StoreHandle {
        self.stores.of(record.spec.tenant.as_deref())
    }

    /// The start of a snapshot. A handle's `record` may be older than an update, so the journal's is used.
    pub(crate) fn draft(&self, record: &Record, reason: SnapshotReason, call: Option<&str>) -> Result<Draft> {
        let mut record = record.clone();
        record.take_updates(&self.load(record.key)?);
        Ok(Draft::new(&record, reason, call))
    }

    pub fn folder(&self, sandbox_id: &str) -> PathBuf {
        self.path.join("sandboxes").join(sandbox_id)
    }

    /// The folder comes with the first lock. One that `rm` has deleted is not made again: that gives `sandbox_not_found`.
    pub fn try_lock(&self, record: &Record) -> Result<Option<Lock>> {
        let folder = self.folder(&record.id);
        let failed = |error| Error::state(format_args!("lock {}", folder.display()), error);
        loop {
            match Lock::try_take(&folder.join(LOCK)) {
                Err(error) if error.kind() == ErrorKind::NotFound && !folder.is_symlink() => {}
                taken => return Ok(taken.map_err(failed)?.map(Lock::signed)),
            }
            let is_live = || self.load(record.key).map(|current| current.life == Life::Live);
            let made = if is_live()? { make_private(&folder) } else { Ok(()) };
            if !is_live()? {
                let _ = fs::remove_dir(&folder);
                return Err(Error::new(Code::SandboxNotFound, format!("{} was removed", record.name)));
            }
            made.map_err(failed)?;
        }
    }

    /// Changes the record under the sandbox's lock.
    pub async fn amend(&self, key: i64, change: impl FnOnce(&mut Record)) -> Result<Record> {
        let _lock = self.lock(&self.load_live(key)?, &mut Patience::new(self.patience)).await?;
        let mut record = self.load_live(key)?;
        change(&mut record);
        self.journal.save(&mut record).map(|()| record)
    }

    /// Who holds the sandbox's lock, in words.
    pub fn lock_holder(&self, record: &Record) -> String {
        Lock::holder(&self.folder(&record.id).join(LOCK))
    }

    /// Takes the lock that lets its holder change the sandbox. Waiting on another's set-up costs no patience.
    pub async fn lock(&self, record: &Record, patience: &mut Patience) -> Result<Lock> {
        let began = Instant::now();
        loop {
            let (waited_from, current) = (Instant::now(), self.load_live(record.key)?);
            if let Some(lock) = self.try_lock(record)? {
                return Ok(lock);
            }
            if patience.left().is_zero() {
                let message = format!("{} is still repairing {}", self.lock_holder(record), record.name);
                let hint = "Try again, or raise --patience. If that process is suspended, resume or end it.";
                return Err(Error::new(Code::Unresponsive, message).with_hint(hint));
            }
            tokio::time::sleep(
                (began.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(50)),
            )
            .await;
            if current.starting
                && current.life == Life::Live
                && began.elapsed() < current.spec.start_timeout()
            {
                patience.refund(waited_from.elapsed());
            }
        }
    }
}

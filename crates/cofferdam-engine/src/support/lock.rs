//! Locks, between processes and between threads.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A panic under a mutex ends one call, and must not end all the later ones too.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Between processes. The kernel releases it when its holder dies, however it dies.
pub struct Lock(File);

impl Lock {
    /// `None` if someone holds it, in this process or another.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let file = File::options().create(true).write(true).truncate(false).mode(0o600).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Waits until one of them is free. The caller sets the deadline.
    pub async fn take_any(paths: &[PathBuf]) -> cofferdam_api::Result<Self> {
        let began = tokio::time::Instant::now();
        loop {
            for path in paths {
                let taking = super::folders::make_private(path.parent().unwrap_or(path))
                    .and_then(|()| Self::try_take(path));
                let failed =
                    |error| cofferdam_api::Error::state(format_args!("lock {}", path.display()), error);
                if let Some(lock) = taking.map_err(failed)? {
                    return Ok(lock);
                }
            }
            tokio::time::sleep(
                (began.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(100)),
            )
            .await;
        }
    }

    pub async fn take(path: &Path) -> cofferdam_api::Result<Self> {
        Self::take_any(&[path.into()]).await
    }

    /// Leaves this process's id for `holder`. It is padded, since ext4 writes a file out that has been truncated.
    pub fn signed(mut self) -> Self {
        let _ = self.0.write_all(format!("{:10}", std::process::id()).as_bytes());
        self
    }

    /// The process that took it last, in words.
    pub fn holder(path: &Path) -> String {
        let pid = std::fs::read_to_string(path).ok().and_then(|text| text.trim().parse::<u32>().ok());
        pid.map_or("another process".into(), |pid| format!("process {pid}"))
    }
}

impl Drop for Lock {
    /// Closing is not enough while a child, between fork and exec, shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

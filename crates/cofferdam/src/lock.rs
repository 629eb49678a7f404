//! Locks, between processes and between threads.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};

/// A panic under a mutex ends one call, and must not end all the later ones too.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Between processes. The kernel releases it when its holder dies, however it dies.
pub struct Lock(File);

impl Lock {
    /// `None` if someone holds it, in this process or another.
    pub fn try_take(path: &Path) -> Result<Option<Self>> {
        let failed = |error| Error::state(format_args!("lock {}", path.display()), error);
        let file = File::options().create(true).append(true).mode(0o600).open(path).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }
}

impl Drop for Lock {
    /// Closing is not enough while a child, between fork and exec, shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

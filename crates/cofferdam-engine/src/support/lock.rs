//! Locks, between processes and between threads.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic under a mutex ends one call, and must not end all the later ones too.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Between processes. The kernel releases it when its holder dies, however it dies.
pub struct Lock(File);

impl Lock {
    /// `None` if someone holds it, in this process or another.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let file = File::options().create(true).append(true).mode(0o600).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Leaves this process's id for `holder`.
    pub fn signed(mut self) -> Self {
        let _ = self.0.set_len(0).and_then(|()| write!(self.0, "{}", std::process::id()));
        self
    }

    /// The process that took it last, in words.
    pub fn holder(path: &Path) -> String {
        let pid = std::fs::read_to_string(path).ok().and_then(|text| text.parse::<u32>().ok());
        pid.map_or("another process".into(), |pid| format!("process {pid}"))
    }
}

impl Drop for Lock {
    /// Closing is not enough while a child, between fork and exec, shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

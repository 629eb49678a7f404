//! The one thread that runs every call, and keeps links alive between calls.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, mem, process, thread};

use tokio::runtime::{Builder, Handle};

/// The futures of an unoptimized build are large, and are moved about on the stack.
const STACK: usize = 16 << 20;

static RUNTIME: Mutex<Option<Handle>> = Mutex::new(None);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the thread at the first use.
pub fn handle() -> io::Result<Handle> {
    let mut slot = lock(&RUNTIME);
    if let Some(handle) = &*slot {
        return Ok(handle.clone());
    }
    let runtime = Builder::new_current_thread().enable_all().thread_name("cofferdam").build()?;
    let handle = runtime.handle().clone();
    let serve = move || runtime.block_on(std::future::pending::<()>());
    thread::Builder::new().name("cofferdam".into()).stack_size(STACK).spawn(serve)?;
    Ok(slot.insert(handle).clone())
}

/// A value that a forked child neither uses nor drops: its locks, links and database are the parent's.
pub struct ProcessBound<T> {
    value: Option<T>,
    process: u32,
}

impl<T> ProcessBound<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: process::id() }
    }

    pub fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.process == process::id())
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            mem::forget(self.value.take());
        }
    }
}

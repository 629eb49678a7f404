//! How a call wakes whoever waits for it in Python.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use pyo3::prelude::*;

use crate::runtime::lock;

/// A descriptor that is readable while some waiter has been woken.
#[pyclass(frozen, module = "cofferdam._native")]
pub struct WakeupFd(Arc<Shared>);

struct Shared {
    reader: PipeReader,
    writer: PipeWriter,
    /// One byte goes into the pipe each time that this stops being empty, so the pipe never fills.
    woken: Mutex<Vec<u64>>,
}

#[pymethods]
impl WakeupFd {
    #[new]
    fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self(Arc::new(Shared { reader, writer, woken: Mutex::default() })))
    }

    fn fileno(&self) -> RawFd {
        self.0.reader.as_raw_fd()
    }

    /// The waiters that were woken since the last time.
    fn take(&self) -> io::Result<Vec<u64>> {
        let mut woken = lock(&self.0.woken);
        if !woken.is_empty() {
            (&self.0.reader).read_exact(&mut [0])?;
        }
        Ok(std::mem::take(&mut woken))
    }
}

impl WakeupFd {
    pub fn waker(&self, waiter: u64) -> Waker {
        Arc::new(Waiter { wakeup: self.0.clone(), waiter }).into()
    }
}

struct Waiter {
    wakeup: Arc<Shared>,
    waiter: u64,
}

impl Wake for Waiter {
    fn wake(self: Arc<Self>) {
        let mut woken = lock(&self.wakeup.woken);
        woken.push(self.waiter);
        let is_first = woken.len() == 1;
        // Released first, or the thread that this wakes would at once wait for the lock.
        drop(woken);
        if is_first {
            let _ = (&self.wakeup.writer).write_all(&[0]);
        }
    }
}

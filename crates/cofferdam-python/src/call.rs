//! Python's handle on a call under way.

use std::io;
use std::sync::Mutex;
use std::task::{Context, Poll};

use cofferdam::api::Door;
use cofferdam::bindings::{self, Event};
use cofferdam::{CancellationToken, Error};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tokio::sync::mpsc;

use crate::runtime::{self, ProcessBound, lock};
use crate::wakeup::WakeupFd;

/// Dropping it cancels the call.
#[pyclass(frozen, module = "cofferdam._native")]
pub struct Call(ProcessBound<Mutex<bindings::Call>>);

impl Call {
    pub fn spawn(call: bindings::Call, work: impl Future<Output = ()> + Send + 'static) -> io::Result<Self> {
        runtime::handle()?.spawn(work);
        Ok(Self(ProcessBound::new(call.into())))
    }

    /// One that has no event but its last.
    pub fn ending_in(last: impl Future<Output = Event> + Send + 'static) -> io::Result<Self> {
        let (sender, events) = mpsc::channel(1);
        let call = bindings::Call { events, cancel: CancellationToken::new() };
        Self::spawn(call, async move { drop(sender.send(last.await).await) })
    }
}

pub fn inherited() -> Event {
    let message = "this belongs to the process that forked this one";
    Event::error(Error::invalid(message, "Make the call again in this process."), Door::Python)
}

type PythonEvent<'py> = (&'static str, String, Vec<Bound<'py, PyBytes>>);

#[pymethods]
impl Call {
    /// The next event. If there is none yet, `wakeup` will wake `waiter` when there is.
    fn poll<'py>(&self, python: Python<'py>, wakeup: &WakeupFd, waiter: u64) -> Option<PythonEvent<'py>> {
        let polled = self.0.get().map_or_else(
            || Poll::Ready(Some(inherited())),
            |call| lock(call).events.poll_recv(&mut Context::from_waker(&wakeup.waker(waiter))),
        );
        let Poll::Ready(event) = polled else { return None };
        let Event { kind, json, payloads } = event.unwrap_or_else(Event::vanished);
        Some((kind, json, payloads.iter().map(|payload| PyBytes::new(python, payload)).collect()))
    }

    /// Asks the call to end. Its last event still comes, once it has.
    fn cancel(&self) {
        if let Some(call) = self.0.get() {
            lock(call).cancel.cancel();
        }
    }
}

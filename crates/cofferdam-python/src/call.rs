//! A call under way: its task on the runtime, and Python's handle on it.

use std::io;
use std::sync::Mutex;
use std::task::{Context, Poll};

use cofferdam::{CancellationToken, Notice};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tokio::sync::mpsc;

use crate::event::{Event, Outcome};
use crate::runtime::{self, Duty, ProcessBound, lock};
use crate::wakeup::WakeupFd;

const QUEUED_EVENTS: usize = 16;

tokio::task_local! {
    static EVENTS: mpsc::Sender<Event>;
}

/// Hands a notice to the call in whose task it arose.
pub fn pass_on(notice: Notice) {
    if !notice.is_progress {
        let _ = EVENTS.try_with(|events| events.try_send(Event::new("notice", notice.text)).is_ok());
    }
}

/// An operation's side of its call.
pub struct Caller {
    pub events: mpsc::Sender<Event>,
    pub cancel: CancellationToken,
}

impl Caller {
    /// Drops `work` if the call is cancelled.
    pub async fn unless_cancelled(&self, work: impl Future<Output = Outcome>) -> Outcome {
        self.cancel.run_until_cancelled(work).await.unwrap_or_else(|| Err(Event::cancelled()))
    }
}

/// Dropping it cancels the call.
#[pyclass(frozen, module = "cofferdam._native")]
pub struct Call(ProcessBound<Ends>);

struct Ends {
    events: Mutex<mpsc::Receiver<Event>>,
    cancel: CancellationToken,
}

impl Drop for Ends {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

impl Call {
    pub fn start<F>(operation: impl FnOnce(Caller) -> F + Send + 'static) -> io::Result<Self>
    where
        F: Future<Output = Outcome> + Send,
    {
        let mut duty = Duty::new();
        Self::spawn(|caller| async move {
            let cancel = caller.cancel.clone();
            let mut work = Box::pin(EVENTS.scope(caller.events.clone(), operation(caller)));
            tokio::select! {
                outcome = &mut work => return outcome,
                () = duty.exit_begins() => cancel.cancel(),
            }
            work.await
        })
    }

    pub fn wind_down() -> io::Result<Self> {
        Self::spawn(|_| async {
            runtime::finish_duties().await;
            Ok(Event::result(()))
        })
    }

    fn spawn<F>(operation: impl FnOnce(Caller) -> F) -> io::Result<Self>
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let ((sender, receiver), cancel) = (mpsc::channel(QUEUED_EVENTS), CancellationToken::new());
        let work = Box::pin(operation(Caller { events: sender.clone(), cancel: cancel.clone() }));
        runtime::handle()?.spawn(async move {
            let (Ok(last) | Err(last)) = work.await;
            let _ = sender.send(last).await;
        });
        Ok(Self(ProcessBound::new(Ends { events: receiver.into(), cancel })))
    }
}

type PythonEvent<'py> = (&'static str, String, Vec<Bound<'py, PyBytes>>);

#[pymethods]
impl Call {
    /// The next event. If there is none yet, `wakeup` will wake `waiter` when there is.
    fn poll<'py>(&self, python: Python<'py>, wakeup: &WakeupFd, waiter: u64) -> Option<PythonEvent<'py>> {
        let polled = self.0.get().map_or_else(
            || Poll::Ready(Some(Event::inherited())),
            |ends| lock(&ends.events).poll_recv(&mut Context::from_waker(&wakeup.waker(waiter))),
        );
        let Poll::Ready(event) = polled else { return None };
        let Event { kind, json, payloads } = event.unwrap_or_else(Event::vanished);
        Some((kind, json, payloads.iter().map(|payload| PyBytes::new(python, payload)).collect()))
    }

    /// Asks the call to end. Its last event still comes, once it has.
    fn cancel(&self) {
        if let Some(ends) = self.0.get() {
            ends.cancel.cancel();
        }
    }
}

//! What stands behind one Python handle: a state folder, and the link to one sandbox.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use cofferdam::{CancellationToken, Home, Result, Sandbox};
use pyo3::prelude::*;

use crate::arguments::Arguments;
use crate::call::{self, Call};
use crate::event::Event;
use crate::operations;
use crate::runtime::{Duty, ProcessBound, lock};

/// Sessions share a state folder's one connection to the journal, for as long as any uses it.
static HOMES: Mutex<BTreeMap<Option<PathBuf>, Weak<Home>>> = Mutex::new(BTreeMap::new());

#[pyclass(frozen, module = "cofferdam._native")]
pub struct Session(ProcessBound<Arc<Handles>>);

#[pymethods]
impl Session {
    #[new]
    fn new(folder: Option<PathBuf>) -> Self {
        let (home, sandbox, dropped, kept) = Default::default();
        Self(ProcessBound::new(Arc::new(Handles { folder, home, sandbox, dropped, kept })))
    }

    fn start(&self, operation: String, arguments: String, payload: Option<&[u8]>) -> io::Result<Call> {
        let (handles, payload) = (self.0.get().cloned(), payload.map(Vec::from));
        Call::start(|caller| async move {
            let handles = handles.ok_or_else(Event::inherited)?;
            operations::perform(&operation, &handles, Arguments::parse(&arguments, payload)?, caller).await
        })
    }
}

pub struct Handles {
    /// `None` for the default one.
    folder: Option<PathBuf>,
    home: OnceLock<Arc<Home>>,
    sandbox: OnceLock<Sandbox>,
    dropped: CancellationToken,
    /// Cancelled when the session lets go of its sandbox.
    pub kept: CancellationToken,
}

impl Handles {
    pub fn home(&self) -> Result<Home> {
        if let Some(home) = self.home.get() {
            return Ok(Home::clone(home));
        }
        let mut homes = lock(&HOMES);
        let home = match homes.get(&self.folder).and_then(Weak::upgrade) {
            Some(home) => home,
            None => {
                let home = self.folder.as_ref().map_or_else(Home::open, Home::open_at)?;
                Arc::new(home.with_notices(call::pass_on))
            }
        };
        homes.retain(|_, home| home.strong_count() > 0);
        homes.insert(self.folder.clone(), Arc::downgrade(&home));
        Ok(Home::clone(self.home.get_or_init(|| home)))
    }

    /// The session's sandbox, which is looked up by its name only once.
    pub fn sandbox(&self, name: &str) -> Result<Sandbox> {
        match self.sandbox.get() {
            Some(sandbox) => Ok(sandbox.clone()),
            None => Ok(self.keep(self.home()?.sandbox(name)?).clone()),
        }
    }

    pub fn keep(&self, sandbox: Sandbox) -> &Sandbox {
        self.sandbox.get_or_init(|| sandbox)
    }

    /// Removes the sandbox once the session and its calls are gone, or the interpreter exits.
    pub fn own(&self, sandbox: Sandbox) -> &Sandbox {
        let (owned, dropped, mut duty) = (sandbox.clone(), self.dropped.clone(), Duty::new());
        let kept = self.kept.clone();
        tokio::spawn(async move {
            dropped.run_until_cancelled(duty.exit_begins()).await;
            // If this fails, the mark stays and a later command finishes the removal.
            if !kept.is_cancelled() {
                let _ = owned.remove().await;
            }
        });
        self.keep(sandbox)
    }
}

impl Drop for Handles {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}

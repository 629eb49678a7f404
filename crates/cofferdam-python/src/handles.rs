//! What stands behind one Python handle: a state folder or a server, and one sandbox.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use cofferdam::{CancellationToken, Home, Result, Sandbox};

use crate::call;
use crate::runtime::{Duty, lock};

/// Handles share one connection to a journal, or one pool of them to a server, for as long as any uses it.
static HOMES: Mutex<BTreeMap<Place, Weak<Home>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// `None` for the default one.
    Folder(Option<PathBuf>),
    Server {
        url: String,
        token: String,
        /// The variables that a client reads once, so that a change of one gives a new client.
        settings: Vec<Option<std::ffi::OsString>>,
    },
}

pub struct Handles {
    place: Place,
    home: OnceLock<Arc<Home>>,
    sandbox: OnceLock<Sandbox>,
    dropped: CancellationToken,
    /// Cancelled when the handle lets go of its sandbox.
    pub kept: CancellationToken,
}

impl Handles {
    pub fn new(place: Place) -> Self {
        let (home, sandbox, dropped, kept) = Default::default();
        Self { place, home, sandbox, dropped, kept }
    }

    pub fn home(&self) -> Result<Home> {
        if let Some(home) = self.home.get() {
            return Ok(Home::clone(home));
        }
        let mut homes = lock(&HOMES);
        let home = match homes.get(&self.place).and_then(Weak::upgrade) {
            Some(home) => home,
            None => {
                let home = match &self.place {
                    Place::Folder(folder) => folder.as_ref().map_or_else(Home::open, Home::open_at)?,
                    Place::Server { url, token, .. } => Home::connect(url, token)?,
                };
                Arc::new(home.with_notices(call::pass_on))
            }
        };
        homes.retain(|_, home| home.strong_count() > 0);
        homes.insert(self.place.clone(), Arc::downgrade(&home));
        Ok(Home::clone(self.home.get_or_init(|| home)))
    }

    /// The handle's sandbox, which is looked up by its name only once.
    pub fn sandbox(&self, name: &str) -> Result<Sandbox> {
        match self.sandbox.get() {
            Some(sandbox) => Ok(sandbox.clone()),
            None => Ok(self.keep(self.home()?.sandbox(name)?).clone()),
        }
    }

    pub fn keep(&self, sandbox: Sandbox) -> &Sandbox {
        self.sandbox.get_or_init(|| sandbox)
    }

    /// Removes the sandbox once the handle and its calls are gone, or the interpreter exits.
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

//! What stands behind one handle of a package: a state folder or a server, and one sandbox.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use cofferdam_engine::lock::locked;

use super::event::Caller;
use super::exit::Duty;
use crate::tools::Session;
use crate::{CancellationToken, Home, Result, Sandbox};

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

impl Place {
    /// With an empty URL, the state folder.
    pub fn new(folder: Option<PathBuf>, url: String, token: String) -> Self {
        let settings =
            ["SSL_CERT_FILE", "SSL_CERT_DIR", "HTTPS_PROXY", "NO_PROXY"].map(std::env::var_os).into();
        if url.is_empty() { Self::Folder(folder) } else { Self::Server { url, token, settings } }
    }
}

pub struct Handles {
    place: Place,
    home: OnceLock<Arc<Home>>,
    sandbox: OnceLock<Sandbox>,
    tools: OnceLock<Arc<Session>>,
    pub(super) dropped: CancellationToken,
    /// Cancelled when the handle lets go of its sandbox.
    pub(super) kept: CancellationToken,
}

impl Handles {
    pub fn new(place: Place) -> Self {
        let (home, sandbox, tools, dropped, kept) = Default::default();
        Self { place, home, sandbox, tools, dropped, kept }
    }

    pub(super) fn home(&self) -> Result<Home> {
        if let Some(home) = self.home.get() {
            return Ok(Home::clone(home));
        }
        let mut homes = locked(&HOMES);
        let home = match homes.get(&self.place).and_then(Weak::upgrade) {
            Some(home) => home,
            None => {
                let home = match &self.place {
                    Place::Folder(folder) => folder.as_ref().map_or_else(Home::open, Home::open_at)?,
                    Place::Server { url, token, .. } => Home::connect(url, token)?,
                };
                Arc::new(home.with_notices(Caller::notify))
            }
        };
        homes.retain(|_, home| home.strong_count() > 0);
        homes.insert(self.place.clone(), Arc::downgrade(&home));
        Ok(Home::clone(self.home.get_or_init(|| home)))
    }

    /// The handle's sandbox, which is looked up by its name only once.
    pub(super) fn sandbox(&self, name: &str) -> Result<Sandbox> {
        match self.sandbox.get() {
            Some(sandbox) => Ok(sandbox.clone()),
            None => Ok(self.keep(self.home()?.sandbox(name)?).clone()),
        }
    }

    pub(super) fn tools(&self, sandbox: Sandbox) -> Arc<Session> {
        self.tools.get_or_init(|| Session::new(sandbox).into()).clone()
    }

    pub(super) fn keep(&self, sandbox: Sandbox) -> &Sandbox {
        self.sandbox.get_or_init(|| sandbox)
    }

    /// Removes the sandbox once the handle and its calls are gone, or the program exits.
    pub(super) fn own(&self, sandbox: Sandbox) -> &Sandbox {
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

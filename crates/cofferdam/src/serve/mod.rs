//! The shared service: an HTTP API, MCP and a console over one state folder, for several tenants.

mod admission;
mod api;
mod assets;
mod fleet;
mod gate;
mod housekeeping;
mod linger;
mod listener;
mod log;
mod metrics;
mod openapi;
mod policy;
mod pool;
mod reply;
mod routes;
mod store;
mod tenants;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::TaskTracker;

use self::fleet::Fleet;
pub use self::listener::Listener;
use self::log::Log;
use self::metrics::Metrics;
pub use self::policy::Policy;
pub use self::store::{Store, Token};
pub use self::tenants::{DEFAULT_TENANT, issue_token};
use self::tenants::{Endings, Tenants};
use crate::error::{Code, Error, Result};
use crate::lock::Lock;
use crate::{CancellationToken, Home};

/// How long calls that were told to leave get to send their answers.
const LAST_WORDS: Duration = Duration::from_secs(3);

pub struct Service {
    policy: Policy,
    tenants: Tenants,
    fleet: Fleet,
    metrics: Metrics,
    log: Log,
    /// Work that goes on when its client has gone.
    tasks: TaskTracker,
    /// No new work is taken.
    draining: CancellationToken,
    /// Calls return, and their commands go on as jobs.
    leaving: CancellationToken,
    address: std::net::SocketAddr,
    _only_server: Lock,
}

impl Service {
    /// Also gives a first token, if there was none.
    pub fn open(home: Home, policy: Policy, listener: &Listener) -> Result<(Arc<Self>, Option<String>)> {
        crate::offload::IS_SERVER.store(true, std::sync::atomic::Ordering::Relaxed);
        let only_server = Lock::try_take(&home.path.join("serve.lock"))
            .map_err(|error| Error::state("lock the state folder", error))?
            .ok_or_else(|| {
                Error::new(Code::JournalUnavailable, format!("another server uses {}", home.path.display()))
                    .with_hint("Stop it, or point COFFERDAM_HOME at another folder.")
            })?;
        let (store, log, draining) =
            (Arc::new(Store::open(&home)?), Log::to_stderr(), CancellationToken::new());
        let notices = log.clone();
        let home = home.with_notices(move |notice| {
            if !notice.is_progress {
                notices.write("notice", serde_json::json!({"text": notice.text}));
            }
        });
        if let Some(warning) = tenants::token_warning() {
            home.notifier.say(warning);
        }
        let leaving = CancellationToken::new();
        let endings = Endings { watching: draining.clone(), waiting: leaving.clone() };
        let (tenants, first_token) = Tenants::open(store.clone(), endings)?;
        let service = Self {
            metrics: Metrics::new(&home)?,
            fleet: Fleet::open(home, store, &policy)?,
            policy,
            tenants,
            log,
            tasks: TaskTracker::new(),
            draining,
            leaving,
            address: listener.address,
            _only_server: only_server,
        };
        Ok((service.into(), first_token))
    }

    /// Serves until `stop`. Calls under way then have `drain` to finish; the commands of the others go on.
    pub async fn run(self: Arc<Self>, listener: Listener, stop: &CancellationToken, drain: Duration) {
        self.log.write("listening", serde_json::json!({"url": listener.url()}));
        self.tasks.spawn(housekeeping::run(self.clone()));
        for pool in 0..self.fleet.pools.len() {
            self.tasks.spawn(pool::keep_filled(self.clone(), pool));
        }
        let router = routes::router(self.clone());
        stop.run_until_cancelled(listener.accept(router, &self.tasks, &self.draining)).await;
        drop(listener);
        self.log.write("draining", serde_json::json!({}));
        self.draining.cancel();
        self.tasks.close();
        if tokio::time::timeout(drain, self.tasks.wait()).await.is_err() {
            self.leaving.cancel();
            let _ = tokio::time::timeout(LAST_WORDS, self.tasks.wait()).await;
        }
        self.log.write("stopped", serde_json::json!({"unfinished": self.tasks.len()}));
        self.log.flush().await;
    }

    /// Runs `work` to its end, whether or not anyone still waits for it.
    async fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let ended = self.tasks.spawn(work).await;
        ended.unwrap_or_else(|error| {
            Err(Error::new(Code::GuestUnavailable, "the call failed").with_cause(error))
        })
    }
}

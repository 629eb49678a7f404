//! All that a server's requests share.

use std::sync::Arc;

use cofferdam_api::{Code, Error, Notifier, Result};
use cofferdam_engine::StateFolder;
use cofferdam_engine::lock::Lock;
use tokio_util::task::TaskTracker;

use super::fleet::Fleet;
use super::listener::{Endpoint, Listener};
use super::log::Log;
use super::metrics::Metrics;
use super::policy::Policy;
use super::preview_hosts::PreviewHosts;
use super::store::Store;
use super::tenants::{self, Endings, Tenants};
use crate::CancellationToken;

pub struct Service {
    pub(super) policy: Policy,
    pub(super) tenants: Tenants,
    pub(super) fleet: Fleet,
    pub(super) metrics: Metrics,
    pub(super) log: Log,
    /// Work that goes on when its client has gone.
    pub(super) tasks: TaskTracker,
    /// No new work is taken.
    pub(super) draining: CancellationToken,
    /// Calls return, and their commands go on as jobs.
    pub(super) leaving: CancellationToken,
    pub(super) endpoint: Endpoint,
    pub(super) previews: PreviewHosts,
    _only_server: Lock,
}

impl Service {
    /// Also gives a first token, if there was none.
    pub fn open(
        home: StateFolder,
        policy: Policy,
        listener: &Listener,
        previews: PreviewHosts,
    ) -> Result<(Arc<Self>, Option<String>)> {
        cofferdam_engine::offload::IS_SERVER.store(true, std::sync::atomic::Ordering::Relaxed);
        let only_server = Lock::try_take(&home.path.join("serve.lock"))
            .map_err(|error| Error::state("lock the state folder", error))?
            .ok_or_else(|| {
                Error::new(Code::JournalUnavailable, format!("another server uses {}", home.path.display()))
                    .with_hint("Stop it, or point COFFERDAM_HOME at another folder.")
            })?;
        let (store, log, draining) =
            (Arc::new(Store::open(&home)?), Log::to_stderr(), CancellationToken::new());
        let notices = log.clone();
        let mut home = home.with_notifier(Notifier::new(move |notice| {
            if !notice.is_progress {
                notices.write("notice", serde_json::json!({"text": notice.text}));
            }
        }));
        home.stores.quotas = Some(Arc::new(policy.snapshot_quotas()));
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
            endpoint: listener.endpoint.clone(),
            previews,
            _only_server: only_server,
        };
        Ok((service.into(), first_token))
    }
}

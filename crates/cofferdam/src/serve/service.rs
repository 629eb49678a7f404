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
use super::overview::Overview;
use super::policy::{DEFAULT_TENANT, Policy};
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
    pub(super) overview: Overview,
    _only_server: Option<Lock>,
}

impl Service {
    /// Also gives a first token, if there was none.
    pub fn open(
        home: StateFolder,
        policy: Policy,
        listener: &Listener,
        previews: PreviewHosts,
    ) -> Result<(Arc<Self>, Option<String>)> {
        let only_server = Lock::try_take(&home.path.join("serve.lock"))
            .map_err(|error| Error::state("lock the state folder", error))?
            .ok_or_else(|| {
                Error::new(Code::JournalUnavailable, format!("another server uses {}", home.path.display()))
                    .with_hint("Stop it, or point COFFERDAM_HOME at another folder.")
            })?;
        let (store, log) = (Store::open(&home)?, Log::to_stderr());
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
        let set = tenants::environment_token();
        let is_first_start = set.is_none() && store.tokens()?.is_empty();
        let first = is_first_start.then(|| tenants::issue_token(&store, DEFAULT_TENANT)).transpose()?;
        let service = Self {
            log,
            previews,
            _only_server: Some(only_server),
            ..Self::new(home, store, policy, listener, set)?
        };
        Ok((service.into(), first.map(|(_, token)| token)))
    }

    /// For the folder's own sandboxes, beside whatever else uses them. Also gives its one token.
    pub fn open_own(home: StateFolder, listener: &Listener) -> Result<(Arc<Self>, String)> {
        let token = tenants::random_secret()?;
        let mut service =
            Self::new(home, Store::in_memory()?, Policy::default(), listener, Some(token.clone()))?;
        service.fleet.is_own = true;
        Ok((service.into(), token))
    }

    fn new(
        home: StateFolder,
        store: Store,
        policy: Policy,
        listener: &Listener,
        token: Option<String>,
    ) -> Result<Self> {
        cofferdam_engine::offload::IS_SERVER.store(true, std::sync::atomic::Ordering::Relaxed);
        let (store, draining, leaving) =
            (Arc::new(store), CancellationToken::new(), CancellationToken::new());
        let endings = Endings { watching: draining.clone(), waiting: leaving.clone() };
        Ok(Self {
            tenants: Tenants::new(store.clone(), endings, token),
            metrics: Metrics::new(&home)?,
            fleet: Fleet::open(home, store, &policy)?,
            policy,
            log: Log::silent(),
            tasks: TaskTracker::new(),
            draining,
            leaving,
            endpoint: listener.endpoint.clone(),
            previews: PreviewHosts::default(),
            overview: Overview::default(),
            _only_server: None,
        })
    }
}

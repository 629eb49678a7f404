//! Sandboxes that are made before anyone asks. Each is handed over once, and never comes back.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tokio::sync::Notify;

use super::Service;
use crate::error::Result;
use crate::home::random_id;
use crate::lock::locked;
use crate::spec::Options;
use crate::{Sandbox, Spec};

/// Making the next one must not compete with the first call on the one just handed over.
const BREATH: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub struct Pool {
    pub name: String,
    pub size: usize,
    pub hits: AtomicU64,
    pub misses: AtomicU64,
    spec: Options,
    ready: Mutex<VecDeque<Sandbox>>,
    taken: Notify,
}

/// Without the options that can be given to a sandbox that runs already.
fn before_handover(spec: &Spec) -> Options {
    Options { label: Default::default(), idle: None, ttl: None, repair: Default::default(), ..spec.0.clone() }
}

impl Pool {
    pub fn new(name: &str, size: usize, spec: Spec) -> Self {
        let (hits, misses, ready, taken) = Default::default();
        Self { name: name.into(), size, hits, misses, spec: before_handover(&spec), ready, taken }
    }

    pub fn fits(&self, spec: &Spec) -> bool {
        let wanted = before_handover(spec);
        self.spec.differences(&wanted).is_empty() && self.spec.pull == wanted.pull
    }

    pub fn ready(&self) -> usize {
        locked(&self.ready).len()
    }

    pub fn take(&self) -> Option<Sandbox> {
        let is_there = |sandbox: &Sandbox| sandbox.home().load_live(sandbox.key()).is_ok();
        let taken = std::iter::from_fn(|| locked(&self.ready).pop_front()).find(is_there);
        if taken.is_some() { &self.hits } else { &self.misses }.fetch_add(1, Ordering::Relaxed);
        self.taken.notify_one();
        taken
    }

    /// For one that nobody has used.
    pub fn put(&self, sandbox: Sandbox) {
        locked(&self.ready).push_back(sandbox);
    }
}

/// Until the server drains. Then what is left in the pool is removed.
pub async fn keep_filled(service: Arc<Service>, index: usize) {
    let pool = &service.fleet.pools[index];
    let mut unfinished = None;
    let filling = async {
        let mut retry = Duration::from_secs(1);
        loop {
            while pool.ready() >= pool.size {
                pool.taken.notified().await;
                tokio::time::sleep(BREATH).await;
            }
            let place = unfinished.get_or_insert_with(|| format!("pool.{}", random_id()));
            match make(&service, pool, place).await {
                Ok(sandbox) => {
                    pool.put(sandbox);
                    (unfinished, retry) = (None, Duration::from_secs(1));
                }
                Err(error) => {
                    let fields = json!({"pool": pool.name, "code": error.code(), "message": error.message()});
                    service.log.write("pool_failed", fields);
                    tokio::time::sleep(retry).await;
                    retry = (retry * 2).min(LONGEST_RETRY);
                }
            }
        }
    };
    service.draining.run_until_cancelled(filling).await;
    let left: Vec<String> =
        locked(&pool.ready).drain(..).map(|sandbox| sandbox.name().into()).chain(unfinished).collect();
    futures_util::future::join_all(left.iter().map(|place| discard(&service, place))).await;
}

async fn make(service: &Service, pool: &Pool, place: &str) -> Result<Sandbox> {
    service.fleet.store.add_pooled(place)?;
    service.fleet.home.up(place, Spec(pool.spec.clone())).await
}

/// One that cannot be removed now is a stray at the next start.
pub async fn discard(service: &Service, place: &str) {
    if service.fleet.home.remove(place).await.is_ok() {
        let _ = service.fleet.store.forget(place);
    }
}

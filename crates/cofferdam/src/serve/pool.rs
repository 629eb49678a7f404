//! Sandboxes that are made before anyone asks. Each is handed over once, and never comes back.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use cofferdam_api::spec::Options;
use cofferdam_engine::Sandbox;
use cofferdam_engine::lock::locked;
use tokio::sync::Notify;

pub struct Pool {
    pub name: String,
    pub size: usize,
    pub hits: AtomicU64,
    pub misses: AtomicU64,
    pub spec: Options,
    ready: Mutex<VecDeque<Sandbox>>,
    pub taken: Notify,
}

/// Without the options that can be given to a sandbox that runs already.
fn before_handover(spec: &Options) -> Options {
    Options { label: Default::default(), idle: None, ttl: None, repair: Default::default(), ..spec.clone() }
}

impl Pool {
    pub fn new(name: &str, size: usize, spec: Options) -> Self {
        let (hits, misses, ready, taken) = Default::default();
        Self { name: name.into(), size, hits, misses, spec: before_handover(&spec), ready, taken }
    }

    pub fn fits(&self, spec: &Options) -> bool {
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

    pub fn drain(&self) -> VecDeque<Sandbox> {
        std::mem::take(&mut locked(&self.ready))
    }

    /// For one that nobody has used.
    pub fn put(&self, sandbox: Sandbox) {
        locked(&self.ready).push_back(sandbox);
    }
}

//! Sandboxes that are made before anyone asks. Each is handed over once, and never comes back.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use cofferdam_api::Result;
use cofferdam_api::spec::Options;
use cofferdam_engine::lock::locked;
use cofferdam_engine::{Sandbox, StateFolder};
use tokio::sync::Notify;

use super::policy::{Policy, PoolPolicy};

pub struct Pool {
    pub policy: PoolPolicy,
    pub hits: AtomicU64,
    pub misses: AtomicU64,
    /// Unknown while its snapshot does not exist.
    spec: Mutex<Option<Options>>,
    ready: Mutex<VecDeque<Sandbox>>,
    pub taken: Notify,
}

/// Without the options that can be given to a sandbox that runs already.
fn before_handover(spec: &Options) -> Options {
    // One that takes a snapshot as it starts is its tenant's from then on.
    let tenant = spec.tenant.clone().filter(|_| spec.starts_with_snapshot());
    Options {
        label: Default::default(),
        idle: None,
        ttl: None,
        repair: Default::default(),
        tenant,
        ..spec.clone()
    }
}

impl Pool {
    pub fn new(policy: PoolPolicy) -> Self {
        let (hits, misses, spec, ready, taken) = Default::default();
        Self { policy, hits, misses, spec, ready, taken }
    }

    pub fn is_seeded(&self) -> bool {
        self.policy.settings.iter().any(|(option, _)| option.name == "snapshot")
    }

    /// Gives what its sandboxes are to be now, since a label may have moved, and those that are no longer that.
    pub fn review(&self, policy: &Policy, home: &StateFolder) -> (Result<Options>, VecDeque<Sandbox>) {
        let PoolPolicy { tenant, settings, .. } = &self.policy;
        let spec = policy.admit_settings(settings.clone(), tenant, Some(home));
        let spec = spec.map(|spec| before_handover(&spec));
        let before = std::mem::replace(&mut *locked(&self.spec), spec.clone().ok());
        let outdated = if before.as_ref() == spec.as_ref().ok() { VecDeque::new() } else { self.drain() };
        (spec, outdated)
    }

    pub fn fits(&self, spec: &Options) -> bool {
        let wanted = before_handover(spec);
        let is_as_wanted = |own: &Options| {
            own.differences(&wanted).is_empty() && (own.pull, &own.tenant) == (wanted.pull, &wanted.tenant)
        };
        locked(&self.spec).as_ref().is_some_and(is_as_wanted)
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

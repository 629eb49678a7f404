//! A server removes a sandbox whose lease is not renewed, so an owned one goes when its process is killed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// The sandboxes whose leases a client renews.
#[derive(Default)]
pub struct Leased(Mutex<HashMap<String, Weak<()>>>);

/// The lease is renewed until the last clone of this is dropped.
#[derive(Clone)]
pub struct Lease {
    _held: Arc<()>,
}

impl Leased {
    fn all(&self) -> MutexGuard<'_, HashMap<String, Weak<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Also says whether it is the only one, so that nothing is renewing leases yet.
    pub fn add(&self, name: &str) -> (Lease, bool) {
        let (held, mut all) = (Arc::new(()), self.all());
        let is_first = all.is_empty();
        all.insert(name.into(), Arc::downgrade(&held));
        (Lease { _held: held }, is_first)
    }

    /// `None` once there are none left.
    pub fn names(&self) -> Option<Vec<String>> {
        let mut all = self.all();
        all.retain(|_, held| held.strong_count() > 0);
        (!all.is_empty()).then(|| all.keys().cloned().collect())
    }
}

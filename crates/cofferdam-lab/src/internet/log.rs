use std::sync::{Arc, Mutex};

use crate::lock;

/// A line for each lookup, connection, datagram and request that has arrived.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0))
    }

    pub fn add(&self, line: String) {
        lock(&self.0).push(line);
    }
}

//! What has to end before the program that uses us does.

use std::sync::{LazyLock, Mutex};

use cofferdam_engine::lock::locked;
use tokio::sync::watch;

static EXIT: LazyLock<Mutex<watch::Sender<()>>> = LazyLock::new(Mutex::default);

/// Work that is told of the exit. The exit waits until this is dropped.
pub struct Duty(watch::Receiver<()>);

impl Duty {
    pub fn new() -> Self {
        Self(locked(&EXIT).subscribe())
    }

    pub async fn exit_begins(&mut self) {
        let _ = self.0.changed().await;
    }
}

/// Cancels every call and removes every owned sandbox.
///
/// It waits only for the duties that there are now, since daemon threads may go on adding some for ever.
pub async fn wind_down() {
    let exit = std::mem::take(&mut *locked(&EXIT));
    exit.send_replace(());
    exit.closed().await;
}

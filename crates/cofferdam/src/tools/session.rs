//! A sandbox as a tool session holds it, and what its list of tools depends on.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cofferdam_api::{Describe, Description, RepairPolicy, Result};

use crate::{Forward, Sandbox};

const PROMPTLY: Duration = Duration::from_secs(3);
/// An X server that a command has started in the background is not up when the command returns.
const LOOK_AFTER: [Duration; 2] = [Duration::from_millis(500), Duration::from_millis(2_500)];

/// A sandbox, and what tool calls have opened on it.
pub struct Session {
    pub sandbox: Sandbox,
    pub(super) forwards: tokio::sync::Mutex<HashMap<u16, Forward>>,
    /// Told when the list of tools has changed.
    pub tool_changes: tokio::sync::watch::Sender<()>,
    had_display: AtomicBool,
    display_watchers: tokio::sync::Semaphore,
    display_watch: tokio::sync::Mutex<()>,
}

impl Session {
    pub fn new(sandbox: Sandbox) -> Self {
        Self {
            sandbox,
            forwards: Default::default(),
            tool_changes: Default::default(),
            had_display: false.into(),
            display_watchers: tokio::sync::Semaphore::new(2),
            display_watch: Default::default(),
        }
    }

    pub async fn description(&self) -> Result<Description> {
        self.sandbox.call(Describe {}).await
    }

    /// Which shell it has, and whether a display. It wakes and repairs nothing, since no result would tell of that.
    pub async fn look(&self) -> (Option<String>, bool) {
        let sandbox = self.sandbox.clone().with_repair(RepairPolicy::None).with_patience(PROMPTLY);
        let (shell, has_display) = match sandbox.platform().await {
            Ok(platform) => (Some(platform.value.shell), !platform.value.displays.is_empty()),
            Err(_) => (None, sandbox.call(Describe {}).await.is_ok_and(|sandbox| sandbox.expects_display)),
        };
        self.had_display.store(has_display, Ordering::Relaxed);
        (shell, has_display)
    }

    /// Whether a display appears within moments, where there was none. While one caller looks, the next waits its turn, and
    /// any others are told no.
    pub async fn gains_display(&self, is_wanted: impl Fn() -> bool) -> bool {
        let Ok(_place) = self.display_watchers.try_acquire() else { return false };
        let _turn = self.display_watch.lock().await;
        for delay in LOOK_AFTER {
            tokio::time::sleep(delay).await;
            if self.had_display.load(Ordering::Relaxed) || !is_wanted() {
                return false;
            }
            if self.look().await.1 {
                return true;
            }
        }
        false
    }
}

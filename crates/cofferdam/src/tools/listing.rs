//! What a session's list of tools depends on: whether there is a display, and which shell.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Session;
use crate::RepairPolicy;
use crate::record::Record;

const PROMPTLY: Duration = Duration::from_secs(3);
/// An X server that a command has started in the background is not up when the command returns.
const LOOK_AFTER: [Duration; 2] = [Duration::from_millis(500), Duration::from_millis(2_500)];

/// For a sandbox that cannot be asked now.
pub fn promises_display(record: &Record) -> bool {
    record.guest_settings().env.iter().any(|(name, value)| name == "DISPLAY" && !value.is_empty())
}

impl Session {
    /// It wakes and repairs nothing, since no result would tell of that.
    pub async fn has_display(&self) -> bool {
        let sandbox = self.sandbox.clone().with_repair(RepairPolicy::None).with_patience(PROMPTLY);
        let has_display = match sandbox.desktop().displays().await {
            Ok(displays) => !displays.value.is_empty(),
            Err(_) => {
                let was_seen =
                    sandbox.home().journal.observation(sandbox.key()).is_ok_and(|seen| seen.is_some());
                was_seen || promises_display(&sandbox.record())
            }
        };
        self.had_display.store(has_display, Ordering::Relaxed);
        has_display
    }

    /// Likewise.
    pub async fn shell(&self) -> Option<String> {
        self.sandbox.clone().with_repair(RepairPolicy::None).with_patience(PROMPTLY).shell().await.ok()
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
            if self.has_display().await {
                return true;
            }
        }
        false
    }
}

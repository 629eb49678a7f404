use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::error::{Code, Error, Result};
use crate::home::Notifier;

const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const LONGEST_BACKOFF: Duration = Duration::from_millis(250);

/// The time left to reach a sandbox, and the waits between attempts.
pub struct Patience {
    pub total: Duration,
    deadline: Instant,
    backoff: Duration,
    has_told: bool,
}

impl Patience {
    pub fn new(total: Duration) -> Self {
        Self { total, deadline: Instant::now() + total, backoff: FIRST_BACKOFF, has_told: false }
    }

    pub fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Gives back time that counts against something else.
    pub fn refund(&mut self, time: Duration) {
        self.deadline += time;
    }

    /// Waits a little longer each time, with jitter so that many callers do not return in step.
    pub async fn back_off(&mut self) {
        sleep(self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0).min(self.left())).await;
        self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
    }

    /// Says once, and only when the wait is noticeable, what it is for.
    pub fn explain_wait(&mut self, notifier: &Notifier, error: &Error) {
        if self.backoff == LONGEST_BACKOFF && !std::mem::replace(&mut self.has_told, true) {
            notifier.say(format!("{}; trying for up to {:.0?}", error.message(), self.total));
        }
    }

    pub async fn within<T>(&self, action: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        timeout_at(self.deadline, work).await.unwrap_or_else(|_| {
            Err(Error::new(
                Code::BackendUnreachable,
                format!("the backend did not {action} within {:.1?}", self.total),
            ))
        })
    }

    /// Repeats work that is safe to repeat, for as long as trying again may help.
    pub async fn retry<T, F>(
        &mut self,
        action: &str,
        notifier: &Notifier,
        mut work: impl FnMut() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            match self.within(action, work()).await {
                Err(error) if error.retryable() => {
                    self.explain_wait(notifier, &error);
                    self.back_off().await;
                    if self.left().is_zero() {
                        return Err(error);
                    }
                }
                result => return result,
            }
        }
    }
}

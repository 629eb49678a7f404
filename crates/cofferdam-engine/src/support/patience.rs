use std::time::Duration;

use cofferdam_api::{Code, Error, Notifier, Result};
use tokio::time::{Instant, sleep, timeout_at};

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
        let mut earlier: Option<Error> = None;
        loop {
            match self.within(action, work()).await {
                Err(error) if error.retryable() => {
                    let error = self.more_telling(earlier, error);
                    self.explain_wait(notifier, &error);
                    self.back_off().await;
                    if self.left().is_zero() {
                        return Err(error);
                    }
                    earlier = Some(error);
                }
                result => return result,
            }
        }
    }

    /// An attempt that the deadline cut short knows less about the cause than a whole one did.
    pub fn more_telling(&self, earlier: Option<Error>, latest: Error) -> Error {
        let was_cut_short = self.left().is_zero() && latest.cause().is_none();
        // A slow engine that has been refusing the work is not out of reach.
        let is_about_it = |earlier: &Error| {
            earlier.code() == latest.code()
                || (earlier.code() == Code::GuestUnavailable
                    && earlier.cause().is_some()
                    && latest.code() == Code::BackendUnreachable)
        };
        earlier.filter(|earlier| was_cut_short && is_about_it(earlier)).unwrap_or(latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_attempt_that_is_cut_short_does_not_hide_the_cause() {
        let mut attempts = 0;
        let work = || {
            attempts += 1;
            let is_first = attempts == 1;
            async move {
                if !is_first {
                    std::future::pending::<()>().await;
                }
                Err::<(), _>(Error::new(Code::BackendUnreachable, "no such socket"))
            }
        };
        let result =
            Patience::new(Duration::from_millis(100)).retry("answer", &Notifier::default(), work).await;
        assert_eq!(result.unwrap_err().message(), "no such socket");
    }
}

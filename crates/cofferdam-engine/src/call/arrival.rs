//! A call is in the journal before it is in the guest. Whoever asks for it in between must not take it for lost.

use std::time::Duration;

use cofferdam_protocol::Until;
use tokio::time::Instant;

use crate::job::Follower;
use crate::journal::Call;
use crate::link::Link;

const ASK_EVERY: Duration = Duration::from_millis(25);

/// Whether another caller may still bring this guest the job that it does not know. That one has a patience for it.
pub fn is_awaited(call: &Call, link: &Link, follower: &Follower) -> bool {
    follower.open.start.is_none()
        && follower.heard.started.is_none()
        && !follower.is_given_up_by_its_owner()
        && is_recent(call, link, follower.patience)
}

fn is_recent(call: &Call, link: &Link, patience: Duration) -> bool {
    link.hello.boot == call.boot
        && Duration::from_micros(link.guest_clock().saturating_sub(call.ticket)) < patience
}

/// Waits until it is time to ask again. False if the caller waits no longer.
pub async fn linger(follower: &mut Follower<'_>) -> bool {
    // A signal has to be delivered, however briefly its caller waits for the effect.
    let is_over =
        follower.open.signal.is_none() && follower.wait_until.is_some_and(|at| at <= Instant::now());
    if is_over || follower.open.until == Until::Now {
        return false;
    }
    follower.leave.run_until_cancelled(tokio::time::sleep(ASK_EVERY)).await.is_some()
}

//! A call is in the journal before it is in the guest. Whoever asks for it in between must not take it for lost.

use std::time::Duration;

use cofferdam_protocol::Until;
use tokio::time::Instant;

use crate::job::JobStream;
use crate::journal::CallRecord;
use crate::link::Link;

const ASK_EVERY: Duration = Duration::from_millis(25);

/// Whether another caller may still bring this guest the job that it does not know. That one has a patience for it.
pub fn is_awaited(call: &CallRecord, link: &Link, job_stream: &JobStream) -> bool {
    job_stream.open.start.is_none()
        && job_stream.observed.started.is_none()
        && !job_stream.is_given_up_by_its_owner()
        && is_recent(call, link, job_stream.patience)
}

fn is_recent(call: &CallRecord, link: &Link, patience: Duration) -> bool {
    link.hello.boot == call.boot
        && Duration::from_micros(link.guest_clock().saturating_sub(call.ticket)) < patience
}

/// Waits until it is time to ask again. False if the caller waits no longer.
pub async fn linger(job_stream: &mut JobStream<'_>) -> bool {
    // A signal has to be delivered, however briefly its caller waits for the effect.
    let is_over =
        job_stream.open.signal.is_none() && job_stream.wait_until.is_some_and(|at| at <= Instant::now());
    if is_over || job_stream.open.until == Until::Now {
        return false;
    }
    job_stream.leave.run_until_cancelled(tokio::time::sleep(ASK_EVERY)).await.is_some()
}

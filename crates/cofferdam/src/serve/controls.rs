//! How a client steers a call under way, and gives it input, by further requests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use cofferdam_api::http::{Attachment, Control};
use cofferdam_api::{Code, DEFAULT_TERMINAL, Error, Result, Resume, Streams};
use cofferdam_engine::lock::locked;
use futures_util::StreamExt;
use tokio::sync::{mpsc, watch};
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

/// A control may overtake its call, so it is kept this long.
const EARLY_FOR: Duration = Duration::from_secs(60);
const MAX_EARLY: usize = 10_000;

/// One tenant's, by the number that the client drew.
#[derive(Default)]
pub struct Controls {
    attached: Mutex<HashMap<u64, Arc<Levers>>>,
    ordered: Mutex<HashMap<u64, (Control, Instant)>>,
}

/// Of the latest attempt at a call.
struct Levers {
    /// Shared with earlier attempts, which may still be under way.
    cancel: CancellationToken,
    leave: CancellationToken,
    size: watch::Sender<(u16, u16)>,
    /// With the offset of what comes next.
    input: tokio::sync::Mutex<(u64, mpsc::Sender<Bytes>)>,
}

/// An attempt can be steered until this is dropped.
pub struct Attached {
    controls: Arc<Controls>,
    number: u64,
    levers: Arc<Levers>,
}

impl Drop for Attached {
    fn drop(&mut self) {
        let mut attached = locked(&self.controls.attached);
        if attached.get(&self.number).is_some_and(|latest| Arc::ptr_eq(latest, &self.levers)) {
            attached.remove(&self.number);
        }
    }
}

impl Levers {
    fn pull(&self, control: &Control) {
        control.cancel.then(|| self.cancel.cancel());
        control.leave.then(|| self.leave.cancel());
        control.size.map(|size| self.size.send_replace(size));
    }
}

impl Controls {
    /// Gives the attempt's streams, but for their sinks.
    pub fn attach(self: &Arc<Self>, attachment: &Attachment) -> (Attached, Streams<'static>) {
        let ((sender, mut pieces), (size, sizes)) =
            (mpsc::channel(1), watch::channel(attachment.size.unwrap_or(DEFAULT_TERMINAL)));
        let (number, offset) = (attachment.call, attachment.input.unwrap_or(0));
        let mut attached = locked(&self.attached);
        let cancel = attached.get(&number).map(|earlier| earlier.cancel.clone()).unwrap_or_default();
        let levers = Arc::new(Levers {
            cancel,
            leave: CancellationToken::new(),
            size,
            input: (offset, sender).into(),
        });
        attached.insert(number, levers.clone()).inspect(|earlier| earlier.leave.cancel());
        locked(&self.ordered).get(&number).inspect(|(control, _)| levers.pull(control));
        // Only the empty piece ends the input. A client that has gone has not ended it.
        let input = futures_util::stream::poll_fn(move |context| match pieces.poll_recv(context) {
            Poll::Ready(Some::<Bytes>(piece)) => {
                Poll::Ready((!piece.is_empty()).then_some(std::io::Result::Ok(piece)))
            }
            _ => Poll::Pending,
        });
        let streams = Streams {
            stdin: attachment.input.map(|_| Box::new(StreamReader::new(input.fuse())) as _),
            cancel: levers.cancel.child_token(),
            leave: levers.leave.clone(),
            sizes: attachment.size.map(|_| sizes),
            resume: Resume {
                output: attachment.output.map(Option::unwrap_or_default),
                input: offset,
                writer: Some(number.max(1)),
            },
            ..Streams::new()
        };
        (Attached { controls: self.clone(), number, levers }, streams)
    }

    pub fn steer(&self, number: u64, control: Control) -> Result<()> {
        let attached = locked(&self.attached);
        attached.get(&number).inspect(|levers| levers.pull(&control));
        let mut ordered = locked(&self.ordered);
        if ordered.len() >= MAX_EARLY {
            ordered.retain(|_, (_, at)| at.elapsed() < EARLY_FOR);
        }
        if ordered.len() < MAX_EARLY {
            ordered.insert(number, (control, Instant::now()));
        } else if !attached.contains_key(&number) {
            return Err(Error::new(
                Code::LimitExceeded,
                "too many calls have been steered in the last minute",
            )
            .transient());
        }
        Ok(())
    }

    /// Waits until the call has room for the piece. False if it takes no more.
    pub async fn feed(&self, number: u64, offset: u64, piece: Bytes) -> Result<bool> {
        let Some(levers) = locked(&self.attached).get(&number).cloned() else { return Ok(false) };
        let (next, pieces) = &mut *levers.input.lock().await;
        let gap = || {
            Error::invalid(
                format!("the input has reached offset {next}, and not {offset}"),
                "Send it in order.",
            )
        };
        let known = next.checked_sub(offset).ok_or_else(gap)?;
        let fresh = piece.slice(piece.len().min(known as usize)..);
        if fresh.is_empty() && !piece.is_empty() {
            return Ok(true);
        }
        let Ok(room) = pieces.reserve().await else { return Ok(false) };
        *next = next.saturating_add(fresh.len() as u64);
        room.send(fresh);
        Ok(true)
    }
}

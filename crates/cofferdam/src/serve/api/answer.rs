//! Runs a call on a task of its own, so that it can outlive its client, and answers in the form that was asked for.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use axum::response::IntoResponse;
use bytes::Bytes;
use cofferdam_api::http::{ATTACHMENT, Attachment, FRAMES, HEARTBEAT, TAR};
use cofferdam_api::{Code, Error, Flow, Notifier, Position, Result, Sink, Source, Streams};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};
use tokio_util::sync::CancellationToken;

use super::events::{self, EVENTS, Event};
use crate::serve::gate::{RequestContext, SILENT_BODY};
use crate::serve::reply::{Refusal, Reply, Success};

/// A reader slows its command down. One that takes nothing for this long is dropped, and can resume.
const STALLED: Duration = Duration::from_secs(10);

pub type Work = Box<
    dyn FnOnce(
            Arc<RequestContext>,
            Streams<'static>,
            Notifier,
        ) -> BoxFuture<'static, Result<Success, Refusal>>
        + Send,
>;

pub struct Plan {
    pub flow: Flow,
    /// It is worth nothing to a client that has gone.
    pub only_looks: bool,
    /// It may wait for ever, so it counts as a stream and ends when the server begins to drain.
    pub follows: bool,
    /// Its answer is server-sent events, with output from these offsets on.
    pub events_since: Option<[u64; 2]>,
}

impl RequestContext {
    /// Where the output is to begin, if the client asks for server-sent events.
    pub fn events_since(&self, since: [u64; 2]) -> Result<Option<[u64; 2]>> {
        let wanted = self.header("accept")?.is_some_and(|accepted| accepted.trim().starts_with(EVENTS));
        wanted.then(|| self.resumed(since)).transpose()
    }

    pub fn resumed(&self, otherwise: [u64; 2]) -> Result<[u64; 2]> {
        let Some(last) = self.header("last-event-id")? else { return Ok(otherwise) };
        let offsets = last
            .split_once(',')
            .and_then(|(stdout, stderr)| Some([stdout.parse().ok()?, stderr.parse().ok()?]));
        offsets.ok_or_else(|| {
            Error::invalid("Last-Event-ID is no event's id", "Send the last one that came, such as 120,0.")
        })
    }

    fn attachment(&self) -> Result<Option<Attachment>> {
        let invalid = |error| {
            Error::invalid("the attachment cannot be read", "Use a client of this release.").with_cause(error)
        };
        self.header(ATTACHMENT)?.map(|json| serde_json::from_str(&json).map_err(invalid)).transpose()
    }

    /// The body, within the tenant's quota. If it breaks off, a client that cancels `repeated` has time to come back.
    fn upload(&self, repeated: Option<CancellationToken>) -> Result<Source<'static>, Refusal> {
        let limit = self.caller.tenant.quota.upload;
        let too_large = move || {
            Refusal::too_large(
                format!("this would pass your quota of {limit} bytes in one upload"),
                "Send it in parts.",
            )
        };
        if self.declared_length() > limit {
            return Err(too_large());
        }
        let chunks = stream::try_unfold(
            (self.take_body(), 0, repeated),
            move |(mut chunks, sent, repeated)| async move {
                let next = async {
                    tokio::time::timeout(SILENT_BODY, chunks.next())
                        .await?
                        .transpose()
                        .map_err(io::Error::other)
                };
                let next = next.await;
                // Ending the input would end the job that the repeat goes on with. This attempt then ends with that job.
                if let (Err(_), Some(repeated)) = (&next, &repeated)
                    && tokio::time::timeout(SILENT_BODY, repeated.cancelled()).await.is_ok()
                {
                    return std::future::pending().await;
                }
                let Some(chunk) = next? else { return Ok(None) };
                match sent + chunk.len() as u64 {
                    sent if sent > limit => {
                        Err(io::Error::new(io::ErrorKind::FileTooLarge, too_large().error.message()))
                    }
                    sent => Ok(Some((chunk, (chunks, sent, repeated)))),
                }
            },
        );
        Ok(Box::new(StreamReader::new(Box::pin(chunks))))
    }
}

#[derive(Clone)]
struct Client {
    events: mpsc::Sender<Event>,
    /// Nothing is sent after this, so that what the client has is whole.
    stalled: CancellationToken,
    is_of_job: bool,
}

impl Client {
    async fn send(&self, event: Event) -> io::Result<()> {
        // A command's sink never fails, since that would cancel the command.
        if !self.is_of_job {
            return self.events.send(event).await.map_err(|_| io::ErrorKind::BrokenPipe.into());
        }
        if self.stalled.is_cancelled() || self.events.send_timeout(event, STALLED).await.is_err() {
            self.stalled.cancel();
        }
        Ok(())
    }

    fn sink(&self, stream: usize, position: Position) -> Sink<'static> {
        let sink = futures_util::sink::unfold(self.clone(), move |client, bytes: Bytes| {
            let offset = position.load(Ordering::Relaxed);
            async move { client.send(Event::Output { stream, offset, bytes }).await.map(|()| client) }
        });
        Box::new(SinkWriter::new(CopyToBytes::new(Box::pin(sink))))
    }
}

pub async fn answer(mut context: RequestContext, plan: Plan, work: Work) -> Reply {
    let takes_frames = context.header("accept")?.is_some_and(|accepted| accepted == FRAMES);
    let attachment = context.attachment()?.filter(|_| takes_frames);
    let (attached, streams) =
        attachment.as_ref().map(|attachment| context.caller.tenant.controls.attach(attachment)).unzip();
    let mut streams = streams.unwrap_or_default();
    let has_input = streams.stdin.is_some();
    let wanted = match (plan.flow, plan.events_since) {
        (Flow::Download(_), _) => [true, false],
        (_, Some(since)) => {
            streams.resume.output = since;
            [true, true]
        }
        _ => attachment.map_or([false; 2], |attachment| attachment.output.map(|has| has.is_some())),
    };
    let is_transfer = matches!(plan.flow, Flow::Upload(_) | Flow::Download(_));
    let is_streamed = wanted.contains(&true) || has_input;
    if is_streamed || is_transfer || plan.follows {
        context.become_stream()?;
    }
    if let Flow::Upload(media_type) = plan.flow {
        // A write that was cut has changed nothing, and can simply begin again.
        let can_resume = attached.is_some() && media_type == TAR;
        streams.stdin = Some(context.upload(can_resume.then(|| streams.leave.clone()))?);
    }

    let ((events, mut said), (notices, mut noticed)) = (mpsc::channel(2), mpsc::channel(16));
    let client = Client { events, stalled: CancellationToken::new(), is_of_job: plan.flow == Flow::Job };
    let position = streams.position.insert(Position::default());
    streams.sinks = [0, 1].map(|stream| wanted[stream].then(|| client.sink(stream, position.clone())));
    let log = context.service.fleet.home.notifier.clone();
    let notifier = Notifier::new(move |notice| {
        takes_frames.then(|| notices.try_send(Event::Notice(notice.clone())).is_ok());
        log.send(notice);
    });

    let (door, context) = (context.door, Arc::new(context));
    context.service.tasks.clone().spawn(async move {
        let endings = &context.caller.endings;
        let ending = if plan.follows { &endings.watching } else { &endings.waiting };
        let (cancel, leave) = (streams.cancel.clone(), streams.leave.clone());
        // A command goes on as a job, and its output waits in the sandbox. A transfer is broken off.
        let let_go = |is_dropped: bool| {
            leave.cancel();
            (is_dropped && !plan.flow.heeds_cancel()).then(|| cancel.cancel());
        };
        let watching = async {
            let gone = async {
                client.stalled.run_until_cancelled(client.events.closed()).await;
                (is_streamed || plan.only_looks).then(|| let_go(plan.only_looks));
            };
            let ended = async {
                ending.cancelled().await;
                let_go(is_transfer || plan.only_looks);
            };
            tokio::join!(gone, ended);
            std::future::pending().await
        };
        let end = tokio::select! {
            biased;
            end = work(context.clone(), streams, notifier) => end,
            never = watching => never,
        };
        drop(attached);
        // How things stand is not what was asked. Cofferdam's own client takes silence for a cut, and asks again.
        if !(takes_frames && ending.is_cancelled()) {
            let _ = client.send(Event::End(end)).await;
        }
    });

    let mut heartbeat =
        (takes_frames && plan.flow == Flow::Job).then(|| Box::pin(tokio::time::sleep(HEARTBEAT)));
    let mut events = stream::poll_fn(move |context| match noticed.poll_recv(context) {
        Poll::Ready(Some(notice)) => Poll::Ready(Some(notice)),
        _ => match (said.poll_recv(context), &mut heartbeat) {
            (Poll::Pending, Some(beat)) => beat.as_mut().poll(context).map(|()| {
                beat.set(tokio::time::sleep(HEARTBEAT));
                Some(Event::Begun)
            }),
            (event, _) => event,
        },
    })
    .fuse();
    if let Some(since) = plan.events_since {
        return Ok(events::as_text(events, since, door));
    }
    // A call that ends before it has said anything else has its own status.
    let first = if has_input { Some(Event::Begun) } else { events.next().await };
    match (first, plan.flow) {
        (Some(Event::End(Err(refusal))), _) => Err(refusal),
        (Some(Event::End(Ok(success))), flow) if takes_frames || !matches!(flow, Flow::Download(_)) => {
            Ok(success.into_response())
        }
        (first, _) if takes_frames => Ok(events::as_frames(stream::iter(first).chain(events))),
        (Some(first), Flow::Download(media_type)) => {
            Ok(events::as_bytes(stream::iter([first]).chain(events), media_type))
        }
        _ => Err(Error::new(Code::GuestUnavailable, "the call failed")
            .with_effect(cofferdam_api::Ran::Maybe)
            .into()),
    }
}

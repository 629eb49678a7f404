//! One call, from its first request to its result, over as many connections as that takes.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use cofferdam_api::http::{
    ATTACHMENT, Attachment, CALL_PATH, Control, FRAMES, Frame, FrameKind, HEARTBEAT, InputTaken,
};
use cofferdam_api::{
    Action, Bulk, CallOptions, Code, Error, Flow, Kind, Notifier, Ran, Repair, Result, Route, Streams,
};
use cofferdam_protocol::Size;
use futures_util::StreamExt;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Body, RequestBuilder};
use serde_json::{Map, Value, json};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

use crate::input::{Input, unreadable};
use crate::output::Output;
use crate::server::{Fault, Server, refusal};
use crate::trees;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Bytes a second, that a large request is given time for.
const SLOWEST_RATE: usize = 16 << 10;
/// A result has two streams of 16 MiB at most, which JSON may make several times as long.
const MAX_FRAME: usize = 512 << 20;

/// What a call is, whichever attempt carries it.
pub struct Call<'a> {
    pub server: &'a Arc<Server>,
    pub route: Route,
    pub path: String,
    pub options: CallOptions,
    pub patience: Duration,
    pub notifier: &'a Notifier,
    /// The server's name for it, for controls and input.
    pub number: u64,
    pub bulk: Option<Bulk>,
}

/// Gives the request's fields, or for a repeat after this long, if there may be one.
pub type Encode<'a> = &'a mut (dyn FnMut(Option<Duration>) -> Option<Map<String, Value>> + Send);

struct Exchange<'a, 'b> {
    call: &'a Call<'a>,
    input: Option<Input<'b>>,
    output: Output<'b>,
    cancel: CancellationToken,
    leave: CancellationToken,
    sizes: Option<watch::Receiver<Size>>,
    /// Why the command was cancelled, if its input could not be read.
    input_failure: Option<Error>,
    /// Whether this attempt has seen the server alive, and getting somewhere.
    has_moved: AtomicBool,
}

impl Call<'_> {
    /// Gives the result's JSON.
    pub async fn perform(&self, encode: Encode<'_>, mut streams: Streams<'_>) -> Result<Bytes> {
        let mut unpacking = None;
        match self.bulk.clone() {
            Some(Bulk::Bytes(input)) if self.route.flow == Flow::Job => {
                streams.stdin.get_or_insert(Box::new(std::io::Cursor::new(input.0)));
            }
            Some(Bulk::Destination(destination, source)) => {
                (streams.sinks[0], unpacking) =
                    Some(trees::unpack(destination, &source, self.notifier)).unzip();
            }
            _ => {}
        }
        let mut exchange = Exchange {
            call: self,
            input: streams.stdin.map(if self.route.flow == Flow::Job { Input::new } else { Input::spooled }),
            output: Output::new(
                streams.sinks,
                streams.position,
                matches!(self.route.flow, Flow::Download(_)),
            ),
            cancel: streams.cancel.child_token(),
            leave: streams.leave,
            sizes: streams.sizes,
            input_failure: None,
            has_moved: false.into(),
        };
        let mut guard = CancelOnDrop((!self.only_looks()).then_some(self));
        let result = exchange.repeat(encode).await;
        guard.0 = None;
        exchange.output.close();
        if let Some(unpacking) = unpacking {
            let (ran, unpacked) = unpacking.await;
            let result = if exchange.output.has_failed {
                unpacked.and(result)
            } else {
                result.and_then(|json| unpacked.map(|()| json))
            };
            return result.map_err(|error| error.with_effect(ran));
        }
        exchange.input_failure.map_or(result, |error| Err(self.in_doubt(error)))
    }

    fn only_looks(&self) -> bool {
        matches!(self.route.kind, Kind::Query | Kind::Read)
    }

    fn in_doubt(&self, error: Error) -> Error {
        match &self.options.id {
            _ if self.only_looks() => error,
            Some(id) => error.for_call(id, Ran::Maybe),
            None => error.with_effect(Ran::Maybe),
        }
    }

    fn request(&self, mut fields: Map<String, Value>) -> RequestBuilder {
        if let Value::Object(options) = json!(self.options) {
            fields.extend(
                options.into_iter().filter(|(name, _)| self.route.kind.options().contains(&name.as_str())),
            );
        }
        let request = match self.route.has_query() {
            true => self.server.request(self.route.method, &self.path, &query(fields)),
            false => self
                .server
                .request(self.route.method, &self.path, &[])
                .header(CONTENT_TYPE, "application/json")
                .body(Value::from(fields).to_string()),
        };
        let request = request.header(ACCEPT, FRAMES);
        if self.options.id_is_for_retries { request.header("idempotency-scope", "retry") } else { request }
    }

    /// A job's answer has a heartbeat, so silence shows a connection that is dead while the server lives.
    async fn unless_silent<T>(&self, sent: usize, next: impl Future<Output = T>) -> Option<T> {
        let sending = Duration::from_secs((sent / SLOWEST_RATE) as u64);
        match self.route.flow {
            Flow::Job => {
                tokio::time::timeout((self.patience / 2).max(4 * HEARTBEAT) + sending, next).await.ok()
            }
            _ => Some(next.await),
        }
    }

    /// Ends when the server has stopped answering.
    async fn watch(&self, has_moved: &AtomicBool) -> Fault {
        let time = (self.patience / 2).clamp(Duration::from_secs(1), Duration::from_secs(15));
        loop {
            sleep(time).await;
            if !self.server.answers_within(time).await {
                has_moved.store(false, Ordering::Relaxed);
                return Fault::Cut("it has stopped answering".into());
            }
        }
    }
}

fn query(fields: Map<String, Value>) -> Vec<(String, String)> {
    let pairs = fields.into_iter().flat_map(|(name, value)| {
        let values = match value {
            Value::Null => Vec::new(),
            Value::Object(pairs) if pairs.is_empty() => Vec::new(),
            Value::Array(items) => items,
            one => vec![one],
        };
        values
            .into_iter()
            .map(move |value| (name.clone(), value.as_str().map_or_else(|| value.to_string(), String::from)))
    });
    pairs.collect()
}

fn reconnection() -> Repair {
    Repair::new(Action::Reconnected, "the connection to the server broke", &[])
}

/// The server cannot know of this repair, so it is added to a result that lists repairs.
fn with_reconnection(result: Bytes) -> Bytes {
    let mut fields: Value = serde_json::from_slice(&result).unwrap_or_default();
    let Some(Value::Array(repairs)) = fields.get_mut("repairs") else { return result };
    repairs.insert(0, json!(reconnection()));
    fields.to_string().into()
}

fn call_path(number: u64) -> String {
    CALL_PATH.replace("{call}", &number.to_string())
}

async fn control(server: &Server, number: u64, control: &Control) -> Result<(), Fault> {
    server
        .send(server.request("POST", &call_path(number), &[]).body(json!(control).to_string()))
        .await
        .map(drop)
}

impl Exchange<'_, '_> {
    async fn repeat(&mut self, encode: Encode<'_>) -> Result<Bytes> {
        let call = self.call;
        let cancelled = || Error::new(Code::Cancelled, "the call was cancelled");
        let (mut deadline, mut pause) = (Instant::now() + call.patience, FIRST_PAUSE);
        let (mut fields, mut was_cut, mut has_told) = (encode(None).unwrap_or_default(), false, false);
        loop {
            // A cancel has to reach a command that may run, so only then does it not end the trying.
            if (self.cancel.is_cancelled() && (!was_cut || call.only_looks()))
                || (was_cut && self.leave.is_cancelled())
            {
                return Err(if was_cut { call.in_doubt(cancelled()) } else { cancelled() });
            }
            let began = Instant::now();
            self.has_moved.store(false, Ordering::Relaxed);
            let (error, is_cut) = match self.attempt(fields.clone()).await {
                Ok(result) if was_cut => return Ok(with_reconnection(result)),
                Ok(result) => return Ok(result),
                // These refusals say nothing of the attempt that was cut.
                Err(Fault::Final(error)) if was_cut && error.code() == Code::Unauthorized => {
                    return Err(call.in_doubt(error));
                }
                Err(Fault::Final(error)) => {
                    return Err(error.after(was_cut.then(reconnection).into_iter().collect()));
                }
                Err(Fault::Busy(error)) => (error, false),
                Err(Fault::Unsent(cause)) => (call.server.unreachable(cause), false),
                Err(Fault::Cut(cause)) => (call.server.unreachable(cause), true),
            };
            // The time that a command has run is no part of the outage.
            if is_cut && self.has_moved.load(Ordering::Relaxed) {
                (deadline, pause) = (Instant::now() + call.patience, FIRST_PAUSE);
            }
            was_cut |= is_cut;
            // By now a person wonders.
            if pause == LONGEST_PAUSE && !std::mem::replace(&mut has_told, true) {
                call.notifier.say(format!("{}; trying for up to {:.0?}", error.message(), call.patience));
            }
            let is_spent = matches!(call.route.flow, Flow::Upload(_))
                && self.input.as_ref().is_some_and(|input| input.start() > 0);
            let left = deadline.saturating_duration_since(Instant::now());
            let rest = pause.mul_f64(0.5 + fastrand::f64()).min(left);
            let again = if was_cut { encode(Some(began.elapsed() + rest)) } else { Some(fields) };
            match again.filter(|_| !left.is_zero() && !is_spent) {
                Some(again) => fields = again,
                None => return Err(if was_cut { call.in_doubt(error) } else { error }),
            }
            sleep(rest).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn attempt(&mut self, mut fields: Map<String, Value>) -> Result<Bytes, Fault> {
        let Some(Bulk::Source(source, exclude)) = &self.call.bulk else { return self.converse(fields).await };
        fields.insert("root".into(), trees::name_of(source)?.into());
        let (tar, packing) = trees::pack(source, exclude, self.call.notifier);
        self.input = Some(Input::new(tar));
        let result = self.converse(fields).await;
        self.input = None;
        let skipped = packing.await.unwrap_or(Ok(0)).map_err(|error| self.call.in_doubt(error))?;
        let mut copied: Map<String, Value> =
            serde_json::from_slice(&result?).map_err(|error| self.call.server.stranger(error))?;
        copied.insert("skipped".into(), skipped.into());
        Ok(Value::from(copied).to_string().into())
    }

    /// One request, with the input and the controls that go beside it.
    async fn converse(&mut self, fields: Map<String, Value>) -> Result<Bytes, Fault> {
        let Self { call, input, output, cancel, leave, sizes, input_failure, has_moved } = self;
        let is_job = call.route.flow == Flow::Job;
        let attachment = Attachment {
            call: call.number,
            output: output.rewind(),
            input: input.as_ref().filter(|_| is_job).map(Input::start),
            size: sizes.as_mut().map(|sizes| *sizes.borrow_and_update()),
        };
        let mut request = call.request(fields).header(ATTACHMENT, json!(attachment).to_string());
        let mut body = None;
        if let Flow::Upload(media_type) = call.route.flow {
            let (sender, content) = mpsc::channel(1);
            body = Some(sender);
            request = request.header(CONTENT_TYPE, media_type).body(match (&call.bulk, &input) {
                (_, Some(_)) => streamed(content),
                (Some(Bulk::Bytes(content)), _) => content.0.clone().into(),
                _ => Bytes::new().into(),
            });
        }
        let begun = Notify::new();
        let feeding = async {
            let fed = match (input.as_mut(), body) {
                (None, _) => Ok(Ok(())),
                (Some(input), Some(body)) => {
                    Ok(Ok(fill(body, input).await.map_err(|error| Fault::Final(unreadable(error)))?))
                }
                (Some(input), None) => {
                    begun.notified().await;
                    feed(call, input).await
                }
            };
            // Ending the input here would pass a part off as the whole.
            if let Err(error) = fed? {
                *input_failure = Some(unreadable(error));
                cancel.cancel();
            }
            std::future::pending::<Result<Infallible, Fault>>().await
        };
        let answering = async {
            // A repeat must not start what has been cancelled.
            if cancel.is_cancelled() {
                control(call.server, call.number, &Control { cancel: true, ..Control::default() }).await?;
            }
            answer(call, request, output, cancel, &begun, has_moved).await
        };
        let living = async {
            sleep(Duration::from_secs(1)).await;
            has_moved.store(true, Ordering::Relaxed);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            answer = answering => answer,
            Err(fault) = feeding => Err(fault),
            never = steer(call, cancel, leave, sizes) => match never {},
            never = living => never,
            fault = call.watch(has_moved) => Err(fault),
        }
    }
}

/// A body that is broken off unless its sender has sent the empty piece that ends it.
fn streamed(mut pieces: mpsc::Receiver<Bytes>) -> Body {
    Body::wrap_stream(futures_util::stream::poll_fn(move |context| {
        pieces.poll_recv(context).map(|piece| match piece {
            Some(end) if end.is_empty() => None,
            piece => Some(piece.ok_or(std::io::Error::from(std::io::ErrorKind::UnexpectedEof))),
        })
    }))
}

async fn fill(body: mpsc::Sender<Bytes>, input: &mut Input<'_>) -> std::io::Result<()> {
    let mut offset = 0;
    while let Ok(room) = body.reserve().await {
        let piece = input.piece(offset).await?;
        let length = piece.len() as u64;
        room.send(piece);
        if length == 0 {
            break;
        }
        offset += length;
    }
    Ok(())
}

/// Gives a job its input, piece by piece.
async fn feed(call: &Call<'_>, input: &mut Input<'_>) -> Result<std::io::Result<()>, Fault> {
    let (server, mut offset) = (call.server, input.start());
    loop {
        let piece = match input.piece(offset).await {
            Ok(piece) => piece,
            Err(error) => return Ok(Err(error)),
        };
        let request =
            server.request("PUT", &call_path(call.number), &[("offset".into(), offset.to_string())]);
        let answer = match server.send(request.body(piece.clone())).await {
            Ok(response) => response.bytes().await.map_err(|error| server.fault(error))?,
            Err(Fault::Busy(_)) => {
                sleep(FIRST_PAUSE).await;
                continue;
            }
            Err(Fault::Final(error)) => return Err(Fault::Final(call.in_doubt(error))),
            Err(Fault::Unsent(cause) | Fault::Cut(cause)) => return Err(Fault::Cut(cause)),
        };
        if piece.is_empty() || !serde_json::from_slice(&answer).is_ok_and(|taken: InputTaken| taken.open) {
            return Ok(Ok(()));
        }
        offset += piece.len() as u64;
    }
}

/// Passes a cancel, a leave and each new size on.
async fn steer(
    call: &Call<'_>,
    cancel: &CancellationToken,
    leave: &CancellationToken,
    sizes: &mut Option<watch::Receiver<Size>>,
) -> Infallible {
    let mut told = Control::default();
    loop {
        let resized = async {
            let sizes = sizes.as_mut()?;
            sizes.changed().await.ok().map(|()| *sizes.borrow_and_update())
        };
        tokio::select! {
            () = cancel.cancelled(), if !told.cancel => told.cancel = true,
            () = leave.cancelled(), if !told.leave => told.leave = true,
            Some(size) = resized => told.size = Some(size),
            else => std::future::pending().await,
        }
        while control(call.server, call.number, &told).await.is_err() {
            sleep(LONGEST_PAUSE / 5).await;
        }
    }
}

async fn answer(
    call: &Call<'_>,
    request: RequestBuilder,
    output: &mut Output<'_>,
    cancel: &CancellationToken,
    begun: &Notify,
    has_moved: &AtomicBool,
) -> Result<Bytes, Fault> {
    let server = call.server;
    let silent = || Fault::Cut("the connection went silent".into());
    let built = request.try_clone().and_then(|copy| copy.build().ok());
    let sent = built.and_then(|built| built.body()?.as_bytes().map(<[u8]>::len)).unwrap_or(0);
    let response = call.unless_silent(sent, server.send(request)).await.ok_or_else(silent)??;
    if response.headers().get(CONTENT_TYPE).is_none_or(|media_type| media_type != FRAMES) {
        let result = response.bytes().await.map_err(|error| server.fault(error))?;
        return Ok(output.check_unchanged().map(|()| result)?);
    }
    begun.notify_one();
    let chunks = futures_util::stream::unfold(response, async |mut response| {
        let chunk = call.unless_silent(0, response.chunk()).await?.ok()??;
        Some((std::io::Result::Ok(chunk), response))
    });
    let body = StreamReader::new(Box::pin(chunks));
    let mut frames = LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME).new_read(body);
    while let Some(Ok(frame)) = frames.next().await {
        let frame = Frame::decode(frame.freeze()).ok_or_else(|| server.stranger("a frame cannot be read"))?;
        match frame.kind {
            FrameKind::Stdout | FrameKind::Stderr => {
                has_moved.fetch_or(output.take(frame, cancel).await?, Ordering::Relaxed);
            }
            FrameKind::Notice => {
                serde_json::from_slice(&frame.bytes).into_iter().for_each(|notice| call.notifier.send(notice))
            }
            FrameKind::Begun => {}
            FrameKind::Result => return Ok(output.check_unchanged().map(|()| frame.bytes)?),
            FrameKind::Error => {
                return Err(refusal(&frame.bytes)
                    .unwrap_or_else(|| server.stranger("an error cannot be read"))
                    .into());
            }
        }
    }
    Err(Fault::Cut("the answer was cut short".into()))
}

/// A call that is dropped takes its work on the server with it.
struct CancelOnDrop<'a>(Option<&'a Call<'a>>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let (Some(call), Ok(runtime)) = (self.0, tokio::runtime::Handle::try_current()) else { return };
        let (server, number) = (call.server.clone(), call.number);
        let cancelling = async move {
            let cancel = Control { cancel: true, ..Control::default() };
            while let Err(Fault::Busy(_) | Fault::Cut(_) | Fault::Unsent(_)) =
                control(&server, number, &cancel).await
            {
                sleep(LONGEST_PAUSE).await;
            }
        };
        let patience = call.patience;
        call.server
            .cancels
            .spawn_on(async move { tokio::time::timeout(patience, cancelling).await }, &runtime);
    }
}

//! One connection to a guest: its greeting, its channels and its heartbeat.
//!
//! The guest may have been replaced by hostile code, so every frame, queue and wait here is bounded.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use cofferdam_api::text::clip;
use cofferdam_api::{Code, Error, Source};
use cofferdam_protocol::wire::{Inbox, Outbox};
use cofferdam_protocol::{
    Decoder, Event, Hello, MAX_HEADER, Open, Order, Question, ToGuest, ToHost, VERSION, WINDOW_FRAMES,
};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::backend::Stream;
use crate::support::lock::locked;

/// Silence for this long earns a ping, and as long again a look at the backend.
const SUSPICIOUS: Duration = Duration::from_millis(100);
/// An unanswered ping this old means that the link is dead.
const DEAD: Duration = Duration::from_secs(3);
const BUSY_HEARTBEAT: Duration = Duration::from_secs(1);
const IDLE_HEARTBEAT: Duration = Duration::from_secs(10);

/// Why a link is no longer usable.
#[derive(Clone, Debug, PartialEq)]
pub enum Break {
    Closed,
    Silent,
    /// It went silent, and the backend showed why.
    SandboxDown,
    Violation(String),
}

/// Why a stream never became a link.
#[derive(Debug)]
pub enum NoGreeting {
    /// The stream ended, perhaps with the engine's complaint.
    Ended {
        noise: String,
    },
    /// The relay runs, and finds no guest.
    NoGuest,
    Violation(String),
}

pub fn violation(name: &str, what: &str) -> Error {
    Error::new(Code::ProtocolViolation, format!("the guest of {name} broke the protocol")).with_cause(what)
}

pub fn unresponsive(name: &str) -> Error {
    Error::new(Code::Unresponsive, format!("{name} did not answer in time"))
}

struct Shared {
    outbox: Outbox,
    channels: Mutex<HashMap<u32, mpsc::Sender<(Event, Bytes)>>>,
    next_channel: AtomicU32,
    /// The guest's clock as last heard, and when that was.
    clock: Mutex<(u64, Instant)>,
    broken: OnceLock<Break>,
    opened: Notify,
    closed: CancellationToken,
}

pub struct Link {
    pub hello: Hello,
    shared: Arc<Shared>,
    _stop_task: DropGuard,
}

impl Link {
    /// Waits for the greeting. `reached` is notified once any silence is known to be the guest's own.
    ///
    /// `until_down` looks at the sandbox after a delay, and ends only if it is seen not to run.
    pub async fn greet<F: Future<Output = ()> + Send>(
        stream: Stream,
        until_down: impl Fn(Duration) -> F + Send + 'static,
        reached: &Notify,
    ) -> Result<Self, NoGreeting> {
        if stream.reaches_guest {
            reached.notify_one();
        }
        let pulse = Arc::new(Pulse::default());
        let mut inbox =
            Inbox::new(Monitored { inner: stream.reader, pulse: pulse.clone() }, Decoder::after_magic());
        let hello = loop {
            match inbox.next().await {
                Ok((ToHost::Hello(hello), _)) if hello.version == VERSION => break hello,
                Ok((ToHost::Hello(Hello { version, .. }), _)) => {
                    return Err(NoGreeting::Violation(format!(
                        "it speaks version {version} of the protocol"
                    )));
                }
                Ok((ToHost::Relay { guest_listens: true }, _)) => reached.notify_one(),
                Ok((ToHost::Relay { guest_listens: false }, _)) => return Err(NoGreeting::NoGuest),
                Ok(_) => return Err(NoGreeting::Violation("it spoke before greeting".into())),
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return Err(NoGreeting::Violation(error.to_string()));
                }
                Err(_) => {
                    return Err(NoGreeting::Ended {
                        noise: String::from_utf8_lossy(inbox.decoder.noise()).into(),
                    });
                }
            }
        };
        let (outbox, writing) = Outbox::new(stream.writer);
        let shared = Arc::new(Shared {
            outbox,
            channels: Mutex::default(),
            next_channel: AtomicU32::new(0),
            clock: (hello.clock_us, Instant::now()).into(),
            broken: OnceLock::new(),
            opened: Notify::new(),
            closed: CancellationToken::new(),
        });
        let (task, stop) = (shared.clone(), CancellationToken::new());
        let stop_task = stop.clone().drop_guard();
        tokio::spawn(async move {
            // What the guest sent before it closed is still read after a write has failed.
            let writing = async {
                let _ = writing.await;
                sleep(SUSPICIOUS).await;
            };
            let cause = tokio::select! {
                biased;
                cause = task.read(inbox) => cause,
                () = writing => Break::Closed,
                cause = task.keep_watch(&pulse, until_down) => cause,
                () = stop.cancelled() => Break::Closed,
            };
            let _ = task.broken.set(cause);
            locked(&task.channels).clear();
            task.closed.cancel();
        });
        let hello = Hello { predecessor: hello.predecessor.map(|text| clip(&text, 200)), ..hello };
        Ok(Self { hello, shared, _stop_task: stop_task })
    }

    pub fn broken(&self) -> Option<&Break> {
        self.shared.broken.get()
    }

    /// Ends when the link does, and does not keep it open.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        self.shared.closed.clone().cancelled_owned()
    }

    /// The guest's clock now, or a little earlier.
    pub fn guest_clock(&self) -> u64 {
        let (heard, at) = *locked(&self.shared.clock);
        heard.saturating_add(at.elapsed().as_micros() as u64)
    }

    pub fn correct_clock(&self, clock_us: u64) {
        self.shared.set_clock(clock_us);
    }

    pub fn open(self: &Arc<Self>, open: Open) -> Channel {
        self.channel(|channel| ToGuest::Open { channel, open: Box::new(open) })
    }

    pub fn ask(self: &Arc<Self>, question: Question) -> Channel {
        self.channel(|channel| ToGuest::Ask { channel, question: Some(question) })
    }

    fn channel(self: &Arc<Self>, first_message: impl FnOnce(u32) -> ToGuest) -> Channel {
        let number = self.shared.next_channel.fetch_add(1, Ordering::Relaxed);
        // Room for a window of output, an answer to each frame of input, and the few other events.
        let (sender, events) = mpsc::channel(2 * WINDOW_FRAMES + 16);
        let mut channels = locked(&self.shared.channels);
        if self.broken().is_none() {
            channels.insert(number, sender);
        }
        drop(channels);
        self.shared.outbox.urgent(&first_message(number));
        self.shared.opened.notify_one();
        Channel { link: self.clone(), number, events, collected: false, is_away: false }
    }
}

impl Shared {
    fn set_clock(&self, clock_us: u64) {
        *locked(&self.clock) = (clock_us, Instant::now());
    }

    async fn read(&self, mut inbox: Inbox<Monitored>) -> Break {
        loop {
            match inbox.next().await {
                Ok((ToHost::Event { channel, event }, payload)) => {
                    let mut channels = locked(&self.channels);
                    // The guest talks on and reads nothing, so what it is told in return would pile up.
                    if self.outbox.urgent_backlog() > (channels.len() + 1) * MAX_HEADER {
                        return Break::Silent;
                    }
                    // These may be large, and nothing follows them, so a queue holds only one.
                    let is_last = matches!(event, Event::Failed(_) | Event::Answer(_) | Event::Reached(_));
                    let ended = if is_last { channels.remove(&channel) } else { None };
                    if let Some(events) = ended.as_ref().or(channels.get(&channel))
                        && let Err(mpsc::error::TrySendError::Full(_)) = events.try_send((event, payload))
                    {
                        return Break::Violation("it sent more than the window allows".into());
                    }
                }
                Ok((ToHost::Pong { clock_us }, _)) => self.set_clock(clock_us),
                Ok(_) => return Break::Violation("it greeted twice".into()),
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return Break::Violation(error.to_string());
                }
                Err(_) => return Break::Closed,
            }
        }
    }

    /// Tells a slow command from a dead link. While bytes arrive it sends nothing and asks the backend nothing.
    async fn keep_watch<F: Future<Output = ()>>(
        &self,
        pulse: &Pulse,
        until_down: impl Fn(Duration) -> F,
    ) -> Break {
        let mut suspicious = SUSPICIOUS;
        loop {
            let heartbeat = if locked(&self.channels).is_empty() { IDLE_HEARTBEAT } else { BUSY_HEARTBEAT };
            let _ = timeout(heartbeat, self.opened.notified()).await;
            pulse.beat.store(false, Ordering::Relaxed);
            sleep(suspicious).await;
            if pulse.beat.load(Ordering::Relaxed) {
                continue;
            }
            let (asked, answer) = (Instant::now(), pulse.next.notified());
            self.outbox.urgent(&ToGuest::Ping);
            tokio::select! {
                biased;
                () = answer => suspicious = (asked.elapsed() * 2).clamp(SUSPICIOUS, BUSY_HEARTBEAT),
                () = until_down(suspicious) => return Break::SandboxDown,
                () = sleep(DEAD) => return Break::Silent,
            }
        }
    }
}

/// One job being followed, or one question asked.
pub struct Channel {
    pub link: Arc<Link>,
    number: u32,
    events: mpsc::Receiver<(Event, Bytes)>,
    /// Tells the guest, as the channel closes, that the job's result is safe with the host.
    pub collected: bool,
    /// The caller may be back for the rest of the output.
    pub is_away: bool,
}

impl Channel {
    /// The next event, or `None` once the link has broken. Safe to cancel.
    pub async fn next(&mut self) -> Option<(Event, Bytes)> {
        self.events.recv().await
    }

    pub fn order(&self, order: Order) {
        self.link.shared.outbox.urgent(&ToGuest::Order { channel: self.number, order });
    }

    pub fn order_with(&self, order: Order, payload: Bytes) {
        self.link.shared.outbox.bulk(&ToGuest::Order { channel: self.number, order }, payload);
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        locked(&self.link.shared.channels).remove(&self.number);
        self.order(Order::Close { collected: self.collected, away: self.is_away.then_some(true) });
    }
}

/// Signs of life are counted in bytes, since one large frame may take long on a slow link.
#[derive(Default)]
struct Pulse {
    beat: AtomicBool,
    next: Notify,
}

struct Monitored {
    inner: Source<'static>,
    pulse: Arc<Pulse>,
}

impl AsyncRead for Monitored {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.inner).poll_read(context, buffer);
        if poll.is_ready() {
            self.pulse.beat.store(true, Ordering::Relaxed);
            self.pulse.next.notify_waiters();
        }
        poll
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scripted::Scripted;

    async fn link_to(guest: &Scripted, is_down: bool) -> Arc<Link> {
        let probe = move |delay| sleep(if is_down { delay } else { Duration::MAX });
        Link::greet(guest.stream(), probe, &Notify::new()).await.unwrap().into()
    }

    /// Asks a guest that says nothing, and gives the time until the link breaks.
    async fn time_to_break(guest: &Scripted, link: &Arc<Link>) -> Duration {
        guest.script().is_mute = true;
        let began = Instant::now();
        assert!(timeout(DEAD * 10, link.ask(Question::Living).next()).await.unwrap().is_none());
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn silence_gives_a_ping_and_then_a_dead_link() {
        let guest = Scripted::default();
        let link = link_to(&guest, false).await;
        assert_eq!(time_to_break(&guest, &link).await, SUSPICIOUS + DEAD);
        assert_eq!((link.broken(), guest.script().pings), (Some(&Break::Silent), 1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_sandbox_that_is_seen_down_is_not_waited_for() {
        let guest = Scripted::default();
        let link = link_to(&guest, true).await;
        assert_eq!(time_to_break(&guest, &link).await, SUSPICIOUS * 2);
        assert_eq!(link.broken(), Some(&Break::SandboxDown));
    }

    #[tokio::test(start_paused = true)]
    async fn answered_pings_keep_an_idle_link() {
        let guest = Scripted::default();
        let link = link_to(&guest, false).await;
        sleep(IDLE_HEARTBEAT * 5 + DEAD).await;
        assert_eq!((link.broken(), guest.script().pings), (None, 5));
    }
}

//! One caller following one job: output within a window, input, and the ending or whatever else it waits for.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::state::Server;
use super::watch::Watch;
use crate::jobs::{Hold, Job, Phase, Presence, Spool, State, Terminal};
use crate::system;
use cofferdam_protocol::wire::{self, Outbox};
use cofferdam_protocol::{
    Ending, Event, MAX_PAYLOAD, Milestone, Open, Order, Role, ToHost, Until, WINDOW_BYTES, WINDOW_FRAMES,
};

const WATCH_PERIOD: Duration = Duration::from_millis(25);
/// A host that waits for its own reader still pings each second.
const AWAY_AFTER: Duration = Duration::from_millis(2_500);
/// How long a command waits for a caller who is away.
const GONE_AFTER: Duration = Duration::from_secs(3);
const PRESENCE_PERIOD: Duration = Duration::from_millis(250);

struct Sent {
    stream: usize,
    end: u64,
    length: u64,
}

pub struct Channel {
    server: Rc<Server>,
    job: Rc<Job>,
    number: u32,
    /// Unique among all links, unlike the number.
    identity: u64,
    open: Open,
    outbox: Outbox,
    /// When the link last brought anything.
    heard: Rc<Cell<Instant>>,
    /// Since when the window has been full.
    stalled: Option<Instant>,
    /// The next offset to send in each stream.
    next: [u64; 2],
    unconsumed: VecDeque<Sent>,
    /// The last event, once it is known, and the lengths of the output that goes before it.
    last: Option<(Event, [u64; 2])>,
    said_started: bool,
    said_main_ended: bool,
    said_last: bool,
    /// The writer whose input this caller sends, and the ends of its frames that the job has not taken yet.
    input: (u64, VecDeque<u64>),
}

impl Channel {
    pub fn new(
        server: Rc<Server>,
        job: Rc<Job>,
        number: u32,
        open: Open,
        outbox: Outbox,
        heard: Rc<Cell<Instant>>,
    ) -> Self {
        let identity = system::random();
        job.update(|state| {
            state.followers += 1;
            state.holds.retain(|hold| hold.caller != open.caller);
            let hold = |offsets| Hold {
                caller: open.caller,
                channel: identity,
                offsets,
                presence: Presence::Here,
                is_person: open.is_person,
                is_proxy: open.is_proxy == Some(true),
            };
            state.holds.extend(open.from.map(hold));
        });
        if let Some(signal) = open.signal {
            job.signal(open.caller, signal);
        }
        // A caller who is back after a break hears what became of its input before it hears of the job's end.
        let has_written = job.state().input.progress(open.caller).0 > 0;
        Self {
            server,
            job,
            number,
            identity,
            next: open.from.unwrap_or_default(),
            input: (open.caller, has_written.then_some(0).into_iter().collect()),
            open,
            outbox,
            heard,
            stalled: None,
            unconsumed: VecDeque::new(),
            last: None,
            said_started: false,
            said_main_ended: false,
            said_last: false,
        }
    }

    pub async fn serve(mut self, mut orders: mpsc::UnboundedReceiver<(Order, Bytes)>) {
        let job = self.job.clone();
        let mut watch = Watch::new(&self.open);
        let mut next_look = watch.is_some().then(Instant::now);
        let said_goodbye = loop {
            if next_look.is_some_and(|due| due <= Instant::now()) {
                if let Some(milestone) =
                    watch.as_mut().filter(|_| self.last.is_none()).and_then(|watch| watch.look(&job))
                {
                    self.last = Some((Event::Reached(milestone), job.state().lengths()));
                }
                next_look = self.last.is_none().then(|| Instant::now() + WATCH_PERIOD);
            }
            self.report();
            let next_look = next_look.into_iter().chain(self.note_presence()).min();
            tokio::select! {
                biased;
                order = orders.recv() => match order {
                    Some((Order::Close { collected, away }, _)) => {
                        if collected {
                            self.server.jobs.collect(&job);
                        }
                        break away != Some(true);
                    }
                    Some((order, payload)) => self.obey(order, payload),
                    None => break false,
                },
                () = job.changed() => {}
                () = wire::sleep_until(next_look) => {}
            }
        };
        job.update(|state| state.followers -= 1);
        self.open.is_passive.is_none().then(|| self.server.note_use());
        self.change_hold(|hold| {
            if hold.presence == Presence::Here {
                hold.presence = Presence::Away;
            }
        });
        let Self { identity, open, outbox, .. } = self;
        drop(outbox);
        if !said_goodbye {
            let released = || job.until(|state| state.holds.iter().all(|hold| hold.channel != identity));
            let kept = Duration::from_millis(open.hold_ms);
            // A transfer is of no use with a gap, and has no other caller.
            let awaited = if job.role == Role::Transfer { kept } else { kept.min(GONE_AFTER) };
            let _ = tokio::time::timeout(awaited, released()).await;
            job.update(|state| {
                state
                    .holds
                    .iter_mut()
                    .filter(|hold| hold.channel == identity)
                    .for_each(|hold| hold.presence = Presence::Gone);
            });
            let _ = tokio::time::timeout(kept - awaited, released()).await;
        }
        job.update(|state| {
            state.holds.retain(|hold| hold.channel != identity);
            if state.holds.is_empty() {
                state.cancelled |= job.role == Role::Transfer;
                state.spools.iter_mut().for_each(Spool::drop_spill);
            }
        });
    }

    /// Only a job's owner may slow it down for long, and only while it answers. Gives the time to look again.
    fn note_presence(&mut self) -> Option<Instant> {
        let is_full = self.window_room() == 0 && self.job.role != Role::Transfer;
        let was_stalled = self.stalled.is_some();
        self.stalled = is_full.then(|| self.stalled.unwrap_or_else(Instant::now));
        let is_owner = self.job.state().owner == Some(self.open.caller);
        let since = self.stalled.map(|since| if is_owner { since.max(self.heard.get()) } else { since });
        let presence = match since.map_or(Duration::ZERO, |since| since.elapsed()) {
            long if long > AWAY_AFTER + GONE_AFTER => Presence::Gone,
            long if long > AWAY_AFTER => Presence::Away,
            _ => Presence::Here,
        };
        let differs = |hold: &Hold| hold.channel == self.identity && hold.presence != presence;
        if (was_stalled || is_full) && self.job.state().holds.iter().any(differs) {
            self.change_hold(|hold| hold.presence = presence);
        }
        is_full.then(|| Instant::now() + PRESENCE_PERIOD)
    }

    fn window_room(&self) -> u64 {
        let bytes = WINDOW_BYTES - self.unconsumed.iter().map(|sent| sent.length).sum::<u64>();
        if self.unconsumed.len() == WINDOW_FRAMES { 0 } else { bytes }
    }

    fn change_hold(&self, change: impl FnMut(&mut Hold)) {
        self.job.update(|state| {
            state.holds.iter_mut().filter(|hold| hold.channel == self.identity).for_each(change)
        });
    }

    fn obey(&mut self, order: Order, payload: Bytes) {
        match order {
            Order::Consumed { offsets } => {
                self.unconsumed.retain(|sent| sent.end > offsets[sent.stream]);
                self.change_hold(|hold| (hold.offsets, hold.presence) = (offsets, Presence::Here));
                self.stalled = None;
            }
            Order::Input { writer, offset, end } => {
                // The end of input counts as one more byte.
                self.input.0 = writer;
                self.input.1.push_back(offset.saturating_add(payload.len() as u64 + u64::from(end)));
                self.job.update(|state| {
                    state.input.receive(writer, offset, payload, end);
                    if self.open.input_ahead == Some(true) {
                        state.input.set_aside(writer, || state.spools[0].nameless_file().ok());
                    }
                });
            }
            Order::Cancel => self.job.update(|state| state.cancelled = true),
            Order::Resize(size) => self.job.update(|state| {
                state
                    .terminal
                    .iter_mut()
                    .filter_map(Terminal::live)
                    .for_each(|terminal| terminal.resize(size));
            }),
            Order::Close { .. } => {}
        }
    }

    /// Everything goes by the bulk queue, so that the ending cannot overtake the output.
    fn send(&self, event: Event, payload: Bytes) {
        self.outbox.bulk(&ToHost::Event { channel: self.number, event }, payload);
    }

    /// Sends whatever is new.
    fn report(&mut self) {
        let job = self.job.clone();
        let state = job.state();
        let ending = match &state.phase {
            _ if self.said_last => return,
            Phase::Starting => return,
            Phase::Failed(failure) => {
                self.said_last = true;
                return self.send(Event::Failed(failure.clone()), Bytes::new());
            }
            Phase::Running => None,
            Phase::Ended(ending) => Some(ending),
        };
        if !std::mem::replace(&mut self.said_started, true) {
            self.send(
                Event::Started { elapsed_us: job.elapsed_us(), new_shell: state.new_shell },
                Bytes::new(),
            );
        }
        self.report_input(&state);
        if let Some(ending) = ending.filter(|_| self.open.until != Until::MainEnds && !self.said_main_ended) {
            self.said_main_ended = true;
            self.send(Event::MainEnded(ending.clone()), Bytes::new());
        }
        self.last = self.last.take().or_else(|| self.conclusion(&state, ending));
        let limits = self.last.as_ref().map(|(_, lengths)| *lengths);
        // While a cancelled job's last processes go, what comes after its ending is held back.
        let held = ending.filter(|_| self.open.until == Until::MainEnds).map(|ending| ending.lengths);
        if self.report_output(&state, limits.or(held).unwrap_or([u64::MAX; 2]))
            && let Some((event, _)) = self.last.clone()
        {
            self.said_last = true;
            self.send(event, Bytes::new());
        }
    }

    fn conclusion(&self, state: &State, ending: Option<&Ending>) -> Option<(Event, [u64; 2])> {
        let so_far = || {
            [0, 1].map(|stream| {
                state.lengths()[stream]
                    .max(state.final_lengths[stream])
                    .max(ending.map_or(0, |ending| ending.lengths[stream]))
            })
        };
        match (self.open.until, ending) {
            (Until::Now, _) => Some((Event::Reached(Milestone::Now), so_far())),
            (Until::MainEnds, Some(ending)) if !(state.cancelled && state.alive) => {
                Some((Event::Ended(ending.clone()), ending.lengths))
            }
            (Until::AllEnd, Some(ending)) if !state.alive => {
                Some((Event::Ended(Ending { lengths: so_far(), ..ending.clone() }), so_far()))
            }
            _ => None,
        }
    }

    fn report_input(&mut self, state: &State) {
        let (writer, ends) = &mut self.input;
        let (offset, closed) = state.input.progress(*writer);
        let waiting = ends.len();
        ends.retain(|end| !closed && *end > offset);
        if ends.len() < waiting {
            self.send(Event::InputTaken { offset, closed }, Bytes::new());
        }
    }

    /// True if all before `limits` has been sent.
    fn report_output(&mut self, state: &State, limits: [u64; 2]) -> bool {
        let mut caught_up = self.open.from.is_none();
        while !caught_up {
            caught_up = true;
            for (stream, spool) in state.spools.iter().enumerate() {
                let room = self.window_room();
                if room == 0 {
                    return false;
                }
                let most = MAX_PAYLOAD.min(room as usize);
                let Some((offset, bytes)) = spool.read(self.next[stream], limits[stream], most) else {
                    continue;
                };
                let length = bytes.len() as u64;
                self.next[stream] = offset + length;
                self.unconsumed.push_back(Sent { stream, end: offset + length, length });
                self.send(Event::Output { stream: stream as u8, offset }, bytes.into());
                caught_up = false;
            }
        }
        self.open.from.is_none() || (0..2).all(|stream| state.spools[stream].len() >= limits[stream])
    }
}

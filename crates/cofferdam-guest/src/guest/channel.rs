//! One caller following one job: output within a window, input, and the ending.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::job::{Hold, Job, Phase};
use super::server::Server;
use super::system;
use crate::protocol::{Event, MAX_PAYLOAD, Open, Order, Role, ToHost, WINDOW_BYTES, WINDOW_FRAMES};
use crate::wire::Outbox;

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
    /// The next offset to send in each stream.
    next: [u64; 2],
    unconsumed: VecDeque<Sent>,
    said_started: bool,
    said_result: bool,
    /// The writer whose input this caller sends, and the ends of its frames that the job has not taken yet.
    input: Option<(u64, VecDeque<u64>)>,
}

impl Channel {
    pub fn new(server: Rc<Server>, job: Rc<Job>, number: u32, open: Open, outbox: Outbox) -> Self {
        let identity = system::random();
        job.update(|state| {
            state.followers += 1;
            state.holds.retain(|hold| hold.caller != open.caller);
            let hold = |offsets| Hold { caller: open.caller, channel: identity, offsets, present: true };
            state.holds.extend(open.from.map(hold));
        });
        Self {
            server,
            job,
            number,
            identity,
            next: open.from.unwrap_or_default(),
            open,
            outbox,
            unconsumed: VecDeque::new(),
            said_started: false,
            said_result: false,
            input: None,
        }
    }

    pub async fn serve(mut self, mut orders: mpsc::UnboundedReceiver<(Order, Bytes)>) {
        let job = self.job.clone();
        let said_goodbye = loop {
            self.report();
            tokio::select! {
                biased;
                order = orders.recv() => match order {
                    Some((Order::Close { collected }, _)) => {
                        if collected {
                            self.server.jobs.collect(&job);
                        }
                        break true;
                    }
                    Some((order, payload)) => self.obey(order, payload),
                    None => break false,
                },
                () = job.changed() => {}
            }
        };
        job.update(|state| state.followers -= 1);
        self.server.note_use();
        if !said_goodbye {
            self.change_hold(|hold| hold.present = false);
        }
        let Self { identity, open, outbox, .. } = self;
        drop(outbox);
        if !said_goodbye {
            let released = job.until(|state| state.holds.iter().all(|hold| hold.channel != identity));
            let _ = tokio::time::timeout(Duration::from_millis(open.hold_ms), released).await;
        }
        job.update(|state| {
            state.holds.retain(|hold| hold.channel != identity);
            state.cancelled |= job.role == Role::Transfer && state.holds.is_empty();
        });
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
                self.change_hold(|hold| hold.offsets = offsets);
            }
            Order::Input { writer, offset, end } => {
                let (_, ends) = self.input.get_or_insert_with(|| (writer, VecDeque::new()));
                // The end of input counts as one more byte, taken when the input is closed.
                ends.push_back(offset.saturating_add(payload.len() as u64 + u64::from(end)));
                self.job.update(|state| state.input.receive(writer, offset, payload, end));
            }
            Order::Cancel => self.job.update(|state| state.cancelled = true),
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
            _ if self.said_result => return,
            Phase::Starting => return,
            Phase::Failed(failure) => {
                self.said_result = true;
                return self.send(Event::Failed(failure.clone()), Bytes::new());
            }
            Phase::Running => None,
            Phase::Ended(ending) => Some(ending),
        };
        if !std::mem::replace(&mut self.said_started, true) {
            self.send(Event::Started { elapsed_us: job.elapsed_us() }, Bytes::new());
        }
        if let Some((writer, ends)) = &mut self.input {
            let (offset, closed) = state.input.progress(*writer);
            let waiting = ends.len();
            ends.retain(|end| !closed && *end > offset);
            if ends.len() < waiting {
                self.send(Event::InputTaken { offset, closed }, Bytes::new());
            }
        }
        let limits = ending.map_or([u64::MAX; 2], |ending| ending.lengths);
        let mut caught_up = self.open.from.is_none();
        while !caught_up {
            caught_up = true;
            for (stream, spool) in state.spools.iter().enumerate() {
                let room = WINDOW_BYTES - self.unconsumed.iter().map(|sent| sent.length).sum::<u64>();
                if room == 0 || self.unconsumed.len() == WINDOW_FRAMES {
                    return;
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
        let spooled =
            || self.open.from.is_none() || (0..2).all(|stream| state.spools[stream].len() >= limits[stream]);
        let being_ended = state.cancelled && state.alive;
        if let Some(ending) = ending.filter(|_| spooled() && !being_ended) {
            self.said_result = true;
            self.send(Event::Ended(ending.clone()), Bytes::new());
        }
    }
}

//! One job's state, shared by the task that runs it and the channels that follow it.

use std::cell::{Ref, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use rustix::process::Signal;
use tokio::sync::Notify;

use super::input::InputQueue;
use super::scope::Scope;
use super::spool::{Spool, SpoolUsage};
use super::terminal::Terminal;
use crate::system::{ProcessTable, tree};
use cofferdam_protocol::{Ending, Failure, MAX_ORDER, Role, Signalling, Status, wire};

pub enum Phase {
    Starting,
    Running,
    /// The main process has ended. Others of the job may live on.
    Ended(Ending),
    Failed(Failure),
}

/// A caller's claim on the output that it has not consumed yet.
pub struct Hold {
    pub caller: u64,
    /// The channel that made it, so that an old channel's end does not release its successor's hold.
    pub channel: u64,
    pub offsets: [u64; 2],
    pub presence: Presence,
    pub is_person: bool,
    pub is_proxy: bool,
}

impl Hold {
    /// Where the caller may ask to go on from. What a proxy has consumed is lost with it if it is still in its sockets.
    pub fn wanted(&self, stream: usize) -> u64 {
        const ON_ITS_WAY: u64 = 12 << 20;
        self.offsets[stream].saturating_sub(if self.is_proxy { ON_ITS_WAY } else { 0 })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    /// The job is kept close behind it.
    Here,
    /// Its link is broken, or it has stopped reading. The job goes on for as long as its output can be kept.
    Away,
    /// It has been away for so long that the job no longer waits for it.
    Gone,
}

pub struct State {
    pub phase: Phase,
    /// Whether any process of the job lives.
    pub alive: bool,
    pub scope: Option<Scope>,
    pub cancelled: bool,
    /// What a cancel sends in place of TERM.
    pub chosen_signal: Option<Signal>,
    /// The last few callers who sent a signal.
    signalled_by: VecDeque<u64>,
    pub collected: bool,
    pub followers: u32,
    pub spools: [Spool; 2],
    /// How many streams may still bring output.
    pub open_streams: u32,
    /// What the spools' lengths will come to, once the job's last process has gone.
    pub final_lengths: [u64; 2],
    pub terminal: Option<Terminal>,
    pub new_shell: Option<Status>,
    pub holds: Vec<Hold>,
    /// The caller that started it. A job that an earlier boot saved has none.
    pub owner: Option<u64>,
    /// As in its ending.
    pub order: Vec<[u64; 2]>,
    last_stream: usize,
    pub input: InputQueue,
}

pub struct Job {
    pub id: String,
    pub ticket: u64,
    pub role: Role,
    pub began: Instant,
    state: RefCell<State>,
    changed: Notify,
}

impl Job {
    pub fn new(id: &str, ticket: u64, role: Role, usage: &Rc<SpoolUsage>) -> Rc<Self> {
        let state = State {
            phase: Phase::Starting,
            alive: true,
            scope: None,
            cancelled: false,
            chosen_signal: None,
            signalled_by: VecDeque::new(),
            open_streams: 0,
            final_lengths: [0, 0],
            terminal: None,
            new_shell: None,
            collected: false,
            followers: 0,
            spools: [(); 2].map(|()| Spool::new(usage.clone(), role == Role::Transfer)),
            holds: Vec::new(),
            owner: None,
            order: Vec::new(),
            last_stream: 0,
            input: InputQueue::default(),
        };
        let (began, changed) = (Instant::now(), Notify::new());
        Rc::new(Self { id: id.into(), ticket, role, began, state: state.into(), changed })
    }

    pub fn state(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    /// Changes the state and wakes every task that waits on it.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.borrow_mut());
        self.changed.notify_waiters();
        result
    }

    /// Ends at the next change after this call.
    pub fn changed(&self) -> impl Future<Output = ()> {
        self.changed.notified()
    }

    pub async fn until(&self, condition: impl Fn(&State) -> bool) {
        while !condition(&self.state()) {
            self.changed().await;
        }
    }

    /// Ends when the job is to be ended. Gives its outcome, or `None` if a chosen signal is to speak for itself.
    pub async fn until_stopped(&self, deadline: Option<tokio::time::Instant>) -> (Option<Status>, Signal) {
        tokio::select! {
            () = wire::sleep_until(deadline) => (Some(Status::TimedOut), Signal::TERM),
            () = self.until(|state| state.cancelled) => match self.state().chosen_signal {
                Some(signal) => (None, signal),
                None => (Some(Status::Cancelled), Signal::TERM),
            },
        }
    }

    pub fn signal(&self, caller: u64, signalling: Signalling) {
        self.update(|state| {
            if state.signalled_by.contains(&caller) {
                return;
            }
            state.signalled_by.truncate(63);
            state.signalled_by.push_front(caller);
            let named = |number: u8| Signal::from_named_raw(number.into());
            match signalling {
                Signalling::Cancel => state.cancelled = true,
                Signalling::EndWith(number) => (state.cancelled, state.chosen_signal) = (true, named(number)),
                Signalling::Only(number) => {
                    if let Some((scope, signal)) = state.scope.as_ref().zip(named(number)) {
                        tree::signal_all(&scope.processes(&ProcessTable::take()), signal);
                    }
                }
            }
        });
    }

    pub fn elapsed_us(&self) -> u64 {
        self.began.elapsed().as_micros() as u64
    }
}

impl State {
    pub fn lengths(&self) -> [u64; 2] {
        self.spools.each_ref().map(Spool::len)
    }

    /// Notes that this stream's output comes next.
    pub fn turn_to(&mut self, stream: usize) {
        if std::mem::replace(&mut self.last_stream, stream) > stream {
            if self.order.len() == MAX_ORDER {
                self.order.remove(MAX_ORDER / 2);
            }
            self.order.push(self.lengths());
        }
    }

    pub fn has_result(&self) -> bool {
        matches!(self.phase, Phase::Ended(_) | Phase::Failed(_))
    }
}

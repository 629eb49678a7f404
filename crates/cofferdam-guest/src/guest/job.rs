//! One job's state, shared by the task that runs it and the channels that follow it.

use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::time::Instant;

use tokio::sync::Notify;

use super::input::InputQueue;
use super::ledger;
use super::spool::{Budget, Spool};
use crate::protocol::{Ending, Failure, Role};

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
    /// False while the caller's link is broken.
    pub present: bool,
}

pub struct State {
    pub phase: Phase,
    /// Whether any process of the job lives.
    pub alive: bool,
    pub cancelled: bool,
    pub collected: bool,
    pub followers: u32,
    pub spools: [Spool; 2],
    pub holds: Vec<Hold>,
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
    pub fn new(id: &str, ticket: u64, role: Role, budget: &Rc<Budget>) -> Rc<Self> {
        let state = State {
            phase: Phase::Starting,
            alive: true,
            cancelled: false,
            collected: false,
            followers: 0,
            spools: [(); 2].map(|()| Spool::new(budget.clone(), role == Role::Transfer)),
            holds: Vec::new(),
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

    pub fn elapsed_us(&self) -> u64 {
        self.began.elapsed().as_micros() as u64
    }
}

impl State {
    pub fn has_result(&self) -> bool {
        matches!(self.phase, Phase::Ended(_) | Phase::Failed(_))
    }
}

impl ledger::Entry for Rc<Job> {
    fn ticket(&self) -> u64 {
        self.ticket
    }

    fn never_ran(&self) -> bool {
        matches!(self.state().phase, Phase::Failed(_))
    }
}

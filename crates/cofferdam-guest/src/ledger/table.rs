//! All jobs of one server: admitting each once, and forgetting old ones.

use std::cell::{Cell, RefCell};
use std::collections::{HashSet, VecDeque};
use std::rc::{Rc, Weak};

use super::{Entry, Ledger};
use crate::jobs::{Job, Phase, SpoolUsage, TOTAL_BYTES};
use crate::system;
use cofferdam_protocol::{Failure, Open, Reason, Refusal, Role, Start};

const MAX_LIVING: usize = 1_000;
/// Finished jobs are kept for their output, within these bounds.
const MAX_COLLECTED: usize = 512;
const MAX_COLLECTED_MEMORY: u64 = 1 << 20;
const MAX_UNCOLLECTED: usize = 4_096;
const MAX_FORGOTTEN: usize = 14_000;

pub struct JobTable {
    pub usage: Rc<SpoolUsage>,
    ledger: RefCell<Ledger<Rc<Job>>>,
    living: Cell<usize>,
    /// Jobs with no process left whose results the host has, oldest first.
    collected: RefCell<VecDeque<Weak<Job>>>,
    uncollected: RefCell<HashSet<String>>,
}

impl JobTable {
    pub fn new(boot: u64, usage: SpoolUsage) -> Self {
        Self {
            usage: Rc::new(usage),
            ledger: Ledger::new(boot, MAX_FORGOTTEN).into(),
            living: Cell::new(0),
            collected: RefCell::default(),
            uncollected: RefCell::default(),
        }
    }

    /// The job if it is known; `None` if it is to be created now.
    pub fn admit(&self, id: &str, start: &Start) -> Result<Option<Rc<Job>>, Refusal> {
        self.ledger.borrow().admit(id, start, system::clock_us())
    }

    pub fn create(&self, open: &Open, start: &Start) -> Rc<Job> {
        let job = Job::new(&open.job, start.ticket, start.role, &self.usage);
        job.update(|state| state.owner = Some(open.caller));
        if start.launch.terminal.is_some() {
            job.update(|state| state.input.use_terminal());
        }
        self.insert(job.clone());
        self.living.update(|living| living + 1);
        job
    }

    pub fn check_limit(&self) -> Result<(), Failure> {
        if self.living.get() > MAX_LIVING {
            let message = format!("{MAX_LIVING} jobs are running already");
            return Err(
                Failure::new(Reason::LimitExceeded, message).hint("Wait for some to end, or kill them.")
            );
        }
        Ok(())
    }

    /// The job's last process has gone, or it never had one.
    pub fn finish(&self, job: &Rc<Job>, result: Result<(), Failure>) {
        job.update(|state| {
            (state.alive, state.scope) = (false, None);
            state.input.close();
            match (result, &mut state.phase) {
                (Err(failure), phase) => *phase = Phase::Failed(failure),
                (Ok(()), Phase::Ended(ending)) => ending.left_running = 0,
                (Ok(()), _) => {}
            }
        });
        self.living.update(|living| living - 1);
        self.queue_for_eviction(job);
    }

    pub fn insert(&self, job: Rc<Job>) {
        self.ledger.borrow_mut().insert(&job.id.clone(), job);
    }

    pub fn find(&self, id: &str) -> Option<Rc<Job>> {
        self.ledger.borrow().get(id).cloned()
    }

    pub fn select(&self, wanted: impl Fn(&Job) -> bool) -> Vec<Rc<Job>> {
        let mut jobs: Vec<_> = self.ledger.borrow().all().filter(|job| wanted(job)).cloned().collect();
        jobs.sort_by_key(|job| job.began);
        jobs
    }

    /// Jobs whose result the host lacks and no caller is fetching.
    pub fn uncollected(&self) -> Vec<Rc<Job>> {
        self.select(|job| {
            let state = job.state();
            // The journal does not keep a transfer's output, so only its own caller may take it.
            let is_spoken_for =
                state.followers > 0 || (job.role == Role::Transfer && !state.holds.is_empty());
            state.has_result() && !state.collected && !is_spoken_for
        })
    }

    pub fn collect(&self, job: &Rc<Job>) {
        if !job.update(|state| std::mem::replace(&mut state.collected, true)) {
            self.queue_for_eviction(job);
        }
    }

    /// Queues a job for eviction once none of its processes lives, and evicts what is past the bounds.
    pub fn queue_for_eviction(&self, job: &Rc<Job>) {
        if job.state().alive {
            return;
        }
        let (mut collected, mut uncollected) = (self.collected.borrow_mut(), self.uncollected.borrow_mut());
        if job.state().collected {
            uncollected.remove(&job.id);
            match job.role {
                Role::Transfer => self.forget(job),
                Role::Command | Role::Service => collected.push_back(Rc::downgrade(job)),
            }
        } else {
            uncollected.insert(job.id.clone());
        }
        // The newest stays, so that the output that its receipt left out can still be fetched.
        let mut held = Vec::new();
        while collected.len() > 1
            && (collected.len() > MAX_COLLECTED
                || self.usage.memory.get() > MAX_COLLECTED_MEMORY
                || self.usage.disk.get() > TOTAL_BYTES / 4 * 3)
        {
            match collected.pop_front().and_then(|job| job.upgrade()) {
                // A caller whose link broke is coming back for the rest of it.
                Some(oldest) if !oldest.state().holds.is_empty() => held.push(Rc::downgrade(&oldest)),
                oldest => oldest.iter().for_each(|oldest| self.forget(oldest)),
            }
        }
        held.into_iter().rev().for_each(|job| collected.push_front(job));
        if uncollected.len() > MAX_UNCOLLECTED
            && let Some(oldest) =
                uncollected.iter().filter_map(|id| self.find(id)).min_by_key(|job| job.began)
        {
            uncollected.remove(&oldest.id);
            self.forget(&oldest);
        }
    }

    fn forget(&self, job: &Rc<Job>) {
        // A later call may have taken over the id of one that never ran.
        if self.find(&job.id).is_some_and(|known| Rc::ptr_eq(&known, job)) {
            self.ledger.borrow_mut().forget(&job.id);
        }
    }
}

impl Entry for Rc<Job> {
    fn ticket(&self) -> u64 {
        self.ticket
    }

    fn never_ran(&self) -> bool {
        matches!(self.state().phase, Phase::Failed(_))
    }

    fn is_inherited(&self) -> bool {
        self.state().owner.is_none()
    }
}

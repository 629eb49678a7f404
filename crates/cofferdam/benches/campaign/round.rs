//! One round: callers and faults on every sandbox of a stage at once, until both goals are met.

use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use cofferdam_lab::holds_within;
use fastrand::Rng;

use crate::caller;
use crate::faults::{self, Saboteur};
use crate::plan::{Plan, WITNESS};
use crate::records::{CommandRecord, Fault, FaultRecord, Records};
use crate::stage::{Link, Setting, Stage, Target};

const CALLERS_PER_SANDBOX: usize = 4;
const FAULTS_PER_DAEMON_CRASH: u64 = 100;

#[derive(Clone, Copy)]
pub struct Goal {
    pub commands: u64,
    pub faults: u64,
}

/// One sandbox's sequence of commands.
struct Lane<'a> {
    target: &'a Target,
    plans: Mutex<Rng>,
    started: AtomicU64,
}

struct Round<'a> {
    goal: Goal,
    stage: &'a Stage,
    saboteur: Saboteur<'a>,
    commands: AtomicU64,
    faults: AtomicU64,
    /// Set once no fault is under way or to come, so that every fault meets calls.
    is_calm: AtomicBool,
}

pub fn run(setting: Setting, goal: Goal, random: &mut Rng, records: &mut Records) {
    let stage = Stage::build(setting);
    let lane = |target| Lane { target, plans: random.fork().into(), started: 0.into() };
    let lanes: Vec<Lane> = stage.targets.iter().map(lane).collect();
    let round = &Round {
        goal,
        stage: &stage,
        saboteur: Saboteur::new(&stage),
        commands: 0.into(),
        faults: 0.into(),
        is_calm: false.into(),
    };
    thread::scope(|scope| {
        let (mut callers, mut saboteurs) = (Vec::new(), Vec::new());
        for lane in &lanes {
            callers.extend((0..CALLERS_PER_SANDBOX).map(|_| scope.spawn(|| round.keep_calling(lane))));
            let random = random.fork();
            saboteurs.push(scope.spawn(|| round.keep_breaking(lane, random)));
        }
        if let Some(crash) = faults::server_crash(setting) {
            let random = random.fork();
            saboteurs.push(scope.spawn(move || round.keep_crashing(crash, random)));
        }
        // A panic among the saboteurs must not leave the callers running for ever.
        let faults: Vec<_> = saboteurs.into_iter().map(ScopedJoinHandle::join).collect();
        round.is_calm.store(true, Relaxed);
        records.faults.extend(faults.into_iter().flat_map(|faults| faults.expect("a saboteur ends")));
        records.commands.extend(callers.into_iter().flat_map(|caller| caller.join().expect("a caller ends")));
    });
    for target in &stage.targets {
        records.witness +=
            &fs::read_to_string(target.workspace.join(WITNESS)).expect("read the witness file");
    }
    records.leftovers.extend(stage.clear());
}

impl Round<'_> {
    fn wants_faults(&self) -> bool {
        self.faults.load(Relaxed) < self.goal.faults
    }

    fn count(&self, record: FaultRecord) -> FaultRecord {
        if record.landed && (self.faults.fetch_add(1, Relaxed) + 1).is_multiple_of(100) {
            eprintln!("{} commands, {} faults", self.commands.load(Relaxed), self.faults.load(Relaxed));
        }
        record
    }

    fn keep_calling(&self, lane: &Lane) -> Vec<CommandRecord> {
        // A process on the relay starts an engine exec, which costs as much as dozens of other calls.
        let cli_percent = if matches!(lane.target.link, Link::Local | Link::Direct) { 50 } else { 30 };
        let mut records = Vec::new();
        while !self.is_calm.load(Relaxed) || self.commands.load(Relaxed) < self.goal.commands {
            let id = format!("{}{:08}", self.stage.tag, self.commands.fetch_add(1, Relaxed));
            lane.started.fetch_add(1, Relaxed);
            let plan = Plan::draw(id, cli_percent, &mut lane.plans.lock().expect("no thread has panicked"));
            records.push(caller::carry_out(lane.target, plan));
        }
        records
    }

    /// Faults are paced by commands, not by time, so a slow machine gets the same mix. A gap of zero puts a
    /// fault inside the repair of the last one.
    fn keep_breaking(&self, lane: &Lane, mut random: Rng) -> Vec<FaultRecord> {
        let mean_gap = self.goal.commands.div_ceil(self.goal.faults.max(1));
        let (mut records, mut deck, mut due) = (Vec::new(), Vec::new(), 0);
        loop {
            due += random.u64(..=2 * mean_gap);
            holds_within(Duration::MAX, || lane.started.load(Relaxed) >= due || !self.wants_faults());
            if !self.wants_faults() {
                return records;
            }
            if deck.is_empty() {
                deck = faults::deck(lane.target, &mut random);
            }
            let fault = deck.pop().expect("a deck has cards");
            // Catching up on a long fault with a burst of others would only make crash loops.
            due = due.max(lane.started.load(Relaxed).saturating_sub(mean_gap));
            records.push(self.count(self.saboteur.inject(fault, lane.target, &mut random.fork())));
        }
    }

    fn keep_crashing(&self, fault: Fault, mut random: Rng) -> Vec<FaultRecord> {
        let crashes = self.goal.faults.div_ceil(FAULTS_PER_DAEMON_CRASH);
        let crash = |number| {
            let stretch = self.goal.faults / crashes;
            let due = number * stretch + random.u64(stretch / 4..=stretch * 3 / 4);
            holds_within(Duration::MAX, || self.faults.load(Relaxed) >= due);
            self.count(self.saboteur.crash_server(fault, &mut random))
        };
        (0..crashes).map(crash).collect()
    }
}

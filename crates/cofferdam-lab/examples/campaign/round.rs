//! One round: callers and faults on every sandbox of a stage at once, until both goals are met.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use cofferdam_lab::holds_within;
use fastrand::Rng;

use crate::caller::{self, Errand};
use crate::faults::{self, Saboteur};
use crate::plan::{Mix, Plan, WITNESS};
use crate::records::{CommandRecord, Fault, FaultRecord, Records};
use crate::stage::{Link, Stage, Target};
use crate::{file_story, job_story};

#[derive(Clone, Copy)]
pub struct Goal {
    pub operations: u64,
    pub faults: u64,
    /// How many of the faults are crashes of the server, where there is one.
    pub crashes: u64,
}

/// One sandbox's sequence of operations.
struct Lane<'a> {
    target: &'a Target,
    mix: Mix,
    plans: Mutex<Rng>,
    started: AtomicU64,
}

impl<'a> Lane<'a> {
    fn new(target: &'a Target, mix: Mix, random: &mut Rng) -> Self {
        let mix = match mix {
            // A process on the relay starts an engine exec, which costs as much as dozens of other calls.
            Mix::Campaign { cli_percent } if !matches!(target.link, Link::Local | Link::Direct) => {
                Mix::Campaign { cli_percent: cli_percent * 3 / 5 }
            }
            mix => mix,
        };
        Self { target, mix, plans: random.fork().into(), started: 0.into() }
    }

    fn callers(&self) -> usize {
        match self.mix {
            Mix::Campaign { .. } => 4,
            Mix::Soak if self.target.is_spared => 6,
            Mix::Soak => 1,
        }
    }
}

struct Round<'a> {
    goal: Goal,
    stage: &'a Stage,
    saboteur: Saboteur<'a>,
    operations: AtomicU64,
    faults: AtomicU64,
    /// Set once no fault is under way or to come, so that every fault meets calls.
    is_calm: AtomicBool,
}

pub fn run(stage: &Stage, goal: Goal, mix: Mix, random: &mut Rng) -> Records {
    let lanes: Vec<Lane> = stage.targets.iter().map(|target| Lane::new(target, mix, random)).collect();
    let mut records = Records::default();
    let round = &Round {
        goal,
        stage,
        saboteur: Saboteur::new(stage),
        operations: 0.into(),
        faults: 0.into(),
        is_calm: false.into(),
    };
    thread::scope(|scope| {
        let (mut callers, mut saboteurs) = (Vec::new(), Vec::new());
        for lane in &lanes {
            callers.extend(
                (0..lane.callers()).map(|number| scope.spawn(move || round.keep_calling(lane, number))),
            );
            let random = random.fork();
            saboteurs.push(scope.spawn(|| round.ending_at_a_panic(|| round.keep_breaking(lane, random))));
        }
        if let Some(crash) = faults::server_crash(stage.setting) {
            let random = random.fork();
            saboteurs
                .push(scope.spawn(move || round.ending_at_a_panic(|| round.keep_crashing(crash, random))));
        }
        let faults: Vec<_> = saboteurs.into_iter().map(ScopedJoinHandle::join).collect();
        round.is_calm.store(true, Relaxed);
        records.faults.extend(faults.into_iter().flat_map(|faults| faults.expect("a saboteur ends")));
        for caller in callers {
            let Records { commands, files, jobs, .. } = caller.join().expect("a caller ends");
            records.commands.extend(commands);
            records.files.extend(files);
            records.jobs.extend(jobs);
        }
    });
    for witness in stage.targets.iter().map(|target| target.workspace.join(WITNESS)) {
        records.witness += &fs::read_to_string(&witness).expect("read the witness file");
        fs::write(witness, "").expect("empty the witness file");
    }
    records
}

impl Round<'_> {
    /// A server that does not come back would leave the other threads far from their goals for hours.
    fn ending_at_a_panic<T>(&self, work: impl FnOnce() -> T) -> T {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            self.faults.fetch_max(self.goal.faults, Relaxed);
            self.operations.fetch_max(self.goal.operations, Relaxed);
            resume_unwind(panic)
        })
    }

    fn wants_faults(&self) -> bool {
        self.faults.load(Relaxed) < self.goal.faults
    }

    fn count(&self, record: FaultRecord) -> FaultRecord {
        if record.landed && (self.faults.fetch_add(1, Relaxed) + 1).is_multiple_of(100) {
            eprintln!("{} operations, {} faults", self.operations.load(Relaxed), self.faults.load(Relaxed));
        }
        record
    }

    fn keep_calling(&self, lane: &Lane, number: usize) -> Records {
        let (target, mix, mut records) = (lane.target, lane.mix, Records::default());
        let count = |operations: usize| {
            self.operations.fetch_add(operations as u64, Relaxed);
            lane.started.fetch_add(operations as u64, Relaxed);
        };
        // Of a thousand draws. A file or a job is several operations.
        let (files, jobs, in_shell) = if mix == Mix::Soak { (10, 10, 50) } else { (100, 100, 250) };
        while !self.is_calm.load(Relaxed) || self.operations.load(Relaxed) < self.goal.operations {
            let id = self.stage.next_id();
            let mut random = lane.plans.lock().expect("no thread has panicked").fork();
            count(1);
            let draw = random.u16(..1_000);
            if draw < files {
                let file = file_story::act_out(target, &id, mix, &mut random);
                count(file.operations().count() - 1);
                records.files.push(file);
            } else if draw < files + jobs {
                let job = job_story::act_out(target, &id, mix, &mut random);
                count(job.steps.len() - 1);
                records.jobs.push(job);
            } else {
                let shell = (draw < files + jobs + in_shell).then(|| format!("shell-{number}"));
                let plan = Plan::draw(id.clone(), shell, mix, &mut random);
                let errand =
                    Errand { request: plan.request(), manner: plan.manner, id: id.clone(), subject: id };
                let calls = caller::carry_out(target, &errand);
                records.commands.push(CommandRecord { sandbox: target.name.clone(), plan, calls });
            }
        }
        records
    }

    /// Faults are paced by operations, not by time, so a slow machine gets the same mix. A gap of zero puts a
    /// fault inside the repair of the last one.
    fn keep_breaking(&self, lane: &Lane, mut random: Rng) -> Vec<FaultRecord> {
        let mean_gap = self.goal.operations.div_ceil(self.goal.faults.max(1));
        let (mut records, mut deck, mut due) = (Vec::new(), Vec::new(), 0);
        loop {
            due += random.u64(..=2 * mean_gap);
            holds_within(Duration::MAX, || lane.started.load(Relaxed) >= due || !self.wants_faults());
            if !self.wants_faults() {
                return records;
            }
            if deck.is_empty() {
                deck = faults::deck(lane.target, lane.mix, &mut random);
            }
            let fault = deck.pop().expect("a deck has cards");
            // Catching up on a long fault with a burst of others would only make crash loops.
            due = due.max(lane.started.load(Relaxed).saturating_sub(mean_gap));
            records.push(self.count(self.saboteur.inject(fault, lane.target, &mut random.fork())));
        }
    }

    fn keep_crashing(&self, fault: Fault, mut random: Rng) -> Vec<FaultRecord> {
        let crashes = self.goal.crashes;
        let crash = |number| {
            let stretch = self.goal.faults / crashes;
            let due = number * stretch + random.u64(stretch / 4..=stretch * 3 / 4);
            holds_within(Duration::MAX, || self.faults.load(Relaxed) >= due);
            self.count(self.saboteur.crash_server(fault, &mut random))
        };
        (0..crashes).map(crash).collect()
    }
}

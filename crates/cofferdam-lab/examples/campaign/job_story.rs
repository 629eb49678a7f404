//! The life of one background job: it is started, read by offset, sent lines that it echoes, waited for and killed.

use std::thread;

use fastrand::Rng;

use crate::caller::{Errand, carry_out};
use crate::plan::{Manner, Mix, WITNESS};
use crate::records::{JobRecord, JobStep, Reply, is_acknowledged};
use crate::request::Request;
use crate::stage::Target;

/// The line that makes the job exit.
const LAST: &str = "last";

struct Story<'a> {
    target: &'a Target,
    mix: Mix,
    random: &'a mut Rng,
    record: JobRecord,
    /// The offset up to which its output has been read.
    since: usize,
}

pub fn act_out(target: &Target, id: &str, mix: Mix, random: &mut Rng) -> JobRecord {
    // Some spill to the spool's file. None is more than the journal keeps, so every byte must be there.
    let lines = if random.u8(..4) == 0 { random.u32(2_000..3_000) } else { random.u32(..100) };
    let record = JobRecord {
        sandbox: target.name.clone(),
        id: id.into(),
        lines,
        exit_code: random.u8(..100),
        steps: Vec::new(),
    };
    let mut story = Story { target, mix, random, record, since: 0 };
    if let Some(job) = story.start() {
        story.converse(&job);
        story.step(Request::Kill { job });
    }
    story.record
}

impl Story<'_> {
    fn errand(&mut self, request: Request) -> Errand {
        let (manner, subject) = (Manner::draw(self.mix, self.random), self.record.id.clone());
        match request {
            Request::Start { .. } => Errand { request, manner, id: subject.clone(), subject },
            _ => {
                let id = format!("{subject}-{}", self.record.steps.len());
                let manner = if request.is_idempotent() { manner.once() } else { manner };
                Errand { request, manner, id, subject }
            }
        }
    }

    /// Tells whether the job has taken this step and still runs.
    fn step(&mut self, request: Request) -> bool {
        let errand = self.errand(request);
        let calls = carry_out(self.target, &errand);
        let receipt = calls.iter().rev().find_map(|call| call.reply.receipt());
        self.since += receipt.map_or(0, |receipt| receipt.stdout.bytes);
        let goes_on = is_acknowledged(&calls) && receipt.is_none_or(|receipt| receipt.outcome == "running");
        self.record.steps.push(JobStep { request: errand.request, calls });
        goes_on
    }

    /// Gives the id under which Cofferdam knows the job, if it may be running.
    fn start(&mut self) -> Option<String> {
        let JobRecord { id, lines, exit_code, .. } = &self.record;
        let script = format!(
            "long=3000.{id}; echo began {id} >>{WITNESS}; (setsid sleep $long &); seq 1 {lines}; \
             while read line; do echo heard {id} $line >>{WITNESS}; echo $line; \
             [ $line = {LAST} ] && exit {exit_code}; done"
        );
        let kill = self.errand(Request::Kill { job: id.clone() });
        let (start, target) = (self.errand(Request::Start { script }), self.target);
        // Someone who knows the id kills the job as soon as the journal has it, perhaps before the guest does.
        let is_hasty = start.manner.keyed && self.random.u8(..4) == 0;
        let (calls, kills) = thread::scope(|scope| {
            let (starter, mut kills) = (scope.spawn(|| carry_out(target, &start)), Vec::new());
            while is_hasty && kills.is_empty() && !starter.is_finished() {
                kills = carry_out(target, &kill);
                kills.retain(
                    |call| !matches!(&call.reply, Reply::Error(error) if error.code == "job_not_found"),
                );
            }
            (starter.join().expect("the starter ends"), kills)
        });
        let job = calls.iter().find_map(|call| match &call.reply {
            Reply::Receipt(receipt) => Some(receipt.id.clone()),
            _ => None,
        });
        let was_killed = !kills.is_empty();
        self.record.steps.push(JobStep { request: start.request, calls });
        self.record.steps.extend(was_killed.then_some(JobStep { request: kill.request, calls: kills }));
        job
    }

    fn converse(&mut self, job: &str) {
        let mut words: Vec<_> = (0..self.random.u8(1..3)).map(|number| format!("word{number}")).collect();
        if self.random.bool() {
            *words.last_mut().expect("there is a word") = LAST.into();
        }
        for word in words {
            if !self.step(Request::Output { job: job.into(), since: self.since })
                || !self.step(Request::Send { job: job.into(), text: format!("{word}\n") })
            {
                return;
            }
            let pattern = (word != LAST).then_some(word);
            if !self.step(Request::Wait { job: job.into(), since: self.since, pattern }) {
                return;
            }
        }
    }
}

impl JobRecord {
    /// Its stdout, once it has echoed these words.
    pub fn output(&self, heard: &[&str]) -> String {
        let numbers = (1..=self.lines).map(|number| format!("{number}\n"));
        numbers.chain(heard.iter().map(|word| format!("{word}\n"))).collect()
    }

    pub fn is_told_to_exit(heard: &[&str]) -> bool {
        heard.last() == Some(&LAST)
    }
}

//! The checker: a pure function from the records to the promises that were broken.

mod commands;
mod files;
mod jobs;
mod scene;
mod shells;
mod witness;

use self::witness::Witness;
use crate::records::{Leftover, Records};

#[derive(Clone, Copy, PartialEq)]
pub enum Breach {
    Double,
    FalseResult,
    TornFile,
    PastDeadline,
    LeakedProcess,
    LeakedContainer,
    LeakedVolume,
}

pub struct Violation {
    pub breach: Breach,
    pub detail: String,
}

type Findings = Vec<(Breach, String)>;

pub fn check(records: &Records) -> Vec<Violation> {
    let (witness, faults) = (Witness::read(&records.witness), &records.faults);
    let stray = |line| Violation { breach: Breach::FalseResult, detail: format!("stray line {line:?}") };
    let mut violations: Vec<_> = witness.strays.iter().map(stray).collect();
    violations.extend(records.commands.iter().flat_map(|command| commands::check(command, &witness, faults)));
    violations.extend(shells::check(&records.commands, &witness, faults));
    violations.extend(records.files.iter().flat_map(|file| files::check(file, faults)));
    violations.extend(records.jobs.iter().flat_map(|job| jobs::check(job, &witness, faults)));
    for (leftover, what) in &records.leftovers {
        let breach = match leftover {
            Leftover::Process => Breach::LeakedProcess,
            Leftover::Container => Breach::LeakedContainer,
            Leftover::Volume => Breach::LeakedVolume,
        };
        violations.push(Violation { breach, detail: format!("{leftover:?} left after rm: {what}") });
    }
    violations
}

pub fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

fn false_result(judgement: Result<(), String>) -> Option<(Breach, String)> {
    judgement.err().map(|lie| (Breach::FalseResult, lie))
}

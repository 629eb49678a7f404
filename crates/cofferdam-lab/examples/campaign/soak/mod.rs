//! The soak: many rounds on the same two sandboxes and handles, with a look at what each side holds after each.
//!
//! One guest gets most of the calls, and only faults that it outlives: a guest that is replaced is flat whatever it
//! leaks. The other gets every fault, which is for the host's side of repair.

mod gauges;
mod growth;

use fastrand::Rng;

use self::gauges::Sample;
use crate::check::check;
use crate::plan::Mix;
use crate::records::Records;
use crate::report::Report;
use crate::round::{self, Goal};
use crate::stage::Stage;

/// The warm-up, then three stretches of five.
const ROUNDS: u64 = 20;
const WARM_UP: usize = 5;

pub struct Soak {
    samples: Vec<Sample>,
    /// How many operations the guest that lasts has had.
    lived_through: usize,
}

impl Soak {
    pub fn run(stage: Stage, goal: Goal, random: &mut Rng, report: &mut Report) -> Self {
        let lasting = stage.targets.iter().find(|target| target.is_spared).expect("one sandbox is spared");
        let mut soak = Self { samples: Vec::new(), lived_through: 0 };
        // A call may still feel a fault of the round before.
        let mut faults = Vec::new();
        for number in 0..ROUNDS {
            let share = |total: u64| total * (number + 1) / ROUNDS - total * number / ROUNDS;
            let goal = Goal {
                operations: share(goal.operations).max(1),
                faults: share(goal.faults),
                crashes: share(goal.crashes),
            };
            let mut records = round::run(&stage, goal, Mix::Soak, random);
            soak.samples.push(Sample::take(&stage, lasting));
            soak.lived_through +=
                records.operations().filter(|(sandbox, _)| *sandbox == lasting.name).count();
            report.count(&records);
            records.faults.append(&mut faults);
            report.violations.extend(check(&records));
            faults = records.faults;
            eprintln!(
                "round {} of {ROUNDS}: {} operations in the guest that lasts",
                number + 1,
                soak.lived_through
            );
        }
        report.violations.extend(check(&Records { leftovers: stage.clear(), ..Records::default() }));
        soak
    }

    /// Prints the table, and tells whether all stayed flat.
    pub fn print(&self) -> bool {
        let is_flat = growth::print(&self.samples[WARM_UP..]);
        let guest = self.samples[0].guest;
        let has_lasted = guest.is_some() && self.samples.iter().all(|sample| sample.guest == guest);
        if has_lasted {
            println!("\nThe guest that was measured lived through {} operations.", self.lived_through);
        } else {
            println!("\nThe guest that was measured did not last, so its figures prove nothing.");
        }
        is_flat && has_lasted
    }
}

//! From what was observed, and the policy, to the next step. No I/O, no clock, and no backend's type.

use std::time::Duration;

use cofferdam_api::{Code, RepairPolicy};
use cofferdam_protocol::exit;

use crate::backend::ObservedState;

/// A guest that is reached and says nothing for this long is wedged. Less could be a loaded machine.
const WEDGED: Duration = Duration::from_secs(6);
/// A guest listens within this time of its start, or of its socket being deleted.
const ABSENT: Duration = Duration::from_millis(2_500);
/// Repairs of one kind in one attempt to reach the sandbox.
const MAX_REPAIRS: u32 = 4;
/// Deaths in a row with no call finished between them.
const MAX_DEATHS: u32 = 5;

/// How the attempt to open a link went.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symptom {
    /// A guest answered that has not been made ready.
    NewGuest,
    /// Nothing came through, and it is not known where it stuck.
    NoWay,
    /// The engine ran nothing, and complained.
    NoProgram,
    /// The way in works, and no guest has listened for this long.
    NoGuest(Duration),
    /// The way in works, and the guest has been silent for this long.
    Silent(Duration),
}

#[derive(Clone, Debug)]
pub struct Situation {
    pub symptom: Symptom,
    /// `None` if the backend could not be asked.
    pub found: Option<ObservedState>,
    pub policy: RepairPolicy,
    pub can_recreate: bool,
    /// A stopped place cannot be started, only made again.
    pub stop_loses_root: bool,
    /// `up` may start afresh, and a call only from a snapshot.
    pub may_replace_workspace: bool,
    pub recent_deaths: u32,
    pub out_of_patience: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Back off, then dial again.
    Wait,
    /// Run set-up, services and the readiness check.
    Prepare,
    FinishStart,
    Unpause,
    Reinstall,
    RestartGuest,
    Restart,
    Recreate {
        new_workspace: bool,
    },
    Fail(Code),
}

impl Step {
    pub fn loses_state(self) -> bool {
        matches!(self, Self::RestartGuest | Self::Restart | Self::Recreate { .. })
    }
}

/// The steps taken so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    preparations: u32,
    starts: u32,
    unpauses: u32,
    reinstalls: u32,
    revivals: u32,
}

impl History {
    pub fn note(&mut self, step: Step) {
        match step {
            Step::Prepare => self.preparations += 1,
            Step::FinishStart => self.starts += 1,
            Step::Unpause => self.unpauses += 1,
            Step::Reinstall => self.reinstalls += 1,
            _ => self.revivals += u32::from(step.loses_state()),
        }
    }
}

pub fn decide(now: &Situation, history: &History) -> Step {
    let wait_or = |code| if now.out_of_patience { Step::Fail(code) } else { Step::Wait };
    let lossless = |step, done, refusal| match now.policy {
        RepairPolicy::None => Step::Fail(refusal),
        _ if done >= MAX_REPAIRS || now.out_of_patience => Step::Fail(refusal),
        _ => step,
    };
    let keeps_dying = now.recent_deaths >= MAX_DEATHS;
    let revive = |step, permitted: bool, refusal| match () {
        () if !permitted => Step::Fail(refusal),
        () if keeps_dying || history.revivals >= MAX_REPAIRS => Step::Fail(Code::CrashLoop),
        () if now.out_of_patience => Step::Fail(Code::Unresponsive),
        () => step,
    };
    let may_lose = now.policy == RepairPolicy::All;
    match (&now.found, now.symptom) {
        (_, Symptom::NewGuest) if keeps_dying || history.preparations > MAX_REPAIRS => {
            Step::Fail(Code::CrashLoop)
        }
        (_, Symptom::NewGuest) => Step::Prepare,
        (None, _) => wait_or(Code::BackendUnreachable),
        (Some(ObservedState::Changing), _) => wait_or(Code::Unresponsive),
        (Some(ObservedState::Starting), _) if now.out_of_patience => Step::Fail(Code::Unresponsive),
        (Some(ObservedState::Starting), _) if history.starts > MAX_REPAIRS => Step::Fail(Code::CrashLoop),
        // Whoever began the start has decided on it, and counted its losses.
        (Some(ObservedState::Starting), _) => Step::FinishStart,
        (Some(ObservedState::Paused), _) => lossless(Step::Unpause, history.unpauses, Code::SandboxPaused),
        // Whoever asked for --idle asked for the waking too.
        (Some(ObservedState::Stopped(stop)), _) => {
            let may_wake = may_lose || stop.exit_code == Some(exit::IDLE);
            match now.stop_loses_root {
                false => revive(Step::Restart, may_wake, Code::SandboxStopped),
                true => revive(
                    Step::Recreate { new_workspace: false },
                    may_wake && now.can_recreate,
                    Code::SandboxStopped,
                ),
            }
        }
        (Some(ObservedState::Gone), _) => {
            revive(Step::Recreate { new_workspace: false }, may_lose && now.can_recreate, Code::SandboxGone)
        }
        (Some(ObservedState::WorkspaceGone), _) => revive(
            Step::Recreate { new_workspace: true },
            may_lose && now.may_replace_workspace,
            Code::WorkspaceLost,
        ),
        (Some(ObservedState::Running), Symptom::Silent(long)) if long >= WEDGED => {
            revive(Step::RestartGuest, may_lose, Code::Unresponsive)
        }
        (Some(ObservedState::Running), Symptom::NoGuest(long)) if long >= ABSENT => {
            revive(Step::RestartGuest, may_lose, Code::GuestUnavailable)
        }
        // An exec also fails at the process limit, under a healthy guest, so this never costs the jobs.
        (Some(ObservedState::Running), Symptom::NoProgram) => {
            match lossless(Step::Reinstall, history.reinstalls, Code::GuestUnavailable) {
                Step::Fail(code) => wait_or(code),
                step => step,
            }
        }
        (Some(ObservedState::Running), Symptom::NoGuest(_)) => wait_or(Code::GuestUnavailable),
        (Some(ObservedState::Running), Symptom::NoWay | Symptom::Silent(_)) => wait_or(Code::Unresponsive),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Stop;

    fn any_situation(random: &mut fastrand::Rng, policy: RepairPolicy, is_up: bool) -> Situation {
        let long = Duration::from_secs(random.u64(..12));
        let symptoms = [
            Symptom::NewGuest,
            Symptom::NoWay,
            Symptom::NoProgram,
            Symptom::NoGuest(long),
            Symptom::Silent(long),
        ];
        let stop = Stop {
            exit_code: random.choice([None, Some(0), Some(137), Some(exit::IDLE)]).unwrap(),
            ..Stop::default()
        };
        let states = [
            ObservedState::Running,
            ObservedState::Paused,
            ObservedState::Changing,
            ObservedState::Starting,
            ObservedState::Stopped(stop),
            ObservedState::Gone,
            ObservedState::WorkspaceGone,
        ];
        Situation {
            symptom: random.choice(symptoms).unwrap(),
            found: states.get(random.usize(..=states.len())).cloned(),
            policy,
            can_recreate: random.u8(..10) > 0,
            stop_loses_root: random.bool(),
            may_replace_workspace: is_up,
            recent_deaths: random.u32(..=MAX_DEATHS),
            out_of_patience: false,
        }
    }

    #[test]
    fn any_sequence_of_observations_ends_after_few_repairs_and_within_the_policy() {
        let mut ends = std::collections::HashSet::new();
        for seed in 0..20_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let policy = random.choice([RepairPolicy::All, RepairPolicy::Safe, RepairPolicy::None]).unwrap();
            let is_up = policy == RepairPolicy::All && random.bool();
            let (mut history, mut now) = (History::default(), any_situation(&mut random, policy, is_up));
            // Only waiting takes time here, so a loop of repairs would never run out of patience.
            let (mut waits_left, mut repairs) = (random.u32(..50), 0);
            let code = loop {
                if random.u8(..4) == 0 {
                    now = any_situation(&mut random, policy, is_up);
                }
                now.out_of_patience = waits_left == 0;
                let step = decide(&now, &history);
                let was_idle = matches!(&now.found, Some(ObservedState::Stopped(stop)) if stop.exit_code == Some(exit::IDLE));
                assert!(!step.loses_state() || policy == RepairPolicy::All || was_idle, "{now:?}");
                assert!(
                    !matches!(step, Step::Unpause | Step::Reinstall) || policy != RepairPolicy::None,
                    "{now:?}"
                );
                assert!(step != Step::Recreate { new_workspace: true } || is_up, "{now:?}");
                assert!(step != Step::Recreate { new_workspace: false } || now.can_recreate, "{now:?}");
                assert!(!step.loses_state() || now.found.is_some(), "{now:?}");
                match step {
                    Step::Fail(code) => break code,
                    Step::Wait => waits_left = waits_left.checked_sub(1).expect("it waits past its patience"),
                    _ => repairs += 1,
                }
                assert!(repairs <= 5 * MAX_REPAIRS + 2, "seed {seed} repairs in a loop");
                history.note(step);
            };
            ends.insert(code);
        }
        assert_eq!(ends.len(), 8, "{ends:?}");
    }

    #[test]
    fn a_slow_guest_is_not_taken_for_a_wedged_one() {
        let mut now = any_situation(&mut fastrand::Rng::with_seed(0), RepairPolicy::All, false);
        (now.found, now.recent_deaths) = (Some(ObservedState::Running), 0);
        for (symptom, step) in [
            (Symptom::Silent(WEDGED / 2), Step::Wait),
            (Symptom::NoWay, Step::Wait),
            (Symptom::Silent(WEDGED), Step::RestartGuest),
        ] {
            assert_eq!(decide(&Situation { symptom, ..now.clone() }, &History::default()), step);
        }
    }
}

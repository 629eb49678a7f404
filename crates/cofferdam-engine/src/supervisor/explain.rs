//! Words for what the supervisor found and did.

use cofferdam_api::{Action, Code, Error, Loss, Repair};
use cofferdam_protocol::exit;

use super::decide::{Step, Symptom};
use crate::backend::{ObservedState, Stop};
use crate::link::Break;
use crate::record::{Record, Root};

pub fn why_stopped(stop: &Stop, record: &Record) -> String {
    match (stop.exit_code, record.stopped_because.as_ref().or(stop.reason.as_ref())) {
        (_, Some(reason)) => reason.clone(),
        _ if stop.restarted => "the container was restarted from outside".into(),
        _ if stop.out_of_memory => "the sandbox was killed at its memory limit (exit code 137)".into(),
        (Some(exit::IDLE), _) => "the sandbox had stopped because it was idle".into(),
        (Some(exit::EXPIRED), _) => "the sandbox had stopped at its time to live".into(),
        (Some(exit::ABANDONED), _) => "the sandbox had stopped because its owner was away".into(),
        (Some(0), _) => "the sandbox was stopped (exit code 0)".into(),
        (Some(code @ 129..=192), _) => {
            format!("the sandbox was killed by signal {} (exit code {code})", code - 128)
        }
        (Some(255), _) => "the sandbox ended with its engine or its machine (exit code 255)".into(),
        (Some(code), _) => format!("the sandbox crashed (exit code {code})"),
        (None, _) => "the sandbox was not running; it was killed, or its machine was restarted".into(),
    }
}

fn place(record: &Record) -> &'static str {
    match record.layout.root {
        Root::Own => "container",
        Root::Fleeting => "pod",
        Root::Shared => "guest's folder",
    }
}

/// The repair that a step amounts to.
pub fn repair(
    step: Step,
    symptom: Symptom,
    found: Option<&ObservedState>,
    record: &Record,
) -> Option<Repair> {
    let discarded = record.stopped_because.clone().filter(|_| !record.set_up);
    let (action, cause, lost): (_, String, &[_]) = match (step, found) {
        (Step::Unpause, _) => (Action::Unpaused, "the container was paused".into(), &[]),
        (Step::Reinstall, _) => {
            (Action::GuestRestarted, "the guest's program was deleted, and was put back".into(), &[])
        }
        (Step::RestartGuest, _) => {
            let cause = if let Symptom::Silent(_) = symptom {
                "the guest stopped answering"
            } else {
                "the guest was gone"
            };
            (Action::GuestRestarted, cause.into(), &[Loss::Processes])
        }
        (Step::Restart, Some(ObservedState::Stopped(stop))) => {
            (Action::Restarted, why_stopped(stop, record), &[Loss::Processes])
        }
        (Step::Recreate { new_workspace }, _) => {
            let cause = match found {
                Some(ObservedState::Stopped(stop)) => why_stopped(stop, record),
                _ if new_workspace => format!("{} was removed", storage(record)),
                _ => format!("the {} was removed", place(record)),
            };
            let mut lost = vec![Loss::Processes];
            lost.extend((record.layout.root != Root::Shared).then_some(Loss::FilesOutsideWorkspace));
            lost.extend((new_workspace || !record.layout.can_recreate).then_some(Loss::Workspace));
            return Some(Repair::new(Action::Recreated, discarded.unwrap_or(cause), &lost));
        }
        _ => return None,
    };
    Some(Repair::new(action, cause, lost))
}

/// For a guest that is new though nobody here replaced it.
pub fn new_guest(predecessor: Option<String>, record: &Record) -> Repair {
    if predecessor.is_none() && record.layout.root == Root::Fleeting {
        let lost = [Loss::Processes, Loss::FilesOutsideWorkspace];
        return Repair::new(Action::Recreated, "the sandbox was made again from outside", &lost);
    }
    let action = if predecessor.is_some() { Action::GuestRestarted } else { Action::Restarted };
    let cause = predecessor.unwrap_or_else(|| "the sandbox was restarted from outside".into());
    Repair::new(action, cause, &[Loss::Processes])
}

/// For a new link to the same guest, unless that is the last thing that has been told.
pub fn reconnection(cause: &Break, told: &[Repair]) -> Option<Repair> {
    let words = if *cause == Break::Closed { "the link broke" } else { "the link went silent" };
    let is_news =
        *cause != Break::SandboxDown && told.last().is_none_or(|last| last.action != Action::Reconnected);
    is_news.then(|| Repair::new(Action::Reconnected, words, &[]))
}

fn storage(record: &Record) -> &'static str {
    if record.has_shared_volumes() { "the workspace or a volume" } else { "the workspace" }
}

pub fn failure(code: Code, found: Option<&ObservedState>, record: &Record) -> Error {
    let (name, place) = (&record.name, place(record));
    let stopped = match found {
        Some(ObservedState::Stopped(stop)) => format!(": {}", why_stopped(stop, record)),
        _ => String::new(),
    };
    let message = match code {
        Code::SandboxPaused => format!("{name} is paused"),
        Code::SandboxStopped => format!("{name} is stopped, and this call may not restart it{stopped}"),
        Code::SandboxGone if record.layout.can_recreate => {
            format!("the {place} of {name} was removed, and this call may not make a new one")
        }
        Code::SandboxGone => {
            format!("the {place} of {name} was removed, and no repair can bring its files back")
        }
        Code::WorkspaceLost => format!("{} of {name} was removed", storage(record)),
        Code::CrashLoop => format!("{name} keeps dying{stopped}"),
        Code::GuestUnavailable => format!("{name} runs, and its guest cannot be reached"),
        _ => format!("{name} did not answer in time{stopped}"),
    };
    Error::new(code, message)
}

/// For a call that only looks.
pub fn out_of_reach(found: Option<&ObservedState>, record: &Record) -> Error {
    let code = match found {
        Some(ObservedState::Stopped(_)) => Code::SandboxStopped,
        Some(ObservedState::Paused) => Code::SandboxPaused,
        Some(ObservedState::Gone) => Code::SandboxGone,
        Some(ObservedState::WorkspaceGone) => Code::WorkspaceLost,
        _ => Code::GuestUnavailable,
    };
    failure(code, found, record)
}

pub fn expiry(name: &str) -> Error {
    Error::new(Code::SandboxNotFound, format!("{name} reached its time to live, and was removed"))
}

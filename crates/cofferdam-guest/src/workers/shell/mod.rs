//! Commands in a lasting shell.
//!
//! Each command is a file that the shell sources, with its streams redirected to FIFOs or a terminal of its
//! own. Its status comes back on the shell's own stdout, which the command does not have, under a random
//! word. So nothing that a command prints or sets can pass for its end.

mod command;
mod process;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::time::{Instant, sleep, timeout};

use self::command::CommandFiles;
use self::process::{Shell, new_word};
use super::Resources;
use crate::jobs::{CommandScope, Job, Phase, Scope};
use crate::system::{ProcessTable, User, tree};
use cofferdam_protocol::{Failure, GRACE_MS, Reason, ShellCall, Start, Status};

const MAX_SHELLS: usize = 64;
const GRACE: Duration = Duration::from_millis(GRACE_MS);
/// How long a shell has to answer once its command's processes have been killed.
const RECOVERY: Duration = Duration::from_millis(1_500);

#[derive(Default)]
struct Slot {
    shell: Option<Rc<Shell>>,
    /// The job that has the shell now.
    busy_with: Option<String>,
}

#[derive(Default)]
pub struct Shells(RefCell<HashMap<String, Slot>>);

/// The right to use a shell, until it is dropped.
struct ShellGuard<'a>(&'a Shells, &'a str);

impl Drop for ShellGuard<'_> {
    fn drop(&mut self) {
        self.0.0.borrow_mut().entry(self.1.into()).or_default().busy_with = None;
    }
}

impl Shells {
    fn acquire<'a>(
        &'a self,
        name: &'a str,
        job: &Job,
    ) -> Result<(ShellGuard<'a>, Option<Rc<Shell>>), Failure> {
        let mut slots = self.0.borrow_mut();
        if slots.len() >= MAX_SHELLS && !slots.contains_key(name) {
            slots.retain(|_, slot| {
                slot.busy_with.is_some() || slot.shell.as_ref().is_some_and(|shell| shell.ended().is_none())
            });
            if slots.len() >= MAX_SHELLS {
                return Err(Failure::new(
                    Reason::LimitExceeded,
                    format!("{MAX_SHELLS} shells are open already"),
                )
                .hint("Use one of them, or close one by running `exit` in it."));
            }
        }
        let slot = slots.entry(name.into()).or_default();
        if let Some(other) = &slot.busy_with {
            return Err(Failure::new(
                Reason::ShellBusy,
                format!("the shell {name:?} is still running job {other}"),
            )
            .hint(format!(
                "Wait for job {other}, send it input or kill it; or use a shell of another name."
            )));
        }
        slot.busy_with = Some(job.id.clone());
        Ok((ShellGuard(self, name), slot.shell.clone()))
    }
}

pub async fn run(
    resources: &Rc<Resources>,
    shells: &Shells,
    job: &Rc<Job>,
    call: &ShellCall,
    start: &Start,
    deadline: Option<Instant>,
) -> Result<(), Failure> {
    let (guard, known) = shells.acquire(&call.name, job)?;
    let living = known.as_ref().filter(|shell| shell.ended().is_none());
    let wanted = || User::find(start.launch.user.as_ref().unwrap_or(&resources.settings.user));
    let user = living.map_or_else(wanted, |shell| Ok(shell.user.clone()))?;
    let preamble = command::preamble(&resources.settings, &start.launch, &user)?;
    let shell = match known.as_ref().map(|shell| (shell, shell.ended())) {
        Some((shell, None)) => shell.clone(),
        last => {
            let shell = Shell::start_up(resources, call, &start.launch).await?;
            shells.0.borrow_mut().entry(call.name.clone()).or_default().shell = Some(shell.clone());
            job.update(|state| {
                state.new_shell = Some(last.and_then(|(_, ended)| ended).unwrap_or(Status::Unknown))
            });
            shell
        }
    };
    shell.check_user(start.launch.user.as_deref())?;
    let unready = |error| Failure::file("prepare", &shell.folder, error);
    let (scope, word, oom_kills) = (CommandScope::begin(&shell.tree), new_word(), resources.oom.read());
    let files = CommandFiles::create(
        &shell,
        job,
        &shell.complete(&word, &(preamble + &call.script)),
        start,
        &resources.settings.workspace,
    )
    .map_err(unready)?;
    job.update(|state| (state.phase, state.scope) = (Phase::Running, Some(Scope::Shell(scope.clone()))));

    let finishing = shell.perform(&scope, word, &files.prologue, &files.command);
    let status = tokio::select! {
        biased;
        status = finishing => resources.oom.blame(status, oom_kills),
        (reason, signal) = job.until_stopped(deadline) => {
            let own = abort(&shell, &scope, signal).await;
            reason.unwrap_or(own)
        }
    };
    let mut readers = files.into_output();
    let mut left_running = scope.settle();
    if left_running > 0 {
        readers.drain().await;
        left_running = scope.settle();
    }
    scope.finish();
    readers.end(status, left_running);
    readers.hang_up();
    job.update(|state| {
        state.cancelled &= left_running > 0;
        if let Phase::Ended(ending) = &mut state.phase {
            ending.ended_shell = shell.ended().map(|_| true);
        }
    });
    drop(guard);
    if left_running > 0 {
        watch_leftovers(job, &scope).await;
    }
    Ok(())
}

/// Ends the command's processes and makes the shell drop the rest of it. A shell that will not is killed.
async fn abort(shell: &Shell, scope: &CommandScope, signal: Signal) -> Status {
    shell.interrupt();
    let recovering = async {
        let status = shell.ask_status().await;
        // The interrupt must be behind it before it is given another command.
        shell.ask_status().await;
        status
    };
    let is_decided = Cell::new(false);
    let deciding = async {
        let status = timeout(GRACE + RECOVERY, recovering).await;
        is_decided.set(true);
        status
    };
    // The shell may start one more process before it heeds the interrupt, and then waits for that one.
    let ending = async {
        while !is_decided.get() {
            end_processes(scope, signal).await;
            sleep(Duration::from_millis(10)).await;
        }
    };
    let (status, ()) = tokio::join!(deciding, ending);
    let status = match status {
        Ok(status) => status,
        Err(_) => shell.kill().await,
    };
    // It may have started another before it stopped.
    end_processes(scope, Signal::KILL).await;
    status
}

async fn end_processes(scope: &CommandScope, signal: Signal) {
    let began = Instant::now();
    let mut processes = scope.processes(&ProcessTable::take());
    tree::ask_to_end(&processes, signal);
    while tree::count_living(&processes) > 0 && began.elapsed() < tree::UNKILLABLE / 2 {
        sleep((began.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(20))).await;
        processes = scope.processes(&ProcessTable::take());
        if began.elapsed() > GRACE {
            tree::signal_all(&processes, Signal::KILL);
        }
    }
}

/// They are the shell's children, so no keeper reports their end.
async fn watch_leftovers(job: &Job, scope: &CommandScope) {
    while scope.has_living() {
        if let Ok((_, signal)) = timeout(Duration::from_millis(250), job.until_stopped(None)).await {
            end_processes(scope, signal).await;
            job.update(|state| state.cancelled = false);
        }
    }
}

//! Runs one job under a keeper, from its launch until none of its processes is left.

use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::time::{Instant, sleep_until};

use super::keeper::{Keeper, Report};
use super::shell::{self, Shells};
use super::{Resources, ports, snapshot};
use crate::jobs::{Conduit, Job, Phase, Readers, Scope, connect_pipes, connect_terminal};
use crate::system::{Process, tree};
use cofferdam_protocol::{Failure, GRACE_MS, Launch, Program, Restart, Start, Status};

/// Docker's waits between restarts. They begin anew after a run that has lasted.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const A_LASTING_RUN: Duration = Duration::from_secs(10);

struct Run<'a> {
    resources: &'a Resources,
    job: &'a Job,
    keeper: Keeper,
    readers: Readers,
    main: Option<Pid>,
    oom_kills: Option<u64>,
    may_restart: bool,
    /// How the main process ended, until it is known whether it starts again.
    exit: Option<Status>,
}

/// The keeper's socket closed: someone killed it.
struct KeeperDied;

/// `is_followed` says that its caller stays for the output, and so need not hear at once that it has started.
pub async fn run(
    resources: &Rc<Resources>,
    shells: &Shells,
    job: &Rc<Job>,
    start: Start,
    is_followed: bool,
) -> Result<(), Failure> {
    let deadline = start.timeout_ms.and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
    match &start.launch.program {
        Some(Program::InShell(call)) => {
            return Box::pin(shell::run(resources, shells, job, call, &start, deadline)).await;
        }
        Some(Program::Connect(port)) => return Box::pin(ports::connect(job, *port)).await,
        _ => {}
    }
    let conduit = match start.launch.program {
        Some(Program::File(_) | Program::Snapshot(_)) => Conduit::Socket,
        _ => Conduit::Pipe,
    };
    let wired = match start.launch.terminal {
        Some(size) => connect_terminal(job, size)
            .and_then(|(slave, readers)| Ok(([slave.try_clone()?, slave.try_clone()?, slave], readers))),
        None => connect_pipes(job, conduit, start.open_stdin, start.launch.merge == Some(true)),
    };
    let (stdio, readers) = wired.map_err(|error| Failure::system("make pipes or a terminal", error))?;
    let oom_kills = resources.oom.read();
    let may_freeze = matches!(start.launch.program, Some(Program::Snapshot(_)));
    let again = start.restart.map(|restart| (restart, start.launch.clone()));
    let is_plain = matches!(start.launch.program, Some(Program::Argv(_)))
        && !start.open_stdin
        && start.launch.terminal.is_none();
    let (keeper, again) = match again {
        None if is_plain && is_followed => {
            (resources.keepers.launch_quietly(start.launch, stdio).await?, None)
        }
        _ => (
            resources.keepers.launch(start.launch, stdio.each_ref().map(AsFd::as_fd)).await?,
            again.zip(Some(stdio)),
        ),
    };
    job.update(|state| state.scope = Some(Scope::Keeper(keeper.pid)));
    let mut run = Run {
        resources,
        job,
        keeper,
        readers,
        main: None,
        oom_kills,
        may_restart: again.is_some(),
        exit: None,
    };
    let followed = match again {
        Some(((restart, launch), stdio)) => Box::pin(run.follow_restarts(restart, launch, stdio)).await,
        None => run.follow(deadline).await,
    };
    let has_exited =
        || matches!(&job.state().phase, Phase::Ended(ending) if matches!(ending.status, Status::Exited(_)));
    if may_freeze && !has_exited() {
        snapshot::thaw_all();
    }
    match followed {
        Ok(result) => {
            resources.keepers.put_back(run.keeper);
            result
        }
        Err(KeeperDied) => {
            let status = resources.keepers.clear_after(&run.keeper, run.main).await;
            run.readers
                .end(status.map_or(Status::Unknown, |status| resources.oom.blame(status, oom_kills)), 0);
            Ok(())
        }
    }
}

impl Run<'_> {
    async fn follow_restarts(
        &mut self,
        restart: Restart,
        launch: Launch,
        stdio: [OwnedFd; 3],
    ) -> Result<Result<(), Failure>, KeeperDied> {
        let (mut began, mut pause, mut count) = (Instant::now(), FIRST_PAUSE, 0);
        let first = self.follow(None).await?;
        while let Some(mut status) = self.exit.take() {
            if began.elapsed() > A_LASTING_RUN {
                pause = FIRST_PAUSE;
            }
            if (restart.after_success || status != Status::Exited(0))
                && restart.at_most.is_none_or(|most| count < most)
            {
                let pausing = tokio::time::timeout(pause, self.job.until_stopped(None));
                if let Ok((reason, _)) = pausing.await {
                    status = reason.unwrap_or(status);
                } else if let Ok(keeper) =
                    self.resources.keepers.launch(launch.clone(), stdio.each_ref().map(AsFd::as_fd)).await
                {
                    self.job.update(|state| state.scope = Some(Scope::Keeper(keeper.pid)));
                    self.resources.keepers.put_back(std::mem::replace(&mut self.keeper, keeper));
                    (began, pause, count) = (Instant::now(), LONGEST_PAUSE.min(pause * 2), count + 1);
                    (self.main, self.oom_kills) = (None, self.resources.oom.read());
                    if self.follow(None).await?.is_ok() {
                        continue;
                    }
                }
            }
            self.readers.end(status, 0);
        }
        Ok(first)
    }

    async fn follow(&mut self, mut deadline: Option<Instant>) -> Result<Result<(), Failure>, KeeperDied> {
        loop {
            let (reason, signal) = tokio::select! {
                biased;
                report = self.keeper.report() => match report.ok_or(KeeperDied)? {
                    Report::Failed(failure) => return Ok(Err(failure)),
                    Report::Started { pid } => {
                        self.main = Pid::from_raw(pid.max(0));
                        self.job.update(|state| state.phase = Phase::Running);
                        continue;
                    }
                    Report::Exited { status, alone } => {
                        let status = self.resources.oom.blame(status, self.oom_kills);
                        if self.may_restart {
                            self.exit = Some(status);
                            return if alone { Ok(Ok(())) } else { self.end_tree(Signal::KILL, &mut Some(status)).await };
                        }
                        if alone {
                            self.readers.end(status, 0);
                            return Ok(Ok(()));
                        }
                        self.readers.drain().await;
                        self.readers.end(status, tree::count_living(&self.processes()));
                        // What the command left in the background is not bound by its timeout.
                        deadline = None;
                        continue;
                    }
                    Report::Empty => return Ok(Ok(())),
                },
                stop = self.job.until_stopped(deadline) => stop,
            };
            let mut status = reason;
            let ended = self.end_tree(signal, &mut status).await;
            if ended.is_err() {
                status = status.or(self.resources.keepers.clear_after(&self.keeper, self.main).await);
            }
            if !matches!(ended, Ok(Err(_))) {
                self.readers.end(status.unwrap_or(Status::Unknown), 0);
            }
            return ended;
        }
    }

    fn processes(&self) -> Vec<Process> {
        tree::descendants(self.keeper.pid)
    }

    /// The signal, then KILL, until the keeper reports that nothing is left. Fills in `status` if it is open.
    async fn end_tree(
        &mut self,
        signal: Signal,
        status: &mut Option<Status>,
    ) -> Result<Result<(), Failure>, KeeperDied> {
        let began = Instant::now();
        tree::ask_to_end(&self.processes(), signal);
        let mut next_kill = began + Duration::from_millis(GRACE_MS);
        loop {
            // A stopped keeper would not reap.
            let _ = rustix::process::kill_process(self.keeper.pid, Signal::CONT);
            tokio::select! {
                biased;
                report = self.keeper.report() => match report.ok_or(KeeperDied)? {
                    Report::Failed(failure) => return Ok(Err(failure)),
                    Report::Empty => return Ok(Ok(())),
                    // It was born after the others were told.
                    Report::Started { .. } => tree::ask_to_end(&self.processes(), signal),
                    Report::Exited { status: own, alone } => {
                        status.get_or_insert(own);
                        if alone {
                            return Ok(Ok(()));
                        }
                    }
                },
                () = sleep_until(next_kill) => {
                    let processes = self.processes();
                    tree::signal_all(&processes, Signal::KILL);
                    let stuck = began.elapsed() > tree::UNKILLABLE;
                    if stuck {
                        self.readers.end(status.unwrap_or(Status::Cancelled), tree::count_living(&processes));
                        self.job.update(|state| state.cancelled = false);
                    }
                    next_kill = Instant::now() + Duration::from_millis(if stuck { 1_000 } else { 5 });
                }
            }
        }
    }
}

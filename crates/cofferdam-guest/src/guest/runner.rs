//! Runs one job under a keeper, from its launch until none of its processes is left.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};

use super::job::{Job, Phase, Scope};
use super::keeper::{Keeper, Report};
use super::output::Taps;
use super::server::Server;
use super::terminal::{Live, Terminal};
use super::tree::{self, Process, Snapshot};
use super::{input, ports, shell};
use cofferdam_protocol::wire;
use cofferdam_protocol::{Failure, GRACE_MS, Program, Size, Start, Status};

/// How long a killed tree may take to go before the receipt reports what is left of it.
pub const UNKILLABLE: Duration = Duration::from_secs(5);

struct Run<'a> {
    server: &'a Server,
    job: &'a Job,
    keeper: Keeper,
    taps: Taps,
    main: Option<Pid>,
    oom_kills: Option<u64>,
}

/// The keeper's socket closed: someone killed it.
struct KeeperDied;

pub async fn run(server: &Rc<Server>, job: &Rc<Job>, start: Start) -> Result<(), Failure> {
    let deadline = start.timeout_ms.and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
    match &start.launch.program {
        Some(Program::InShell(call)) => {
            return Box::pin(shell::run(server, job, call, &start, deadline)).await;
        }
        Some(Program::Connect(port)) => return Box::pin(ports::connect(job, *port)).await,
        _ => {}
    }
    let wired = match start.launch.terminal {
        Some(size) => connect_terminal(job, size)
            .and_then(|(slave, taps)| Ok(([slave.try_clone()?, slave.try_clone()?, slave], taps))),
        None => connect_pipes(job, start.open_stdin, start.launch.merge == Some(true)),
    };
    let (stdio, taps) = wired.map_err(|error| Failure::system("make pipes or a terminal", error))?;
    let oom_kills = server.oom.read();
    let keeper = server.keepers.launch(start.launch, stdio.each_ref().map(AsFd::as_fd)).await?;
    drop(stdio);
    job.update(|state| state.scope = Some(Scope::Keeper(keeper.pid)));
    let mut run = Run { server, job, keeper, taps, main: None, oom_kills };
    match run.follow(deadline).await {
        Ok(result) => {
            server.keepers.put_back(run.keeper);
            result
        }
        Err(KeeperDied) => {
            let status = server.keepers.clear_after(&run.keeper, run.main).await;
            run.taps.end(status.map_or(Status::Unknown, |status| server.oom.blame(status, oom_kills)), 0);
            Ok(())
        }
    }
}

fn connect_pipes(job: &Rc<Job>, open_stdin: bool, merge: bool) -> io::Result<([OwnedFd; 3], Taps)> {
    let stdin = if open_stdin {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        spawn_local(input::feed(job, writer)?);
        reader
    } else {
        job.update(|state| state.input.close());
        File::open("/dev/null")?.into()
    };
    let stdout = pipe_with(PipeFlags::CLOEXEC)?;
    if merge {
        return Ok(([stdin, stdout.1.try_clone()?, stdout.1], Taps::start(job, [stdout.0])?));
    }
    let stderr = pipe_with(PipeFlags::CLOEXEC)?;
    Ok(([stdin, stdout.1, stderr.1], Taps::start(job, [stdout.0, stderr.0])?))
}

/// Gives the terminal's other end.
pub fn connect_terminal(job: &Rc<Job>, size: Size) -> io::Result<(OwnedFd, Taps)> {
    let terminal = Live::open(size)?;
    let (slave, reader) = (terminal.open_slave()?, terminal.master.try_clone()?);
    spawn_local(input::feed(job, terminal.master.try_clone()?)?);
    job.update(|state| state.terminal = Some(Terminal::Live(terminal.into())));
    Ok((slave, Taps::start(job, [reader])?))
}

/// Ends when the job is to be ended. Gives its outcome, or `None` if a chosen signal is to speak for itself.
pub async fn until_stopped(job: &Job, deadline: Option<Instant>) -> (Option<Status>, Signal) {
    tokio::select! {
        () = wire::sleep_until(deadline) => (Some(Status::TimedOut), Signal::TERM),
        () = job.until(|state| state.cancelled) => match job.state().chosen_signal {
            Some(signal) => (None, signal),
            None => (Some(Status::Cancelled), Signal::TERM),
        },
    }
}

impl Run<'_> {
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
                        let status = self.server.oom.blame(status, self.oom_kills);
                        if alone {
                            self.taps.end(status, 0);
                            return Ok(Ok(()));
                        }
                        self.taps.drain().await;
                        self.taps.end(status, tree::count_living(&self.processes()));
                        // What the command left in the background is not bound by its timeout.
                        deadline = None;
                        continue;
                    }
                    Report::Empty => return Ok(Ok(())),
                },
                stop = until_stopped(self.job, deadline) => stop,
            };
            let mut status = reason;
            let ended = self.end_tree(signal, &mut status).await;
            if ended.is_err() {
                status = status.or(self.server.keepers.clear_after(&self.keeper, self.main).await);
            }
            if !matches!(ended, Ok(Err(_))) {
                self.taps.end(status.unwrap_or(Status::Unknown), 0);
            }
            return ended;
        }
    }

    fn processes(&self) -> Vec<Process> {
        Snapshot::take().descendants(self.keeper.pid, |_| false)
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
                    let stuck = began.elapsed() > UNKILLABLE;
                    if stuck {
                        self.taps.end(status.unwrap_or(Status::Cancelled), tree::count_living(&processes));
                        self.job.update(|state| state.cancelled = false);
                    }
                    next_kill = Instant::now() + Duration::from_millis(if stuck { 1_000 } else { 5 });
                }
            }
        }
    }
}

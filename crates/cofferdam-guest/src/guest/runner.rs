//! Runs one job under a keeper, from its launch until none of its processes is left.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal};
use tokio::io::Interest;
use tokio::time::{Instant, sleep, sleep_until};

use super::input;
use super::job::{Job, Phase};
use super::keeper::{Keeper, Report};
use super::output::Tap;
use super::server::Server;
use super::tree::{self, Process, Snapshot};
use crate::protocol::{Ending, Failure, GRACE_MS, Start, Status};
use crate::wire;

/// How long the end of a command waits for helpers such as `>(tee log)` to finish their output.
const DRAIN: Duration = Duration::from_millis(20);
/// How long a killed tree may take to go before the receipt reports what is left of it.
const UNKILLABLE: Duration = Duration::from_secs(5);

struct Run<'a> {
    server: &'a Server,
    job: &'a Job,
    keeper: Keeper,
    taps: [Rc<Tap>; 2],
    main: Option<Pid>,
    oom_kills: Option<u64>,
}

/// The keeper's socket closed: someone killed it.
struct KeeperDied;

pub async fn run(server: &Server, job: &Rc<Job>, start: Start) -> Result<(), Failure> {
    let (stdio, taps) =
        connect(job, start.open_stdin).map_err(|error| Failure::system("make pipes", error))?;
    let oom_kills = server.oom.read();
    let keeper = server.keepers.launch(start.launch, stdio.each_ref().map(AsFd::as_fd)).await?;
    drop(stdio);
    let mut run = Run { server, job, keeper, taps, main: None, oom_kills };
    let deadline = start.timeout_ms.and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
    match run.follow(deadline).await {
        Ok(result) => {
            server.keepers.put_back(run.keeper);
            result
        }
        Err(KeeperDied) => {
            let status = server.keepers.clear_after(&run.keeper, run.main).await;
            run.end(status.map_or(Status::Unknown, |status| run.blame_memory(status)), job.elapsed_us(), 0);
            Ok(())
        }
    }
}

fn connect(job: &Rc<Job>, open_stdin: bool) -> std::io::Result<([OwnedFd; 3], [Rc<Tap>; 2])> {
    let stdin = if open_stdin {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        tokio::task::spawn_local(input::feed(job.clone(), wire::watch(writer, Interest::WRITABLE)?));
        reader
    } else {
        job.update(|state| state.input.close());
        File::open("/dev/null")?.into()
    };
    let (stdout, stderr) = (pipe_with(PipeFlags::CLOEXEC)?, pipe_with(PipeFlags::CLOEXEC)?);
    Ok(([stdin, stdout.1, stderr.1], [Tap::start(job, 0, stdout.0)?, Tap::start(job, 1, stderr.0)?]))
}

impl Run<'_> {
    async fn follow(&mut self, mut deadline: Option<Instant>) -> Result<Result<(), Failure>, KeeperDied> {
        loop {
            let reason = tokio::select! {
                biased;
                report = self.keeper.report() => match report.ok_or(KeeperDied)? {
                    Report::Failed(failure) => return Ok(Err(failure)),
                    Report::Started { pid } => {
                        self.main = Pid::from_raw(pid.max(0));
                        self.job.update(|state| state.phase = Phase::Running);
                        continue;
                    }
                    Report::Exited { status, alone } => {
                        let duration = self.job.elapsed_us();
                        let left_running = if alone { 0 } else { self.drain().await };
                        self.end(self.blame_memory(status), duration, left_running);
                        if alone {
                            return Ok(Ok(()));
                        }
                        // What the command left in the background is not bound by its timeout.
                        deadline = None;
                        continue;
                    }
                    Report::Empty => return Ok(Ok(())),
                },
                () = wire::sleep_until(deadline) => Status::TimedOut,
                () = self.job.until(|state| state.cancelled) => Status::Cancelled,
            };
            let ended = self.end_tree(reason).await;
            if ended.is_err() {
                self.server.keepers.clear_after(&self.keeper, None).await;
            }
            if !matches!(ended, Ok(Err(_))) {
                self.end(reason, self.job.elapsed_us(), 0);
            }
            return ended;
        }
    }

    fn processes(&self) -> Vec<Process> {
        Snapshot::take().descendants(self.keeper.pid, |_| false)
    }

    /// Gives background writers a moment, and counts the processes that stay.
    async fn drain(&self) -> u32 {
        let deadline = Instant::now() + DRAIN;
        while Instant::now() < deadline && !self.taps.iter().all(|tap| tap.is_closed()) {
            sleep(Duration::from_millis(1)).await;
        }
        tree::count_living(&self.processes())
    }

    /// TERM, then KILL, until the keeper reports that nothing is left.
    async fn end_tree(&mut self, reason: Status) -> Result<Result<(), Failure>, KeeperDied> {
        let began = Instant::now();
        let processes = self.processes();
        tree::signal_all(&processes, Signal::TERM);
        // A stopped process would not act on TERM, and a stopped keeper would not reap.
        tree::signal_all(&processes, Signal::CONT);
        let mut next_kill = began + Duration::from_millis(GRACE_MS);
        loop {
            let _ = rustix::process::kill_process(self.keeper.pid, Signal::CONT);
            tokio::select! {
                biased;
                report = self.keeper.report() => match report.ok_or(KeeperDied)? {
                    Report::Failed(failure) => return Ok(Err(failure)),
                    Report::Exited { alone: true, .. } | Report::Empty => return Ok(Ok(())),
                    // It was born after the others were told.
                    Report::Started { .. } => tree::signal_all(&self.processes(), Signal::TERM),
                    Report::Exited { .. } => {}
                },
                () = sleep_until(next_kill) => {
                    let processes = self.processes();
                    tree::signal_all(&processes, Signal::KILL);
                    let stuck = began.elapsed() > UNKILLABLE;
                    if stuck {
                        self.end(reason, self.job.elapsed_us(), tree::count_living(&processes));
                        self.job.update(|state| state.cancelled = false);
                    }
                    next_kill = Instant::now() + Duration::from_millis(if stuck { 1_000 } else { 5 });
                }
            }
        }
    }

    /// A shell reports its killed child as exit 137, so that counts too.
    fn blame_memory(&self, status: Status) -> Status {
        let killed = matches!(status, Status::Signaled(9) | Status::Exited(137));
        if killed && self.server.oom.read() > self.oom_kills { Status::OomKilled } else { status }
    }

    /// Records how the job ended, unless that is known already.
    fn end(&self, status: Status, duration_us: u64, left_running: u32) {
        if !self.job.state().has_result() {
            let lengths = self.taps.each_ref().map(|tap| tap.written());
            let ending = Ending { status, duration_us, lengths, left_running };
            self.job.update(|state| state.phase = Phase::Ended(ending));
        }
    }
}

//! The server's side of its keepers. One whose job has left no process is used again, which spares a start.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, getpid, kill_process, waitpid};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use super::{Report, Task, status_of};
use crate::system::{ProcessTable, tree};
use cofferdam_protocol::wire::Inbox;
use cofferdam_protocol::{Decoder, Failure, Launch, Settings, Status, encode, names};

const MAX_SPARE: usize = 16;
const SPARE_FOR: Duration = Duration::from_secs(2);

/// How long a quiet start goes unnoticed. Most commands have ended by then, and cost one wake-up in place of three.
const QUIET_FOR: Duration = Duration::from_millis(5);

pub struct Keeper {
    pub pid: Pid,
    reports: Inbox<OwnedReadHalf>,
    tasks: OwnedWriteHalf,
    /// Where it writes the pid of a quiet start. It does not block.
    quiet_starts: OwnedFd,
    /// Until that has been read: the job's own ends of its pipes, whose closing would be a wake-up too.
    unnoticed: Option<[OwnedFd; 3]>,
    /// What came after a quiet start, and waits for that to be told.
    next: Option<Option<Report>>,
}

impl Keeper {
    /// The next report, or `None` if the keeper is dead. Safe to cancel.
    pub async fn report(&mut self) -> Option<Report> {
        while self.unnoticed.is_some() {
            self.next = tokio::time::timeout(QUIET_FOR, self.receive()).await.ok();
            let mut pid = [0; 4];
            let has_started = rustix::io::read(&self.quiet_starts, &mut pid) == Ok(pid.len());
            self.unnoticed.take_if(|_| has_started || self.next.is_some());
            if has_started {
                return Some(Report::Started { pid: i32::from_ne_bytes(pid) });
            }
        }
        match self.next.take() {
            Some(report) => report,
            None => self.receive().await,
        }
    }

    async fn receive(&mut self) -> Option<Report> {
        self.reports.next().await.ok().map(|(report, _)| report)
    }

    async fn send(&mut self, task: &[u8], descriptors: [BorrowedFd<'_>; 3]) -> io::Result<()> {
        let socket: &UnixStream = self.tasks.as_ref();
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
            Ok(rustix::net::sendmsg(socket, &[IoSlice::new(task)], &mut control, SendFlags::NOSIGNAL)?)
        };
        let sent = socket.async_io(Interest::WRITABLE, send).await?;
        self.tasks.write_all(&task[sent..]).await
    }
}

pub struct KeeperPool {
    configuration: Vec<u8>,
    all: RefCell<HashSet<Pid>>,
    spare: RefCell<Vec<(Keeper, Instant)>>,
}

impl KeeperPool {
    /// Also lifts the server's limit of open files, since each job costs several. Commands keep the old one.
    pub fn new(settings: &Settings, folder: &std::path::Path) -> Self {
        let limit = rustix::process::getrlimit(Resource::Nofile);
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let configuration = encode(
            &Task::Configure { settings: settings.clone(), open_files: limit.current, folder: folder.into() },
            &[],
        );
        Self { configuration, all: RefCell::default(), spare: RefCell::default() }
    }

    pub async fn launch(&self, launch: Launch, stdio: [BorrowedFd<'_>; 3]) -> Result<Keeper, Failure> {
        self.assign(Task::Launch { launch, is_quiet: false }, stdio).await
    }

    /// As `launch`, but its start may be reported a moment late.
    pub async fn launch_quietly(&self, launch: Launch, stdio: [OwnedFd; 3]) -> Result<Keeper, Failure> {
        let task = Task::Launch { launch, is_quiet: true };
        let keeper = self.assign(task, stdio.each_ref().map(AsFd::as_fd)).await?;
        Ok(Keeper { unnoticed: Some(stdio), ..keeper })
    }

    async fn assign(&self, task: Task, stdio: [BorrowedFd<'_>; 3]) -> Result<Keeper, Failure> {
        let task = encode(&task, &[]);
        loop {
            let spare = self.spare.borrow_mut().pop();
            let is_new = spare.is_none();
            let mut keeper = match spare {
                Some((keeper, _)) => keeper,
                None => self.spawn().await.map_err(|error| Failure::system("start a process", error))?,
            };
            // An earlier command may have stopped or killed it.
            let _ = kill_process(keeper.pid, Signal::CONT);
            let Err(error) = keeper.send(&task, stdio).await else { return Ok(keeper) };
            self.retire(&keeper);
            if is_new {
                return Err(Failure::system("start a process", error));
            }
        }
    }

    async fn spawn(&self) -> io::Result<Keeper> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (reports, mut tasks) = UnixStream::from_std(ours)?.into_split();
        let (quiet_starts, stdout) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // This path works even after the program has been deleted.
        let child = Command::new("/proc/self/exe")
            .arg0(names::PROGRAM)
            .arg("keeper")
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(stdout)
            .spawn()?;
        let pid = Pid::from_child(&child);
        self.all.borrow_mut().insert(pid);
        // If it is dead already, its first task shows that.
        let _ = tasks.write_all(&self.configuration).await;
        let reports = Inbox::new(reports, Decoder::default());
        Ok(Keeper { pid, reports, tasks, quiet_starts, unnoticed: None, next: None })
    }

    pub fn put_back(&self, keeper: Keeper) {
        if self.spare.borrow().len() < MAX_SPARE {
            self.spare.borrow_mut().push((keeper, Instant::now()));
        } else {
            self.retire(&keeper);
        }
    }

    /// Retires keepers that have long been spare, but for one.
    pub fn trim(&self) {
        let mut spare = self.spare.borrow_mut();
        while spare.len() > 1 && spare[0].1.elapsed() > SPARE_FOR {
            self.retire(&spare.remove(0).0);
        }
    }

    fn retire(&self, keeper: &Keeper) {
        if self.all.borrow_mut().remove(&keeper.pid) {
            let _ = kill_process(keeper.pid, Signal::KILL);
            let _ = waitpid(Some(keeper.pid), WaitOptions::empty());
        }
    }

    /// Ends the processes that a killed keeper left to the server. Gives `main`'s status if it was among them.
    pub async fn clear_after(&self, keeper: &Keeper, main: Option<Pid>) -> Option<Status> {
        self.retire(keeper);
        let mut status = None;
        for _ in 0..1_000 {
            let strays = ProcessTable::take().descendants(getpid(), |pid| self.all.borrow().contains(&pid));
            if strays.is_empty() {
                break;
            }
            tree::signal_all(&strays, Signal::KILL);
            tokio::time::sleep(Duration::from_millis(2)).await;
            for stray in strays {
                if let Ok(Some((pid, reaped))) = waitpid(Some(stray.pid), WaitOptions::NOHANG)
                    && Some(pid) == main
                {
                    status = Some(status_of(reaped));
                }
            }
        }
        status
    }
}

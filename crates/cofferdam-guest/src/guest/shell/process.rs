//! One shell process, and which of its descendants belong to which command.
//!
//! It is interactive, with no terminal and no job control: only such a shell outlives a syntax error, and
//! returns to its prompt from any depth on an interrupt.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::guest::keeper::{Keeper, Report};
use crate::guest::runner::UNKILLABLE;
use crate::guest::server::Server;
use crate::guest::system;
use crate::guest::tree::{self, Process, Snapshot};
use crate::guest::users::User;
use crate::protocol::{Failure, Launch, Program, Reason, ShellCall, Status};

/// Keeps bash from saving or expanding history. Other shells refuse the line and go on.
const FIRST_LINE: &str = "\\unset HISTFILE; \\test -z \"$BASH_VERSION\" || \\set +H +o history\n";
/// A trap runs once the foreground process has ended, and the interrupt then drops the rest of the command.
/// HUP comes when a command's terminal is closed.
const TRAPS: &str = r"\trap '\trap - INT; \kill -INT $$' USR2; \trap : HUP";

pub struct Shell {
    pub folder: PathBuf,
    pub user: User,
    pid: Pid,
    keeper: Pid,
    stdin: OwnedFd,
    /// The random word that the next status is to come under, and that status once it has.
    awaited: RefCell<(String, Option<u8>)>,
    ended: Cell<Option<Status>>,
    changed: Notify,
    commands: Cell<u64>,
    /// Background processes, by the command that left them. Their descendants are that command's too.
    owners: RefCell<HashMap<(Pid, u64), u64>>,
}

impl Shell {
    pub async fn start(server: &Rc<Server>, call: &ShellCall, launch: &Launch) -> Result<Rc<Self>, Failure> {
        let user = User::find(launch.user.as_ref().unwrap_or(&server.settings.user))?;
        let failed = |error| Failure::system("start a shell", error);
        let pipes = || {
            std::io::Result::Ok((
                pipe_with(PipeFlags::CLOEXEC)?,
                pipe_with(PipeFlags::CLOEXEC)?,
                File::create("/dev/null")?,
            ))
        };
        let ((their_stdin, stdin), (stdout, their_stdout), null) = pipes().map_err(failed)?;
        let stdout = pipe::Receiver::from_owned_fd(stdout).map_err(failed)?;
        rustix::io::ioctl_fionbio(&stdin, true).map_err(|error| failed(error.into()))?;
        let mut failure = Failure::new(Reason::InvalidArgument, "no shell was named");
        for argv in &call.shells {
            let launch = Launch {
                program: Some(Program::Argv(argv.clone())),
                user: launch.user.clone(),
                default_env: launch.default_env.clone(),
                ..Launch::default()
            };
            let mut keeper = server
                .keepers
                .launch(launch, [their_stdin.as_fd(), their_stdout.as_fd(), null.as_fd()])
                .await?;
            match keeper.report().await {
                Some(Report::Started { pid }) if let Some(pid) = Pid::from_raw(pid.max(0)) => {
                    let shell = Rc::new(Self {
                        folder: server.folder.join(format!("shells/{:016x}", system::random())),
                        user,
                        pid,
                        keeper: keeper.pid,
                        stdin,
                        awaited: RefCell::default(),
                        ended: Cell::new(None),
                        changed: Notify::new(),
                        commands: Cell::new(0),
                        owners: RefCell::default(),
                    });
                    shell.write(FIRST_LINE);
                    tokio::task::spawn_local(shell.clone().watch(server.clone(), keeper, stdout));
                    return Ok(shell);
                }
                Some(Report::Failed(refusal)) => {
                    failure = refusal;
                    server.keepers.put_back(keeper);
                }
                _ => drop(server.keepers.clear_after(&keeper, None).await),
            }
        }
        Err(failure)
    }

    /// Others may pass through the folder, and only the guest can change it.
    pub fn make_folder(&self) -> std::io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o711).create(&self.folder)
    }

    pub fn ended(&self) -> Option<Status> {
        self.ended.get()
    }

    pub fn check_user(&self, wanted: Option<&str>) -> Result<(), Failure> {
        match wanted.map(User::find).transpose()? {
            Some(user) if user.uid != self.user.uid => Err(Failure::new(
                Reason::InvalidArgument,
                format!("this shell belongs to user {}", self.user.uid),
            )
            .hint("Use a shell of another name for another user.")),
            _ => Ok(()),
        }
    }

    async fn watch(self: Rc<Self>, server: Rc<Server>, mut keeper: Keeper, stdout: pipe::Receiver) {
        let end = |status| {
            self.ended.set(self.ended().or(Some(status)));
            self.changed.notify_waiters();
        };
        let following = async {
            loop {
                match keeper.report().await {
                    Some(Report::Exited { status, alone: false }) => end(status),
                    Some(Report::Exited { status, alone: true }) => break Some(status),
                    Some(_) => break self.ended(),
                    None => break None,
                }
            }
        };
        let status = tokio::select! {
            biased;
            never = self.read_statuses(stdout) => never,
            status = following => status,
        };
        match status {
            Some(status) => {
                end(status);
                server.keepers.put_back(keeper);
            }
            None => end(server.keepers.clear_after(&keeper, Some(self.pid)).await.unwrap_or(Status::Unknown)),
        }
        let _ = fs::remove_dir_all(&self.folder);
    }

    /// Prompts and traps may print here too, so all is read, and only the awaited word counts.
    async fn read_statuses<T>(&self, mut stdout: pipe::Receiver) -> T {
        let mut seen = Vec::with_capacity(512);
        while stdout.read_buf(&mut seen).await.is_ok_and(|count| count > 0) {
            let text = String::from_utf8_lossy(&seen);
            let (word, status) = &mut *self.awaited.borrow_mut();
            let said = text
                .split_once(&format!("{word}:"))
                .and_then(|(_, rest)| rest.split_once(':')?.0.parse().ok());
            *status = status.or(said);
            self.changed.notify_waiters();
            seen.drain(..seen.len().saturating_sub(32));
        }
        std::future::pending().await
    }

    /// Lines are short, so each is written whole or, to a shell that has stopped reading, not at all.
    fn write(&self, line: &str) {
        let _ = rustix::io::write(&self.stdin, line.as_bytes());
    }

    /// Runs `command`, and gives its status, or the shell's own if it ended with it.
    pub async fn perform(&self, command: &str) -> Status {
        self.await_status(&format!("{TRAPS}; {command}; "), 1).await
    }

    pub async fn ask_status(&self) -> Status {
        self.await_status("", u32::MAX).await
    }

    /// After a syntax error or an interrupt a shell drops the rest of the line, and dash all that it has read
    /// ahead. So the question is put again, by itself, once the shell has read what was written.
    async fn await_status(&self, before: &str, mut repeats: u32) -> Status {
        let word = format!("{:016x}", system::random());
        let question = format!(
            "__cofferdam=$?; \\unset -f command; \\command echo {word}:\"$__cofferdam\":; \\unset __cofferdam\n"
        );
        self.awaited.replace((word, None));
        self.write(&format!("{before}{question}"));
        loop {
            if let Some(status) = self.awaited.borrow().1.map(Status::Exited).or(self.ended()) {
                return status;
            }
            let pause = if repeats > 0 { Duration::from_millis(10) } else { Duration::from_secs(86_400) };
            if timeout(pause, self.changed.notified()).await.is_err()
                && repeats > 0
                && rustix::io::ioctl_fionread(&self.stdin) == Ok(0)
            {
                self.write(&question);
                repeats -= 1;
            }
        }
    }

    pub fn interrupt(&self) {
        for signal in [Signal::USR2, Signal::CONT].into_iter().filter(|_| self.ended().is_none()) {
            let _ = kill_process(self.pid, signal);
        }
    }

    pub async fn kill(&self) -> Status {
        let dying = async {
            while self.ended().is_none() {
                let _ = kill_process(self.pid, Signal::KILL).and(kill_process(self.keeper, Signal::CONT));
                self.changed.notified().await;
            }
        };
        let _ = timeout(UNKILLABLE / 5, dying).await;
        self.ended.set(self.ended().or(Some(Status::Signaled(9))));
        self.ended().unwrap_or(Status::Unknown)
    }

    /// Begins a command.
    pub fn claim(self: &Rc<Self>) -> Claim {
        self.commands.update(|count| count + 1);
        Claim {
            shell: self.clone(),
            number: self.commands.get(),
            began: tree::ticks_now(),
            is_current: Rc::new(true.into()),
        }
    }
}

/// One command's share of a shell's descendants.
#[derive(Clone)]
pub struct Claim {
    shell: Rc<Shell>,
    number: u64,
    began: u64,
    is_current: Rc<Cell<bool>>,
}

impl Claim {
    /// The shell, while it runs this command.
    pub fn shell_pid(&self) -> Option<Pid> {
        self.is_current.get().then_some(self.shell.pid)
    }

    /// What it left, all below that, and while it runs whatever is new and nobody else's.
    pub fn processes(&self, snapshot: &Snapshot) -> Vec<Process> {
        let (owners, mut inherited) = (self.shell.owners.borrow(), HashMap::new());
        let mut processes = snapshot.descendants(self.shell.keeper, |_| false);
        processes.retain(|process| {
            let is_new = self.is_current.get() && process.started >= self.began;
            let owner = owners.get(&process.identity()).or(inherited.get(&process.parent)).copied();
            let owner = owner.or(is_new.then_some(self.number)).filter(|_| process.pid != self.shell.pid);
            inherited.extend(owner.map(|owner| (process.pid.as_raw_pid(), owner)));
            owner == Some(self.number)
        });
        processes
    }

    /// Notes which processes are this command's now, and gives how many live.
    pub fn settle(&self) -> u32 {
        let processes = self.processes(&Snapshot::take());
        let mut owners = self.shell.owners.borrow_mut();
        owners.retain(|_, owner| *owner != self.number);
        owners.extend(
            processes
                .iter()
                .filter(|process| !process.zombie)
                .map(|process| (process.identity(), self.number)),
        );
        tree::count_living(&processes)
    }

    pub fn finish(&self) {
        self.is_current.set(false);
    }

    /// It looks at all processes only once none of those that it knew is left.
    pub fn has_living(&self) -> bool {
        let is_living =
            |(process, owner): (&(Pid, u64), &u64)| *owner == self.number && tree::still_lives(*process);
        let any_known = self.shell.owners.borrow().iter().any(is_living);
        any_known || self.settle() > 0
    }
}

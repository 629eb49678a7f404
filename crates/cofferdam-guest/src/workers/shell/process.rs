//! One shell process, and the lines that it is given.
//!
//! It is interactive, with no terminal and no job control: only such a shell outlives a syntax error, and
//! returns to its prompt from any depth on an interrupt.

use std::cell::{Cell, RefCell};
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

use crate::jobs::{CommandScope, MARK, ShellTree};
use crate::system::{self, User, tree};
use crate::workers::Resources;
use crate::workers::keeper::{Keeper, Report};
use cofferdam_protocol::{Failure, Launch, Program, ShellCall, Status};

/// Keeps bash from saving or expanding history, and BusyBox from taking an interrupted read for the end of its input.
/// That option harms dash, which is told by its lack of `source`.
const FIRST_LINE: &str = "\\unset HISTFILE; \\test -z \"$BASH_VERSION\" || \\set +H +o history; \
    \\test -n \"$BASH_VERSION\" || ! \\type source >/dev/null || \\set -o ignoreeof\n";
/// What bash reads when a person opens it, where images activate their toolchains; a login shell has had its own. They
/// get none of the shell's streams. Aliases such as `rm -i` would ask, read nothing and do nothing, so they go.
const START_UP: &str = "\\test -z \"$BASH_VERSION\" || \\shopt -q login_shell || \
    { for _rc in /etc/bash.bashrc ~/.bashrc; do \\test ! -f \"$_rc\" || \\. \"$_rc\"; done </dev/null >/dev/null; \
    \\unalias -a; \\unset _rc PROMPT_COMMAND HISTFILE TMOUT; \\set +e +m +H +o history; }; ";
const START_UP_TIME: Duration = Duration::from_secs(15);
const START_UP_FAILED: &str =
    "cofferdam: this shell has not read ~/.bashrc, which ends it or takes over 15 s";
/// A trap runs once the foreground process has ended, and the interrupt then drops the rest of the command.
/// HUP comes when a command's terminal is closed.
const TRAPS: &str = r"\trap '\trap - INT; \kill -INT $$' USR2; \trap : HUP";

pub fn new_word() -> String {
    format!("{:016x}", system::random())
}

pub struct Shell {
    pub folder: PathBuf,
    pub user: User,
    /// For the stderr of its next command.
    pub note: Cell<Option<&'static str>>,
    pub tree: Rc<ShellTree>,
    stdin: OwnedFd,
    /// The random word that the next status is to come under, and that status once it has.
    awaited: RefCell<(String, Option<u8>)>,
    ended: Cell<Option<Status>>,
    changed: Notify,
    last_code: Cell<u8>,
    exits_on_error: Cell<bool>,
}

impl Shell {
    /// A shell that has read its start-up files or, if it does not get through them, one that has not.
    pub async fn start_up(
        resources: &Rc<Resources>,
        call: &ShellCall,
        launch: &Launch,
    ) -> Result<Rc<Self>, Failure> {
        let shell = Self::start(resources, call, launch).await?;
        if timeout(START_UP_TIME, shell.await_status(new_word(), START_UP, 1)).await.is_ok()
            && shell.ended().is_none()
        {
            return Ok(shell);
        }
        // The keeper of one that has ended may have another job by now.
        if shell.ended().is_none() {
            tree::signal_all(&tree::descendants(shell.tree.keeper), Signal::KILL);
        }
        Self::start(resources, call, launch).await.inspect(|shell| shell.note.set(Some(START_UP_FAILED)))
    }

    async fn start(
        resources: &Rc<Resources>,
        call: &ShellCall,
        launch: &Launch,
    ) -> Result<Rc<Self>, Failure> {
        let user = User::find(launch.user.as_ref().unwrap_or(&resources.settings.user))?;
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
        let mut failure = Failure::invalid("no shell was named");
        for argv in &call.shells {
            let launch = Launch {
                program: Some(Program::Argv(argv.clone())),
                user: launch.user.clone(),
                default_env: launch.default_env.clone(),
                ..Launch::default()
            };
            let mut keeper = resources
                .keepers
                .launch(launch, [their_stdin.as_fd(), their_stdout.as_fd(), null.as_fd()])
                .await?;
            match keeper.report().await {
                Some(Report::Started { pid }) if let Some(pid) = Pid::from_raw(pid.max(0)) => {
                    let shell = Rc::new(Self {
                        folder: resources.folder.join(format!("shells/{:016x}", system::random())),
                        user,
                        note: Cell::new(None),
                        tree: ShellTree::new(pid, keeper.pid),
                        stdin,
                        awaited: RefCell::default(),
                        ended: Cell::new(None),
                        changed: Notify::new(),
                        last_code: Cell::new(0),
                        exits_on_error: Cell::new(false),
                    });
                    shell.write(FIRST_LINE);
                    tokio::task::spawn_local(shell.clone().watch(resources.clone(), keeper, stdout));
                    return Ok(shell);
                }
                Some(Report::Failed(refusal)) => {
                    failure = refusal;
                    resources.keepers.put_back(keeper);
                }
                _ => drop(resources.keepers.clear_after(&keeper, None).await),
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
            Some(user) if user.uid != self.user.uid => {
                Err(Failure::invalid(format!("this shell belongs to user {}", self.user.uid))
                    .hint("Use a shell of another name for another user."))
            }
            _ => Ok(()),
        }
    }

    async fn watch(self: Rc<Self>, resources: Rc<Resources>, mut keeper: Keeper, stdout: pipe::Receiver) {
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
                resources.keepers.put_back(keeper);
            }
            None => end(resources
                .keepers
                .clear_after(&keeper, Some(self.tree.pid))
                .await
                .unwrap_or(Status::Unknown)),
        }
        let _ = fs::remove_dir_all(&self.folder);
    }

    /// Prompts and traps may print here too, so all is read, and only the awaited word counts.
    async fn read_statuses<T>(&self, mut stdout: pipe::Receiver) -> T {
        let mut seen = Vec::with_capacity(512);
        while stdout.read_buf(&mut seen).await.is_ok_and(|count| count > 0) {
            let text = String::from_utf8_lossy(&seen);
            let (word, status) = &mut *self.awaited.borrow_mut();
            let said =
                text.split_once(&format!("{word}:")).map(|(_, rest)| rest.splitn(3, ':').collect::<Vec<_>>());
            if let (None, Some([code, options, _])) = (*status, said.as_deref()) {
                *status = code.parse().ok();
                self.exits_on_error.set(options.contains('e'));
            }
            self.changed.notify_waiters();
            seen.drain(..seen.len().saturating_sub(80));
        }
        std::future::pending().await
    }

    /// Lines are short, so each is written whole or, to a shell that has stopped reading, not at all.
    fn write(&self, line: &str) {
        let _ = rustix::io::write(&self.stdin, line.as_bytes());
    }

    /// Runs `command`, and gives its status, or the shell's own if it ended with it.
    pub async fn perform(&self, scope: &CommandScope, word: String, prologue: &str, command: &str) -> Status {
        // Gives `$?` its last value back, in a way that `set -e` lets pass.
        let restore = match self.last_code.get() {
            0 => String::new(),
            code => format!("(\\exit {code}) && \\:; "),
        };
        let before =
            format!("{TRAPS}; \\command export {MARK}={}; {prologue}{restore}{command}; ", scope.number);
        let status = self.await_status(word, &before, 1).await;
        self.last_code.set(if let Status::Exited(code) = status { code } else { 0 });
        status
    }

    pub async fn ask_status(&self) -> Status {
        self.await_status(new_word(), "", u32::MAX).await
    }

    /// The text to source. Under `set -e`, sourcing it would count as failing even where its last command,
    /// such as `test -f x && echo y`, does not; so then it ends by putting its status aside.
    pub fn complete(&self, word: &str, script: &str) -> String {
        match self.exits_on_error.get() || script.contains("set -") {
            true => format!("{script}\n\n{{ _{word}=$?; }} 2>/dev/null\n"),
            false => format!("{script}\n"),
        }
    }

    /// After a syntax error or an interrupt a shell drops the rest of the line, and dash all that it has read
    /// ahead. So the question is put again, by itself, once the shell has read what was written.
    async fn await_status(&self, word: String, before: &str, mut repeats: u32) -> Status {
        // After an unclosed `$(`, bash 5.2 writes below its stack of quotes at each quote that it reads, and aborts
        // some commands later. A plain syntax error resets that stack, so one follows before the next line is read.
        let question = format!(
            "_{word}=${{_{word}-$?}}; \\unset -f command; \\command echo {word}:\"$_{word}:$-\":; \
            \\command test \"$_{word}${{BASH_VERSION+b}}\" != 2b || \\command eval \\; 2>/dev/null || \\:; \\unset _{word}\n"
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
            let _ = kill_process(self.tree.pid, signal);
        }
    }

    pub async fn kill(&self) -> Status {
        let dying = async {
            while self.ended().is_none() {
                let _ = kill_process(self.tree.pid, Signal::KILL)
                    .and(kill_process(self.tree.keeper, Signal::CONT));
                self.changed.notified().await;
            }
        };
        let _ = timeout(tree::UNKILLABLE / 5, dying).await;
        self.ended.set(self.ended().or(Some(Status::Signaled(9))));
        self.ended().unwrap_or(Status::Unknown)
    }
}

//! The real program, with a sandbox of its own, under a memory cap.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use cofferdam_lab::holds_within;
use rustix::process::{Resource, Rlimit};
use serde_json::Value;
use tempfile::TempDir;

use crate::guest::{Guest, Script};

/// Of heap, stacks and other private memory.
const MEMORY_CAP: u64 = 64 << 20;
/// Several times the longest deadline that a case gives.
const HUNG_AFTER: Duration = Duration::from_secs(45);

pub struct Host {
    folder: TempDir,
    guest: Option<Guest>,
    pub memory_cap: u64,
    pub stdin: PathBuf,
    pub stdout: Stdout,
}

pub enum Stdout {
    Kept,
    Discarded,
    /// A pipe that stays full until the host has hung up on the guest.
    ReadAfterTheLink,
}

#[derive(Debug)]
pub struct Finished {
    /// `None` after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Host {
    /// With no repairs, since one would bring the real guest back.
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("cd-").tempdir().unwrap();
        let host = Self {
            folder,
            guest: None,
            memory_cap: MEMORY_CAP,
            stdin: "/dev/null".into(),
            stdout: Stdout::Kept,
        };
        host.run("up box --repair none --ttl 10m").succeeded();
        host
    }

    /// With a job `job` on a terminal, which the real guest has started.
    pub fn with_job() -> Self {
        let host = Self::new();
        host.run("exec box --id job -d -t -- sleep 600").succeeded();
        host
    }

    pub fn against(mut self, script: Script) -> Self {
        let sandbox = self.path("home/sandboxes").read_dir().unwrap().next().unwrap().unwrap().path();
        self.guest = Some(Guest::replace(&sandbox.join("guest.sock"), script));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// One line to `cofferdam call`, whose answer has the text for a model too.
    pub fn tool(&mut self, tool: &str, arguments: Value) -> Finished {
        self.stdin = self.path("stdin");
        let request = serde_json::json!({"id": 1, "tool": tool, "args": arguments});
        std::fs::write(&self.stdin, format!("{request}\n")).unwrap();
        self.run("call box")
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Finished {
        let program = std::env::var_os("COFFERDAM_TEST_PROGRAM");
        let mut command = Command::new(program.unwrap_or(env!("CARGO_BIN_EXE_cofferdam").into()));
        command.args(arguments.split(' ')).current_dir(self.folder.path()).env_clear();
        command.env("COFFERDAM_HOME", self.path("home")).env("PATH", "/usr/bin:/bin");
        let file = |name| Stdio::from(File::create(self.path(name)).unwrap());
        command.stdin(File::open(&self.stdin).unwrap()).stdout(file("stdout")).stderr(file("stderr"));
        match self.stdout {
            Stdout::Kept => &mut command,
            Stdout::Discarded => command.stdout(Stdio::null()),
            Stdout::ReadAfterTheLink => command.stdout(Stdio::piped()),
        };
        let cap = Rlimit { current: Some(self.memory_cap), maximum: Some(self.memory_cap) };
        // SAFETY: `setrlimit` is one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(rustix::process::setrlimit(Resource::Data, cap)?)) };
        let mut child = command.spawn().unwrap();
        if let Some((mut pipe, guest)) = child.stdout.take().zip(self.guest.as_ref()) {
            holds_within(HUNG_AFTER, || guest.has_lost_a_link());
            std::thread::spawn(move || std::io::copy(&mut pipe, &mut std::io::sink()));
        }
        let has_ended = holds_within(HUNG_AFTER, || child.try_wait().unwrap().is_some());
        let _ = child.kill();
        let status = child.wait().unwrap().code();
        assert!(has_ended, "`{arguments:.60}` hangs");
        assert!(self.guest.as_ref().is_none_or(Guest::was_dialled), "the script never ran");
        let text = |name| String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap()).into_owned();
        let finished = Finished { status, stdout: text("stdout"), stderr: text("stderr") };
        assert!(!finished.stderr.contains("panicked"), "{}", finished.stderr);
        finished
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        (self.guest, self.stdin, self.stdout) = (None, "/dev/null".into(), Stdout::Kept);
        let removed = self.run("rm box --patience 20");
        assert!(removed.status == Some(0) || std::thread::panicking(), "{removed:?}");
    }
}

impl Finished {
    fn shown(&self) -> String {
        format!("status {:?}: {:.600} {:.600}", self.status, self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn succeeded(&self) -> &Self {
        assert_eq!(self.status, Some(0), "{}", self.shown());
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status.is_some(), "{}", self.shown());
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON; {}", self.shown()))
    }

    /// In JSON or in plain words.
    #[track_caller]
    pub fn fails(&self, code: &str) -> &Self {
        let is_typed = self.stdout.contains(&format!("\"code\":\"{code}\""))
            || self.stderr.contains(&format!("({code})"));
        assert!(is_typed && self.status == Some(125), "not {code}; {}", self.shown());
        self
    }

    #[track_caller]
    pub fn is_violation(&self, cause: &str) {
        self.fails("protocol_violation");
        assert!(
            self.stdout.contains(cause) || self.stderr.contains(cause),
            "not {cause:?}; {}",
            self.shown()
        );
    }
}

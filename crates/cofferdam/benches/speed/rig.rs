//! What the groups share: a state folder, a runtime, and a private daemon that starts at its first use.

use std::cell::{Cell, OnceCell};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cofferdam::{Home, Sandbox};
use cofferdam_lab::{Docker, DockerOptions, Image, Proxy, SandboxProcesses};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

pub struct Rig {
    runtime: Runtime,
    docker: OnceCell<Docker>,
    folder: TempDir,
    serial: Cell<u32>,
    writes_docs: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Direct,
    Relay,
}

impl Link {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Relay => "relay",
        }
    }
}

/// A BusyBox sandbox with a library handle on it, removed on drop.
pub struct Subject<'a> {
    pub sandbox: Sandbox,
    rig: &'a Rig,
    link: Link,
}

impl Rig {
    pub fn new(writes_docs: bool) -> Self {
        Self {
            writes_docs,
            runtime: Builder::new_current_thread().enable_all().build().expect("start a runtime"),
            docker: OnceCell::new(),
            folder: TempDir::with_prefix("cofferdam-speed-").expect("make a folder"),
            serial: Cell::new(0),
        }
    }

    /// Writes a file of the manual, or without `--write` a copy in Cargo's folder.
    pub fn publish(&self, name: &str, content: &str) {
        let folder = if self.writes_docs { docs() } else { env!("CARGO_TARGET_TMPDIR").into() };
        std::fs::write(folder.join(name), content).expect("write a result");
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub fn docker(&self) -> &Docker {
        self.docker.get_or_init(|| Docker::start(DockerOptions::default()))
    }

    pub fn docker_if_started(&self) -> Option<&Docker> {
        self.docker.get()
    }

    pub fn image(&self) -> &'static str {
        self.docker().image(Image::BusyBox)
    }

    /// A path for a new file.
    pub fn scratch(&self) -> PathBuf {
        self.folder.path().join(self.unique_name())
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    pub fn engine(&self) -> bollard::Docker {
        bollard::Docker::connect_with_unix(&self.docker().host(), 60, bollard::API_DEFAULT_VERSION)
            .expect("reach the engine")
    }

    fn unique_name(&self) -> String {
        format!("speed-{}-{}", std::process::id(), self.serial.replace(self.serial.get() + 1))
    }

    pub fn cofferdam(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cofferdam"));
        command.args(arguments).env("COFFERDAM_HOME", self.home()).env_remove("COFFERDAM_LINK");
        command
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::start(&self.scratch(), &self.docker().socket())
    }

    pub fn subject(&self, link: Link) -> Subject<'_> {
        self.subject_at(link, &self.docker().socket())
    }

    /// A sandbox remembers its engine's socket, and has no direct link if it was made without one.
    pub fn subject_at(&self, link: Link, engine: &Path) -> Subject<'_> {
        self.subject_of(link, |up| {
            up.args(["--image", self.image()]).env("DOCKER_HOST", format!("unix://{}", engine.display()))
        })
    }

    /// `place` adds to `cofferdam up NAME` whatever says where the sandbox is to be.
    pub fn subject_of(&self, link: Link, place: impl FnOnce(&mut Command) -> &mut Command) -> Subject<'_> {
        let name = self.unique_name();
        succeed(
            place(self.cofferdam(&["up", &name]).env("COFFERDAM_LINK", link.name())).stderr(Stdio::null()),
        );
        let sandbox = Home::open_at(self.home()).and_then(|home| home.sandbox(&name));
        let subject = Subject { sandbox: sandbox.expect("open the sandbox"), rig: self, link };
        // The landmark by which its processes are found.
        subject.exec(cofferdam::Command::argv(["touch", &name]));
        subject
    }

    /// A plain container for peers to work on. It goes with the daemon.
    pub fn peer_container(&self) -> String {
        self.docker().cli(&["run", "--detach", "--network=none", self.image(), "sleep", "86400"])
    }
}

impl Subject<'_> {
    /// A library call that must succeed.
    pub fn exec(&self, command: cofferdam::Command) -> cofferdam::Receipt {
        let receipt = self.rig.block_on(self.sandbox.exec(command)).expect("a receipt");
        assert!(receipt.success(), "{receipt:?}");
        receipt
    }

    /// `cofferdam`, set to use this sandbox's link.
    pub fn cofferdam(&self) -> Command {
        let mut command = self.rig.cofferdam(&[]);
        command.env("COFFERDAM_LINK", self.link.name());
        command
    }

    /// `cofferdam SUBCOMMAND NAME ARGUMENTS…`
    pub fn cli(&self, subcommand: &str, arguments: &[&str]) -> Command {
        let mut command = self.cofferdam();
        command.args([subcommand, self.sandbox.name()]).args(arguments);
        command
    }

    pub fn container(&self) -> String {
        self.rig.block_on(self.sandbox.status()).expect("a status").container.expect("a container")
    }

    pub fn processes(&self) -> SandboxProcesses {
        SandboxProcesses::seeing(&format!("/workspace/{}", self.sandbox.name()))
    }
}

impl Drop for Subject<'_> {
    fn drop(&mut self) {
        let _ = self.rig.block_on(self.sandbox.remove());
    }
}

pub fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs")
}

/// Runs a process to its end, with no input and its output discarded.
#[track_caller]
pub fn succeed(command: &mut Command) {
    let status = command.stdin(Stdio::null()).stdout(Stdio::null()).status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
}

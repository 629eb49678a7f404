//! What a round runs on: a state folder, perhaps a private daemon, and the sandboxes.

use std::ffi::OsString;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use cofferdam_lab::{
    Docker, DockerOptions, Image, Pinned, Proxy, SandboxProcesses, processes_logging_below, processes_with,
};
use tempfile::TempDir;

use crate::plan::{WITNESS, process_markers};
use crate::records::Leftover;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Local,
    Docker { live_restore: bool },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Local,
    Direct,
    Relay,
}

pub struct Stage {
    // Dropped in this order: sandboxes are removed while their daemon and state folder are there.
    pub targets: Vec<Target>,
    pub docker: Option<Docker>,
    /// Digits that no other round on this machine has. Command ids start with them.
    pub tag: String,
    folder: TempDir,
}

/// A sandbox, and the ways to call it.
pub struct Target {
    pub name: String,
    pub link: Link,
    /// Gets no fault of its own that ends processes, so a `lost` here has no excuse.
    pub is_spared: bool,
    pub proxy: Option<Proxy>,
    pub library_socket: PathBuf,
    /// As the host sees it.
    pub workspace: PathBuf,
    environment: Vec<(&'static str, OsString)>,
    library_host: Option<Child>,
    callers: Mutex<Vec<Weak<Pinned>>>,
    killed_callers: AtomicU64,
    in_flight: AtomicU64,
}

impl Stage {
    pub fn build(setting: Setting) -> Self {
        static ROUND: AtomicU64 = AtomicU64::new(0);
        use Link::*;
        let (docker, kinds) = match setting {
            Setting::Local => (None, vec![(Local, false), (Local, false), (Local, true)]),
            Setting::Docker { live_restore } => (
                Some(Docker::start(DockerOptions { live_restore, ..DockerOptions::default() })),
                vec![(Direct, false), (Relay, false), (Direct, false), (Relay, false), (Relay, true)],
            ),
        };
        let tag = format!("{:07}{}", std::process::id(), ROUND.fetch_add(1, Relaxed));
        let folder = TempDir::with_prefix("cofferdam-campaign-").expect("make a folder");
        let mut stage = Self { targets: Vec::new(), docker, tag, folder };
        for (link, is_spared) in kinds {
            stage.targets.push(stage.make_target(link, is_spared));
        }
        stage
    }

    fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    fn make_target(&self, link: Link, is_spared: bool) -> Target {
        let kind = match link {
            Link::Local => "local",
            Link::Direct => "direct",
            Link::Relay => "relay",
        };
        let name = format!("{kind}-{}-{}", self.tag, self.targets.len());
        let file = |extension: &str| self.folder.path().join(format!("{name}.{extension}"));
        let (mut environment, mut proxy) = (vec![("COFFERDAM_HOME", self.home().into())], None);
        if let Some(docker) = &self.docker {
            let mut socket = docker.socket();
            if link == Link::Relay {
                socket = proxy.insert(Proxy::start(&file("engine"), &socket)).path().into();
                environment.push(("COFFERDAM_LINK", "relay".into()));
            }
            environment.push(("DOCKER_HOST", format!("unix://{}", socket.display()).into()));
        }
        let mut target = Target {
            library_socket: file("library"),
            name,
            link,
            is_spared,
            proxy,
            workspace: PathBuf::new(),
            environment,
            library_host: None,
            callers: Mutex::default(),
            killed_callers: AtomicU64::new(0),
            in_flight: AtomicU64::new(0),
        };
        let image = self.docker.iter().flat_map(|docker| ["--image", docker.image(Image::BusyBox)]);
        must_succeed(target.cli(&["up", &target.name]).args(image));
        // A file of the sandbox's name tells its workspace and its processes from all others.
        must_succeed(&mut target.cli(&["exec", &target.name, "--", "touch", &target.name, WITNESS]));
        let workspace = self.volumes().into_iter().find(|folder| folder.join(&target.name).exists());
        target.workspace = workspace.expect("the workspace is on this machine");
        let listener = UnixListener::bind(&target.library_socket).expect("listen for library calls");
        let mut host = target.command(&std::env::current_exe().expect("find this program"));
        host.args(["--library-host", &target.name]).stdin(OwnedFd::from(listener));
        target.library_host = Some(host.spawn().expect("start the library's process"));
        target
    }

    /// The folders of all volumes, or of all local workspaces.
    fn volumes(&self) -> Vec<PathBuf> {
        if let Some(docker) = &self.docker {
            let listed = docker.cli(&["volume", "ls", "--format", "{{.Mountpoint}}"]);
            return listed.lines().map(PathBuf::from).collect();
        }
        let sandboxes = fs::read_dir(self.home().join("sandboxes")).expect("list the sandboxes' folders");
        sandboxes.flatten().map(|entry| entry.path().join("workspace")).collect()
    }

    /// Removes the sandboxes as a user would, and lists what is still there.
    pub fn clear(mut self) -> Vec<(Leftover, String)> {
        self.targets.clear();
        let marked = process_markers(&self.tag).map(|marker| processes_with(&marker)).concat();
        let mut left = Vec::new();
        for pid in [marked, processes_logging_below(&self.home())].concat() {
            let words = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            left.push((Leftover::Process, format!("{pid}, {}", words.replace('\0', " "))));
        }
        if let Some(docker) = &self.docker {
            let contained = (Leftover::Process, "in a container's cgroup".to_owned());
            left.extend(std::iter::repeat_n(contained, docker.container_processes()));
            let containers = docker.cli(&["ps", "--all", "--format", "{{.Names}}, {{.Status}}"]);
            left.extend(containers.lines().map(|line| (Leftover::Container, line.into())));
        }
        left.extend(self.volumes().iter().map(|folder| (Leftover::Volume, folder.display().to_string())));
        left
    }
}

fn must_succeed(command: &mut Command) {
    let output = command.output().expect("start cofferdam");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Target {
    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_remove("COFFERDAM_LINK").envs(self.environment.iter().cloned()).stdin(Stdio::null());
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(Path::new(env!("CARGO_BIN_EXE_cofferdam")));
        command.args(arguments);
        command
    }

    pub fn processes(&self) -> SandboxProcesses {
        SandboxProcesses::seeing(&format!("/workspace/{}", self.name))
    }

    pub fn while_in_flight<T>(&self, call: impl FnOnce() -> T) -> T {
        self.in_flight.fetch_add(1, Relaxed);
        let result = call();
        self.in_flight.fetch_sub(1, Relaxed);
        result
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight.load(Relaxed) > 0
    }

    /// Lets a fault kill this process, for as long as the handle lives.
    pub fn offer_caller(&self, process: &Arc<Pinned>) {
        let mut callers = self.callers.lock().expect("no thread has panicked");
        callers.retain(|caller| caller.strong_count() > 0);
        callers.push(Arc::downgrade(process));
    }

    pub fn oldest_caller(&self) -> Option<Arc<Pinned>> {
        self.callers.lock().expect("no thread has panicked").iter().find_map(Weak::upgrade)
    }

    pub fn note_killed_caller(&self) {
        self.killed_callers.fetch_add(1, Relaxed);
    }

    pub fn killed_callers(&self) -> u64 {
        self.killed_callers.load(Relaxed)
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        // The handle is still open, as a user's may be.
        let _ = self.cli(&["rm", &self.name]).stdout(Stdio::null()).status();
        if let Some(mut host) = self.library_host.take() {
            let _ = host.kill();
            let _ = host.wait();
        }
    }
}

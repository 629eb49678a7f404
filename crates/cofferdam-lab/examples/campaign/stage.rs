//! What a round runs on: a state folder, perhaps a private daemon or cluster, and the sandboxes.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::Duration;

use cofferdam_lab::{
    Docker, DockerOptions, Engine, Image, Kubernetes, Pinned, Proxy, SandboxProcesses, SshHost, Tenant,
    holds_within, processes_logging_below,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::cheats::Cheat;
use crate::library_host::LibraryHost;
use crate::plan::{POD_START, WITNESS, processes_of};
use crate::records::Leftover;

/// Cargo puts examples in a folder beside the programs.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = std::env::current_exe().expect("find this program").with_file_name("../cofferdam");
    program.canonicalize().expect("`cofferdam` is built, as scripts/campaign does")
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Local,
    Docker { live_restore: bool },
    Podman,
    RemoteDocker,
    Ssh,
    Kubernetes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Local,
    Direct,
    Relay,
    Tls,
    EngineOverSsh,
    Ssh,
    Pod,
}

/// What a sandbox's links go through.
pub enum Way {
    Straight,
    Proxy(Proxy),
    Host(Box<SshHost>),
    Tenant(Tenant),
}

pub struct Stage {
    // Dropped in this order: sandboxes are removed while their daemon and state folder are there.
    pub targets: Vec<Target>,
    pub docker: Option<Docker>,
    pub cluster: Option<Kubernetes>,
    pub setting: Setting,
    /// Digits that no other stage on this machine has. Ids start with them.
    tag: String,
    ids: AtomicU64,
    spares: usize,
    folder: TempDir,
}

/// A sandbox, and the ways to call it.
pub struct Target {
    pub name: String,
    pub link: Link,
    /// Gets no fault of its own that ends processes, so a `lost` here has no excuse.
    pub is_spared: bool,
    pub way: Way,
    /// As the host sees it.
    pub workspace: PathBuf,
    environment: Vec<(&'static str, OsString)>,
    library: Option<Arc<LibraryHost>>,
    callers: Mutex<Vec<Weak<Pinned>>>,
    killed_callers: AtomicU64,
    in_flight: AtomicU64,
}

impl Stage {
    /// Each sandbox has a library process of its own, and room for `spares` more beside it.
    pub fn for_campaign(setting: Setting, cheat: Option<Cheat>, spares: usize) -> Self {
        use Link::*;
        let links = match setting {
            Setting::Local => &[Local; 3][..],
            Setting::Docker { .. } => &[Direct, Relay, Direct, Relay, Relay],
            Setting::Podman => &[Direct, Relay, Relay],
            Setting::RemoteDocker => &[Tls, EngineOverSsh, Tls],
            Setting::Ssh => &[Ssh; 3],
            Setting::Kubernetes => &[Pod; 3],
        };
        Self::build(setting, links, spares, |stage, target| stage.start_library(target, cheat))
    }

    /// Two sandboxes, whose handles are in one process.
    pub fn for_soak(setting: Setting, link: Link, cheat: Option<Cheat>) -> Self {
        Self::build(setting, &[link; 2], 0, |stage, target| {
            let shared = stage.targets.first().and_then(|first| first.library.clone());
            shared.unwrap_or_else(|| stage.start_library(target, cheat))
        })
    }

    /// The last sandbox is spared.
    fn build(
        setting: Setting,
        links: &[Link],
        spares: usize,
        library: impl Fn(&Self, &Target) -> Arc<LibraryHost>,
    ) -> Self {
        static STAGES: AtomicU64 = AtomicU64::new(0);
        let engine = |engine, live_restore, tls| {
            Some(Docker::start_engine(engine, DockerOptions { live_restore, tls, remaps_users: false }))
        };
        let docker = match setting {
            Setting::Docker { live_restore } => engine(Engine::Docker, live_restore, false),
            Setting::Podman => engine(Engine::Podman, true, false),
            Setting::RemoteDocker => engine(Engine::Docker26, true, true),
            Setting::Local | Setting::Ssh | Setting::Kubernetes => None,
        };
        let cluster = (setting == Setting::Kubernetes).then(Kubernetes::start);
        let tag = format!("{:07}{}", std::process::id(), STAGES.fetch_add(1, Relaxed));
        let folder = TempDir::with_prefix("cofferdam-campaign-").expect("make a folder");
        let mut stage =
            Self { targets: Vec::new(), docker, cluster, setting, tag, ids: 0.into(), spares, folder };
        for (number, &link) in (1..).zip(links) {
            let mut target = stage.make_target(link, number == links.len());
            target.library = Some(library(&stage, &target));
            stage.targets.push(target);
        }
        stage
    }

    fn start_library(&self, target: &Target, cheat: Option<Cheat>) -> Arc<LibraryHost> {
        let this_program = target.command(&std::env::current_exe().expect("find this program"));
        LibraryHost::start(this_program, self.folder.path().join(format!("{}.library", target.name)), cheat)
            .into()
    }

    pub fn next_id(&self) -> String {
        format!("{}{:08}", self.tag, self.ids.fetch_add(1, Relaxed))
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    /// The way to a new sandbox, and the variables that lead there.
    fn make_way(&self, link: Link, socket: &Path) -> (Way, Vec<(&'static str, OsString)>) {
        let docker = || self.docker.as_ref().expect("this round has a daemon");
        let engine = |address: String| ("DOCKER_HOST", address.into());
        match link {
            Link::Local => (Way::Straight, Vec::new()),
            Link::Direct => (Way::Straight, vec![engine(docker().host())]),
            Link::Relay => (
                Way::Proxy(Proxy::start(socket, &docker().socket())),
                vec![engine(format!("unix://{}", socket.display())), ("COFFERDAM_LINK", "relay".into())],
            ),
            Link::Tls => {
                let (proxy, certificates) =
                    (docker().tls_proxy(), ("DOCKER_CERT_PATH", docker().tls_folder().into()));
                let address = engine(format!("tcp://127.0.0.1:{}", proxy.port()));
                (Way::Proxy(proxy), vec![address, certificates, ("DOCKER_TLS_VERIFY", "1".into())])
            }
            Link::EngineOverSsh => {
                let socket = docker().socket();
                let host = SshHost::start(socket.parent().as_slice());
                (
                    Way::Host(host.into()),
                    vec![engine(format!("ssh://root@{}{}", SshHost::NAME, socket.display()))],
                )
            }
            Link::Ssh => (Way::Host(SshHost::start(&[]).into()), Vec::new()),
            Link::Pod => {
                let tenant = self.cluster.as_ref().expect("this round has a cluster").tenant(1 + self.spares);
                let kubeconfig = ("KUBECONFIG", tenant.kubeconfig.clone().into());
                (Way::Tenant(tenant), vec![kubeconfig])
            }
        }
    }

    fn make_target(&self, link: Link, is_spared: bool) -> Target {
        let name = format!("{link:?}-{}-{}", self.tag, self.targets.len()).to_lowercase();
        let (way, mut environment) = self.make_way(link, &self.folder.path().join(format!("{name}.engine")));
        environment.push(("COFFERDAM_HOME", self.home().into()));
        let mut target = Target {
            name,
            link,
            is_spared,
            way,
            workspace: PathBuf::new(),
            environment,
            library: None,
            callers: Mutex::default(),
            killed_callers: AtomicU64::new(0),
            in_flight: AtomicU64::new(0),
        };
        must_succeed(&mut self.up(&target, &target.name));
        let mut workspaces = Vec::new();
        if let Way::Host(host) = &target.way {
            workspaces.push(host.path("/workspace"));
        }
        // A file of the sandbox's name tells its workspace and its processes from all others.
        must_succeed(&mut target.cli(&["exec", &target.name, "--", "touch", &target.name, WITNESS]));
        workspaces
            .extend(self.cluster.iter().flat_map(Kubernetes::volumes).map(|volume| volume.join("workspace")));
        let workspace =
            workspaces.into_iter().chain(self.volumes()).find(|folder| folder.join(&target.name).exists());
        target.workspace = workspace.expect("the workspace is on this machine");
        target
    }

    /// Makes a sandbox of this name where `target` is.
    pub fn up(&self, target: &Target, name: &str) -> Command {
        let mut up = self.place(target, name);
        up.args(self.docker.iter().flat_map(|docker| ["--image", docker.image(Image::BusyBox)]));
        up.args(self.cluster.iter().flat_map(|cluster| ["--image", cluster.image(Image::BusyBox)]));
        up
    }

    /// As `up`, with no image yet.
    pub fn place(&self, target: &Target, name: &str) -> Command {
        let mut up = target.cli(&["up", name]);
        if self.cluster.is_some() {
            up.arg("--kubernetes").arg(format!("--start-timeout={}", POD_START.as_secs()));
        }
        if let Way::Host(host) = &target.way {
            up.arg("--ssh-config").arg(host.config());
        }
        if target.link == Link::Ssh {
            up.args(["--ssh", SshHost::NAME, "--workdir", "/workspace"]);
        }
        up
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
        let mut left = Vec::new();
        for target in &mut self.targets {
            target.remove();
        }
        left.extend(self.targets.iter().flat_map(|target| self.left_by(target)));
        for pid in [processes_of(&self.tag), processes_logging_below(&self.home())].concat() {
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

    /// What a removed sandbox has left on its host or in its namespace.
    fn left_by(&self, target: &Target) -> Vec<(Leftover, String)> {
        let listed = match (&target.way, &self.cluster) {
            (Way::Host(host), _) => host.run("ls /home/agent/.cofferdam/sandboxes 2>/dev/null || true"),
            (Way::Tenant(tenant), Some(cluster)) => {
                let list = || {
                    cluster
                        .cli(&tenant.namespace, &["get", "pods,pvc,secrets,networkpolicies", "--output=name"])
                };
                // A deleted claim stays until a controller has seen its pod go.
                holds_within(Duration::from_secs(30), || list().is_empty());
                list()
            }
            _ => String::new(),
        };
        let kind = |line: &str| if line.starts_with("pod/") { Leftover::Container } else { Leftover::Volume };
        listed.lines().map(|line| (kind(line), line.into())).collect()
    }
}

pub fn spawn(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().expect("start cofferdam")
}

pub fn reply(child: Child) -> Value {
    serde_json::from_slice(&child.wait_with_output().expect("wait for cofferdam").stdout).unwrap_or_default()
}

pub fn ask(target: &Target, arguments: &[&str]) -> Value {
    reply(spawn(target.cli(arguments).arg("--json")))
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
        let mut command = self.command(&PROGRAM);
        command.args(arguments);
        command
    }

    pub fn library(&self) -> &LibraryHost {
        self.library.as_ref().expect("the sandbox has not been removed")
    }

    pub fn proxy(&self) -> Option<&Proxy> {
        match &self.way {
            Way::Straight => None,
            Way::Proxy(proxy) => Some(proxy),
            Way::Host(host) => Some(host.proxy()),
            Way::Tenant(tenant) => Some(&tenant.proxy),
        }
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

    fn remove(&mut self) {
        // The handle is still open, as a user's may be.
        let _ = self.cli(&["rm", &self.name]).stdout(Stdio::null()).status();
        self.library = None;
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if self.library.is_some() {
            self.remove();
        }
    }
}

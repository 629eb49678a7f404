//! A test's own state folder and sandbox, on one backend. When a test ends, nothing of it may be left.

use std::cell::{OnceCell, RefCell};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cofferdam::Home;
pub use cofferdam_lab::ORDINARY_UID;
use cofferdam_lab::{
    Docker, DockerOptions, Image, Internet, Proxy, Setting, SshHost, Tenant, processes_with, skip, wait_until,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::backends::Backend::*;
pub use crate::backends::{ALL, Backend, CONTAINERS, DOCKER, IMAGES, LINKS, LOCAL, MADE, PROXIED, ROOTED};
use crate::backends::{shared_cluster, shared_engine};
use crate::process::{Finished, Running, note_server_port};
use crate::server::{self, TOKEN};

/// The name of each test's sandbox.
pub const BOX: &str = "box";

/// A copy that any user can reach, wherever the checkout is.
static PUBLIC_PROGRAM: Mutex<Option<TempDir>> = Mutex::new(None);

pub fn remove_public_program() {
    PUBLIC_PROGRAM.lock().unwrap().take();
}

fn public_folder() -> TempDir {
    tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o777)).prefix("cd-").tempdir().unwrap()
}

fn public_program() -> PathBuf {
    let mut folder = PUBLIC_PROGRAM.lock().unwrap();
    let folder = folder.get_or_insert_with(|| {
        let folder = public_folder();
        // By another process: a descriptor open for writing here could leak into a child and make the file busy.
        assert!(
            Command::new("cp")
                .arg(env!("CARGO_BIN_EXE_cofferdam"))
                .arg(folder.path())
                .status()
                .unwrap()
                .success()
        );
        folder
    });
    folder.path().join("cofferdam")
}

fn unique_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    100_000_000 + u64::from(std::process::id() % 10_000) * 10_000 + NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Whether the program runs as [`ORDINARY_UID`].
pub fn is_ordinary(backend: Backend) -> bool {
    backend == LocalUser || Setting::current().is_some_and(|setting| setting != Setting::Root)
}

pub fn needs_root() {
    if !rustix::process::geteuid().is_root() {
        skip("it needs root");
    }
}

pub struct World {
    pub backend: Backend,
    label: String,
    /// Arguments of `sleep` that no other test uses, by which its processes are found from outside.
    sleeps: RefCell<Vec<String>>,
    server: OnceCell<server::Server>,
    internet: OnceCell<Internet>,
    proxy: OnceCell<Proxy>,
    host: OnceCell<SshHost>,
    tenant: OnceCell<Tenant>,
    docker: OnceCell<Arc<Docker>>,
    cluster: OnceCell<Arc<cofferdam_lab::Kubernetes>>,
    folder: TempDir,
}

impl World {
    pub fn run(backend: Backend, test: fn(&Self)) {
        let (label, folder) = (format!("world={}", unique_number()), public_folder());
        if is_ordinary(backend) {
            std::os::unix::fs::chown(folder.path(), Some(ORDINARY_UID), Some(ORDINARY_UID)).unwrap();
        }
        let world = Self {
            backend,
            label,
            sleeps: RefCell::default(),
            server: OnceCell::new(),
            internet: OnceCell::new(),
            proxy: OnceCell::new(),
            host: OnceCell::new(),
            tenant: OnceCell::new(),
            docker: OnceCell::new(),
            cluster: OnceCell::new(),
            folder,
        };
        test(&world);
        world.cli(&["rm", "--label", &world.label]).ok();
        world.assert_nothing_left();
        let kept: Vec<_> = world.path("client").read_dir().into_iter().flatten().collect();
        assert!(kept.is_empty(), "a server's client wrote to its own state folder: {kept:?}");
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        self.sleeps
            .borrow()
            .iter()
            .for_each(|sleep| assert_eq!(processes_with(sleep), [0; 0], "{sleep} lives"));
        assert_eq!(self.sandbox_folders(), [""; 0].map(PathBuf::from));
        assert_eq!(self.gateways(), [0; 0]);
        if let Some(docker) = self.docker.get() {
            let filter = format!("label={}", self.label);
            assert_eq!(docker.cli(&["ps", "-a", "-q", "--filter", &filter]), "");
            assert_eq!(docker.cli(&["volume", "ls", "-q", "--filter", &filter]), "");
            assert_eq!(docker.cli(&["network", "ls", "-q", "--filter", &filter]), "");
        }
        if let Some(host) = self.host.get() {
            assert_eq!(host.run("ls /home/agent/.cofferdam/sandboxes 2>/dev/null || true; grep -ls 'gues[t]' /proc/*/cmdline || true"), "");
        }
        if self.tenant.get().is_some() {
            let left = || self.kubectl(&["get", "pods,pvc,secrets,networkpolicies", "--output=name"]);
            wait_until("the cluster to finish deleting", || left().is_empty());
        }
    }

    /// The processes that serve this state folder's sandboxes.
    pub fn gateways(&self) -> Vec<u32> {
        let end = format!(" {}\0", self.path("home").display());
        let is_ours = |pid: &u32| {
            std::fs::read(format!("/proc/{pid}/environ"))
                .is_ok_and(|all| String::from_utf8_lossy(&all).contains(&end))
        };
        processes_with("cofferdam-gateway").into_iter().filter(is_ours).collect()
    }

    /// From here on, the program runs on its machine.
    pub fn internet(&self) -> &Internet {
        self.internet.get_or_init(|| {
            let internet = Internet::start(&self.path("internet"));
            if self.backend == Kubernetes {
                internet.lead_out(self.tenant().proxy.port());
            }
            internet
        })
    }

    pub fn label(&self) -> &str {
        &self.label
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file in the test's folder, where the program runs.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self.path(name).display().to_string()
    }

    /// An executable [`file`](Self::file), written by another process, since a descriptor here could leak and keep it busy.
    pub fn script(&self, name: &str, content: &str) -> String {
        let (text, path) = (self.file(&format!("{name}.text"), content), self.path(name));
        assert!(Command::new("install").arg(&text).arg(&path).status().unwrap().success());
        std::fs::remove_file(text).unwrap();
        path.display().to_string()
    }

    pub fn sandbox_folders(&self) -> Vec<PathBuf> {
        self.path("home/sandboxes")
            .read_dir()
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
            .collect()
    }

    /// A `sleep` command that lasts for years, and is unlike any other.
    pub fn sleep(&self) -> String {
        let sleep = format!("sleep {}", unique_number());
        self.sleeps.borrow_mut().push(sleep.clone());
        sleep
    }

    pub fn server(&self) -> &server::Server {
        self.server.get().unwrap_or_else(|| self.server_with(""))
    }

    /// For a test that adds to the policy.
    pub fn server_with(&self, policy: &str) -> &server::Server {
        std::fs::create_dir(self.path("client")).unwrap();
        let is_root = rustix::process::geteuid().is_root() && self.backend != LocalUser;
        let can_limit = is_root || Setting::current().is_some();
        let server =
            server::Server::start(self.operators_command(&[]), self.folder.path(), policy, can_limit);
        assert!(self.server.set(server).is_ok());
        self.server()
    }

    /// The library's way to the test's sandboxes.
    pub fn home(&self) -> Home {
        match self.backend {
            Server => Home::connect(&self.server().url(), TOKEN).unwrap(),
            _ => Home::open_at(self.path("home")).unwrap(),
        }
    }

    pub fn docker(&self) -> &Docker {
        self.docker.get_or_init(|| shared_engine(self.backend.engine().unwrap()))
    }

    /// For a test that harms its daemon.
    pub fn own_docker(&self, options: DockerOptions) -> &Docker {
        if is_ordinary(self.backend) {
            skip("it needs a private engine");
        }
        assert!(
            self.docker.set(Docker::start_engine(self.backend.engine().unwrap(), options).into()).is_ok()
        );
        self.docker()
    }

    /// Each test has a host of its own.
    pub fn host(&self) -> &SshHost {
        self.host.get_or_init(|| match self.backend {
            DockerSsh => SshHost::start(&[self.docker().socket().parent().unwrap()]),
            _ => SshHost::start(&[]),
        })
    }

    pub fn cluster(&self) -> &cofferdam_lab::Kubernetes {
        self.cluster.get_or_init(shared_cluster)
    }

    /// For a test that harms its cluster.
    pub fn own_cluster(&self) -> &cofferdam_lab::Kubernetes {
        assert!(self.cluster.set(cofferdam_lab::Kubernetes::start().into()).is_ok());
        self.cluster()
    }

    /// Each test has a namespace of its own.
    pub fn tenant(&self) -> &Tenant {
        self.tenant.get_or_init(|| {
            let tenant = self.cluster().tenant(5);
            note_server_port(tenant.proxy.port());
            tenant
        })
    }

    /// As the cluster's administrator, in the test's namespace.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        self.cluster().cli(&self.tenant().namespace, arguments)
    }

    /// Before `up` it goes in front of the engine; after it, in front of a local guest.
    pub fn proxy(&self) -> &Proxy {
        match self.backend {
            Ssh => return self.host().proxy(),
            Kubernetes => return &self.tenant().proxy,
            _ => {}
        }
        self.proxy.get_or_init(|| {
            if self.backend == DockerTls {
                let proxy = self.docker().tls_proxy();
                note_server_port(proxy.port());
                return proxy;
            }
            if !self.backend.is_local() {
                return Proxy::start(&self.path("proxy"), &self.docker().socket());
            }
            let socket = self.sandbox_folders()[0].join("guest.sock");
            std::fs::rename(&socket, self.path("guest")).unwrap();
            let proxy = Proxy::start(&socket, &self.path("guest"));
            // A server keeps its link, which would pass the proxy by.
            self.server.get().map(server::Server::kill_and_restart);
            proxy
        })
    }

    pub fn up_behind_proxy(&self) -> &Proxy {
        if !self.backend.is_local() {
            self.proxy();
        }
        self.up(&[]);
        self.proxy()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(public_program());
        // An emulated engine may take minutes to start a group.
        if Setting::current().is_some() && self.path("task/compose.yaml").exists() {
            command.args(["--patience", "5m"]);
        }
        self.configure(command.args(arguments));
        command
    }

    fn operators_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(public_program());
        self.configure_directly(command.args(arguments));
        command
    }

    /// As [`cli`](Self::cli), but on the state folder itself even if it has a server.
    pub fn as_operator(&self, arguments: &[&str]) -> Finished {
        Running::spawn(&mut self.operators_command(arguments)).finish()
    }

    pub fn configure(&self, command: &mut Command) {
        self.configure_directly(command);
        if self.backend == Server {
            command.env("COFFERDAM_URL", self.server().url()).env("COFFERDAM_TOKEN", TOKEN);
            command.env("COFFERDAM_HOME", self.path("client"));
        }
    }

    fn configure_directly(&self, command: &mut Command) {
        command
            .env_clear()
            .env("PATH", format!("/usr/bin:/bin:{}", cofferdam_lab::compose_folder().display()))
            .env("HOME", self.folder.path())
            .current_dir(self.folder.path());
        command.env("COFFERDAM_HOME", self.path("home"));
        let engine = match self.backend {
            Local | LocalUser | Server | Ssh | Kubernetes => {
                format!("unix://{}", self.path("no-engine").display())
            }
            DockerTls => format!("tcp://127.0.0.1:{}", self.proxy().port()),
            DockerSsh => format!("ssh://root@{}{}", SshHost::NAME, self.docker().socket().display()),
            _ => self
                .proxy
                .get()
                .map_or_else(|| self.docker().host(), |proxy| format!("unix://{}", proxy.path().display())),
        };
        command.env("DOCKER_HOST", engine);
        match self.backend {
            DockerRelay | PodmanRelay => drop(command.env("COFFERDAM_LINK", "relay")),
            DockerTls => drop(
                command.env("DOCKER_TLS_VERIFY", "1").env("DOCKER_CERT_PATH", self.docker().tls_folder()),
            ),
            Kubernetes => drop(command.env("KUBECONFIG", &self.tenant().kubeconfig)),
            _ => {}
        }
        match (self.internet.get(), is_ordinary(self.backend).then_some(ORDINARY_UID)) {
            (Some(internet), user) => internet.enter(command, user),
            (None, Some(user)) => drop(command.uid(user).gid(user)),
            (None, None) => {}
        }
    }

    pub fn spawn(&self, arguments: &[&str]) -> Running {
        Running::spawn(&mut self.command(arguments))
    }

    pub fn cli(&self, arguments: &[&str]) -> Finished {
        self.spawn(arguments).finish()
    }

    /// `verb`, the options that choose this backend and mark this test, and `rest`.
    pub fn making(&self, verb: &[&str], image: Image, rest: &[&str]) -> Command {
        let mut command = self.placing(verb);
        match self.backend {
            Local | LocalUser | Server => &mut command,
            Ssh => command.args(["--ssh", SshHost::NAME, "--workdir", "/workspace"]),
            DockerExisting => command.args(["--container", &self.existing(image, &[])]),
            _ => command.args(["--image", self.image(image)]),
        };
        command.args(rest);
        command
    }

    /// As [`making`](Self::making), for options that bring their own image.
    pub fn placing(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(arguments);
        command.args(["--label", &self.label]);
        match self.backend {
            Kubernetes => command.arg("--kubernetes"),
            Gvisor => command.args(["--runtime", "runsc"]),
            Ssh | DockerSsh => command.arg("--ssh-config").arg(self.host().config()),
            _ => &mut command,
        };
        command
    }

    /// Puts it where the backend finds it.
    pub fn image(&self, image: Image) -> &'static str {
        if self.backend == Kubernetes { self.cluster().image(image) } else { self.docker().image(image) }
    }

    /// `cofferdam up NAME --json`, with `options` that bring their own image.
    pub fn up_from(&self, name: &str, options: &[&str]) -> Running {
        Running::spawn(&mut self.placing(&[&["up", name, "--json"], options].concat()))
    }

    /// The output of a script that must succeed in that sandbox.
    #[track_caller]
    pub fn sh_in(&self, name: &str, script: &str) -> String {
        self.cli(&["exec", name, "-c", script]).ok().trim_end().into()
    }

    /// The user's own container, made at the first call.
    pub fn existing(&self, image: Image, options: &[&str]) -> String {
        let name = self.label.replace('=', "-");
        if self.docker().cli(&["ps", "-a", "-q", "--filter", &format!("name={name}")]).is_empty() {
            let run = [
                "run",
                "-d",
                "--name",
                &name,
                "--network",
                "none",
                "--stop-signal",
                "KILL",
                "--entrypoint",
                "sleep",
            ];
            self.docker().cli(&[&run, options, &[self.docker().image(image), "100000"]].concat());
        }
        name
    }

    pub fn try_up(&self, image: Image, options: &[&str]) -> Finished {
        Running::spawn(&mut self.making(&["up", BOX, "--json"], image, options)).finish()
    }

    #[track_caller]
    pub fn up(&self, options: &[&str]) {
        self.try_up(Image::BusyBox, options).ok();
    }

    pub fn exec(&self, options: &[&str], script: &str) -> Finished {
        self.spawn_exec(options, script).finish()
    }

    pub fn spawn_exec(&self, options: &[&str], script: &str) -> Running {
        self.spawn(&[&["exec", BOX], options, &["-c", script]].concat())
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.exec(&[], script).ok().trim_end().into()
    }

    #[track_caller]
    pub fn receipt(&self, options: &[&str], script: &str) -> Value {
        self.exec(&[options, &["--json"]].concat(), script).json()
    }

    /// `cofferdam VERB box ARGUMENTS… --json`, with `input` on stdin.
    pub fn call(&self, verb: &str, arguments: &[&str], input: impl AsRef<[u8]>) -> Finished {
        self.spawn(&[&[verb, BOX, "--json"], arguments].concat()).finish_with(input.as_ref())
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> Vec<u8> {
        let finished = self.cli(&["read", BOX, path]);
        assert_eq!(finished.status, 0, "{}", finished.stderr);
        finished.stdout
    }

    /// Starts a job, and gives its id.
    #[track_caller]
    pub fn start(&self, options: &[&str], script: &str) -> String {
        self.exec(&[options, &["-d"]].concat(), script).ok().trim_end().into()
    }

    pub fn status(&self) -> Value {
        self.cli(&["status", BOX, "--json"]).json()
    }

    pub fn container(&self) -> String {
        self.status()["container"].as_str().unwrap().into()
    }

    /// Runs `docker VERB… CONTAINER` on the sandbox's container.
    pub fn to_container(&self, verb: &[&str]) -> String {
        self.docker().cli(&[verb, &[&self.container()]].concat())
    }
}

/// The pids of processes that are this very `sleep`, and not a shell or a caller that mentions it.
pub fn sleepers(sleep: &str) -> Vec<u32> {
    let is_it = |pid: &u32| {
        std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(b"sleep\0"))
    };
    processes_with(sleep).into_iter().filter(is_it).collect()
}

pub fn await_sleeper(sleep: &str) -> u32 {
    wait_until(sleep, || !sleepers(sleep).is_empty());
    sleepers(sleep)[0]
}

pub fn parent_of(pid: u32) -> u32 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().parse().unwrap()
}

pub fn send_signal(pid: u32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

impl Drop for World {
    fn drop(&mut self) {
        let was_served = self.server.take().is_some();
        if std::thread::panicking() && self.path("home").exists() {
            self.as_operator(&["rm", "--patience", "5", "--label", &self.label]);
            // A pool's sandboxes have no label.
            if was_served {
                let listing: Value =
                    serde_json::from_slice(&self.as_operator(&["ls", "--json"]).stdout).unwrap_or_default();
                for name in listing.as_array().into_iter().flatten().filter_map(|row| row["name"].as_str()) {
                    self.as_operator(&["rm", "--patience", "5", name]);
                }
            }
        }
        if let Some(docker) = self.docker.get() {
            let _ = docker.command().args(["rm", "-f", "-v", &self.label.replace('=', "-")]).output();
        }
    }
}

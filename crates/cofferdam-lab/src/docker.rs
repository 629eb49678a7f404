//! A private Docker daemon or Podman service that tests can crash and revive.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::process::{Signal, pidfd_send_signal};

use crate::namespaces::{Namespaces, Server};
use crate::state_folder::StateFolder;
use crate::{
    Engine, Image, Proxy, Setting, cache, cgroups, lock, missing_for_engine, programs, skip, wait_until,
};

/// How long containers get to obey SIGTERM when the daemon stops them on its way down or up.
/// Docker itself would wait ten seconds.
const STOP_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct DockerOptions {
    /// Containers keep running while the daemon is away.
    pub live_restore: bool,
    /// Also listen on `tcp://127.0.0.1:2376`, inside the daemon's network, for clients with a certificate.
    pub tls: bool,
    /// With `--userns-remap`.
    pub remaps_users: bool,
}

/// A daemon with its own state, cgroups and namespaces, all removed on drop.
///
/// Its containers have no route out. It sees the host's files, except those under `/run`.
pub struct Docker {
    pub engine: Engine,
    options: DockerOptions,
    imported: Mutex<HashSet<Image>>,
    // Dropped in this order: the processes must be gone before their folder and cgroups can go.
    /// `None` for one of the lab's machine, which runs by itself.
    namespaces: Option<Namespaces>,
    dockerd: Mutex<Option<Server>>,
    _containerd: Option<Server>,
    pub(crate) folder: StateFolder,
}

impl Docker {
    /// Starts the installed Docker and waits until it answers.
    pub fn start(options: DockerOptions) -> Self {
        Self::start_engine(Engine::Docker, options)
    }

    /// The engine that a [`Setting`] has.
    pub fn of_the_machine(engine: Engine, socket: PathBuf) -> Self {
        let folder = StateFolder::create();
        std::os::unix::fs::symlink(socket, folder.join("docker.sock")).expect("link to the socket");
        let (options, imported, namespaces, dockerd, _containerd) = Default::default();
        Self { engine, options, imported, namespaces, dockerd, _containerd, folder }
    }

    pub(crate) fn namespaces(&self) -> &Namespaces {
        self.namespaces.as_ref().unwrap_or_else(|| skip("it needs a private engine"))
    }

    pub fn start_engine(engine: Engine, options: DockerOptions) -> Self {
        if let Some(cause) = missing_for_engine(engine) {
            panic!("{cause}");
        }
        let folder = StateFolder::create();
        fs::create_dir(folder.join("client")).expect("create the client's configuration folder");
        // gVisor cannot make its own network stack in these namespaces.
        let runtimes = r#"{"runsc": {"path": "runsc", "runtimeArgs": ["--network=none"]}}"#;
        let has_new_store = Setting::current().is_some() && !options.remaps_users;
        folder.write(
            "daemon.json",
            &format!(
                r#"{{"runtimes": {runtimes}, "features": {{"containerd-snapshotter": {has_new_store}}}}}"#
            ),
        );
        if options.tls {
            for name in ["tls", "foreign-tls"] {
                programs::run(
                    programs::shell(include_str!("shell/certificates.sh")).arg(folder.join(name)).arg(name),
                );
            }
        }
        let namespaces = Namespaces::create(folder.cgroup_parent());
        if options.remaps_users {
            let script = "for file in /etc/subuid /etc/subgid; do mount --bind \"$1\" $file; done";
            programs::run(namespaces.shell(script).arg(folder.write("ranges", "daemon:200000:65536\n")));
        }
        let is_podman = engine == Engine::Podman;
        if is_podman {
            cgroups::create(folder.cgroup_parent());
        }
        let _containerd = (!is_podman).then(|| start_containerd(engine, &namespaces, &folder));
        let docker = Self {
            engine,
            options: DockerOptions { live_restore: options.live_restore || is_podman, ..options },
            imported: Mutex::default(),
            namespaces: Some(namespaces),
            dockerd: Mutex::default(),
            _containerd,
            folder,
        };
        docker.revive();
        docker
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join("docker.sock")
    }

    /// The value for `DOCKER_HOST`.
    pub fn host(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    /// The Docker client, aimed at this daemon, with an empty configuration and none of this process's variables.
    pub fn command(&self) -> Command {
        let mut command = programs::isolated("docker");
        command.env("DOCKER_HOST", self.host()).env("DOCKER_CONFIG", self.folder.join("client"));
        command
    }

    /// Podman's own command line, which works on the service's state and not through its socket.
    pub fn podman(&self) -> Command {
        self.namespaces();
        let service = lock(&self.dockerd).as_ref().and_then(Server::pid).expect("the service is running");
        let mut command = programs::isolated("nsenter");
        command
            .args(["--all", "--target", &service.to_string(), "--", "podman", "--root"])
            .arg(self.folder.join("data"));
        command.env("CONTAINERS_CONF", self.folder.join("containers.conf"));
        command
    }

    /// Runs the client and returns its trimmed stdout. Panics if it fails.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> String {
        programs::run(self.command().args(args))
    }

    /// One Engine API request with no body, at a fraction of the client's cost. Gives the body of a 2xx reply.
    pub fn request(&self, method: &str, path: &str) -> Option<String> {
        let mut stream = UnixStream::connect(self.socket()).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(60))).ok()?;
        stream.write_all(format!("{method} {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
        let reply = io::read_to_string(stream).ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        head.split(' ').nth(1)?.starts_with('2').then(|| body.to_owned())
    }

    /// How many processes live in this daemon's containers, by the kernel's account.
    pub fn container_processes(&self) -> usize {
        let count = |below: &str| cgroups::members(&format!("{}{below}", self.folder.cgroup_parent())).len();
        match self.engine {
            // Podman keeps a monitor of each exec for minutes after its end.
            Engine::Podman => count("/libpod_parent").saturating_sub(count("/libpod_parent/conmon")),
            _ => count(""),
        }
    }

    /// Runs a host program in the daemon's network namespace, where published ports, registries and TLS are.
    /// Ending it is up to the caller.
    pub fn in_network(&self, program: impl AsRef<OsStr>) -> Command {
        self.namespaces
            .as_ref()
            .map_or_else(|| Command::new(&program), |own| own.in_network(program.as_ref()))
    }

    /// A way from this machine's loopback interface to the daemon's TLS port.
    pub fn tls_proxy(&self) -> Proxy {
        Proxy::on_loopback(self.namespaces().dialer(2376))
    }

    /// Holds the `ca.pem`, `cert.pem` and `key.pem` that a client of this daemon needs.
    pub fn tls_folder(&self) -> PathBuf {
        self.namespaces();
        assert!(self.options.tls, "this daemon was started without TLS");
        self.folder.join("tls")
    }

    /// Like [`tls_folder`](Self::tls_folder), but from an unrelated authority.
    pub fn foreign_tls_folder(&self) -> PathBuf {
        self.tls_folder().with_file_name("foreign-tls")
    }

    /// Imports the image on first use and returns its name.
    pub fn image(&self, image: Image) -> &'static str {
        let archive = image.archive();
        let mut imported = lock(&self.imported);
        // Loading is slow on the lab's machine, whose engines outlive a run.
        let is_there = || {
            self.namespaces.is_none()
                && self.request("GET", &format!("/images/{}/json", image.name())).is_some()
        };
        if !imported.contains(&image) && !is_there() {
            programs::run(self.command().args(["load", "--input"]).arg(archive));
        }
        imported.insert(image);
        image.name()
    }

    /// Kills dockerd alone and waits until it is gone. Its socket file stays, and refuses connections.
    pub fn crash(&self) {
        let mut dockerd = lock(&self.dockerd).take().expect("dockerd is running");
        dockerd.signal(Signal::KILL);
        wait_until("dockerd to die", || dockerd.has_ended());
    }

    /// Opens the output pipes that a crashed dockerd left, and reads nothing from them.
    ///
    /// The shim of an exec that was starting waits 30 s for a reader, and meanwhile its whole container, or
    /// the next daemon's start, hangs. While the result is held, that wait ends at once.
    #[must_use]
    pub fn hold_abandoned_pipes(&self) -> Vec<File> {
        let list =
            |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_output =
            |path: &PathBuf| ["-stdout", "-stderr"].iter().any(|end| path.to_string_lossy().ends_with(end));
        let open = |path| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok();
        list(self.folder.join("exec/containerd")).flat_map(list).filter(is_output).filter_map(open).collect()
    }

    /// Lets a paused container run meanwhile, unknown to the daemon. It does nothing under cgroup v2, or Podman.
    pub fn thawed(&self, container: &str, meanwhile: impl FnOnce()) {
        let state =
            format!("/sys/fs/cgroup/freezer/{}/{container}/freezer.state", self.folder.cgroup_parent());
        if fs::read(&state).is_ok_and(|now| now.starts_with(b"FR")) && fs::write(&state, "THAWED").is_ok() {
            meanwhile();
            let _ = fs::write(&state, "FROZEN");
        }
    }

    /// Asks dockerd to stop and waits until it has. Without live restore, this stops the containers.
    pub fn shut_down(&self) {
        let mut dockerd = lock(&self.dockerd).take().expect("dockerd is running");
        let mut hurry = self.hurry_containers();
        dockerd.signal(Signal::TERM);
        wait_until("dockerd to shut down", || {
            hurry();
            dockerd.has_ended()
        });
    }

    /// Starts dockerd again on the same state and waits until it answers.
    /// Without live restore, this stops the containers that outlived a crash.
    pub fn revive(&self) {
        let mut slot = lock(&self.dockerd);
        assert!(slot.is_none(), "dockerd is already running");
        // After a crash it names a pid that may since have been reused.
        let _ = fs::remove_file(self.folder.join("dockerd.pid"));
        let mut hurry = self.hurry_containers();
        let mut dockerd =
            serve(self.engine, self.namespaces(), self.daemon_argv(), self.folder.join("dockerd.log"));
        dockerd.wait_until_ready(|| {
            hurry();
            self.ping().is_ok_and(|reply| reply.ends_with("OK"))
        });
        *slot = Some(dockerd);
    }

    /// A function to poll while the daemon stops the present containers. It kills them after [`STOP_GRACE`].
    fn hurry_containers(&self) -> impl FnMut() {
        let mut doomed = if self.options.live_restore {
            Vec::new()
        } else {
            cgroups::members(self.folder.cgroup_parent())
        };
        let start = Instant::now();
        move || {
            if start.elapsed() > STOP_GRACE {
                for process in doomed.drain(..) {
                    let _ = pidfd_send_signal(process, Signal::KILL);
                }
            }
        }
    }

    fn ping(&self) -> io::Result<String> {
        let mut stream = UnixStream::connect(self.socket())?;
        // The daemon listens well before it answers.
        stream.set_read_timeout(Some(Duration::from_millis(200)))?;
        stream.write_all(b"GET /_ping HTTP/1.0\r\n\r\n")?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        Ok(reply)
    }

    fn daemon_argv(&self) -> Vec<String> {
        if self.engine == Engine::Podman {
            let script = self.folder.write("podman.sh", include_str!("shell/podman-service.sh"));
            let [script, folder] = [&script, self.folder.path()].map(|path| path.display().to_string());
            return vec!["sh".into(), "-eu".into(), script, folder, self.folder.cgroup_parent().into()];
        }
        let path_flag = |flag: &str, name: &str| format!("--{flag}={}", self.folder.join(name).display());
        let mut args = vec![
            "dockerd".into(),
            path_flag("config-file", "daemon.json"),
            path_flag("containerd", "containerd.sock"),
            path_flag("data-root", "data"),
            path_flag("exec-root", "exec"),
            path_flag("pidfile", "dockerd.pid"),
            format!("--host={}", self.host()),
            format!("--live-restore={}", self.options.live_restore),
            format!("--cgroup-parent=/{}", self.folder.cgroup_parent()),
            // The host's systemd, if there is one, is out of reach.
            "--exec-opt=native.cgroupdriver=cgroupfs".into(),
        ];
        args.extend(self.options.remaps_users.then(|| "--userns-remap=daemon".into()));
        if self.options.tls {
            args.extend([
                "--host=tcp://127.0.0.1:2376".into(),
                "--tlsverify".into(),
                path_flag("tlscacert", "tls/ca.pem"),
                path_flag("tlscert", "tls/server-cert.pem"),
                path_flag("tlskey", "tls/server-key.pem"),
            ]);
        }
        args
    }
}

/// Runs a program, the engine's own if it brings one.
pub(crate) fn serve(engine: Engine, namespaces: &Namespaces, argv: Vec<String>, log: PathBuf) -> Server {
    let own = cache::folder().join("docker-26/usr").display().to_string();
    let own = if engine == Engine::Docker26 { format!("{own}/sbin:{own}/bin:") } else { String::new() };
    namespaces.serve("env", &[vec![format!("PATH={own}{}", programs::SYSTEM_PATH)], argv].concat(), log)
}

/// containerd runs apart from dockerd, as under systemd, so that it is unaffected by dockerd's fate.
fn start_containerd(engine: Engine, namespaces: &Namespaces, folder: &StateFolder) -> Server {
    let (root, socket) = (folder.join("containerd"), folder.join("containerd.sock"));
    let config = format!(
        "version = 2\n\
         root = {root:?}\n\
         disabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']\n\
         grpc.address = {socket:?}\n"
    );
    let config = folder.write("containerd.toml", &config);
    let argv = vec!["containerd".into(), format!("--config={}", config.display())];
    let mut containerd = serve(engine, namespaces, argv, folder.join("containerd.log"));
    containerd.wait_until_ready(|| UnixStream::connect(&socket).is_ok());
    containerd
}

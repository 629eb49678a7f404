//! The backends that cases run on, and the servers that their tests share.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cofferdam_lab::{Docker, DockerOptions, Engine, Image, Setting};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Local,
    /// The local backend, for a user other than root.
    LocalUser,
    /// Local sandboxes, reached only through the URL of a `cofferdam serve`. It runs what `Local` does.
    Server,
    DockerDirect,
    /// On Docker 26.
    DockerRelay,
    /// `--container`.
    DockerExisting,
    Podman,
    /// As a user other than root, with `--workdir /workspace`.
    Ssh,
    /// With no right but the shipped role's.
    Kubernetes,
    PodmanRelay,
    DockerTls,
    DockerSsh,
    Gvisor,
}

use Backend::*;

pub const ALL: &[Backend] =
    &[Local, LocalUser, DockerDirect, DockerRelay, DockerExisting, Podman, Ssh, Kubernetes];
/// Those whose sandboxes Cofferdam makes.
pub const MADE: &[Backend] = &[Local, LocalUser, DockerDirect, DockerRelay, Podman, Ssh, Kubernetes];
/// Those whose guest is root.
pub const ROOTED: &[Backend] = &[Local, DockerDirect, DockerRelay, DockerExisting, Podman, Kubernetes];
/// One for each kind of link.
pub const LINKS: &[Backend] = &[Local, DockerDirect, DockerRelay, Podman, Ssh, Kubernetes];
pub const LOCAL: &[Backend] = &[Local, LocalUser];
/// Those that make a container, on which the docker CLI works.
pub const DOCKER: &[Backend] = &[DockerDirect, DockerRelay, Podman];
pub const CONTAINERS: &[Backend] = &[DockerDirect, DockerRelay, DockerExisting, Podman];
/// Those that take an image.
pub const IMAGES: &[Backend] = &[DockerDirect, DockerRelay, Podman, Kubernetes];
/// Those whose link can go through a proxy.
pub const PROXIED: &[Backend] = &[Local, DockerRelay, PodmanRelay, Ssh, Kubernetes];

const OTHER_WAYS_IN: &[Backend] = &[PodmanRelay, DockerTls, DockerSsh];
const VARIANTS: &[Backend] = &[PodmanRelay, DockerTls, DockerSsh, Gvisor];

/// These differ from another backend only in the way in or in the runtime, so they run a sample of its cases.
/// gVisor's processes cannot be seen from outside, which rules out the cases that look for one.
const SAMPLE: &[(&str, &[Backend])] = &[
    ("builds::a_build_sees_its_context_and_no_more", &[DockerTls, DockerSsh]),
    ("commands::statuses_are_told_apart", VARIANTS),
    ("commands::input_is_empty_unless_asked_for", VARIANTS),
    ("commands::a_timeout_ends_the_whole_tree", OTHER_WAYS_IN),
    ("commands::run_leaves_nothing_behind", OTHER_WAYS_IN),
    ("retry::a_cut_link_is_resumed", VARIANTS),
    ("retry::input_arrives_once_across_cuts", VARIANTS),
    ("life::the_policy_limits_repairs", VARIANTS),
    ("life::a_removed_container_is_made_again", OTHER_WAYS_IN),
    ("life::an_idle_sandbox_stops_keeps_results_and_wakes", &[Gvisor]),
    ("files::a_write_keeps_mode_owner_and_links", &[Gvisor]),
    ("copying::destinations_follow_dockers_rules", &[Gvisor]),
    ("shells::state_carries_over", &[Gvisor]),
    ("ports::a_port_is_waited_for_and_forwarded_with_no_network", &[Gvisor]),
];

/// Cases, or whole modules, that are about the state folder itself or the process that opens it.
const NOT_SERVED: &[&str] = &[
    "journal::",
    "project::",
    "isolation::with_its_apparmor_profile_it_has_namespaces",
    "exposure::a_mount_that_leaves_the_state_folder_open_is_told_of",
    "isolation::where_namespaces_are_forbidden_the_error_has_the_remedy",
    "library::a_guest_that_lies_is_a_protocol_violation",
    "paths::what_is_acknowledged_outlives_a_loss_of_power",
    "snapshots::faults::a_full_disk_loses_no_snapshot",
];

/// The backends that a case lists, and those that it gets by a rule.
pub fn of_case(name: &str, listed: &[Backend]) -> Vec<Backend> {
    let is_served = listed.contains(&Local) && !NOT_SERVED.iter().any(|start| name.starts_with(start));
    let sampled = SAMPLE.iter().filter(|(case, _)| *case == name).flat_map(|(_, backends)| *backends);
    let all = listed.iter().chain(sampled).copied().chain(is_served.then_some(Server));
    all.filter(|backend| Setting::current().is_none_or(|setting| of_setting(setting).contains(backend)))
        .collect()
}

/// Those that run on the lab's machine.
fn of_setting(setting: Setting) -> &'static [Backend] {
    match setting {
        Setting::Local => &[LocalUser],
        Setting::Docker | Setting::RootlessDocker => &[DockerDirect],
        Setting::RootlessPodman => &[Podman],
        Setting::Root => &[Local, Server, DockerDirect, DockerExisting, Podman],
    }
}

pub fn named_cases() -> impl Iterator<Item = &'static str> {
    SAMPLE.iter().map(|(name, _)| name).chain(NOT_SERVED).copied()
}

impl Backend {
    pub fn missing(self) -> Option<String> {
        type Remedy = LazyLock<Option<String>>;
        static DOCKER: Remedy = LazyLock::new(cofferdam_lab::missing_for_docker);
        static DOCKER_26: Remedy = LazyLock::new(|| cofferdam_lab::missing_for_engine(Engine::Docker26));
        static PODMAN: Remedy = LazyLock::new(|| cofferdam_lab::missing_for_engine(Engine::Podman));
        static GVISOR: Remedy = LazyLock::new(cofferdam_lab::missing_for_gvisor);
        static SSH: Remedy = LazyLock::new(cofferdam_lab::missing_for_ssh);
        static KUBERNETES: Remedy = LazyLock::new(cofferdam_lab::missing_for_kubernetes);
        match self {
            _ if Setting::current().is_some_and(|setting| setting != Setting::Root) => None,
            Local | Server => None,
            LocalUser => {
                (!rustix::process::geteuid().is_root()).then(|| "run as root, to become another user".into())
            }
            DockerDirect | DockerExisting | DockerTls => DOCKER.clone(),
            DockerRelay => DOCKER_26.clone(),
            Podman | PodmanRelay => PODMAN.clone(),
            DockerSsh => DOCKER.clone().or_else(|| SSH.clone()),
            Gvisor => GVISOR.clone(),
            Ssh => SSH.clone(),
            Kubernetes => KUBERNETES.clone(),
        }
    }

    pub fn is_local(self) -> bool {
        matches!(self, Local | LocalUser | Server)
    }

    pub fn engine(self) -> Option<Engine> {
        match self {
            Local | LocalUser | Server | Ssh | Kubernetes => None,
            DockerRelay => Some(Engine::Docker26),
            Podman | PodmanRelay => Some(Engine::Podman),
            _ => Some(Engine::Docker),
        }
    }

    /// The repair that follows a stop. A pod cannot be started again.
    pub fn revival(self) -> &'static str {
        if self == Kubernetes { "recreated" } else { "restarted" }
    }
}

type Shared<T> = Mutex<Option<Arc<T>>>;

static ENGINES: [Shared<Docker>; 3] = [const { Mutex::new(None) }; 3];
static CLUSTER: Shared<cofferdam_lab::Kubernetes> = Mutex::new(None);

/// Once a server has failed to start, its other tests fail at once.
fn share<T>(server: &Shared<T>, start: impl FnOnce() -> T) -> Arc<T> {
    server.lock().expect("the shared server started").get_or_insert_with(|| start().into()).clone()
}

pub fn shared_engine(engine: Engine) -> Arc<Docker> {
    let options = DockerOptions { tls: engine == Engine::Docker, ..DockerOptions::default() };
    share(&ENGINES[engine as usize], || match Setting::current().and_then(Setting::socket) {
        Some(socket) => Docker::of_the_machine(engine, socket),
        None => Docker::start_engine(engine, options),
    })
}

pub fn shared_cluster() -> Arc<cofferdam_lab::Kubernetes> {
    share(&CLUSTER, cofferdam_lab::Kubernetes::start)
}

/// What takes a minute on a fresh machine, and is best done while other tests run.
pub fn prepare_slow_image() {
    if DockerDirect.missing().is_none() {
        Image::Debian.archive();
    }
}

pub fn stop_shared_servers() {
    fn stop<T>(server: &Shared<T>) {
        server.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
    std::thread::scope(|scope| {
        scope.spawn(|| stop(&CLUSTER));
        ENGINES.iter().for_each(stop);
    });
}

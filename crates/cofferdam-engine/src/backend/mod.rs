//! A backend makes, observes, wakes and destroys a place, puts the guest there, and opens a byte stream to it.
//! It knows nothing of commands or files, and decides no repair.
//!
//! A new one gets a folder here, and a line in `registry`.

mod docker;
mod exposure;
mod guest_program;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod local;
mod registry;
mod script;
mod ssh;

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use cofferdam_api::spec::{CAPABILITIES, DEFAULT_SHM_SIZE, Options};
use cofferdam_api::{Error, Notifier, PublishedPort, Result, Sink, Source};
use tokio::io::{AsyncRead, ReadBuf};

use crate::record::{Layout, Record};

pub use self::docker::{blame_labels, clear_builds, hold_builds};
#[cfg(target_os = "linux")]
pub use self::local::apparmor::install as install_apparmor_profile;
pub use self::registry::diagnoses;

/// The labels of what is made in an engine or a cluster. Ownership is a label, never a name alone.
mod labels {
    pub const HOME: &str = "cofferdam.home";
    pub const SANDBOX: &str = "cofferdam.sandbox";
    pub const NAME: &str = "cofferdam.name";
}

/// The options that only a place of Cofferdam's own making can have.
const OF_AN_OWN_BOUNDARY: &[&str] = &[
    "no-persist",
    "volume",
    "memory",
    "cpus",
    "pids-limit",
    "shm-size",
    "read-only",
    "cap-add",
    "cap-drop",
    "runtime",
    "platform",
    "publish",
    "setup-network",
    "image-entrypoint",
];
/// Where neither the spec nor the image names one.
const DEFAULT_WORKSPACE: &str = "/workspace";
/// With no PID 1 of ours to stop, a guest leaves by itself.
const UNUSED_MS: u64 = 24 * 3_600_000;

const SHARES_NETWORK: &str =
    "the sandbox shares the host's network, with its loopback and its abstract Unix sockets";

/// Set to 0, it lets the guest listen where a name server or an allowed host would.
const LOW_PORTS: &str = "net.ipv4.ip_unprivileged_port_start";

/// What the guest needs to run commands as other users and to end them.
const GUEST_CAPABILITIES: [&str; 6] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"];

/// The state of a sandbox's place.
#[derive(Clone, Debug, PartialEq)]
pub enum ObservedState {
    Running,
    Paused,
    /// On its way to another state.
    Changing,
    /// Started, and waiting for [`Backend::finish_start`].
    #[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
    Starting,
    Stopped(Stop),
    /// The place is gone, and the workspace is not.
    Gone,
    WorkspaceGone,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stop {
    pub exit_code: Option<i32>,
    pub out_of_memory: bool,
    /// Someone else has started the place again, so only the guest is missing.
    pub restarted: bool,
    /// The backend's own account, where it knows more than the exit code says.
    pub reason: Option<String>,
}

pub struct Stream {
    pub reader: Source<'static>,
    pub writer: Sink<'static>,
    /// Whether the other end is known to be the guest's own socket.
    pub reaches_guest: bool,
    /// Of a direct link, over which descriptors can be passed.
    pub socket: Option<std::os::fd::OwnedFd>,
}

impl Stream {
    fn direct(socket: tokio::net::UnixStream) -> Self {
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&socket, 1 << 20);
        let copy = std::os::fd::AsFd::as_fd(&socket).try_clone_to_owned().ok();
        let (reader, writer) = socket.into_split();
        Self { reader: Box::new(reader), writer: Box::new(writer), reaches_guest: true, socket: copy }
    }

    /// Keeps whatever carries the stream for as long as the stream is read.
    fn holding(self, carrier: impl Send + Unpin + 'static) -> Self {
        Self { reader: Box::new(Holding { reader: self.reader, _carrier: carrier }), ..self }
    }
}

struct Holding<T> {
    reader: Source<'static>,
    _carrier: T,
}

impl<T: Unpin> AsyncRead for Holding<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(context, buffer)
    }
}

/// What `status` says of a sandbox's place.
pub struct Description {
    pub backend: &'static str,
    /// The host, engine or cluster, unless it is this machine's.
    pub location: Option<String>,
    pub container: Option<String>,
    /// What a user might take to be isolated, and is not.
    pub caveats: Vec<String>,
}

impl Description {
    fn of(backend: &'static str) -> Self {
        Self { backend, location: None, container: None, caveats: Vec::new() }
    }
}

/// Something that was made for a state folder, and may have outlived its sandbox.
#[derive(Clone, Debug)]
pub struct Leftover {
    pub kind: &'static str,
    pub name: String,
    pub sandbox_id: String,
}

/// A member of a group, on one of its networks.
#[derive(Clone)]
pub struct Peer {
    pub network: String,
    pub address: std::net::IpAddr,
    pub names: Vec<String>,
}

/// For the guest's `hosts`.
fn host_lines(peers: &[Peer]) -> impl Iterator<Item = String> {
    let named = peers.iter().filter(|peer| !peer.names.is_empty());
    named.map(|peer| format!("{} {}", peer.address, peer.names.join(" ")))
}

/// What a backend works from: the sandbox's record as it stood when the backend was opened.
#[derive(Clone)]
pub struct BackendContext {
    pub record: Record,
    /// The sandbox's private folder on this machine.
    pub folder: std::path::PathBuf,
    pub state_folder: Arc<Path>,
    /// Marks everything made for this state folder.
    pub home_label: String,
    pub notifier: Notifier,
}

impl BackendContext {
    /// The backend's notes, or `None` for a sandbox that has yet to be planned.
    fn placement<T: serde::de::DeserializeOwned>(&self) -> Result<Option<T>> {
        serde::Deserialize::deserialize(&self.record.placement)
            .map_err(|error| Error::state("read the sandbox's record", error))
    }
}

/// Every method may be cut short at any point and called again. None has a deadline of its own.
///
/// A retryable error means that trying again, after another look, may help.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Finds out whether the backend answers at all.
    async fn greet(&self) -> Result<()> {
        Ok(())
    }
    /// The record of a sandbox of this name that the backend itself remembers, and this state folder does not.
    async fn recall(&self) -> Result<Option<Record>> {
        Ok(None)
    }
    /// Where the backend keeps a copy of the spec: gives it this record's update, or gives the record with a later one.
    async fn sync_updates(&self) -> Result<Option<Record>> {
        Ok(None)
    }
    /// Checks the spec and settles its defaults, pulling the image if need be. Makes nothing.
    async fn plan(&self) -> Result<Layout>;
    /// Puts in the record what the backend has learnt, above all the notes by which a later process finds the sandbox.
    fn amend(&self, _: &mut Record) {}
    fn describe(&self) -> Description;

    async fn observe(&self) -> Result<ObservedState>;
    /// A dearer look, which also sees a guest that has stopped in a place that runs on.
    async fn observe_guest_too(&self) -> Result<ObservedState> {
        self.observe().await
    }
    /// Where the running place's ports are published now.
    async fn ports(&self) -> Result<Vec<PublishedPort>> {
        Ok(Vec::new())
    }
    /// The bytes on disk of each sandbox, by its id: this one, and any others that the same look shows.
    async fn disk_usage(&self) -> Result<Vec<(String, u64)>> {
        Ok(Vec::new())
    }
    /// Opens a stream to the guest.
    async fn dial(&self) -> Result<Stream>;
    /// The last lines that the guest logged.
    async fn log_tail(&self) -> String {
        String::new()
    }

    /// Fetches what `create` needs, if that has gone missing.
    async fn fetch(&self) -> Result<()> {
        Ok(())
    }
    /// Makes a fresh root file system, and a workspace too if `new_workspace`. Starts nothing.
    async fn create(&self, new_workspace: bool) -> Result<()>;
    /// Starts the stopped place, with this build's guest.
    async fn start(&self) -> Result<()>;
    /// The slow part of a start. An obstacle that may yet go away is an error after `tolerance`.
    async fn finish_start(&self, _tolerance: Duration) -> Result<()> {
        Ok(())
    }
    /// For a backend that can be found paused.
    async fn unpause(&self) -> Result<()> {
        Ok(())
    }
    /// Puts the guest's program back. False if it was not missing.
    async fn reinstall_guest(&self) -> Result<bool>;
    /// Ends the guest and its jobs, and starts another.
    async fn restart_guest(&self) -> Result<()>;
    /// For a place that could have a network though it was made with none: fails unless it shows that it is cut off.
    async fn prove_isolation(&self) -> Result<()> {
        Ok(())
    }

    /// Has the running place's kernel hand all its connections to the guest, where that can be done.
    async fn divert(&self) -> Result<()> {
        Ok(())
    }

    /// Of a group's member, unless the backend is sure to lead names to addresses by itself.
    async fn addresses(&self) -> Result<Vec<Peer>> {
        Ok(Vec::new())
    }
    /// Lets it reach these and no other members, by their names.
    async fn meet(&self, _: &[Peer]) -> Result<()> {
        Ok(())
    }

    /// Takes away the network that set-up had. This may restart the guest.
    async fn end_setup_network(&self) -> Result<()> {
        Ok(())
    }
    async fn stop(&self) -> Result<()>;
    /// Whether a snapshot can cover more than the workspace.
    fn can_save_root(&self) -> bool {
        false
    }

    /// The parts of the root file system that the guest has to capture, since no image holds them.
    fn root_folders(&self) -> Vec<String> {
        Vec::new()
    }

    /// Makes an image of the rest, under the snapshot's id. Gives how many bytes that adds.
    async fn save_root(&self, _snapshot: &str) -> Result<u64> {
        Ok(0)
    }

    /// Whether what `save_root` made is still there.
    async fn has_root(&self, _snapshot: &str) -> Result<bool> {
        Ok(true)
    }

    /// False if something still uses it.
    async fn remove_root(&self, _snapshot: &str) -> Result<bool> {
        Ok(true)
    }

    /// The snapshots of this state folder that have an image where the sandbox is.
    async fn saved_roots(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Removes the root file system, and keeps the workspace.
    async fn discard(&self) -> Result<()>;
    /// Removes all that was made for the sandbox, and nothing else.
    async fn destroy(&self) -> Result<()>;
    /// Removes the networks and volumes of its group, whose members are gone.
    async fn destroy_shared(&self) -> Result<()> {
        Ok(())
    }

    /// All that was made for this state folder where the sandbox is, in an order in which it can be removed.
    async fn resources(&self) -> Result<Vec<Leftover>> {
        Ok(Vec::new())
    }
    async fn remove(&self, _: &Leftover) -> Result<()> {
        Ok(())
    }
}

/// Looks at the backend after `delay`, and from time to time, until it shows the sandbox not running.
pub async fn until_down(backend: Arc<dyn Backend>, delay: Duration) {
    let began = tokio::time::Instant::now();
    tokio::time::sleep(delay).await;
    while matches!(backend.observe().await, Ok(ObservedState::Running) | Err(_)) {
        tokio::time::sleep(began.elapsed().max(Duration::from_millis(500))).await;
    }
}

/// The guest's own capabilities that `--cap-drop` takes from commands, as a bit mask.
fn withheld_capabilities(spec: &Options) -> u64 {
    GUEST_CAPABILITIES.iter().filter(|name| spec.drops(name)).map(|name| capability_bit(name)).sum()
}

/// The capabilities to add and to drop, for a container whose PID 1 is the guest.
fn container_capabilities(spec: &Options) -> (Vec<String>, Vec<String>) {
    let mut added: Vec<String> = GUEST_CAPABILITIES.map(String::from).into();
    // To take capabilities from commands for good, and for sudo's audit record.
    added.extend((withheld_capabilities(spec) != 0).then(|| "SETPCAP".into()));
    added.extend((spec.allow_setuid && !spec.drops("AUDIT_WRITE")).then(|| "AUDIT_WRITE".into()));
    // In a pod a raw socket would pass the fence, and the baseline standard does not admit one.
    let usual = spec.member.iter().flat_map(|member| &member.usual_capabilities);
    added
        .extend(usual.filter(|name| !(spec.drops(name) || (spec.kubernetes && *name == "NET_RAW"))).cloned());
    added.sort();
    added.dedup();
    if spec.cap_add.iter().any(|name| name == "ALL") {
        let dropped = spec.cap_drop.iter().filter(|name| !added.contains(name)).cloned().collect();
        return (vec!["ALL".into()], dropped);
    }
    ([added, spec.cap_add.clone()].concat(), vec!["ALL".into()])
}

/// [`withheld_capabilities`], with the one that a container's guest is given to withhold them.
fn withheld_in_container(spec: &Options) -> u64 {
    match withheld_capabilities(spec) {
        0 => 0,
        withheld => withheld | capability_bit("SETPCAP"),
    }
}

/// The sizes of `/dev/shm` and of a read-only root's `/tmp`. Files in memory count against the limit and outlive
/// their writer, so by default they must never be able to fill it.
fn sizes_in_memory(spec: &Options) -> (u64, u64) {
    let within_memory = |bytes: u64| spec.memory_limit().map_or(bytes, |memory| bytes.min(memory / 4));
    (spec.shm_size.unwrap_or(within_memory(DEFAULT_SHM_SIZE)), within_memory(256 << 20))
}

/// For a tenant who asked for no limit, and would not know what to leave out.
fn cannot_limit_tenant(cause: impl std::fmt::Display) -> Error {
    Error::new(cofferdam_api::Code::Unsupported, "the server cannot limit this sandbox's memory, so it makes none")
        .with_hint("The operator can run it as root or with `loginctl enable-linger`, or put memory = \"none\" under [maximum].")
        .with_cause(cause)
}

fn capability_bit(name: &str) -> u64 {
    CAPABILITIES.iter().position(|known| *known == name).map_or(0, |bit| 1 << bit)
}

/// The caller's ids as `UID:GID`, and a name fit for `/etc/passwd`.
pub fn caller() -> (String, String) {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let name = std::env::var("USER")
        .ok()
        .filter(|name| name != "root" && cofferdam_api::spec::check_name(name).is_ok());
    (format!("{uid}:{gid}"), if uid == 0 { "root".into() } else { name.unwrap_or_else(|| "user".into()) })
}

/// Whom commands run as for the sake of a writable mount: the caller or, for root, the mount's owner.
fn user_for_mounts(spec: &Options, workspace: &str) -> (String, String) {
    let owner =
        (spec.user.is_none() && rustix::process::geteuid().is_root()).then(|| spec.mount_owner(workspace));
    owner.flatten().map_or_else(caller, |(uid, gid)| (format!("{uid}:{gid}"), "user".into()))
}

/// The error and all its causes, also those that an `io::Error` wraps and does not give as its source.
fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |&cause| match cause.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => cause.source(),
    })
}

/// A path to `name` in an open folder that is short enough for a socket, however deep the folder is.
pub fn short_path(folder: &std::fs::File, name: &str) -> String {
    format!("/proc/self/fd/{}/{name}", std::os::fd::AsRawFd::as_raw_fd(folder))
}

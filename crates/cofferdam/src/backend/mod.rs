//! A backend makes, observes, wakes and destroys a place, puts the guest there, and opens a byte stream to it.
//! It knows nothing of commands or files, and decides no repair.

pub mod docker;
mod guest_program;
pub mod local;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::command::{Sink, Source};
use crate::error::Result;
use crate::home::Notifier;
use crate::record::Record;
use crate::spec::{CAPABILITIES, Options};

/// What the guest needs to run commands as other users and to end them.
const GUEST_CAPABILITIES: [&str; 6] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"];

/// The state of a sandbox's place.
#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    Running,
    Paused,
    /// On its way to another state.
    Changing,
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
}

pub struct Stream {
    pub reader: Source<'static>,
    pub writer: Sink<'static>,
    /// Whether the other end is known to be the guest's own socket.
    pub reaches_guest: bool,
}

impl Stream {
    fn direct(socket: tokio::net::UnixStream) -> Self {
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&socket, 1 << 20);
        let (reader, writer) = socket.into_split();
        Self { reader: Box::new(reader), writer: Box::new(writer), reaches_guest: true }
    }
}

/// What a backend works from: the sandbox's record as it stood when the backend was opened.
pub struct Site {
    pub record: Record,
    /// The sandbox's private folder on this machine.
    pub folder: PathBuf,
    /// Marks everything made for this state folder.
    pub home_label: String,
    pub notifier: Notifier,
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
    /// Checks the spec and settles its defaults, pulling the image if need be. Makes nothing.
    async fn plan(&self) -> Result<crate::record::Layout>;
    /// The notes that let a later process find the sandbox.
    fn placement(&self) -> serde_json::Value;
    fn container(&self) -> Option<String>;

    async fn observe(&self) -> Result<Found>;
    /// A dearer look, which also sees a guest that has stopped in a place that runs on.
    async fn observe_guest_too(&self) -> Result<Found> {
        self.observe().await
    }
    /// Opens a stream to the guest.
    async fn dial(&self) -> Result<Stream>;
    /// The last lines that the guest logged.
    async fn last_words(&self) -> String;

    /// Fetches what `create` needs, if that has gone missing.
    async fn fetch(&self) -> Result<()> {
        Ok(())
    }
    /// Makes a fresh root file system, and a workspace too if `new_workspace`. Starts nothing.
    async fn create(&self, new_workspace: bool) -> Result<()>;
    /// Starts the stopped place, with this build's guest.
    async fn start(&self) -> Result<()>;
    async fn unpause(&self) -> Result<()>;
    /// Puts the guest's program back. False if it was not missing.
    async fn reinstall_guest(&self) -> Result<bool>;
    /// Ends the guest and its jobs, and starts another.
    async fn restart_guest(&self) -> Result<()>;
    /// Takes away the network that set-up had. This may restart the guest.
    async fn end_setup_network(&self) -> Result<()>;
    async fn stop(&self) -> Result<()>;
    /// Removes the root file system, and keeps the workspace.
    async fn discard(&self) -> Result<()>;
    /// Removes all that was made for the sandbox, and nothing else.
    async fn destroy(&self) -> Result<()>;
}

pub fn kind(spec: &Options) -> &'static str {
    if spec.image.is_some() || spec.container.is_some() { "docker" } else { "local" }
}

/// Does no I/O beyond reading the user's settings.
pub fn open(site: Site) -> Result<Arc<dyn Backend>> {
    match (&site.record.spec.image, &site.record.spec.container) {
        (Some(_), _) => Ok(Arc::new(docker::Owned::open(site)?)),
        (_, Some(_)) => Ok(Arc::new(docker::Adopted::open(site)?)),
        (None, None) => local::open(site),
    }
}

/// Looks at the backend after `delay`, and from time to time, until it shows the sandbox not running.
pub async fn until_down(backend: &dyn Backend, delay: Duration) {
    let began = tokio::time::Instant::now();
    tokio::time::sleep(delay).await;
    while matches!(backend.observe().await, Ok(Found::Running) | Err(_)) {
        tokio::time::sleep(began.elapsed().max(Duration::from_millis(500))).await;
    }
}

/// The guest's own capabilities that `--cap-drop` takes from commands, as a bit mask.
fn withheld_capabilities(spec: &Options) -> u64 {
    GUEST_CAPABILITIES.iter().filter(|name| spec.drops(name)).map(|name| capability_bit(name)).sum()
}

fn capability_bit(name: &str) -> u64 {
    CAPABILITIES.iter().position(|known| *known == name).map_or(0, |bit| 1 << bit)
}

/// The caller's ids as `UID:GID`, and a name fit for `/etc/passwd`.
pub fn caller() -> (String, String) {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let name =
        std::env::var("USER").ok().filter(|name| name != "root" && crate::spec::check_name(name).is_ok());
    (format!("{uid}:{gid}"), if uid == 0 { "root".into() } else { name.unwrap_or_else(|| "user".into()) })
}

/// A path to `name` in an open folder that is short enough for a socket, however deep the folder is.
fn short_path(folder: &std::fs::File, name: &str) -> String {
    format!("/proc/self/fd/{}/{name}", std::os::fd::AsRawFd::as_raw_fd(folder))
}

//! What a backend tells the guest as it starts it.

use minicbor::{Decode, Encode};

/// The guest's folder in a place that Cofferdam made.
pub const FOLDER: &str = "/.cofferdam";

/// The id of the job that runs an image's or a Compose service's own command.
pub const ENTRYPOINT: &str = "@entrypoint";

/// Names in the guest's folder.
pub mod names {
    pub const PROGRAM: &str = "cofferdam-guest";
    /// Only the guest's own user can enter it.
    pub const PRIVATE: &str = "private";
    pub const SETTINGS: &str = "private/settings";
    /// Where the host's link folder is mounted, read-only.
    pub const LINK: &str = "private/link";
    /// In the link folder: the FIFO on which the host names a socket for the guest to dial.
    pub const DOORBELL: &str = "doorbell";
}

/// Exit codes by which a sandbox says that it stopped itself.
pub mod exit {
    pub const IDLE: i32 = 80;
    pub const EXPIRED: i32 = 81;
    pub const ABANDONED: i32 = 82;
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Settings {
    #[n(0)]
    pub workspace: String,
    /// Whether the workspace is ours to give to the user, and not the user's own mount.
    #[n(1)]
    pub owns_workspace: bool,
    /// Who commands run as, by default: `USER[:GROUP]`. Empty means the guest's own user.
    #[n(2)]
    pub user: String,
    /// A name to give that user, if the image has none for it.
    #[n(3)]
    pub user_name: Option<String>,
    #[n(4)]
    pub env: Vec<(String, String)>,
    /// Capabilities that the guest has and commands must not have, as a bit mask.
    #[n(5)]
    pub withheld_capabilities: u64,
    /// Stop after this long with no call and no living job.
    #[n(6)]
    pub idle_ms: Option<u64>,
    /// Stop after this long, whatever runs.
    #[n(7)]
    pub ttl_ms: Option<u64>,
    /// The sandbox belongs to one process. Stop when that has had no link for this long.
    #[n(8)]
    pub abandoned_ms: Option<u64>,
    /// Where results wait through a stop, if the guest's own folder does not outlive one.
    #[n(9)]
    pub results_folder: Option<String>,
    /// The signal that [`ENTRYPOINT`] gets at a stop, and the milliseconds that it then has.
    #[n(10)]
    pub stop: Option<(u8, u64)>,
}

/// A local sandbox, for the guest to build out of namespaces.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct LocalPlan {
    #[n(0)]
    pub settings: Settings,
    /// The sandbox's private folder on the host.
    #[n(1)]
    pub folder: String,
    #[n(2)]
    pub hostname: String,
    #[n(3)]
    pub binds: Vec<Bind>,
    /// Symbolic links, as path and target.
    #[n(4)]
    pub links: Vec<(String, String)>,
    /// Small files, as path and content.
    #[n(5)]
    pub files: Vec<(String, String)>,
    #[n(6)]
    pub share_network: bool,
    #[n(7)]
    pub process_limit: u64,
    #[n(8)]
    pub shm_bytes: u64,
}

/// Names in a local sandbox's folder on the host.
pub mod local_names {
    pub const SOCKET: &str = "guest.sock";
    /// Locked for as long as the sandbox runs; afterwards it holds the exit code.
    pub const STATUS: &str = "status";
    pub const LOG: &str = "log";
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Bind {
    /// Empty for a cover: an empty folder that hides a part of another mount.
    #[n(0)]
    pub source: String,
    #[n(1)]
    pub target: String,
    #[n(2)]
    pub writable: bool,
    #[n(3)]
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(index_only)]
pub enum Origin {
    /// The host's programs and their settings.
    #[n(0)]
    System,
    /// A folder that Cofferdam made for this sandbox.
    #[n(1)]
    Own,
    /// A path that the user named.
    #[n(2)]
    User,
}

/// Where a cluster has its pods, its nodes and its metadata service. A pod of a group reaches only its peers there.
pub const PRIVATE_RANGES: [([u8; 4], u8); 7] = [
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([240, 0, 0, 0], 4),
];

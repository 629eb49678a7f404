//! Snapshots, as both ends see them: a tree of objects that are named by their hashes, and the job that moves them.
//!
//! The encoding of objects is also the format of the host's store, so it never changes.

mod index;
mod object;
mod open;
mod scan;
mod supply;

use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};

pub use self::index::Index;
pub use self::object::{Body, CHUNK, Hash, MAX_OBJECT, Node, ObjectKind, extents, nodes};
pub use self::open::{FOLDER, open_below};
pub use self::scan::{Owners, Source, Tree, hash_file, scan};
pub use self::supply::Supply;
use crate::Failure;

/// The name of the workspace in a snapshot's top folder.
pub const WORKSPACE: &str = "workspace";
/// How many paths a snapshot holds at most.
pub const MAX_PATHS: u64 = 2_000_000;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct SnapshotCall {
    /// In the order of their names.
    #[n(0)]
    pub places: Vec<Place>,
    #[n(1)]
    pub task: Task,
}

/// A folder that a snapshot covers.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Place {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum Task {
    /// Offers trees until one has stood still, and says `Done`.
    #[n(0)]
    Capture {
        /// The other jobs then stay frozen until the host says `End`.
        #[n(0)]
        holds: bool,
        /// Whether others than the sandbox's jobs may write the files.
        #[n(1)]
        is_shared: bool,
    },
    /// Takes a `Begin` for each place that differs and an `End`, and says `Done`.
    #[n(1)]
    Restore {
        /// All goes to the sandbox's user, with no set-id bits.
        #[n(0)]
        adopts: bool,
        #[n(1)]
        syncs: bool,
    },
}

/// What the job's stdin and stdout carry.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Message {
    /// A sign of life, from either side.
    #[n(0)]
    Working,
    /// The guest has found this top folder.
    #[n(1)]
    Offer(#[n(0)] Hash),
    /// The payload is hashes: of the offer, or of what the objects sent so far refer to.
    #[n(2)]
    Want,
    /// The payload is a part of the next object that was wanted.
    #[n(3)]
    Part {
        #[n(0)]
        is_last: bool,
    },
    /// In place of an object: its file has changed.
    #[n(4)]
    Stale,
    /// The host wants no more of this offer.
    #[n(5)]
    Had {
        #[n(0)]
        is_whole: bool,
    },
    /// The node is to be made. Its `Data`, or the changes in it if it is a folder, follow until `End`.
    #[n(6)]
    Begin(#[n(0)] Node),
    #[n(7)]
    Data {
        #[n(0)]
        offset: u64,
    },
    #[n(8)]
    End,
    #[n(9)]
    Remove(#[n(0)] ByteVec),
    #[n(10)]
    Done {
        /// No other job had a process.
        #[n(0)]
        was_alone: bool,
    },
    #[n(11)]
    Failed(#[n(0)] Failure),
}

impl Message {
    /// The other side's failure, or else it has spoken out of turn.
    pub fn unexpected(self) -> Failure {
        match self {
            Self::Failed(failure) => failure,
            _ => object::corrupt("a message came out of turn"),
        }
    }
}

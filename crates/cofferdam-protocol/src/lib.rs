//! What host and guest say to each other. The messages and frames do no I/O and read no clock; [`wire`] and
//! [`transfer`] carry them. This crate is a part of `cofferdam`, and its items are not a stable interface.
//!
//! Messages are CBOR with numbered fields. A later release may add optional fields and variants, and must
//! never renumber or reuse one: a newer host will meet a guest that an older one started.

#[cfg(feature = "host")]
pub mod descriptors;
mod desktop;
mod failure;
mod files;
mod frame;
pub mod hints;
mod items;
pub mod memory;
mod messages;
pub mod removal;
mod settings;
pub mod snapshot;
pub mod transfer;
pub mod tunnel;
pub mod wire;

pub use desktop::*;
pub use failure::{Failure, Reason};
pub use files::*;
pub use frame::{Decoder, MAGIC, MAX_HEADER, MAX_PAYLOAD, encode, encode_head};
pub use items::Violation;
pub use messages::*;
pub use minicbor::bytes::ByteVec;
pub use settings::*;

/// Rises only with a change that the other side could not ignore.
pub const VERSION: u32 = 1;
/// Rises with each release that adds to requests. A guest passes over the fields that it does not know, so the host
/// checks this before it sends a call that would go wrong without them.
pub const EDITION: u32 = 2;
/// The first that has a [`tunnel`].
pub const EDITION_WITH_TUNNEL: u32 = 2;
/// The most changes of stream that an ending tells of: the first half and the last.
pub const MAX_ORDER: usize = 256;

/// Bytes that may be under way on one channel in one direction.
pub const WINDOW_BYTES: u64 = 1 << 20;

/// Frames that may be under way on one channel in one direction.
pub const WINDOW_FRAMES: usize = 64;

/// The largest diff, or old or new text, of an edit.
pub const MAX_EDIT: usize = 8 << 20;

/// Time between TERM and KILL when a process tree is ended.
pub const GRACE_MS: u64 = 2_000;

pub fn to_bytes<T: minicbor::Encode<()>>(value: &T) -> Vec<u8> {
    minicbor::to_vec(value).expect("writing to a Vec cannot fail")
}

pub fn from_bytes<T: for<'b> minicbor::Decode<'b, ()>>(bytes: &[u8]) -> Result<T, Violation> {
    items::check_count(bytes)?;
    minicbor::decode(bytes).map_err(|error| Violation(error.to_string()))
}

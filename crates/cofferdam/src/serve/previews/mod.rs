//! Previews: URLs that lead to one port of one sandbox, on an origin other than the console's.
//!
//! A URL holds a random key. With a wildcard name it is the host's first label, and each preview is an origin of its own.
//! Without one it is the path's first segment, on a second port.

mod doors;
mod proxy;

pub use self::doors::{divert, issue, reopen};

//! The host's end of a sandbox's tunnel. This crate is a part of `cofferdam`, and no stable interface.
//!
//! All that arrives here may be hostile. Each module uses only those before it:
//!
//! 1. `addresses` and `access`: what a sandbox may reach, with no I/O beyond asking the kernel for its own addresses.
//! 2. `client`, `hello` and `opening`: the sandbox's side of a connection, and what its first bytes say.
//! 3. `scrub`, `websocket`, `secrets` and `body`: putting secrets into requests, and taking them out of responses.
//! 4. `authority`: certificates.
//! 5. `upstream`: lookups and dialling, as the host does them.
//! 6. `downloads` and `http`: pass requests on.
//! 7. `gateway`, `route` and `connection`: the rules, the verdict on one connection, and what follows from it.
//! 8. `session`: one tunnel.
//!
//! It runs on one thread, in a `LocalSet`.

mod access;
mod addresses;
mod authority;
mod body;
mod client;
mod connection;
mod downloads;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod gateway;
mod hello;
mod http;
mod opening;
mod route;
mod scrub;
mod secrets;
mod session;
mod upstream;
mod websocket;

pub use self::access::{Access, Reach};
pub use self::addresses::Kind as AddressKind;
pub use self::authority::new_key;
pub use self::gateway::{Gateway, Rules};
pub use self::secrets::Secret;
pub use self::session::Session;

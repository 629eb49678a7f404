//! The shared service: an HTTP API, MCP and a console over one state folder, for several tenants.

mod admission;
mod api;
mod assets;
mod controls;
mod disks;
mod fleet;
mod gate;
mod housekeeping;
mod linger;
mod listener;
mod log;
mod metrics;
mod network;
mod openapi;
mod policy;
mod pool;
mod preview_hosts;
mod previews;
mod query;
mod reply;
mod route;
mod routes;
mod run;
mod service;
mod store;
mod tenants;

pub use self::listener::Listener;
pub use self::policy::{DEFAULT_TENANT, Policy};
pub use self::preview_hosts::PreviewHosts;
pub use self::previews::reopen as reopen_previews;
pub use self::routes::description;
pub use self::run::run;
pub use self::service::Service;
pub use self::store::{Store, Token};
pub use self::tenants::issue_token;

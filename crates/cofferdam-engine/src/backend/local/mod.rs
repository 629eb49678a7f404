//! The local backend: Linux namespaces, built by a detached copy of the guest.

#[cfg(target_os = "linux")]
pub mod apparmor;
#[cfg(target_os = "linux")]
mod cgroup;
#[cfg(target_os = "linux")]
mod plan;
#[cfg(target_os = "linux")]
mod process;
mod program;
#[cfg(target_os = "linux")]
mod project;
#[cfg(target_os = "linux")]
mod sandbox;
#[cfg(target_os = "linux")]
mod toolchains;

use std::sync::Arc;

use cofferdam_api::Result;

use super::{Backend, BackendContext};

#[cfg(target_os = "linux")]
pub fn open(context: BackendContext) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(sandbox::Local(context)))
}

#[cfg(not(target_os = "linux"))]
pub fn open(_: BackendContext) -> Result<Arc<dyn Backend>> {
    let message = format!("a local sandbox needs Linux, and this is {}", std::env::consts::OS);
    Err(cofferdam_api::Error::new(cofferdam_api::Code::Unsupported, message)
        .with_hint("Start Docker Desktop, Colima or OrbStack, and pass --image debian:bookworm."))
}

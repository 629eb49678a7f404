//! Private servers and fault injection for Cofferdam's tests.
//!
//! Everything here blocks, and panics with the cause when something unexpected fails.

mod cache;
mod cgroups;
mod desktop;
mod docker;
mod engine;
mod images;
pub mod internet;
mod kubernetes;
mod machine;
mod namespaces;
mod pinned;
mod processes;
mod programs;
mod proxy;
mod registry;
mod requirements;
mod ssh;
mod state_folder;
mod usage;
mod wait;

pub use desktop::missing_for_desktop;
pub use docker::{Docker, DockerOptions};
pub use engine::Engine;
pub use images::Image;
pub use internet::Internet;
pub use kubernetes::{Kubernetes, Tenant};
pub use machine::{ORDINARY_UID, Setting, Skipped, skip};
pub use pinned::{Pinned, SandboxProcesses};
pub use processes::{children_of, memory_kib, processes_given, processes_logging_below, processes_with};
pub use proxy::{Direction, Proxy};
pub use registry::{Registry, RegistryServer};
pub use requirements::{
    compose_folder, missing_for_compose, missing_for_docker, missing_for_engine, missing_for_gvisor,
    missing_for_kubernetes, missing_for_ssh,
};
pub use ssh::SshHost;
pub use usage::Usage;
pub use wait::{holds_within, wait_until};

/// Ignores poisoning, so that one failed test does not fail the others that share a server.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

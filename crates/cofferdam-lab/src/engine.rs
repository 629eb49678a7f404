//! The kinds of container engine.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    /// The one that is installed: 20.10 on Debian 12.
    Docker,
    /// Debian 13's.
    Docker26,
    /// Its Docker-compatible service. Its containers always outlive it, and it has no TLS.
    Podman,
}

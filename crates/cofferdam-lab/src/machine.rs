//! The machine that `scripts/machine` makes, as the tests that run there see it.

use std::path::PathBuf;

/// What the suite is to try there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Local,
    /// The system's, with the containerd image store.
    Docker,
    RootlessDocker,
    RootlessPodman,
    /// As anywhere else, with private daemons. Theirs is the containerd image store too.
    Root,
}

/// Its ordinary user.
pub const ORDINARY_UID: u32 = 61_234;

impl Setting {
    /// `None` on any other machine.
    pub fn current() -> Option<Self> {
        Some(match &*std::env::var("COFFERDAM_TEST_SETTING").ok()? {
            "local" => Self::Local,
            "docker" => Self::Docker,
            "rootless-docker" => Self::RootlessDocker,
            "rootless-podman" => Self::RootlessPodman,
            "root" => Self::Root,
            other => panic!("there is no setting {other}"),
        })
    }

    /// That of the machine's own engine.
    pub fn socket(self) -> Option<PathBuf> {
        Some(match self {
            Self::Docker => "/run/docker.sock".into(),
            Self::RootlessDocker => format!("/run/user/{ORDINARY_UID}/docker.sock").into(),
            Self::RootlessPodman => format!("/run/user/{ORDINARY_UID}/podman/podman.sock").into(),
            Self::Local | Self::Root => return None,
        })
    }
}

/// Why a test cannot go on here.
pub struct Skipped(pub &'static str);

/// Ends the test, which the behaviour suite then counts as ignored.
pub fn skip(reason: &'static str) -> ! {
    std::panic::resume_unwind(Box::new(Skipped(reason)))
}

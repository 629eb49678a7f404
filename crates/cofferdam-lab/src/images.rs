//! Images made from the host's own packages, so that tests need no public registry.

use std::path::PathBuf;

use crate::{Docker, debian_cache, programs};

/// All but `NoShell` have the user `agent` (1000:1000, home `/home/agent`, also in group `extra`, 2000).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Image {
    /// Every BusyBox applet in `/bin`. Runs as root.
    BusyBox,
    /// BusyBox that runs as `agent` in `/app`, which holds `seed.txt`. It has `FROM_IMAGE=yes`, the volume
    /// `/data`, and an entrypoint that writes `/tmp/entrypoint-ran` and sleeps.
    NonRoot,
    /// Nothing but a static `/echo`.
    NoShell,
    /// The host's release with bash, Python, less, vim-tiny, procps and passwordless sudo. Runs as root.
    /// The first use downloads it from the host's apt mirror and caches it in `target/lab`.
    Debian,
}

impl Image {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::BusyBox => "localhost/busybox",
            Self::NonRoot => "localhost/non-root",
            Self::NoShell => "localhost/no-shell",
            Self::Debian => "localhost/debian",
        }
    }

    pub(crate) fn import(self, docker: &Docker) {
        let tar = match self {
            Self::BusyBox => busybox_tar(docker, "busybox"),
            Self::NonRoot => busybox_tar(docker, "non-root"),
            Self::NoShell => busybox_tar(docker, "no-shell"),
            Self::Debian => debian_cache::root_tar(),
        };
        let changes = self.instructions().iter().flat_map(|instruction| ["--change", instruction]);
        programs::run(docker.command().arg("import").args(changes).arg(tar).arg(self.name()));
    }

    fn instructions(self) -> &'static [&'static str] {
        match self {
            Self::BusyBox => &["ENV PATH=/bin", r#"CMD ["/bin/sh"]"#],
            Self::NonRoot => &[
                "ENV PATH=/bin",
                "ENV FROM_IMAGE=yes",
                "USER agent",
                "WORKDIR /app",
                "VOLUME /data",
                r#"ENTRYPOINT ["/bin/sh","-c","echo started > /tmp/entrypoint-ran; exec sleep 100000"]"#,
            ],
            Self::NoShell => &[],
            Self::Debian => &[
                "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
                r#"CMD ["/bin/bash"]"#,
            ],
        }
    }
}

fn busybox_tar(docker: &Docker, kind: &str) -> PathBuf {
    let root = docker.folder.join(format!("{kind}-root"));
    let tar = root.with_extension("tar");
    // An import that failed while the daemon was down may be tried again.
    if !tar.exists() {
        let mut build = programs::shell(include_str!("shell/busybox-root.sh"));
        programs::run(build.arg(kind).args([&programs::locate("busybox"), &root, &tar]));
    }
    tar
}

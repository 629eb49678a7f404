//! Images made from the host's own packages, so that tests need no public registry.

use std::path::PathBuf;

use crate::{cache, desktop, programs};

const BUSYBOX_ROOT: &str = include_str!("shell/busybox-root.sh");
const PACK: &str = include_str!("shell/pack-image.sh");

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
    /// The first use downloads it from the host's apt mirror.
    Debian,
    /// BusyBox with the host's Xvfb, xterm and a few other X programs. Runs as root. Its entrypoint starts a white
    /// 333x200 screen of depth 16, which demands the cookie in `/root/cookie` and writes its number to `/tmp/number`.
    Desktop,
    /// BusyBox that only sleeps, to hold a pod's namespaces.
    Pause,
    /// BusyBox, for this machine's platform and, so it claims, for s390x.
    Platforms,
}

impl Image {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::BusyBox => "localhost/busybox",
            Self::NonRoot => "localhost/non-root",
            Self::NoShell => "localhost/no-shell",
            Self::Debian => "localhost/debian",
            Self::Desktop => "localhost/desktop",
            Self::Pause => "localhost/pause",
            Self::Platforms => "localhost/platforms",
        }
    }

    /// As `docker save` would give it. It is built once, and kept in `target/lab`.
    pub fn archive(self) -> PathBuf {
        // Making them takes root and a network, so the lab's machine is given its host's.
        if let Ok(given) = std::env::var("COFFERDAM_TEST_IMAGES") {
            let own = given.lines().find(|path| path.contains(&format!("/{self:?}-")));
            return own.unwrap_or_else(|| crate::skip("this machine lacks its image")).into();
        }
        let root = match self {
            Self::BusyBox | Self::Pause => busybox_root("busybox"),
            Self::NonRoot => busybox_root("non-root"),
            Self::NoShell => busybox_root("no-shell"),
            Self::Desktop => desktop::root(&busybox_root("busybox")),
            Self::Debian => cache::debian_root(),
            Self::Platforms => {
                let (root, pack) = (busybox_root("busybox"), include_str!("shell/pack-platforms.sh"));
                return cache::tar("Platforms", (pack, &root), |archive, _| {
                    drop(programs::run(programs::shell(pack).arg(&root).arg(archive)))
                });
            }
        };
        cache::tar(&format!("{self:?}"), (PACK, &root, self.settings()), |archive, _| {
            programs::run(programs::shell(PACK).arg(&root).args([self.name(), self.settings()]).arg(archive));
        })
    }

    fn settings(self) -> &'static str {
        match self {
            Self::BusyBox => r#""Env": ["PATH=/bin"], "Cmd": ["/bin/sh"]"#,
            Self::NonRoot => {
                r#""Env": ["PATH=/bin", "FROM_IMAGE=yes"], "User": "agent", "WorkingDir": "/app", "Volumes": {"/data": {}},
                   "Entrypoint": ["/bin/sh", "-c", "echo started > /tmp/entrypoint-ran; exec sleep 100000"]"#
            }
            Self::NoShell | Self::Platforms => "",
            Self::Desktop => r#""Env": ["PATH=/usr/bin:/bin"], "Entrypoint": ["/entrypoint"]"#,
            Self::Debian => {
                r#""Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"], "Cmd": ["/bin/bash"]"#
            }
            Self::Pause => r#""Entrypoint": ["/bin/sleep", "1000d"]"#,
        }
    }
}

fn busybox_root(kind: &str) -> PathBuf {
    let busybox = programs::locate("busybox");
    let installed = busybox.metadata().and_then(|found| found.modified()).ok();
    cache::tar(&format!("{kind}-root"), (BUSYBOX_ROOT, installed), |tar, root| {
        programs::run(programs::shell(BUSYBOX_ROOT).arg(kind).args([&busybox, root, tar]));
    })
}

//! A desktop's root file system, put together from the host's own X programs.

use std::path::{Path, PathBuf};

use crate::{cache, programs};

const RECIPE: &str = include_str!("shell/desktop-root.sh");
const PROGRAMS: &[&str] =
    &["Xvfb", "jwm", "setxkbmap", "xclip", "xev", "xkbcomp", "xprop", "xterm", "xwininfo"];
/// What the benchmark compares against.
const PEERS: &[&str] = &["import", "xdotool"];

/// `None` if a desktop can be run here; otherwise the cause and the remedy.
pub fn missing_for_desktop() -> Option<String> {
    let absent: Vec<_> = PROGRAMS.iter().copied().filter(|name| programs::find(name).is_none()).collect();
    (!absent.is_empty())
        .then(|| format!("not installed: {}; run scripts/install-test-tools", absent.join(", ")))
}

/// It has the peers if the host has them.
pub(crate) fn root(busybox: &Path) -> PathBuf {
    let needed = PROGRAMS.iter().copied().map(programs::locate);
    let all: Vec<_> = needed.chain(PEERS.iter().copied().filter_map(programs::find)).collect();
    cache::tar("desktop-root", (RECIPE, busybox, &all), |tar, root| {
        programs::run(programs::shell(RECIPE).args([busybox, root, tar]).args(&all));
    })
}

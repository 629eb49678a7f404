//! Finding and running the host's programs.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Packaged programs come first, so that the Docker client is the one that came with the daemon.
pub(crate) const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin:/usr/local/bin";

pub(crate) fn find(name: &str) -> Option<PathBuf> {
    SYSTEM_PATH.split(':').map(|folder| Path::new(folder).join(name)).find(|path| path.is_file())
}

pub(crate) fn locate(name: &str) -> PathBuf {
    find(name).unwrap_or_else(|| panic!("{name} is not installed: run scripts/install-test-tools"))
}

/// A command that a developer's `DOCKER_*` and proxy variables cannot redirect.
pub(crate) fn isolated(name: &str) -> Command {
    let mut command = Command::new(locate(name));
    command.env_clear().env("PATH", SYSTEM_PATH);
    command
}

/// A shell that runs `script` with the arguments added to the command, and stops at the first error.
pub(crate) fn shell(script: &str) -> Command {
    let mut command = isolated("sh");
    command.args(["-euc", script, "sh"]);
    command
}

/// Returns the trimmed stdout of a command that must succeed.
#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot start {command:?}: {error}"),
    };
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed ({}):\n{stdout}\n{stderr}", output.status);
    stdout.trim().to_owned()
}

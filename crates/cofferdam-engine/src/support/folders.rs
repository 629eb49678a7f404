//! Folders that only their owner can enter, and their removal.

use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cofferdam_api::{Error, Result};
use cofferdam_protocol::removal::remove_folder;

pub fn make_private(folder: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Deletes a tree that a sandbox wrote, where folders may have been made unwritable. It follows no link.
pub async fn remove_tree(path: PathBuf) -> Result<()> {
    if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(());
    }
    let remove = move || {
        let mut attempts = 0;
        loop {
            let Err(stopped) = remove_folder(&path, true) else { return Ok(()) };
            attempts += 1;
            match stopped.error.kind() {
                _ if !path.exists() => return Ok(()),
                // Other callers delete it too, or come for its lock.
                ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty if attempts < 1_000 => {}
                _ => {
                    return Err(Error::state(
                        format_args!("delete {}", stopped.path.display()),
                        stopped.error,
                    ));
                }
            }
        }
    };
    tokio::task::spawn_blocking(remove).await.map_err(|error| Error::state("delete a folder", error))?
}

/// Where the user's own daemons listen. Some MCP clients keep the variable from the servers that they start.
pub fn runtime_folder() -> std::path::PathBuf {
    let named = std::env::var_os("XDG_RUNTIME_DIR").filter(|folder| !folder.is_empty());
    named.unwrap_or_else(|| format!("/run/user/{}", rustix::process::geteuid().as_raw()).into()).into()
}

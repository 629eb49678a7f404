//! The calls that change names and no content.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD};

use super::call::count;
use super::folders::{NewFolders, sync_names, unsynced};
use cofferdam_protocol::Failure;
use cofferdam_protocol::removal::{Stopped, remove_folder};

pub fn make_folder(path: &Path) -> Result<(), Failure> {
    let made = NewFolders::make(path).map_err(|error| Failure::file("make", path, error))?;
    sync_names(made.keep()).map_err(|error| unsynced(path, error))
}

pub fn rename(from: &Path, to: &Path) -> Result<(), Failure> {
    let (from, _) = own_name("rename", from)?;
    let failed = |error| Failure::file("rename to", to, error);
    let made = NewFolders::above(to).map_err(failed)?;
    fs::rename(&from, to).map_err(|error| match error.raw_os_error() {
        Some(libc::EINVAL) => failed(error).hint("A folder cannot be moved into itself."),
        _ => failed(error),
    })?;
    sync_names(made.keep().into_iter().chain([from, to.into()])).map_err(|error| unsynced(to, error))
}

pub fn remove(path: &Path, recursive: bool) -> Result<(), Failure> {
    let failed = |error| Failure::file("remove", path, error);
    let (name, is_folder) = own_name("remove", path)?;
    match is_folder {
        true if recursive => {
            // Or it would be emptied, and then stay.
            rustix::fs::accessat(CWD, name.parent().unwrap_or(&name), Access::WRITE_OK, AtFlags::EACCESS)
                .map_err(|error| failed(error.into()))?;
            remove_folder(&name, false).map_err(in_part)?;
        }
        true => fs::remove_dir(&name).map_err(|error| match error.kind() {
            std::io::ErrorKind::DirectoryNotEmpty => failed(error)
                .hint("It is a folder that is not empty. A recursive removal takes all that it holds."),
            _ => failed(error),
        })?,
        false => fs::remove_file(&name).map_err(failed)?,
    }
    sync_names([name]).map_err(|error| unsynced(path, error))
}

/// The path as a name in its parent, and whether that is a folder. Any other spelling would have the kernel follow it.
fn own_name(action: &str, path: &Path) -> Result<(PathBuf, bool), Failure> {
    let name: PathBuf = path.components().collect();
    let found = fs::symlink_metadata(&name).map_err(|error| Failure::file(action, path, error))?;
    let refusal = |why, hint: String| {
        let message = format!("could not {action} {}: {why}", path.display());
        Err(Failure::invalid(message).hint(hint))
    };
    let Some((parent, last)) = name.parent().zip(name.file_name()) else {
        return refusal("it is no folder's own name", "Name the folder without `..`.".into());
    };
    if !found.is_dir() && path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        let why = if found.is_symlink() { "it is a link, not a folder" } else { "it is not a folder" };
        return refusal(why, format!("Leave out the last slash to {action} {} itself.", name.display()));
    }
    // The way to it may lead through what is about to go.
    let parent = parent.canonicalize().map_err(|error| Failure::file(action, path, error))?;
    Ok((parent.join(last), found.is_dir()))
}

fn in_part(Stopped { path, error, deleted, names }: Stopped) -> Failure {
    let failure = Failure::file("remove what is in", &path, error);
    if deleted == 0 {
        return failure;
    }
    let more = if deleted > names.len() as u64 { ", and more" } else { "" };
    let names: Vec<_> = names.iter().map(|name| name.to_string_lossy()).collect();
    failure.after(format_args!("removing {}: {}{more}", count(deleted, "path"), names.join(", ")))
}

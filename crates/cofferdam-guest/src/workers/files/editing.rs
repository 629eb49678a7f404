//! An edit reads, changes and writes a file under the lock.

use std::path::Path;

use super::call::{Input, WriteLock};
use super::patching::{self, refused};
use super::reading::load;
use super::writing::Staged;
use crate::edit::{self, Edited, Patch};
use cofferdam_protocol::{Failure, MAX_EDIT, Reason, Summary};

pub fn patch(path: &Path, workspace: &Path, lock: &WriteLock, input: &mut Input) -> Result<Summary, Failure> {
    let mut text = receive(input)?;
    let patch = Patch::parse(&mut text);
    lock.hold(|| {
        let is_for_another = patch.enveloped_name().map(patching::as_path).is_some_and(|name| {
            let other = workspace.join(name).canonicalize().ok();
            !path.ends_with(name) && other.is_some() && other != path.canonicalize().ok()
        });
        if path.is_dir() || is_for_another || patch.names_its_files() {
            return patching::apply(path, workspace, patch);
        }
        let content = match load(path) {
            Err(failure) if failure.reason == Some(Reason::NotFound) && patch.creates_file => None,
            loaded => Some(loaded?),
        };
        let edited = patch.apply(content.as_deref());
        store(path, &content.unwrap_or_default(), edited)
    })
}

pub fn replace(path: &Path, all: bool, lock: &WriteLock, input: &mut Input) -> Result<Summary, Failure> {
    let (old, new) = (receive(input)?, receive(input)?);
    let (old, new) = (String::from_utf8_lossy(&old), String::from_utf8_lossy(&new));
    lock.hold(|| {
        let content = load(path)?;
        store(path, &content, edit::replace(&content, &old, &new, all))
    })
}

fn receive(input: &mut Input) -> Result<Vec<u8>, Failure> {
    let mut text = Vec::new();
    input.receive_content(|data| {
        text.extend_from_slice(data);
        if text.len() > MAX_EDIT { Err(Failure::edit_too_large()) } else { Ok(()) }
    })?;
    Ok(text)
}

fn store(path: &Path, before: &[u8], edited: Result<Edited, edit::Error>) -> Result<Summary, Failure> {
    let Edited { content, hunks } =
        edit::in_one_encoding(before, edited).map_err(|refusal| refused(path, refusal))?;
    let mut staged = Staged::begin(path)?;
    staged.write(&content)?;
    Ok(Summary { hunks, line: Some(edit::first_changed_line(before, &content)), ..staged.commit(None)? })
}

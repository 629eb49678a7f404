//! An edit reads, changes and writes a file within one turn.

use std::path::Path;

use super::call::{Input, Turn};
use super::patching::{self, refused};
use super::reading::load;
use super::writing::Staged;
use crate::edit::{self, Edited, Refusal};
use cofferdam_protocol::{Failure, MAX_EDIT, Reason, Summary};

pub fn patch(path: &Path, workspace: &Path, turn: &Turn, input: &mut Input) -> Result<Summary, Failure> {
    let diff = receive(input)?;
    turn.take(|| {
        let named = edit::enveloped_name(&diff).map(|name| patching::as_path(&name).to_owned());
        let is_for_another = named.is_some_and(|name| {
            let other = workspace.join(&name).canonicalize().ok();
            !path.ends_with(name) && other.is_some() && other != path.canonicalize().ok()
        });
        if path.is_dir() || is_for_another || edit::names_its_files(&diff) {
            return patching::apply(path, workspace, &diff);
        }
        let content = match load(path) {
            Err(failure) if failure.reason == Some(Reason::NotFound) && edit::creates_file(&diff) => None,
            loaded => Some(loaded?),
        };
        let edited = edit::patch(content.as_deref(), &diff);
        store(path, &content.unwrap_or_default(), edited)
    })
}

pub fn replace(path: &Path, all: bool, turn: &Turn, input: &mut Input) -> Result<Summary, Failure> {
    let (old, new) = (receive(input)?, receive(input)?);
    let (old, new) = (String::from_utf8_lossy(&old), String::from_utf8_lossy(&new));
    turn.take(|| {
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

fn store(path: &Path, before: &[u8], edited: Result<Edited, Refusal>) -> Result<Summary, Failure> {
    let Edited { content, hunks } =
        edit::in_one_encoding(before, edited).map_err(|refusal| refused(path, refusal))?;
    let mut staged = Staged::begin(path)?;
    staged.write(&content)?;
    Ok(Summary { hunks, line: Some(edit::first_changed_line(before, &content)), ..staged.commit(None)? })
}

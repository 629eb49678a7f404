//! An edit reads, changes and writes a file within one turn.

use std::io::Read;
use std::path::Path;

use super::reading::open_regular;
use super::writing::Staged;
use super::{Input, Turn};
use crate::edit::{self, Edited, Refusal};
use crate::protocol::{Failure, MAX_EDIT, Reason, Summary};

const MAX_FILE: u64 = 64 << 20;

pub fn patch(path: &Path, turn: &Turn, input: &mut Input) -> Result<Summary, Failure> {
    let diff = receive(input)?;
    turn.take(|| {
        let content = match load(path) {
            Err(failure) if failure.reason == Some(Reason::NotFound) && edit::creates_file(&diff) => None,
            loaded => Some(loaded?),
        };
        store(path, edit::patch(content.as_deref(), &diff, &path.to_string_lossy()))
    })
}

pub fn replace(path: &Path, all: bool, turn: &Turn, input: &mut Input) -> Result<Summary, Failure> {
    let (old, new) = (receive(input)?, receive(input)?);
    let (old, new) = (String::from_utf8_lossy(&old), String::from_utf8_lossy(&new));
    turn.take(|| {
        let named = |refusal: Refusal| Refusal {
            message: format!("{}: {}", path.display(), refusal.message),
            ..refusal
        };
        store(path, edit::replace(&load(path)?, &old, &new, all).map_err(named))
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

fn load(path: &Path) -> Result<Vec<u8>, Failure> {
    let (file, size) = open_regular(path)?;
    let mut content = Vec::new();
    if size <= MAX_FILE {
        content.reserve_exact(size as usize + 1);
        file.take(MAX_FILE + 1)
            .read_to_end(&mut content)
            .map_err(|error| Failure::file("read", path, error))?;
    }
    if size.max(content.len() as u64) > MAX_FILE {
        let message = format!("{} is larger than the 64 MiB that an edit takes", path.display());
        return Err(
            Failure::new(Reason::LimitExceeded, message).hint("Change it with a command such as sed.")
        );
    }
    Ok(content)
}

fn store(path: &Path, edited: Result<Edited, Refusal>) -> Result<Summary, Failure> {
    let Edited { content, hunks } = edited.map_err(|refusal| {
        let reason = match refusal.reason {
            edit::Reason::NoMatch => Reason::EditNoMatch,
            edit::Reason::Ambiguous => Reason::EditAmbiguous,
            edit::Reason::Invalid => Reason::InvalidArgument,
        };
        Failure::new(reason, refusal.message).hint(refusal.hint)
    })?;
    let mut staged = Staged::begin(path)?;
    staged.write(&content)?;
    Ok(Summary { hunks, ..staged.commit(None)? })
}

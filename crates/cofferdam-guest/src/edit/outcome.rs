/// Keeps line numbers within `u32`, and stops a replacement everywhere from exhausting memory.
const MAX_BYTES: usize = 256 << 20;

/// An edit that applied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edited {
    /// The whole new file.
    pub content: Vec<u8>,
    /// Hunks applied, or places replaced.
    pub hunks: u32,
}

/// Why an edit was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The text to change is not in the file.
    NoMatch,
    /// The edit fits several places and nothing chooses among them.
    Ambiguous,
    /// The edit is malformed, unsupported or changes nothing.
    Invalid,
}

/// An edit that did not apply.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EditError {
    /// The kind of failure.
    pub reason: ErrorKind,
    /// The cause, with the hunk and the path where known.
    pub message: String,
    /// What the next try needs: a remedy, or the nearest lines of the file. Bounded in size.
    pub hint: String,
}

impl EditError {
    pub fn new(reason: ErrorKind, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { reason, message: message.into(), hint: hint.into() }
    }

    pub fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message, hint)
    }
}

pub fn check_size(bytes: usize) -> Result<(), EditError> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    let message = format!("the edit involves more than {} MiB of text", MAX_BYTES >> 20);
    Err(EditError::invalid(message, "Make a smaller edit, or run a command that streams the file."))
}

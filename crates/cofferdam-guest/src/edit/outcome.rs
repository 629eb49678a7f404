/// Keeps line numbers within `u32`, and stops a replacement everywhere from exhausting memory.
const MAX_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edited {
    /// The whole new file.
    pub content: Vec<u8>,
    /// Hunks applied, or places replaced.
    pub hunks: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// The text to change is not in the file.
    NoMatch,
    /// The edit fits several places and nothing chooses among them.
    Ambiguous,
    /// The edit is malformed, unsupported or changes nothing.
    Invalid,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub reason: Reason,
    /// The cause, with the hunk and the path where known.
    pub message: String,
    /// What the next try needs: a remedy, or the nearest lines of the file. Bounded in size.
    pub hint: String,
}

impl Error {
    pub fn new(reason: Reason, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { reason, message: message.into(), hint: hint.into() }
    }

    pub fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Reason::Invalid, message, hint)
    }
}

pub fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    let message = format!("the edit involves more than {} MiB of text", MAX_BYTES >> 20);
    Err(Error::invalid(message, "Make a smaller edit, or run a command that streams the file."))
}

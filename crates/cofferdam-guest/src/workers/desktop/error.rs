use std::io;

use x11rb::errors::{ConnectionError, ReplyError, ReplyOrIdError};

use cofferdam_protocol::{Failure, Reason};

pub enum Error {
    Refused(Failure),
    /// The server is frozen or gone.
    Connection(io::Error),
    /// The server turned a request down, as when a window has closed meanwhile.
    Rejected(String),
    Cancelled,
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Refused(failure)
    }
}

impl From<ConnectionError> for Error {
    fn from(error: ConnectionError) -> Self {
        Self::Connection(match error {
            ConnectionError::IoError(error) => error,
            other => io::Error::other(other.to_string()),
        })
    }
}

impl From<ReplyError> for Error {
    fn from(error: ReplyError) -> Self {
        match error {
            ReplyError::ConnectionError(error) => error.into(),
            ReplyError::X11Error(error) => Self::Rejected(format!("{:?} error", error.error_kind)),
        }
    }
}

impl From<ReplyOrIdError> for Error {
    fn from(error: ReplyOrIdError) -> Self {
        match error {
            ReplyOrIdError::ConnectionError(error) => error.into(),
            ReplyOrIdError::X11Error(error) => ReplyError::X11Error(error).into(),
            ReplyOrIdError::IdsExhausted => Self::Rejected("no ids are left".into()),
        }
    }
}

impl Error {
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Connection(error) if error.kind() == io::ErrorKind::TimedOut)
    }

    pub fn into_failure(self) -> Failure {
        let unavailable = |message| Failure::new(Reason::DisplayUnavailable, message);
        match self {
            Self::Refused(failure) => failure,
            _ if self.is_silence() => unavailable("the X server does not answer")
                .hint("It is stopped or overloaded. Try again, or resume or restart it with a command."),
            Self::Connection(error) => unavailable("the X server closed the connection").cause(error),
            Self::Rejected(cause) => unavailable("the X server turned the request down").cause(cause),
            Self::Cancelled => unavailable("the call was ended by a signal"),
        }
    }
}

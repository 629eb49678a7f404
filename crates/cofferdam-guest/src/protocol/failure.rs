use minicbor::{Decode, Encode};

/// Why the guest could not do what was asked. Nothing ran, and nothing changed.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Failure {
    /// `None` when a newer guest gives a reason that this build does not know.
    #[n(0)]
    pub reason: Option<Reason>,
    #[n(1)]
    pub message: String,
    #[n(2)]
    pub hint: Option<String>,
    #[n(3)]
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(index_only)]
pub enum Reason {
    #[n(0)]
    Unsupported,
    #[n(1)]
    InvalidArgument,
    #[n(2)]
    LimitExceeded,
    #[n(3)]
    CwdNotFound,
    #[n(4)]
    ProgramNotFound,
    #[n(5)]
    NotExecutable,
    #[n(6)]
    UserNotFound,
    #[n(7)]
    PermissionDenied,
    #[n(8)]
    Internal,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason: Some(reason), message: message.into(), hint: None, cause: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn cause(self, cause: impl ToString) -> Self {
        Self { cause: Some(cause.to_string()), ..self }
    }

    pub fn guest_too_old() -> Self {
        Self::new(Reason::Unsupported, "the running guest is too old for this call")
            .hint("Stop the sandbox; the next call starts it with the present guest.")
    }

    /// A system call failed while the guest tried to `action`.
    pub fn system(action: &str, error: impl Into<std::io::Error>) -> Self {
        let error = error.into();
        let message = format!("could not {action}");
        match error.raw_os_error() {
            Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => Self::new(
                Reason::LimitExceeded,
                format!("{message}: the sandbox is at its limit of processes, memory or open files"),
            )
            .hint("End some jobs, or make the sandbox with a higher --pids-limit or --memory."),
            _ => Self::new(Reason::Internal, message),
        }
        .cause(error)
    }
}

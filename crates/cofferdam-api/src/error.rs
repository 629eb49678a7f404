use std::fmt;

use cofferdam_protocol::{Failure, Reason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::hint::{Door, Hint};
use crate::repair::Repair;
use crate::text::clip;

/// The result of every call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! codes {
    ($($variant:ident $name:literal $meaning:literal => $hint:expr,)*) => {
        /// What kind of failure an [`Error`] is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $meaning] #[serde(rename = $name)] $variant,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The code as JSON has it.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            fn general_hint(self) -> &'static str {
                match self { $(Self::$variant => $hint.as_ref(),)* }
            }
        }
    };
}

codes! {
    BackendUnreachable "backend_unreachable" "The engine did not answer within the patience."
        => Hint::StartEngine,
    BackendDenied "backend_denied" "The engine or the system refused access."
        => Hint::AskDoctor,
    Unresponsive "unresponsive" "The sandbox runs but did not answer in time."
        => Hint::TryAgain,
    ProtocolViolation "protocol_violation" "The sandbox sent something that the guest never sends."
        => "Treat the sandbox as compromised: remove it and make a new one.",
    Unsupported "unsupported" "The backend cannot do or enforce what was asked."
        => "Leave the option out, or use a backend that has it.",
    SandboxNotFound "sandbox_not_found" "No sandbox has this name."
        => Hint::ListSandboxes,
    SandboxStopped "sandbox_stopped" "The sandbox is stopped, and was not or could not be started."
        => Hint::StartAgain,
    SandboxPaused "sandbox_paused" "The sandbox is paused, and was not or could not be unpaused."
        => Hint::Unpause,
    SandboxGone "sandbox_gone" "The container was removed, and was not or cannot be made again."
        => Hint::MakeAgain,
    WorkspaceLost "workspace_lost" "The workspace was deleted from outside."
        => Hint::MakeWorkspace,
    CrashLoop "crash_loop" "The sandbox keeps dying."
        => Hint::MendCrash,
    ImageUnavailable "image_unavailable" "The image is not there and could not be pulled."
        => "Check the image's name and tag, and `docker login` for a private registry.",
    BuildFailed "build_failed" "A step of the Dockerfile failed, or the engine could not read it."
        => "Mend what the cause names. The steps before it are cached.",
    Unschedulable "unschedulable" "The cluster has no node or no storage for the sandbox."
        => "Ask for less, or mend what the cause names. Raise --patience to wait for an autoscaler.",
    SetupFailed "setup_failed" "The set-up script failed, or the sandbox did not become ready."
        => Hint::MendSetup,
    GuestUnavailable "guest_unavailable" "The guest could not be started or reached, or died during a call."
        => Hint::BringBack,
    SpecConflict "spec_conflict" "The sandbox exists with other options."
        => Hint::Recreate,
    CwdNotFound "cwd_not_found" "The working directory does not exist."
        => Hint::MakeCwd,
    ProgramNotFound "program_not_found" "The program does not exist."
        => "Check its path; a relative one starts at the working directory.",
    NotExecutable "not_executable" "The program exists but cannot be executed."
        => "Check its mode and its #! line.",
    UserNotFound "user_not_found" "The user or group does not exist in the sandbox."
        => "Use a name from the sandbox's /etc/passwd, or a number.",
    IdConflict "id_conflict" "The id was used before, with other arguments."
        => "Repeat the first call exactly to get its result, or choose a new id.",
    JobNotFound "job_not_found" "The sandbox has no job with this id."
        => Hint::ListJobs,
    JobFinished "job_finished" "The job has ended, so it takes no input."
        => Hint::WaitForJob,
    InputClosed "input_closed" "The job runs, and its input is closed."
        => Hint::KeepInputOpen,
    ShellBusy "shell_busy" "The lasting shell is still running another command."
        => "Wait for that job or kill it, or use a shell of another name.",
    PermissionDenied "permission_denied" "The user may not do this to the path."
        => Hint::ChangeMode,
    NotFound "not_found" "The path does not exist."
        => Hint::ListWorkspace,
    IsDirectory "is_directory" "The path is a folder."
        => Hint::ListFolder,
    NotRegularFile "not_regular_file" "The path is a device, a socket or a FIFO."
        => "Use a command for it.",
    AlreadyExists "already_exists" "Something else is where a folder is to be."
        => "Remove it, or choose another path.",
    NoSpace "no_space" "The disk is full. The file is as it was."
        => "Delete something there, and try again.",
    IoError "io_error" "Reading or writing failed for another reason."
        => "See the cause.",
    EditNoMatch "edit_no_match" "The text to change is not in the file."
        => "Read the file again, and quote it exactly.",
    EditAmbiguous "edit_ambiguous" "The text to change is in the file more than once."
        => "Quote more of the lines around it.",
    SnapshotNotFound "snapshot_not_found" "There is no such snapshot, or none from before that call." => Hint::ListSnapshots,
    SnapshotDamaged "snapshot_damaged" "A part of a snapshot is not as it was stored." => "Use another snapshot. A new one of the same files mends this one too.",
    ApplyConflict "apply_conflict" "An apply or an undo would overwrite changes that were made outside the sandbox." => Hint::MergeByHand,
    DisplayUnavailable "display_unavailable" "No X server can be reached, or it does not answer."
        => "Check that the X server runs, and try again.",
    ObserveFirst "observe_first" "The desktop is no longer the one of the last screenshot."
        => "Take a screenshot, then choose the input again.",
    InvalidArgument "invalid_argument" "An option or argument is not valid."
        => "See `cofferdam help`.",
    LimitExceeded "limit_exceeded" "A limit of Cofferdam or of the sandbox was reached."
        => "Ask for less, or end some jobs.",
    Unauthorized "unauthorized" "The server was given no token, or one that it does not know."
        => Hint::GiveToken,
    Forbidden "forbidden" "The operator does not allow this."
        => "Leave it out, or ask the operator.",
    Cancelled "cancelled" "The call was cancelled before it had a result."
        => "Repeat the call if you still want it.",
    JournalUnavailable "journal_unavailable" "The state folder or its journal cannot be used."
        => "Check the space and permissions of the state folder, or point COFFERDAM_HOME at another.",
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// Whether a failed call's command may have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ran {
    /// It did not, and will not. Nothing changed.
    No,
    /// It may have, or did in part. Repeating the call with [`Error::id`] gives its result, and never runs it twice.
    Maybe,
}

/// Why a call has no result. A command that ran and failed is a [`Receipt`](crate::Receipt), not an error.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ErrorDetails")]
struct Details {
    code: Code,
    message: String,
    hint: String,
    cause: Option<String>,
    ran: Ran,
    retryable: bool,
    id: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    replayed: bool,
    #[serde(skip)]
    repairs: Vec<Repair>,
}

const MAX_TEXT: usize = 8 << 10;

impl Error {
    /// What kind of failure this is.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to do about it.
    pub fn hint(&self) -> &str {
        &self.0.hint
    }

    /// The engine's or the system's own words.
    pub fn cause(&self) -> Option<&str> {
        self.0.cause.as_deref()
    }

    /// Whether the command may have run.
    pub fn ran(&self) -> Ran {
        self.0.ran
    }

    /// Whether the same call, with the same id, may succeed later with nothing changed.
    pub fn retryable(&self) -> bool {
        self.0.retryable
    }

    /// The call's id.
    pub fn id(&self) -> Option<&str> {
        self.0.id.as_deref()
    }

    /// The id by which to ask for the result of a call that may have run. Ids go with their sandbox, so there is none once
    /// that is removed: in a new one of its name, a repeat would run again.
    #[doc(hidden)]
    pub fn id_to_repeat(&self) -> Option<&str> {
        self.id().filter(|_| self.ran() == Ran::Maybe && self.code() != Code::SandboxNotFound)
    }

    /// Whether this is how an earlier call with the same id failed.
    pub fn replayed(&self) -> bool {
        self.0.replayed
    }

    /// What was repaired before the call failed.
    pub fn repairs(&self) -> &[Repair] {
        &self.0.repairs
    }
}

/// Making errors, for the code that carries calls.
impl Error {
    /// An error that has its code's general hint, of a call that did not run.
    pub fn new(code: Code, message: impl AsRef<str>) -> Self {
        Self(Box::new(Details {
            code,
            message: clip(message.as_ref(), MAX_TEXT),
            hint: code.general_hint().into(),
            cause: None,
            ran: Ran::No,
            retryable: matches!(code, Code::BackendUnreachable | Code::Unresponsive),
            id: None,
            replayed: false,
            repairs: Vec::new(),
        }))
    }

    /// An `invalid_argument`.
    pub fn invalid(message: impl AsRef<str>, hint: impl AsRef<str>) -> Self {
        Self::new(Code::InvalidArgument, message).with_hint(hint)
    }

    /// Of a sandbox that had to be new.
    pub fn name_taken(name: &str) -> Self {
        Self::new(Code::SpecConflict, format!("{name} exists already")).with_hint("Choose another name.")
    }

    /// With another hint.
    pub fn with_hint(mut self, hint: impl AsRef<str>) -> Self {
        self.0.hint = clip(hint.as_ref(), MAX_TEXT);
        self
    }

    /// With the engine's or the system's own words.
    pub fn with_cause(mut self, cause: impl fmt::Display) -> Self {
        self.0.cause = Some(clip(cause.to_string().trim(), MAX_TEXT)).filter(|cause| !cause.is_empty());
        self
    }

    /// Marks it as not retryable.
    pub fn lasting(mut self) -> Self {
        self.0.retryable = false;
        self
    }

    /// Marks it as retryable.
    pub fn transient(mut self) -> Self {
        self.0.retryable = true;
        self
    }

    /// Says where in the user's input the error is.
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// With its hint in a door's own words.
    pub fn worded(self, door: Door) -> Self {
        let worded =
            Hint::ending(self.hint()).and_then(|(before, hint)| Some(format!("{before}{}", hint.at(door)?)));
        worded.into_iter().fold(self, Self::with_hint)
    }

    /// Calls a sandbox by another name. The old one has a random part, so nothing else is taken for it.
    pub fn renaming(mut self, old: &str, new: &str) -> Self {
        // Its hint could name a sandbox of anyone's.
        if self.code() == Code::SandboxNotFound {
            self = self.with_hint(Hint::ListSandboxes);
        }
        let Details { message, hint, cause, .. } = &mut *self.0;
        [message, hint].into_iter().chain(cause).for_each(|text| *text = text.replace(old, new));
        self
    }

    /// Names the call, and says whether it may have run.
    pub fn for_call(mut self, id: &str, ran: Ran) -> Self {
        (self.0.id, self.0.ran) = (Some(id.into()), ran);
        self
    }

    /// Says whether an earlier call failed so.
    pub fn replaying(mut self, replayed: bool) -> Self {
        self.0.replayed = replayed;
        self
    }

    /// Says whether the call may have run.
    pub fn with_effect(mut self, ran: Ran) -> Self {
        self.0.ran = ran;
        self
    }

    /// Puts earlier repairs before its own.
    pub fn after(mut self, repairs: Vec<Repair>) -> Self {
        self.0.repairs.splice(..0, repairs);
        self
    }

    /// The guest's account of a failure. It is the sandbox's word, so it is bounded and picks from few codes.
    pub fn from_guest(failure: Failure, sandbox: &str) -> Self {
        let message = match failure.reason {
            Some(Reason::CwdNotFound | Reason::NotFound | Reason::ProgramNotFound | Reason::UserNotFound) => {
                format!("{} in {sandbox}", failure.message)
            }
            _ => format!("in {sandbox}, {}", failure.message),
        };
        Self::of(Failure { message, ..failure })
    }

    /// A failure on the caller's machine, of code that host and guest share.
    pub fn from_failure(failure: Failure) -> Self {
        let hint = match failure.reason {
            Some(Reason::NotFound) => {
                "This path is outside the sandbox, where a relative one starts at the current directory."
            }
            Some(Reason::PermissionDenied) => {
                "This path is outside the sandbox. Change its mode or owner, or choose another."
            }
            Some(Reason::IsDirectory) => "This path is outside the sandbox. Choose another.",
            _ => return Self::of(failure),
        };
        Self::of(Failure { hint: failure.hint.or(Some(hint.into())), ..failure })
    }

    fn of(failure: Failure) -> Self {
        let code = match failure.reason {
            Some(Reason::Unsupported) => Code::Unsupported,
            Some(Reason::InvalidArgument) => Code::InvalidArgument,
            Some(Reason::LimitExceeded) => Code::LimitExceeded,
            Some(Reason::CwdNotFound) => Code::CwdNotFound,
            Some(Reason::ProgramNotFound) => Code::ProgramNotFound,
            Some(Reason::NotExecutable) => Code::NotExecutable,
            Some(Reason::UserNotFound) => Code::UserNotFound,
            Some(Reason::PermissionDenied) => Code::PermissionDenied,
            Some(Reason::ShellBusy) => Code::ShellBusy,
            Some(Reason::DisplayUnavailable) => Code::DisplayUnavailable,
            Some(Reason::ObserveFirst) => Code::ObserveFirst,
            Some(Reason::NotFound) => Code::NotFound,
            Some(Reason::IsDirectory) => Code::IsDirectory,
            Some(Reason::NotRegularFile) => Code::NotRegularFile,
            Some(Reason::NoSpace) => Code::NoSpace,
            Some(Reason::AlreadyExists) => Code::AlreadyExists,
            Some(Reason::EditNoMatch) => Code::EditNoMatch,
            Some(Reason::EditAmbiguous) => Code::EditAmbiguous,
            Some(Reason::Io | Reason::CutShort) => Code::IoError,
            Some(Reason::Corrupt) => Code::ProtocolViolation,
            Some(Reason::Internal) | None => Code::GuestUnavailable,
        };
        let error = Self::new(code, failure.message);
        let error = error.with_cause(failure.cause.unwrap_or_default());
        failure.hint.into_iter().fold(error, Self::with_hint)
    }

    /// A file operation in the state folder failed.
    pub fn state(action: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::new(Code::JournalUnavailable, format!("could not {action}")).with_cause(cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.code(), self.message())?;
        self.cause().map_or(Ok(()), |cause| write!(formatter, " ({cause})"))
    }
}

impl std::error::Error for Error {}

/// An error as JSON has it, beside the repairs that were made before it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failed {
    error: Error,
    repairs: Vec<Repair>,
}

impl From<Error> for Failed {
    fn from(mut error: Error) -> Self {
        Self { repairs: std::mem::take(&mut error.0.repairs), error }
    }
}

impl From<Failed> for Error {
    fn from(failed: Failed) -> Self {
        failed.error.after(failed.repairs)
    }
}

use std::path::Path;

use minicbor::{Decode, Encode};

/// How deep a tree may be. Each level holds a descriptor while it is written.
pub const MAX_DEPTH: usize = 200;

/// Why the guest could not do what was asked. Nothing ran, and unless it says so nothing changed.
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
    /// Set if a file call changed something before it failed.
    #[n(4)]
    pub changed: Option<bool>,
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
    #[n(9)]
    NotFound,
    #[n(10)]
    IsDirectory,
    #[n(11)]
    NotRegularFile,
    #[n(12)]
    NoSpace,
    #[n(13)]
    AlreadyExists,
    #[n(14)]
    EditNoMatch,
    #[n(15)]
    EditAmbiguous,
    #[n(16)]
    Io,
    /// The stream of a file call ended early.
    #[n(17)]
    CutShort,
    /// The stream of a file call is not what an honest sender sends.
    #[n(18)]
    Corrupt,
    #[n(19)]
    ShellBusy,
    #[n(20)]
    DisplayUnavailable,
    #[n(21)]
    ObserveFirst,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason: Some(reason), message: message.into(), hint: None, cause: None, changed: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn cause(self, cause: impl ToString) -> Self {
        Self { cause: Some(cause.to_string()), ..self }
    }

    /// Adds what had been changed by then.
    pub fn after(self, what: impl std::fmt::Display) -> Self {
        Self { message: format!("{}, after {what}", self.message), changed: Some(true), ..self }
    }

    pub fn guest_too_old() -> Self {
        Self::new(Reason::Unsupported, "the running guest is too old for this call")
            .hint("Stop the sandbox; the next call starts it with the present guest.")
    }

    pub fn not_regular(path: &Path) -> Self {
        Self::new(Reason::NotRegularFile, format!("{} is a device, a socket or a FIFO", path.display()))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidArgument, message)
    }

    pub fn too_deep() -> Self {
        Self::new(Reason::LimitExceeded, format!("the tree is over {MAX_DEPTH} folders deep"))
            .hint("Leave the deep part out with --exclude.")
    }

    pub fn edit_too_large() -> Self {
        Self::new(Reason::LimitExceeded, "an edit's diff or text is larger than 8 MiB")
            .hint("Write the whole file.")
    }

    /// A system call failed while trying to `action` a path.
    pub fn file(action: &str, path: &Path, error: impl Into<std::io::Error>) -> Self {
        let (error, shown) = (error.into(), path.display());
        let failed = |reason| Self::new(reason, format!("could not {action} {shown}"));
        match error.raw_os_error() {
            Some(libc::ENOENT) => Self {
                hint: nearest_name(path),
                ..Self::new(Reason::NotFound, format!("{shown} does not exist"))
            },
            Some(libc::ENOTDIR) => failed(Reason::NotFound).hint("A file is where the path needs a folder."),
            Some(libc::EISDIR) => Self::new(Reason::IsDirectory, format!("{shown} is a folder")),
            Some(libc::EACCES | libc::EPERM) => failed(Reason::PermissionDenied),
            Some(libc::EROFS) => {
                failed(Reason::PermissionDenied).hint("It is read-only. Use the workspace or /tmp.")
            }
            Some(libc::ENOSPC | libc::EDQUOT) => failed(Reason::NoSpace),
            Some(libc::EFBIG) => {
                failed(Reason::NoSpace).hint("It passes the file size limit, which `ulimit -f` shows.")
            }
            Some(libc::EEXIST) => failed(Reason::AlreadyExists),
            Some(libc::ENOTEMPTY) => failed(Reason::IsDirectory).hint("It is a folder that is not empty."),
            Some(libc::EBUSY) => {
                failed(Reason::PermissionDenied).hint("It is a mount. Name what is in it instead.")
            }
            Some(libc::EXDEV) => {
                failed(Reason::Unsupported).hint("It is on another file system. Run `mv` instead.")
            }
            Some(libc::ELOOP | libc::ENAMETOOLONG) => {
                failed(Reason::InvalidArgument).hint("Check the path and its links.")
            }
            _ => failed(Reason::Io),
        }
        .cause(error)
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

fn nearest_name(missing: &Path) -> Option<String> {
    let first_missing = missing.ancestors().take_while(|path| path.symlink_metadata().is_err()).last()?;
    let wanted = first_missing.file_name()?.to_string_lossy().to_lowercase();
    let siblings = first_missing.parent()?.read_dir().ok()?.flatten().take(10_000);
    let distance =
        |name: std::ffi::OsString| strsim::osa_distance(&wanted, &name.to_string_lossy().to_lowercase());
    let (distance, path) = siblings.map(|sibling| (distance(sibling.file_name()), sibling.path())).min()?;
    (distance <= wanted.len().div_ceil(4)).then(|| format!("Did you mean {}?", path.display()))
}

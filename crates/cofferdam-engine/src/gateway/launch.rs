//! Starts a gateway process, which is this same program run again with one variable set.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::OnceLock;

use cofferdam_api::{Code, Error, Result};
use tokio::io::AsyncReadExt;

use super::process::{self, STARTED};
use crate::record::Record;
use crate::state_folder::StateFolder;

/// The sandbox's key, a space, and the state folder.
const VARIABLE: &str = "COFFERDAM_GATEWAY";

static PROGRAM: OnceLock<Vec<OsString>> = OnceLock::new();

/// Names a command that calls [`serve_if_asked`], for where this library is not in a Linux program of its own. The first holds.
pub fn start_with(command: Vec<OsString>) {
    let _ = PROGRAM.set(command);
}

/// If this process was started to be a gateway, it is one from here on, and never returns.
pub fn serve_if_asked() {
    let Some(asked) = std::env::var_os(VARIABLE) else { return };
    let mut parts = asked.as_bytes().splitn(2, |byte| *byte == b' ');
    let key = parts.next().and_then(|key| str::from_utf8(key).ok()?.parse().ok());
    if let Some((key, folder)) = key.zip(parts.next()) {
        process::run(Path::new(OsStr::from_bytes(folder)), key);
    }
}

/// A user's own program knows nothing of gateways, so on Linux the library steps in before its `main`.
#[cfg(target_os = "linux")]
mod before_main {
    #[used]
    #[unsafe(link_section = ".init_array")]
    // SAFETY: the loader calls each function in this section once, and this one takes no argument.
    static HOOK: extern "C" fn() = hook;

    extern "C" fn hook() {
        if std::env::var_os(super::VARIABLE).is_some() && is_in_force() {
            super::serve_if_asked();
        }
    }

    /// Not in a library that an interpreter loads, and not in a set-user-id program.
    pub fn is_in_force() -> bool {
        // SAFETY: `dladdr` reads nothing at the address, and writes only to `found`, for which zeros are a valid value.
        let object_at = |address: usize| unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address as _, &mut found);
            found.dli_fbase
        };
        // SAFETY: it takes no pointer.
        let [is_setuid, program] =
            [libc::AT_SECURE, libc::AT_PHDR].map(|entry| unsafe { libc::getauxval(entry) });
        is_setuid == 0 && object_at(&raw const HOOK as usize) == object_at(program as usize)
    }
}

fn command() -> tokio::process::Command {
    #[cfg(target_os = "linux")]
    if before_main::is_in_force() {
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("cofferdam-gateway");
        return command;
    }
    let words = PROGRAM.get().cloned().unwrap_or(vec!["cofferdam".into()]);
    let mut command = tokio::process::Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// False if another caller's came first.
pub async fn start(home: &StateFolder, record: &Record) -> Result<bool> {
    let mut command = command();
    let secrets = home.secrets(record)?.unwrap_or_default().secrets;
    for (name, value) in std::env::vars_os() {
        let is_secret =
            |(own, stored): (&String, &super::secrets::StoredSecret)| name == **own || value == *stored.value;
        if secrets.iter().any(is_secret) {
            command.env_remove(name);
        }
    }
    let mut asked = OsString::from(format!("{} ", record.key));
    asked.push(&*home.path);
    // The name is for whoever reads a list of processes.
    command.arg(&record.name).env(VARIABLE, asked).stdin(Stdio::null());
    let said = async move {
        let (reader, writer) = io::pipe()?;
        // SAFETY: `detach` makes only system calls, and allocates nothing.
        unsafe { command.stdout(writer.try_clone()?).stderr(writer).pre_exec(detach) };
        command.spawn()?.wait().await?;
        drop(command);
        let mut said = Vec::new();
        tokio::net::unix::pipe::Receiver::from_owned_fd(reader.into())?
            .take(4_096)
            .read_to_end(&mut said)
            .await?;
        io::Result::Ok(String::from_utf8_lossy(&said).into_owned())
    };
    match said.await.unwrap_or_else(|error| error.to_string()) {
        said if said.ends_with(STARTED) => Ok(true),
        said if said.is_empty() => Ok(false),
        said => Err(Error::new(Code::GuestUnavailable, format!("the gateway of {} could not be started", record.name))
            .with_hint("Mend what the cause names. A library that is no part of a Linux program needs `cofferdam` on PATH.")
            .with_cause(said)),
    }
}

/// Leaves the caller no child to reap, and none of its descriptors or its terminal's signals to the gateway.
fn detach() -> io::Result<()> {
    // SAFETY: after the fork that made this process it has one thread, and the parent leaves with no clean-up.
    match unsafe { libc::fork() } {
        0 => {}
        -1 => return Err(io::Error::last_os_error()),
        // SAFETY: it takes no pointer.
        _ => unsafe { libc::_exit(0) },
    }
    #[cfg(target_os = "linux")]
    // SAFETY: it only marks descriptors, which stay open until the program is executed.
    unsafe {
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
    };
    Ok(rustix::process::setsid().map(drop)?)
}

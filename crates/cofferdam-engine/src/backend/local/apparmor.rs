//! Ubuntu gives user namespaces only to programs that have an AppArmor profile.
//!
//! The profile is for a copy of the guest that only root can change. So it serves Python and Rust programs too, and gives
//! nothing to whatever else a user puts at the path of `cofferdam`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use cofferdam_api::{Code, Error, Result};

use crate::backend::guest_program;

const FOLDER: &str = "/usr/local/libexec/cofferdam";
const PROFILE: &str = "/etc/apparmor.d/cofferdam";

/// Several releases may be in use side by side.
fn path_for(program: &[u8]) -> PathBuf {
    format!("{FOLDER}/guest-{}-{}", env!("CARGO_PKG_VERSION"), program.len()).into()
}

/// The installed copy of this very program.
pub(super) fn installed(program: &[u8]) -> Option<PathBuf> {
    Some(path_for(program)).filter(|path| fs::read(path).is_ok_and(|copy| copy == program))
}

/// Gives the paths that it has written.
pub fn install() -> Result<[String; 2]> {
    let program = guest_program::for_architecture(std::env::consts::ARCH)?;
    if !Path::new("/etc/apparmor.d/abi/4.0").exists() {
        return Err(Error::new(
            Code::Unsupported,
            "this system has no AppArmor 4, which is what restricts user namespaces",
        )
        .with_hint("It needs no profile. `cofferdam doctor` says what else may be in the way."));
    }
    let profile = format!(
        "abi <abi/4.0>,\n\nprofile cofferdam {FOLDER}/guest-* flags=(unconfined) {{\n  userns,\n}}\n"
    );
    let put = |path: &Path, content: &[u8], mode| {
        let draft = Path::new(path).with_file_name(".cofferdam.new");
        fs::write(&draft, content)?;
        fs::set_permissions(&draft, Permissions::from_mode(mode)).and_then(|()| fs::rename(draft, path))
    };
    let load = || -> io::Result<()> {
        fs::create_dir_all(FOLDER)?;
        for folder in Path::new(FOLDER).ancestors().take(2) {
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        put(&path_for(&program), &program, 0o755)?;
        put(Path::new(PROFILE), profile.as_bytes(), 0o644)?;
        let parser = Command::new("apparmor_parser").args(["--replace", PROFILE]).output()?;
        parser
            .status
            .success()
            .then_some(())
            .ok_or_else(|| io::Error::other(String::from_utf8_lossy(&parser.stderr)))
    };
    load().map_err(|error| {
        Error::new(Code::IoError, "could not install the AppArmor profile")
            .with_hint(format!("Run `{COMMAND}`."))
            .with_cause(error)
    })?;
    Ok([PROFILE.into(), path_for(&program).display().to_string()])
}

/// sudo has a PATH of its own.
pub(super) const COMMAND: &str = "sudo \"$(command -v cofferdam)\" install-apparmor";

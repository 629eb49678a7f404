//! What an engine's own confinement means for mounts: SELinux, and users that it remaps.

use std::path::Path;

use cofferdam_api::spec::{Options, Source};
use cofferdam_api::{Code, Error, Result};

use super::Engine;
use crate::backend::BackendContext;
use crate::record::Layout;

/// Asking the engine is slow, so one on this machine is asked only if the kernel has SELinux.
pub async fn has_selinux(engine: &Engine) -> Result<bool> {
    let may_have = engine.endpoint.socket().is_none() || Path::new("/sys/fs/selinux/enforce").exists();
    Ok(may_have && engine.has_security_option("selinux").await?)
}

pub async fn unlabelled_mounts(engine: &Engine, context: &BackendContext) -> Result<Vec<String>> {
    let spec = &context.record.spec;
    let paths =
        spec.volume.iter().filter(|mount| matches!(mount.source, Source::Path(_)) && mount.relabel.is_none());
    let targets = Vec::from_iter(paths.map(|mount| mount.target.clone()));
    let is_exempt = spec.privileged || spec.security_opt.iter().any(|option| option == "label=disable");
    if targets.is_empty() || is_exempt || !has_selinux(engine).await? {
        return Ok(Vec::new());
    }
    context.notifier.say(lack_labels(&targets));
    Ok(targets)
}

pub fn lack_labels(targets: &[String]) -> String {
    format!(
        "SELinux may deny access to {} (add :z to the mount, or :Z if no other container uses it)",
        targets.join(", ")
    )
}

/// SELinux denies with the same error as a file's mode does.
pub fn blame_labels(error: Error, layout: &Layout) -> Error {
    if layout.unlabelled_mounts.is_empty()
        || ![Code::PermissionDenied, Code::NotExecutable].contains(&error.code())
    {
        return error;
    }
    let hint = format!("{} Also, {}.", error.hint(), lack_labels(&layout.unlabelled_mounts));
    error.with_hint(hint)
}

/// No user in such a container is the caller. One who names a user is taken to have given it the folder.
pub async fn check_remapping(engine: &Engine, spec: &Options) -> Result<()> {
    if spec.runs_as_caller() && engine.has_security_option("userns").await? {
        return Err(Error::new(Code::Unsupported, "this engine remaps users (userns-remap), so a container cannot write to your files as you")
            .with_hint("Use --copy, or mount it with :ro. Or give the folder to the remapped user, and name that with --user."));
    }
    Ok(())
}

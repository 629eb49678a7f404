//! What a local sandbox sees of the host: an allow-list, read-only.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cofferdam_api::spec::{Network, Pull, Source};
use cofferdam_api::{Code, Error, Result};
use cofferdam_protocol::tunnel::RESOLV_CONF;
use cofferdam_protocol::{Bind, FOLDER, LocalPlan, Origin};

use super::{cgroup, project};
use crate::backend::{
    BackendContext, DEFAULT_WORKSPACE, caller, exposure, sizes_in_memory, user_for_mounts,
    withheld_capabilities,
};
use crate::record::Layout;

/// In the sandbox's folder: what a container would keep in its writable layer, and the workspace.
pub const ROOT: &str = "root";
pub const WORKSPACE: &str = "workspace";

/// Folders in `ROOT`, with their places in the sandbox and their modes.
const WRITABLE: [(&str, &str, u32); 5] = [
    ("tmp", "/tmp", 0o1777),
    ("var-tmp", "/var/tmp", 0o1777),
    ("homes", "/home", 0o755),
    ("root-home", "/root", 0o700),
    ("guest", FOLDER, 0o711),
];

const PROGRAMS: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];

/// Settings that programs need and that hold no secret. A trailing `*` takes every version.
const ETC: &[&str] = &[
    "alternatives",
    "ca-certificates",
    "crypto-policies",
    "debian_version",
    "fonts",
    "inputrc",
    "java*",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "localtime",
    "mime.types",
    "os-release",
    "perl",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "protocols",
    "python3*",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "terminfo",
    "timezone",
    "vim",
];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

const NEEDS_A_CONTAINER: &[&str] =
    &["cap-add", "runtime", "platform", "publish", "allow-setuid", "image-entrypoint"];

pub fn layout(context: &BackendContext) -> Result<Layout> {
    let spec = &context.record.spec;
    let unsupported =
        |what: String| Error::new(Code::Unsupported, format!("a local sandbox cannot have {what}"));
    if let Some(option) = spec.first_set(NEEDS_A_CONTAINER) {
        return Err(
            unsupported(format!("--{option}")).with_hint("Use a container (--image), or leave it out.")
        );
    }
    cgroup::check(spec)?;
    let mut mount_sources = Vec::new();
    for mount in &spec.volume {
        mount.check_on_this_machine()?;
        match &mount.source {
            Source::Path(path) => mount_sources.push(fs::canonicalize(path).unwrap_or_else(|_| path.into())),
            Source::Volume(name) | Source::Shared(name) => {
                let hint = format!("For the folder of that name, write ./{name}:{}.", mount.target);
                return Err(unsupported(format!("the named volume {name:?}")).with_hint(hint));
            }
        }
    }
    let network = match &spec.network {
        Network::None | Network::Internal => "none",
        Network::Host => "host",
        Network::On => "on",
        Network::Named(name) => {
            return Err(
                unsupported(format!("the network {name:?}")).with_hint("Choose none, public, on or host.")
            );
        }
    };
    let workspace = spec.workdir.clone().unwrap_or_else(|| DEFAULT_WORKSPACE.into());
    if PROGRAMS.iter().chain(&["/etc", "/dev"]).any(|system| workspace == *system) {
        return Err(unsupported(format!("its workspace hide {workspace}"))
            .with_hint("Choose a path such as /workspace."));
    }
    let of_images =
        [("pull", spec.pull == Pull::Always), ("read-only", spec.read_only), ("no-persist", spec.no_persist)];
    for (option, _) in of_images.iter().filter(|(_, is_given)| *is_given) {
        context.notifier.say(format!("--{option} does nothing without --image: this is a local sandbox"));
    }
    let (owner, owners_name) = user_for_mounts(spec, &workspace);
    // Root's sandbox has the first 65,536 ids.
    let has_owner = owner != caller().0 && owner.split(':').all(|id| id.parse::<u16>().is_ok());
    let layout = Layout {
        owns_workspace: spec.mount_over(&workspace).is_none(),
        workspace,
        user: spec
            .user
            .clone()
            .filter(|user| user != "host")
            .or(has_owner.then_some(owner))
            .unwrap_or_default(),
        user_name: has_owner.then_some(owners_name),
        env: vec![("LANG".into(), "C.UTF-8".into())],
        network: network.into(),
        mount_sources,
        withheld_capabilities: withheld_capabilities(spec),
        can_recreate: true,
        ..Layout::default()
    };
    let layout = match &spec.project {
        Some(folder) => project::plan(context, folder, PROGRAMS, layout)?,
        None => {
            project::warn_of_virtualenvs(context, &layout.mount_sources, PROGRAMS);
            layout
        }
    };
    Ok(exposure::cover(context, layout))
}

/// All that a sandbox can write beside its workspace, as it sees them.
pub fn own_folders() -> Vec<String> {
    WRITABLE.iter().map(|(_, path, _)| path.to_string()).filter(|path| path != FOLDER).collect()
}

pub fn make_folders(context: &BackendContext, new_workspace: bool) -> io::Result<()> {
    let make = |path: &Path, mode| {
        fs::create_dir_all(path).and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(mode)))
    };
    if new_workspace {
        make(&context.folder.join(WORKSPACE), 0o755)?;
    }
    // The root appears whole or not at all.
    let staging = context.folder.join("root.new");
    for (name, _, mode) in WRITABLE {
        make(&staging.join(name), mode)?;
    }
    if !rustix::process::geteuid().is_root() {
        make(&staging.join("homes").join(caller().1), 0o700)?;
        fs::write(staging.join("user"), caller().1)?;
    }
    fs::rename(staging, context.folder.join(ROOT))
}

fn host_paths(share_network: bool) -> Vec<String> {
    let mut paths: Vec<String> = PROGRAMS.iter().map(|path| path.to_string()).collect();
    let in_etc = fs::read_dir("/etc").into_iter().flatten().flatten();
    let in_etc: Vec<String> = in_etc.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    for entry in ETC.iter().chain(share_network.then_some(&"resolv.conf")) {
        match entry.strip_suffix('*') {
            Some(stem) => paths.extend(
                in_etc.iter().filter(|name| name.starts_with(stem)).map(|name| format!("/etc/{name}")),
            ),
            None => paths.push(format!("/etc/{entry}")),
        }
    }
    paths
}

/// The sandbox's own account of its users and its name, in place of the host's.
fn identity_files(context: &BackendContext, share_network: bool) -> Vec<(String, String)> {
    let mut passwd = "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/tmp:/bin/sh\n".to_owned();
    let mut group = "root:x:0:\nnogroup:x:65534:\n".to_owned();
    // The name is kept from when the home was made, since $USER may differ between callers.
    let layout = &context.record.layout;
    let own = fs::read_to_string(context.folder.join(ROOT).join("user")).ok().map(|name| (name, caller().0));
    if let Some((name, ids)) = own.or_else(|| Some((layout.user_name.clone()?, layout.user.clone()))) {
        passwd.insert_str(0, &format!("{name}:x:{ids}::/home/{name}:/bin/sh\n"));
        group.insert_str(0, &format!("{name}:x:{}:\n", ids.rsplit(':').next().unwrap_or_default()));
    }
    let hosts = format!("127.0.0.1 localhost {}\n::1 localhost\n", context.record.name);
    let nsswitch = "passwd: files\ngroup: files\nhosts: files dns\n".to_owned();
    let files = [("passwd", passwd), ("group", group), ("hosts", hosts), ("nsswitch.conf", nsswitch)];
    let resolver = (!share_network).then(|| ("resolv.conf", RESOLV_CONF.into()));
    let git = layout.project.iter().map(|found| (project::GIT_CONFIG.into(), found.git_config.clone()));
    files
        .into_iter()
        .chain(resolver)
        .map(|(name, content)| (format!("/etc/{name}"), content))
        .chain(git)
        .collect()
}

pub fn build(context: &BackendContext) -> Result<LocalPlan> {
    let record = &context.record;
    let share_network = record.spec.network == Network::Host;
    let folder = context
        .folder
        .to_str()
        .ok_or_else(|| Error::state("use the state folder", "its path is not UTF-8"))?;
    let mut links: Vec<(String, String)> =
        DEVICE_LINKS.map(|(path, target)| (path.into(), target.into())).into();
    let mut binds = Vec::new();
    let mut bind = |source: String, target: &str, writable, origin| {
        binds.push(Bind { source, target: target.into(), writable, origin });
    };
    for path in host_paths(share_network) {
        match fs::canonicalize(&path).map(|real| real.to_string_lossy().into_owned()) {
            Ok(real) if real != path && real.starts_with("/usr/") => links.push((path, real)),
            Ok(real) => bind(real, &path, false, Origin::System),
            Err(_) => {}
        }
    }
    for (name, target, _) in WRITABLE {
        bind(format!("{folder}/{ROOT}/{name}"), target, true, Origin::Own);
    }
    if record.layout.owns_workspace {
        bind(format!("{folder}/{WORKSPACE}"), &record.layout.workspace, true, Origin::Own);
    }
    for (mount, source) in record.spec.volume.iter().zip(&record.layout.mount_sources) {
        // One source may lie in another that is writable, where the sandbox could have swapped it for a link.
        if !fs::canonicalize(source).is_ok_and(|now| now == *source) {
            let message = format!("{} is missing, or has become a link", source.display());
            return Err(Error::new(Code::GuestUnavailable, message)
                .with_hint("Put it back. Or check where it leads now, and run `cofferdam up --recreate`."));
        }
        bind(source.to_string_lossy().into(), &mount.target, !mount.read_only, Origin::User);
    }
    for cover in &record.layout.covers {
        bind(String::new(), cover, false, Origin::Own);
    }
    binds.extend(project::binds(context));
    // A mount goes on after the one that it lies in.
    binds.sort_by_key(|bind| bind.target.matches('/').count());
    Ok(LocalPlan {
        settings: record.guest_settings(),
        folder: folder.into(),
        hostname: record.name.clone(),
        binds,
        links,
        files: identity_files(context, share_network),
        share_network,
        process_limit: record.spec.process_limit(),
        shm_bytes: sizes_in_memory(&record.spec).0,
    })
}

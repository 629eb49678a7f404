//! `--project`: what a sandbox needs of this machine, to work on a folder as its owner does.
//!
//! An earlier sandbox may have written the folder. So nothing in it is believed unless it leads to a Python, or to a
//! repository that names it back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cofferdam_api::text::clip;
use cofferdam_api::{Error, Result};
use cofferdam_protocol::{Bind, Origin};

use super::toolchains::{Toolchains, children, hops};
use crate::backend::BackendContext;
use crate::record::{Layout, ProjectLayout};

pub const GIT_CONFIG: &str = "/etc/gitconfig";
/// They say which toolchain is meant, and hold no secret.
const VARIABLES: &[&str] = &[
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "RBENV_VERSION",
    "NODENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "JAVA_HOME",
    "GOROOT",
];

/// The links to Python of the virtualenvs at the top of a folder.
fn pythons_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let pythons =
        children(folder).filter(|path| path.join("pyvenv.cfg").is_file()).map(|path| path.join("bin/python"));
    let is_python = |path: PathBuf| {
        path.file_name()
            .is_some_and(|name| ["python", "pypy"].iter().any(|it| name.to_string_lossy().starts_with(it)))
    };
    pythons.filter(move |python| hops(python).chain(python.canonicalize()).all(is_python))
}

/// For a sandbox with no `--project`, in which `activate` would put the system's Python in their place.
pub fn warn_of_virtualenvs(context: &BackendContext, sources: &[PathBuf], system: &[&str]) {
    let targets = Vec::from_iter(context.record.spec.volume.iter().map(|mount| mount.target.as_str()));
    for python in sources.iter().flat_map(|source| pythons_in(source)) {
        let is_seen = |path: &PathBuf| {
            system.iter().chain(&targets).any(|it| path.starts_with(it))
                || sources.iter().any(|it| path.starts_with(it))
        };
        if let Some(unseen) = hops(&python).find(|hop| !is_seen(hop)) {
            let (python, unseen) = (python.display(), unseen.display());
            context.notifier.say(format!(
                "{python} leads to {unseen}, which the sandbox cannot see; --project would mount that"
            ));
        }
    }
}

/// The path that one of git's small files holds.
fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = fs::read_to_string(Some(file).filter(|file| file.is_file())?).ok()?;
    file.parent()?.join(text.strip_prefix(prefix)?.trim()).canonicalize().ok()
}

fn repository_of_worktree(project: &Path) -> Option<PathBuf> {
    let own = follow(&project.join(".git"), "gitdir:").filter(|own| !own.starts_with(project))?;
    let names_it_back = follow(&own.join("gitdir"), "") == Some(project.join(".git"));
    follow(&own.join("commondir"), "")
        .filter(|common| names_it_back && own.parent() == Some(&common.join("worktrees")))
}

fn git_identity(project: &Path) -> String {
    let line = |key| {
        let mut git = Command::new("git");
        let said = git
            .args(["config", "--get", &format!("user.{key}")])
            .current_dir(project)
            .stdin(Stdio::null())
            .output()
            .ok()?;
        let value =
            String::from_utf8_lossy(&said.stdout).lines().next()?.replace('\\', "\\\\").replace('"', "\\\"");
        Some(format!("\t{key} = \"{}\"\n", clip(&value, 1_000)))
    };
    format!("[user]\n{}", String::from_iter(["name", "email"].into_iter().filter_map(line)))
}

/// Finds the toolchains, and tells of all that is mounted. `system` is what every local sandbox sees.
pub fn plan(context: &BackendContext, project: &Path, system: &[&str], mut layout: Layout) -> Result<Layout> {
    let home = dirs::home_dir().unwrap_or_default();
    if [home.canonicalize().unwrap_or_default(), home.clone()].iter().any(|home| home.starts_with(project)) {
        let message = format!("--project: {} holds your home folder, and so your logins", project.display());
        return Err(Error::invalid(message, "Name the project's own folder, or go there first."));
    }
    let visible = system.iter().map(Path::new).chain([project]).collect();
    let mut toolchains =
        Toolchains { visible, home: home.clone(), found: Default::default(), searched: Default::default() };
    let path = Vec::from_iter(
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).filter(|it| it.is_absolute()),
    );
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME"].into_iter().filter_map(std::env::var_os);
    let named = named.map(|prefix| Path::new(&prefix).join("bin")).filter(|it| it.is_absolute());
    // Under WSL, the PATH has all of Windows.
    let is_wanted =
        |folder: &PathBuf| !folder.starts_with("/mnt/c") && !folder.starts_with(&context.state_folder);
    path.iter().cloned().chain(named).filter(is_wanted).for_each(|folder| toolchains.add_folder(&folder));
    pythons_in(project).for_each(|python| toolchains.add_program(&python));
    let rustup = std::env::var_os("RUSTUP_HOME").map_or(home.join(".rustup"), PathBuf::from);
    if rustup.is_dir() && path.iter().any(|folder| folder.join("rustup").exists()) {
        ["toolchains", "settings.toml"].iter().for_each(|part| toolchains.add(&rustup.join(part)));
        layout.env.push(("RUSTUP_HOME".into(), rustup.display().to_string()));
    }
    let path = Vec::from_iter(
        path.iter()
            .filter(|it| toolchains.shows(it))
            .filter_map(|it| it.to_str())
            .chain(["/usr/bin", "/bin"]),
    );
    layout.env.extend([("PATH".into(), path.join(":")), ("GIT_CONFIG_SYSTEM".into(), GIT_CONFIG.into())]);
    layout
        .env
        .extend(VARIABLES.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?))));

    let found = ProjectLayout {
        toolchains: toolchains.found,
        repository: repository_of_worktree(project),
        git_config: git_identity(project),
    };
    refuse_logins(project, &found)?;
    tell(context, project, &found);
    Ok(Layout { project: Some(found), ..layout })
}

/// Or else the sandbox has a copy.
fn is_mounted(context: &BackendContext, project: &Path) -> bool {
    context.record.spec.volume.iter().any(|mount| Path::new(&mount.target) == project)
}

fn tell(context: &BackendContext, project: &Path, found: &ProjectLayout) {
    let repository = found.repository.iter().map(|path| path.display().to_string());
    let mut read_only = Vec::new();
    if is_mounted(context, project) {
        let writable = Vec::from_iter([project.display().to_string()].into_iter().chain(repository));
        context.notifier.say(format!("mounted {}", writable.join(" and ")));
    } else {
        read_only.extend(repository);
    }
    let parents = BTreeSet::from_iter(found.toolchains.keys().filter_map(|path| path.parent()));
    let home = dirs::home_dir().unwrap_or_default();
    let mut installations = BTreeMap::<_, BTreeSet<_>>::new();
    for path in found.toolchains.keys() {
        let top = path
            .ancestors()
            .skip(1)
            .filter(|above| parents.contains(above) && !home.starts_with(above))
            .last();
        let top = top.or(path.parent()).unwrap_or(path);
        let part = path.strip_prefix(top).ok().and_then(|below| below.iter().next());
        installations.entry(top).or_default().extend(part.map(|name| name.to_string_lossy()));
    }
    read_only.extend(installations.into_iter().map(|(top, parts)| match Vec::from_iter(parts).join(",") {
        parts if parts.contains(',') => format!("{}/{{{parts}}}", top.display()),
        part => top.join(part).display().to_string(),
    }));
    if !read_only.is_empty() {
        context.notifier.say(format!("mounted read-only {}", read_only.join(" ")));
    }
    if let Some(top) = project
        .ancestors()
        .find(|above| above.join(".git").exists())
        .filter(|top| *top != project && !home.starts_with(top))
    {
        context
            .notifier
            .say(format!("git will find no repository; for that, use --project {}", top.display()));
    }
}

fn has_login(config: &str) -> bool {
    config.lines().any(|line| {
        let key = line.split_once('=').map(|(key, _)| key.trim().to_ascii_lowercase()).unwrap_or_default();
        let authority = line.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
        // A short name alone is a user's.
        ["extraheader", "pass", "password", "token", "secret"].iter().any(|word| key.ends_with(word))
            || authority.is_some_and(|(login, _)| login.contains(':') || login.len() >= 20)
    })
}

/// A mount over the file could not hide one: it falls off whenever git rewrites the file on the host.
fn refuse_logins(project: &Path, found: &ProjectLayout) -> Result<()> {
    let repositories =
        [project.to_owned()].into_iter().chain(children(project)).map(|folder| folder.join(".git"));
    let repositories = repositories.chain(found.repository.clone());
    let configs = repositories
        .flat_map(|git| children(&git.join("modules")).chain([git]))
        .map(|git| git.join("config"));
    let is_small =
        |config: &PathBuf| config.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() < 16 << 20);
    let holds_one =
        |config: &PathBuf| fs::read(config).is_ok_and(|text| has_login(&String::from_utf8_lossy(&text)));
    configs.filter(is_small).find(holds_one).map_or(Ok(()), |config| {
        let hint = "Move it to a credential helper, or to ~/.gitconfig. To share it with the sandbox, mount the folder with -v.";
        Err(Error::invalid(format!("--project: {} holds a login, which the sandbox could read", config.display()), hint))
    })
}

/// What is mounted beside the folder itself.
pub fn binds(context: &BackendContext) -> Vec<Bind> {
    let (Some(project), Some(found)) = (&context.record.spec.project, &context.record.layout.project) else {
        return Vec::new();
    };
    let bind = |source: &Path, target: &Path, writable| Bind {
        source: source.display().to_string(),
        target: target.display().to_string(),
        writable,
        origin: Origin::User,
    };
    // What has been uninstalled or moved since is left out.
    let is_there = |real: &Path| real.canonicalize().is_ok_and(|now| now == real);
    let mut binds = Vec::from_iter(
        found
            .toolchains
            .iter()
            .filter(|(_, real)| is_there(real))
            .map(|(path, real)| bind(real, path, false)),
    );
    let (repository, is_mounted) =
        (found.repository.as_deref().filter(|real| is_there(real)), is_mounted(context, project));
    binds.extend(repository.map(|real| bind(real, real, is_mounted)));
    if is_mounted {
        // git cannot see their folders there, and `git worktree prune` would delete their state.
        let worktrees = children(&repository.map_or(project.join(".git"), PathBuf::from).join("worktrees"));
        let is_outside =
            |state: &PathBuf| follow(&state.join("gitdir"), "").is_some_and(|it| !it.starts_with(project));
        // These would take effect in the other worktrees too.
        let settings = repository.into_iter().flat_map(|git| ["config", "hooks"].map(|name| git.join(name)));
        binds.extend(
            worktrees
                .filter(is_outside)
                .chain(settings)
                .filter(|path| is_there(path))
                .map(|path| bind(&path, &path, false)),
        );
    }
    binds
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_login_is_told_from_a_users_name() {
        for (line, expected) in [
            ("url = ssh://git@a.test/b", false),
            ("url = https://ann@a.test/@b", false),
            ("[branch \"token\"]", false),
            ("helper = store", false),
            ("url = https://ann:key@a.test/b", true),
            ("[url \"https://0123456789abcdef01234567@a.test/\"]", true),
            ("\textraHeader = AUTHORIZATION: key", true),
        ] {
            assert_eq!(super::has_login(line), expected, "{line}");
        }
    }
}

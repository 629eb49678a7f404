//! `--project`: what a sandbox needs of this machine, to work on a folder as its owner does.
//!
//! An earlier sandbox may have written the folder. So nothing in it is believed unless it leads to a Python, or to a
//! repository that names it back.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cofferdam_api::text::clip;
use cofferdam_api::{Code, Error, Result};
use cofferdam_protocol::{Bind, Origin};

use super::toolchains::{Toolchains, hops};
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
    let inside = fs::read_dir(folder).into_iter().flatten().flatten().take(10_000).map(|entry| entry.path());
    let pythons = inside.filter(|path| path.join("pyvenv.cfg").is_file()).map(|path| path.join("bin/python"));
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

fn repository_of_worktree(project: &Path) -> Option<PathBuf> {
    let follow = |file: &Path, prefix| {
        let text = fs::read_to_string(Some(file).filter(|file| file.is_file())?).ok()?;
        file.parent()?.join(text.strip_prefix(prefix)?.trim()).canonicalize().ok()
    };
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
    tell(context, project, &found, layout.owns_workspace);
    Ok(Layout { project: Some(found), ..layout })
}

fn tell(context: &BackendContext, project: &Path, found: &ProjectLayout, is_fork: bool) {
    let writable =
        [project].into_iter().chain(found.repository.as_deref()).map(|path| path.display().to_string());
    if !is_fork {
        context.notifier.say(format!("mounted {}", Vec::from_iter(writable).join(" and ")));
    }
    let mut by_parent = std::collections::BTreeMap::<_, Vec<_>>::new();
    for path in found.toolchains.keys() {
        by_parent
            .entry(path.parent().unwrap_or(path))
            .or_default()
            .extend(path.file_name().map(|name| name.to_string_lossy()));
    }
    for (parent, names) in by_parent {
        let names = if names.len() == 1 { names.concat() } else { format!("{{{}}}", names.join(",")) };
        context.notifier.say(format!("mounted read-only {}", parent.join(names).display()));
    }
}

/// A repository's settings with no login in them. `None` if they had none.
fn without_logins(config: &str) -> Option<String> {
    let clean = |line: &str| {
        let key = line.split('=').next().unwrap_or_default().trim().to_ascii_lowercase();
        if line.contains('=')
            && ["extraheader", "helper", "pass", "token", "secret"].iter().any(|word| key.contains(word))
        {
            return String::new();
        }
        let Some((before, after)) = line.split_once("://").filter(|(before, _)| !before.ends_with("ssh"))
        else {
            return line.into();
        };
        let login = after.split('/').next().and_then(|authority| authority.rfind('@'));
        format!("{before}://{}", &after[login.map_or(0, |at| at + 1)..])
    };
    Some(config.split_inclusive('\n').map(clean).collect()).filter(|cleaned| cleaned != config)
}

/// What is mounted beside the folder itself.
pub fn binds(context: &BackendContext) -> Result<Vec<Bind>> {
    let (Some(project), Some(found)) = (&context.record.spec.project, &context.record.layout.project) else {
        return Ok(Vec::new());
    };
    let is_fork = context.record.layout.owns_workspace;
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
    let repository = found.repository.as_deref().filter(|real| is_there(real));
    binds.extend(repository.map(|real| bind(real, real, !is_fork)));

    let git = repository.map(PathBuf::from).or((!is_fork).then(|| project.join(".git")));
    let Some([config, hooks]) = git.map(|git| ["config", "hooks"].map(|name| git.join(name))) else {
        return Ok(binds);
    };
    let text = Some(&config)
        .filter(|config| config.is_file() && is_there(config))
        .and_then(|config| fs::read(config).ok());
    if let Some(cleaned) = text.and_then(|text| without_logins(&String::from_utf8_lossy(&text))) {
        let copy = context.folder.join("git-config");
        fs::write(&copy, cleaned).map_err(|error| {
            Error::new(Code::IoError, "could not hide the logins in git's settings").with_cause(error)
        })?;
        binds.push(bind(&copy, &config, false));
    } else if repository.is_some() && is_there(&config) {
        binds.push(bind(&config, &config, false));
    }
    // They would run in the other worktrees too.
    binds.extend((repository.is_some() && is_there(&hooks)).then(|| bind(&hooks, &hooks, false)));
    Ok(binds)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_logins_are_taken_out_of_gits_settings() {
        let kept =
            "[remote \"a\"]\n\turl = ssh://git@a.test/b\n\tpushurl = https://a.test/@b\n[branch \"pass\"]\n";
        assert_eq!(super::without_logins(kept), None);
        let logins = "\turl = https://me:key@a.test/b\n[url \"https://key@a.test/\"]\n\textraHeader = AUTHORIZATION: key\n";
        assert_eq!(
            super::without_logins(&format!("{kept}{logins}")),
            Some(format!("{kept}\turl = https://a.test/b\n[url \"https://a.test/\"]\n"))
        );
    }
}

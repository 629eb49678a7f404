//! Which parts of this machine the programs on a PATH need.
//!
//! Parts are picked by name, and an installation is never taken whole: logins lie beside them, as in `~/.cargo`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

/// Beside a folder of programs: if the first is there, the others are needed.
const PARTS: &[(&str, &[&str])] = &[
    ("bin", &["bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"]),
    // pyenv and its relatives.
    ("shims", &["shims", "version", "plugins", "pyenv.d", "rbenv.d", "nodenv.d"]),
    ("go.env", &["go.env", "VERSION", "src", "pkg", "api"]),
    ("release", &["release", "conf", "jmods"]),
    ("conda-meta", &["ssl", "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu"]),
    ("Cellar", &["Cellar", "opt"]),
];
const OF_PROGRAMS: [&str; 4] = ["bin", "sbin", "shims", "libexec"];
/// The kernel's limit.
const MAX_LINKS: usize = 40;

pub struct Toolchains<'a> {
    /// What the sandbox sees anyway.
    pub visible: Vec<&'a Path>,
    pub home: PathBuf,
    /// Each path, with what it leads to.
    pub found: BTreeMap<PathBuf, PathBuf>,
    pub searched: BTreeSet<PathBuf>,
}

pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The path, and then each that its links lead through.
pub fn hops(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let next = |path: &PathBuf| {
        let mut next = PathBuf::new();
        for part in path.parent()?.join(fs::read_link(path).ok()?).components() {
            if part != Component::ParentDir || !next.pop() {
                next.push(part);
            }
        }
        Some(next)
    };
    std::iter::successors(Some(path.to_owned()), next).take(MAX_LINKS)
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

impl Toolchains<'_> {
    fn is_visible(&self, path: &Path) -> bool {
        self.visible.iter().any(|folder| path.starts_with(folder))
    }

    pub fn shows(&self, path: &Path) -> bool {
        self.is_visible(path) || path.ancestors().any(|above| self.found.contains_key(above))
    }

    pub fn add(&mut self, path: &Path) {
        if let Ok(real) = path.canonicalize()
            && !self.shows(path)
            && ![path, &real].iter().any(|path| {
                self.home.starts_with(path)
                    || self.visible.iter().any(|it| it.starts_with(path) && !it.starts_with("/usr"))
            })
        {
            self.found.retain(|known, _| !known.starts_with(path));
            self.found.insert(path.into(), real);
        }
    }

    /// A folder on the PATH, with its installation's other parts and what its links lead to.
    pub fn add_folder(&mut self, folder: &Path) {
        if self.is_visible(folder) || !folder.is_dir() || !self.searched.insert(folder.into()) {
            return;
        }
        self.add(folder);
        if let Some(prefix) = folder.parent().filter(|prefix| {
            OF_PROGRAMS.iter().any(|name| folder.ends_with(name)) && !self.home.starts_with(prefix)
        }) {
            for (_, parts) in PARTS.iter().filter(|(sign, _)| prefix.join(sign).exists()) {
                // Programs keep their data, and so their logins, in ~/.local/share.
                let parts =
                    parts.iter().map(|part| prefix.join(part)).filter(|part| !part.ends_with(".local/share"));
                parts.for_each(|part| self.add(&part));
            }
            if prefix.join("shims").is_dir() {
                let installs = children(&prefix.join("installs")).flat_map(|tool| children(&tool));
                children(&prefix.join("versions"))
                    .chain(installs)
                    .for_each(|version| self.add_folder(&version.join("bin")));
            }
        }
        children(folder).filter(|path| path.is_symlink()).for_each(|link| self.add_program(&link));
        // Scripts in it may name it by its real path.
        folder.canonicalize().iter().for_each(|real| self.add_folder(real));
    }

    pub fn add_program(&mut self, link: &Path) {
        for hop in hops(link).filter(|hop| is_program(hop)) {
            match hop.parent() {
                Some(folder) if OF_PROGRAMS.iter().any(|name| folder.ends_with(name)) => {
                    self.add_folder(folder)
                }
                _ => self.add(&hop),
            }
        }
    }
}

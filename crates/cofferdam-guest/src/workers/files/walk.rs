//! Goes down a tree in name order, past what `.gitignore` files name, and counts what it passes over.
//!
//! The walker of the `ignore` crate neither counts that, nor looks at what a `.gitignore` is before it opens it.

use std::fs::{self, FileType};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use ignore::overrides::{Override, OverrideBuilder};

use super::reading::{as_text, open_regular};
use cofferdam_protocol::{Failure, PassedOver, Search};

const MAX_IGNORE_FILE: u64 = 4 << 20;

pub struct WalkEntry {
    pub path: PathBuf,
    pub kind: FileType,
    /// 0 for a root that is no folder.
    pub depth: u32,
    rules: Rules,
}

/// The ignore files that bear on a folder, outermost first.
type Rules = Vec<Rc<Gitignore>>;

pub struct Walk<'a> {
    search: &'a Search,
    globs: Override,
    /// The next is last.
    pending: Vec<WalkEntry>,
    pub unreadable: u64,
    pub passed_over: PassedOver,
}

impl<'a> Walk<'a> {
    pub fn new(search: &'a Search) -> Result<Self, Failure> {
        let root = super::call::path_of(&search.path, &search.exact);
        let unreadable = |error| Failure::file("read", root, error);
        let invalid = |error| {
            Failure::invalid("a glob is not valid").hint("Write it as '*.py' or 'src/**/*.rs'.").cause(error)
        };
        let mut globs = OverrideBuilder::new(root);
        for glob in &search.globs {
            globs
                .add(glob.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(glob))
                .map_err(invalid)?;
        }
        let globs = globs.build().map_err(invalid)?;
        let mut walk =
            Self { search, globs, pending: Vec::new(), unreadable: 0, passed_over: PassedOver::default() };
        let kind = root.metadata().map_err(unreadable)?.file_type();
        let mut top = WalkEntry { path: root.into(), kind, depth: 0, rules: Vec::new() };
        if kind.is_dir() {
            // The rules above a folder do not depend on the links by which it was reached.
            top.path = root.canonicalize().map_err(unreadable)?;
            let above: Vec<&Path> = top.path.ancestors().skip(1).collect();
            top.rules =
                above.into_iter().rev().fold(Vec::new(), |rules, folder| walk.rules_in(folder, rules));
            walk.enter(&top).map_err(unreadable)?;
        } else {
            walk.pending.push(top);
        }
        Ok(walk)
    }

    fn rules_in(&self, folder: &Path, mut rules: Rules) -> Rules {
        if self.search.with_ignored {
            return rules;
        }
        // Outside a repository a .gitignore still counts; inside one, those above it do not.
        if folder.join(".git").exists() {
            rules = Vec::from_iter(read_rules(folder, ".git/info/exclude"));
        }
        rules.extend(read_rules(folder, ".gitignore"));
        rules
    }

    fn enter(&mut self, folder: &WalkEntry) -> std::io::Result<()> {
        if self.search.depth.is_some_and(|most| folder.depth >= most) {
            return Ok(());
        }
        let (rules, first) = (self.rules_in(&folder.path, folder.rules.clone()), self.pending.len());
        for entry in fs::read_dir(&folder.path)? {
            match entry.and_then(|entry| Ok((entry.path(), entry.file_type()?))) {
                Ok((path, kind)) => {
                    self.pending.push(WalkEntry { path, kind, depth: folder.depth + 1, rules: rules.clone() })
                }
                Err(_) => self.unreadable += 1,
            }
        }
        self.pending[first..].sort_by(|one, other| other.path.file_name().cmp(&one.path.file_name()));
        Ok(())
    }

    /// Whether a glob spells out its name, or a path that leads through it.
    fn is_named_outright(&self, below: &Path) -> bool {
        self.search.globs.iter().filter(|glob| !glob.starts_with('!')).any(|glob| {
            let parts = || glob.split('/').filter(|part| !matches!(*part, "" | "."));
            let plain: PathBuf = parts().take_while(|part| !part.contains(['*', '?', '[', '{'])).collect();
            plain.starts_with(below) || parts().next_back().map(AsRef::as_ref) == below.file_name()
        })
    }
}

impl Iterator for Walk<'_> {
    type Item = WalkEntry;

    fn next(&mut self) -> Option<WalkEntry> {
        while let Some(found) = self.pending.pop() {
            let (below, is_folder) = (found.below(), found.kind.is_dir());
            let by_globs = self.globs.matched(&below, is_folder);
            // A folder is entered whatever the globs say, and listed only if one names it.
            let is_selected = found.depth == 0
                || by_globs.is_whitelist()
                || (by_globs.is_none() && self.globs.num_whitelists() == 0);
            if !is_selected && (by_globs.is_ignore() || !is_folder) {
                self.passed_over.unmatched += 1;
                continue;
            }
            let is_git = below.ends_with(".git") && !self.search.with_ignored;
            if (is_git || found.is_ignored()) && !self.is_named_outright(&below) {
                self.passed_over.ignored += u64::from(!is_git);
                continue;
            }
            if is_folder && self.enter(&found).is_err() {
                self.unreadable += 1;
            }
            if is_selected {
                return Some(found);
            }
        }
        None
    }
}

impl WalkEntry {
    /// Its path below the root.
    pub fn below(&self) -> PathBuf {
        let names = self.path.components();
        names.clone().skip(names.count() - self.depth as usize).collect()
    }

    fn is_ignored(&self) -> bool {
        let mut verdicts = self.rules.iter().rev().map(|rules| rules.matched(&self.path, self.kind.is_dir()));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

/// A line that is no pattern is passed over, as git does.
fn read_rules(folder: &Path, name: &str) -> Option<Rc<Gitignore>> {
    let (path, mut bytes) = (folder.join(name), Vec::new());
    let (file, _) = path.is_file().then(|| open_regular(&path))?.ok()?;
    as_text(file, &path).ok()?.take(MAX_IGNORE_FILE).read_to_end(&mut bytes).ok()?;
    let mut rules = GitignoreBuilder::new(folder);
    for line in String::from_utf8_lossy(&bytes).lines() {
        let _ = rules.add_line(None, line);
    }
    rules.build().ok().map(Rc::new)
}

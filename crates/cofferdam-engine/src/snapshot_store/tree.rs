//! Comparing two trees. A folder whose hash is the same in both is not read.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cofferdam_api::{Change, FileChange, Tracked};
use cofferdam_protocol::snapshot::{Body, Hash, Node, ObjectKind, WORKSPACE};

use super::{Result, Store};

/// How many changes a tracked call names.
const MAX_NAMED: usize = 1_000;

/// What is at one name, before and after.
pub type Pair = (Option<Node>, Option<Node>);

/// A path whose content, kind or mode differs. Times and owners do not count.
pub struct Difference {
    pub path: PathBuf,
    pub old: Option<Node>,
    pub new: Option<Node>,
}

pub trait Visitor {
    /// Of a folder that differs, before what is in it: false passes all that over.
    fn enters(&mut self, path: &Path, pair: &Pair) -> Result<bool>;
    /// A folder comes only if it was added or deleted, and before what is in it.
    fn visit(&mut self, difference: Difference) -> Result<()>;
}

pub fn folder_of(node: &Option<Node>) -> Option<Hash> {
    node.as_ref()?.body.folder()
}

/// Whether a file system, one that ignores case or some characters too, could take this name for `.git`.
pub fn is_git(name: &[u8]) -> bool {
    let is_ignored = |c: &char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let plain: String = String::from_utf8_lossy(name).chars().filter(|c| !is_ignored(c)).collect();
    [".git", "git~1"].iter().any(|git| plain.trim_end_matches([' ', '.']).eq_ignore_ascii_case(git))
}

impl Difference {
    /// `None` for a folder with something in it, which goes without saying.
    pub fn change(&self) -> Option<FileChange> {
        let is_full = |node| folder_of(node).is_some_and(|hash| hash != ObjectKind::Folder.hash(&[]));
        let change =
            match (self.old.is_some() && !is_full(&self.old), self.new.is_some() && !is_full(&self.new)) {
                (true, true) => Change::Modified,
                (false, true) => Change::Added,
                (true, false) => Change::Deleted,
                (false, false) => return None,
            };
        Some(FileChange { path: self.path.clone(), change, lines: None })
    }
}

impl Store {
    /// The names that differ in any way.
    pub fn pairs(&self, old: Option<Hash>, new: Option<Hash>) -> Result<Vec<Pair>> {
        if old == new {
            return Ok(Vec::new());
        }
        let (mut old, mut new) =
            (self.folder(old)?.into_iter().peekable(), self.folder(new)?.into_iter().peekable());
        let next = || {
            let order = match (old.peek(), new.peek()) {
                (Some(old), Some(new)) => old.name.cmp(&new.name),
                (None, None) => return None,
                (_, None) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            Some((old.next_if(|_| order.is_le()), new.next_if(|_| order.is_ge())))
        };
        Ok(std::iter::from_fn(next).filter(|(old, new)| old != new).collect())
    }

    pub fn child(&self, folder: Option<Hash>, name: &[u8]) -> Result<Option<Node>> {
        Ok(self.folder(folder)?.into_iter().find(|node| *node.name == name))
    }

    /// The workspace's folder in a snapshot's top one.
    pub fn workspace(&self, top: Hash) -> Result<Option<Hash>> {
        Ok(folder_of(&self.child(Some(top), WORKSPACE.as_bytes())?))
    }

    pub fn compare(
        &self,
        path: &Path,
        old: Option<Hash>,
        new: Option<Hash>,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        for pair in self.pairs(old, new)? {
            let name = pair.0.iter().chain(&pair.1).map(|node| OsStr::from_bytes(&node.name)).next();
            let path = path.join(name.unwrap_or_default());
            let pairs = match pair {
                (Some(old), Some(new)) if old.body.folder().is_some() != new.body.folder().is_some() => {
                    vec![(Some(old), None), (None, Some(new))]
                }
                pair => vec![pair],
            };
            for pair in pairs {
                let folders = (folder_of(&pair.0), folder_of(&pair.1));
                if folders.0 != folders.1 && !visitor.enters(&path, &pair)? {
                    continue;
                }
                if !is_alike(&pair.0, &pair.1) {
                    visitor.visit(Difference { path: path.clone(), old: pair.0, new: pair.1 })?;
                }
                self.compare(&path, folders.0, folders.1, visitor)?;
            }
        }
        Ok(())
    }

    /// What a result says of the way from one snapshot's workspace to another's.
    pub fn changed(&self, old: Hash, new: Hash) -> Result<Tracked> {
        let mut named = Named { store: self, changes: Vec::new(), omitted: 0 };
        if old != new {
            self.compare(Path::new(""), self.workspace(old)?, self.workspace(new)?, &mut named)?;
        }
        let changed_omitted = Some(named.omitted).filter(|count| *count > 0);
        Ok(Tracked { changed: Some(named.changes), changed_omitted, untracked: None })
    }
}

/// Two folders are alike whatever is in them.
pub fn is_alike(old: &Option<Node>, new: &Option<Node>) -> bool {
    match (old, new) {
        (Some(Node { body: Body::Folder(_), .. }), Some(Node { body: Body::Folder(_), .. }))
        | (None, None) => true,
        (Some(old), Some(new)) => old.body == new.body && old.mode == new.mode,
        _ => false,
    }
}

struct Named<'a> {
    store: &'a Store,
    changes: Vec<FileChange>,
    omitted: u64,
}

impl Named<'_> {
    fn add(&mut self, change: FileChange) {
        if self.changes.len() < MAX_NAMED { self.changes.push(change) } else { self.omitted += 1 }
    }
}

impl Visitor for Named<'_> {
    fn enters(&mut self, path: &Path, (old, new): &Pair) -> Result<bool> {
        if !path.ends_with(".git") {
            return Ok(true);
        }
        let mut inner = Named { store: self.store, changes: Vec::new(), omitted: 0 };
        self.store.compare(Path::new(""), folder_of(old), folder_of(new), &mut inner)?;
        // Even `git status` writes that file.
        if inner.changes.iter().any(|file| file.path != Path::new("index")) || old.is_none() || new.is_none()
        {
            let change =
                [(old, Change::Added), (new, Change::Deleted)].into_iter().find(|(side, _)| side.is_none());
            self.add(FileChange {
                path: path.into(),
                change: change.map_or(Change::Modified, |it| it.1),
                lines: None,
            });
        }
        Ok(false)
    }

    fn visit(&mut self, difference: Difference) -> Result<()> {
        difference.change().into_iter().for_each(|change| self.add(change));
        Ok(())
    }
}

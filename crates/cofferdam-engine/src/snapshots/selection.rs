//! The differences between two workspaces that a diff shows, and that `apply` brings over.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cofferdam_api::{Code, Error};
use cofferdam_protocol::snapshot::{Body, CHUNK, Hash, Node};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::git_index;
use crate::snapshot_store::tree::{Difference, Pair, Visitor, folder_of, is_git};
use crate::snapshot_store::{Result, Store};

const MAX_DIFFERENCES: usize = 200_000;

pub struct Selection<'a> {
    store: &'a Store,
    excluded: Gitignore,
    /// The `.gitignore` files of the folders entered so far, if they count.
    ignored: Option<Vec<Gitignore>>,
    /// As in git, no `.gitignore` hides these.
    tracked: BTreeSet<PathBuf>,
    /// The last ignored folder that was entered for their sake.
    ignored_folder: Option<PathBuf>,
    differences: Vec<Difference>,
}

impl<'a> Selection<'a> {
    pub fn new(store: &'a Store, exclude: &[String], gitignore: bool) -> Result<Self> {
        cofferdam_api::limits::bytes(
            "the text of exclude",
            exclude.iter().map(|it| it.len() + 8).sum(),
            64 << 10,
        )?;
        let mut patterns = GitignoreBuilder::new("");
        let added = exclude.iter().try_for_each(|pattern| patterns.add_line(None, pattern).map(drop));
        let excluded = added.and_then(|()| patterns.build()).map_err(|error| {
            Error::invalid("a pattern of exclude is not valid", "Write it as a line of .gitignore.")
                .with_cause(error)
        })?;
        let (tracked, ignored_folder, differences) = Default::default();
        Ok(Self { store, excluded, ignored: gitignore.then(Vec::new), tracked, ignored_folder, differences })
    }

    /// Between two snapshots' top folders, in the order of their paths.
    pub fn between(&mut self, old: Hash, new: Hash) -> Result<Vec<Difference>> {
        let (store, top) = (self.store, Path::new(""));
        let (old, new) = (store.workspace(old)?, store.workspace(new)?);
        self.read_ignored(top, new)?;
        if self.ignored.is_some() {
            [old, new].into_iter().try_for_each(|workspace| self.read_tracked(workspace))?;
        }
        store.compare(top, old, new, self)?;
        Ok(std::mem::take(&mut self.differences))
    }

    /// Whether the path, or a folder above it, is one that the caller leaves out.
    pub fn excludes(&self, path: &Path) -> bool {
        self.excluded.matched_path_or_any_parents(path, false).is_ignore()
    }

    fn read_tracked(&mut self, workspace: Option<Hash>) -> Result<()> {
        let git = folder_of(&self.store.child(workspace, b".git")?);
        if let Some(Node { body: body @ Body::File { size: ..=git_index::MAX_SIZE, .. }, .. }) =
            self.store.child(git, b"index")?
        {
            let mut index = Vec::new();
            self.store.content(&body, |_, data| {
                index.extend_from_slice(&data[..data.len().min(git_index::MAX_SIZE as usize - index.len())]);
                Ok(())
            })?;
            self.tracked.extend(git_index::paths(&index));
        }
        Ok(())
    }

    fn read_ignored(&mut self, path: &Path, folder: Option<Hash>) -> Result<()> {
        let Some(ignored) = &mut self.ignored else { return Ok(()) };
        ignored.retain(|rules| path.starts_with(rules.path()));
        if let Some(Node { body: Body::File { size, hash }, .. }) = self.store.child(folder, b".gitignore")?
            && size <= CHUNK as u64
        {
            let (mut rules, bytes) = (GitignoreBuilder::new(path), self.store.get(hash)?);
            // As in git, a line that is no pattern matches nothing.
            for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
                let _ = rules.add_line(None, line);
            }
            ignored.extend(rules.build());
        }
        Ok(())
    }

    fn is_ignored(&self, path: &Path, is_folder: bool) -> bool {
        let above = self
            .ignored
            .iter()
            .flatten()
            .rev()
            .filter(|rules| path.parent().is_some_and(|it| it.starts_with(rules.path())));
        let verdict = above.map(|rules| rules.matched(path, is_folder)).find(|verdict| !verdict.is_none());
        verdict.is_some_and(|verdict| verdict.is_ignore()) || self.is_in_ignored_folder(path)
    }

    fn is_in_ignored_folder(&self, path: &Path) -> bool {
        self.ignored_folder.as_ref().is_some_and(|folder| path.starts_with(folder))
    }

    fn takes(&self, path: &Path, is_folder: bool) -> bool {
        let mut from_here = self.tracked.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        !is_git(path.file_name().unwrap_or_default().as_bytes())
            && !self.excluded.matched(path, is_folder).is_ignore()
            && (!self.is_ignored(path, is_folder) || from_here.next().is_some_and(|it| it.starts_with(path)))
    }
}

impl Visitor for Selection<'_> {
    fn enters(&mut self, path: &Path, (old, new): &Pair) -> Result<bool> {
        let is_taken = self.takes(path, true);
        if is_taken {
            if !self.is_in_ignored_folder(path) && self.is_ignored(path, true) {
                self.ignored_folder = Some(path.into());
            }
            self.read_ignored(path, folder_of(new).or(folder_of(old)))?;
        }
        Ok(is_taken)
    }

    fn visit(&mut self, Difference { path, old, new }: Difference) -> Result<()> {
        // Neither a patch nor `apply` has FIFOs.
        let [old, new] = [old, new].map(|side| side.filter(|node| node.body != Body::Fifo));
        if (old.is_some() || new.is_some())
            && self.takes(&path, folder_of(&old).or(folder_of(&new)).is_some())
        {
            self.differences.push(Difference { path, old, new });
        }
        if self.differences.len() > MAX_DIFFERENCES {
            let error = Error::new(Code::LimitExceeded, format!("over {MAX_DIFFERENCES} paths differ"));
            return Err(error.with_hint("Leave the folders of most of them out, with exclude.").into());
        }
        Ok(())
    }
}

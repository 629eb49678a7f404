//! Brings a workspace's changes to the folder that it is a copy of. The workspace may be hostile.
//!
//! A path is written only if the folder still has there what the sandbox began with, or what an earlier `apply` put.

mod commit;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cofferdam_api::{Apply, Code, Error, FileChange};
use cofferdam_protocol::Failure;
use cofferdam_protocol::snapshot::{Body, Hash, Node, ObjectKind, hash_file, open_below};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use self::commit::{Commit, STAGING};
use super::selection::Selection;
use crate::journal::Synced;
use crate::snapshot_store::tree::{Difference, Pair, folder_of, is_alike};
use crate::snapshot_store::{Result, Role, Store};

/// How many conflicts an error names.
const NAMED: usize = 20;

pub struct Target<'a> {
    pub sandbox: &'a str,
    pub folder: &'a Path,
    pub state_folder: &'a Path,
}

/// Finds paths in stored trees, and reads each folder once.
struct Finder<'a> {
    store: &'a Store,
    folders: HashMap<Hash, Vec<Node>>,
}

impl Finder<'_> {
    fn find(&mut self, workspace: Option<Hash>, path: &Path) -> Result<Option<Node>> {
        let (mut folder, mut found) = (workspace, None);
        for name in path {
            let Some(hash) = folder else { return Ok(None) };
            if !self.folders.contains_key(&hash) {
                self.folders.insert(hash, self.store.folder(folder)?);
            }
            let nodes = &self.folders[&hash];
            found = nodes
                .binary_search_by(|node| node.name[..].cmp(name.as_bytes()))
                .ok()
                .map(|at| nodes[at].clone());
            folder = folder_of(&found);
        }
        Ok(found.filter(|node| node.body != Body::Fifo))
    }
}

/// `now` is the sandbox's capture.
pub fn apply(store: &Store, target: &Target, now: Hash, request: &Apply) -> Result<Vec<FileChange>> {
    let unusable = |error| Failure::file("write", target.folder, error);
    let real = target.folder.canonicalize().map_err(unusable)?;
    let top = File::open(&real).map_err(unusable)?;
    top.try_lock().map_err(|_| {
        Error::new(Code::Unresponsive, format!("another apply is writing {}", real.display()))
            .with_hint("Try again.")
    })?;
    let mut finder = Finder { store, folders: HashMap::new() };
    let mut wanted = wanted(&mut finder, target.sandbox, now, request, |path| {
        present(&top, &real, path).ok().and_then(Result::ok)
    })?;
    wanted.retain(|path, _| !path.starts_with(STAGING) && !real.join(path).starts_with(target.state_folder));
    let copied =
        store.used_as(target.sandbox, Role::Copied)?.map(|copied| store.workspace(copied.top)).transpose()?;
    let mut check = || plan(&mut finder, &top, &real, &wanted, copied.flatten());
    let planned = check()?;
    let changes = planned.iter().filter_map(Difference::change).collect();
    if !planned.is_empty() {
        let commit = Commit::stage(store, &top, &real, &planned)?;
        // That may have taken a while.
        if !check()?.iter().map(|it| (&it.path, &it.old)).eq(planned.iter().map(|it| (&it.path, &it.old))) {
            return Err(Error::new(Code::ApplyConflict, "the folder changed meanwhile")
                .with_hint("Try again.")
                .into());
        }
        commit.finish(&planned)?;
    }
    let note = || {
        wanted.iter().try_for_each(|(path, (_, new))| store.note_applied(target.sandbox, path, new.as_ref()))
    };
    // Without the notes, a later apply finds these files as they are to be, or refuses. It overwrites nothing.
    let _ = store.write(Synced(true), note);
    Ok(changes)
}

/// For each path that the sandbox has changed since the last `apply` of it: what it had then, and what it has now.
/// Where the folder is back as it began, that `apply` does not count.
fn wanted(
    finder: &mut Finder,
    sandbox: &str,
    now: Hash,
    request: &Apply,
    in_folder: impl Fn(&Path) -> Option<Option<Node>>,
) -> Result<BTreeMap<PathBuf, Pair>> {
    let store = finder.store;
    let missing = || Error::new(Code::SnapshotNotFound, "the snapshot of the sandbox's start is gone");
    let start = store.used_as(sandbox, Role::Start)?.ok_or_else(missing)?;
    let mut selection = Selection::new(store, &request.exclude, request.gitignore)?;
    let mut wanted = BTreeMap::<PathBuf, Pair>::new();
    for Difference { path, old, new } in selection.between(start.top, now)? {
        let pair = wanted.entry(path).or_default();
        *pair = (pair.0.take().or(old), pair.1.take().or(new));
    }
    let workspace = store.workspace(now)?;
    for (path, applied) in store.applied(sandbox)?.into_iter().filter(|(path, _)| !selection.excludes(path)) {
        if wanted.get(&path).is_some_and(|(old, _)| in_folder(&path).is_some_and(|it| is_same(&it, old))) {
            continue;
        }
        let new = finder.find(workspace, &path)?;
        wanted.insert(path, (applied, new));
    }
    wanted.retain(|_, (old, new)| !is_alike(old, new));
    Ok(wanted)
}

/// What is to change, with `old` as the folder has it.
fn plan(
    finder: &mut Finder,
    top: &File,
    folder: &Path,
    wanted: &BTreeMap<PathBuf, Pair>,
    copied: Option<Hash>,
) -> Result<Vec<Difference>> {
    let (mut planned, mut conflicts) = (Vec::new(), Vec::new());
    for (path, (old, new)) in wanted {
        let present = match present(top, folder, path) {
            Ok(present) => present?,
            // Below a link or a file. If that is to become a folder, it is judged at its own path.
            Err(Errno::NOTDIR | Errno::LOOP)
                if new.is_none() || is_replaced_above(top, folder, wanted, path) =>
            {
                None
            }
            Err(Errno::NOTDIR | Errno::LOOP) => {
                conflicts.push(path.display().to_string());
                continue;
            }
            Err(error) => return Err(Failure::file("read", &folder.join(path), error).into()),
        };
        if is_alike(&present, new) || (is_same(&present, new) && !is_same(old, new)) {
            continue;
        }
        // Set-up may have changed it before the first snapshot, or the user may have taken an earlier apply back.
        if !is_same(&present, old) && !is_same(&present, &finder.find(copied, path)?) {
            conflicts.push(path.display().to_string());
            continue;
        }
        // A mode that the sandbox has not changed stays as the folder has it.
        let mode = |new: &Node| match (old, &present) {
            (Some(old), Some(present)) if old.mode == new.mode && present.body.object().is_some() => {
                present.mode
            }
            _ => new.mode,
        };
        let new = new.as_ref().map(|new| Node { mode: mode(new) & 0o777, ..new.clone() });
        planned.push(Difference { path: path.clone(), old: present, new });
    }
    if conflicts.is_empty() {
        return Ok(planned);
    }
    let more = conflicts.len().checked_sub(NAMED + 1).map(|more| format!(", and {} more", more + 1));
    conflicts.truncate(NAMED);
    let (names, more) = (conflicts.join(", "), more.unwrap_or_default());
    let message =
        format!("nothing was applied, since these have changed in {} too: {names}{more}", folder.display());
    Err(Error::new(Code::ApplyConflict, message).into())
}

/// Whether the first thing above the path that is no folder is itself to be changed.
fn is_replaced_above(top: &File, folder: &Path, wanted: &BTreeMap<PathBuf, Pair>, path: &Path) -> bool {
    let obstacle = path.ancestors().skip(1).find(|above| present(top, folder, above).is_ok());
    obstacle.is_some_and(|above| wanted.contains_key(above))
}

/// What the folder has at a path. The outer error is of the way there.
fn present(top: &File, folder: &Path, path: &Path) -> rustix::io::Result<Result<Option<Node>>> {
    let found = open_below(top.as_fd(), path.as_os_str().as_bytes())
        .and_then(|(parent, name)| Ok((fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?, parent, name)));
    let (stat, parent, name) = match found {
        Err(Errno::NOENT) => return Ok(Ok(None)),
        found => found?,
    };
    let body = match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => Ok(Body::Folder(ObjectKind::Folder.hash(b"unread"))),
        FileType::Symlink => Ok(Body::Link(fs::readlinkat(&parent, name, Vec::new())?.into_bytes().into())),
        FileType::RegularFile => {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let (file, size) = (fs::openat(&parent, name, flags, Mode::empty())?.into(), stat.st_size as u64);
            hash_file(&file, &folder.join(path), size, &mut || Ok(()))
                .map(|(hash, _)| Body::File { size, hash })
        }
        _ => Ok(Body::Fifo),
    };
    #[allow(clippy::useless_conversion, reason = "its type differs between systems")]
    let (mode, uid, gid) = (u32::from(stat.st_mode) & 0o7777, Some(stat.st_uid), Some(stat.st_gid));
    let node = |body| {
        Some(Node { name: name.to_vec().into(), body, mode, modified: (0, 0), uid, gid, same_as: None })
    };
    Ok(body.map(node).map_err(Into::into))
}

/// Of a mode, only whether the owner may execute the file counts, as in git.
fn is_same(one: &Option<Node>, other: &Option<Node>) -> bool {
    let plain = |node: &Option<Node>| {
        let mode = |node: &Node| if matches!(node.body, Body::File { .. }) { node.mode & 0o100 } else { 0 };
        node.as_ref().map(|node| Node { mode: mode(node), ..node.clone() })
    };
    is_alike(&plain(one), &plain(other))
}

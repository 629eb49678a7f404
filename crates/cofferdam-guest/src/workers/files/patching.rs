//! A diff that names its own files. All is worked out and staged before the first file changes, and a failure after
//! that puts back what has changed.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::folders::{NewFolders, sync_names, unsynced};
use super::reading::load;
use super::writing::{Staged, TempPath, follow};
use crate::edit::{self, Diff, Patch};
use crate::system;
use cofferdam_protocol::{Failure, Patched, Reason, Summary};

/// Each holds a descriptor while it is staged.
const MAX_FILES: usize = 500;
const MAX_BYTES: usize = 256 << 20;

struct Change {
    name: PathBuf,
    path: PathBuf,
    /// Tells two names of one file.
    identity: PathBuf,
    before: Option<Vec<u8>>,
    after: Option<Vec<u8>>,
    mode: Option<u32>,
}

struct PatchPlan<'a> {
    workspace: &'a Path,
    base: PathBuf,
    changes: Vec<Change>,
    hunks: u32,
}

/// `path` is the folder at which the diff's names start, or one of the files that it names.
pub fn apply(path: &Path, workspace: &Path, patch: Patch) -> Result<Summary, Failure> {
    if patch.has_bare_returns {
        return Err(Failure::invalid("the diff is one line").hint(edit::BARE_RETURNS));
    }
    let diffs = patch.diffs.map_err(|refusal| refused(path, refusal))?;
    let mut plan =
        PatchPlan { workspace, base: base_of(path, workspace, &diffs)?, changes: Vec::new(), hunks: 0 };
    diffs.iter().try_for_each(|diff| plan.add(diff))?;
    plan.changes.retain(|change| change.before != change.after || change.mode.is_some());
    if plan.changes.is_empty() {
        return Err(refused(path, edit::changes_nothing()));
    }
    let staged = plan.changes.iter().map(Change::stage).collect::<Result<Vec<_>, _>>()?;
    let in_place = system::uninterrupted(|| commit(&plan.changes, staged))?;
    let size = |content: &Option<Vec<u8>>| content.as_ref().map_or(0, |content| content.len() as u64);
    Ok(Summary {
        bytes: plan.changes.iter().map(|change| size(&change.after)).sum(),
        size_before: Some(plan.changes.iter().map(|change| size(&change.before)).sum()),
        in_place,
        hunks: plan.hunks,
        patched: Some(plan.changes.iter().map(Change::describe).collect()),
        ..Summary::default()
    })
}

pub fn refused(path: &Path, refusal: edit::Error) -> Failure {
    let reason = match refusal.reason {
        edit::Reason::NoMatch => Reason::EditNoMatch,
        edit::Reason::Ambiguous => Reason::EditAmbiguous,
        edit::Reason::Invalid => Reason::InvalidArgument,
    };
    Failure::new(reason, format!("{}: {}", path.display(), refusal.message)).hint(refusal.hint)
}

pub fn as_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

fn base_of(path: &Path, workspace: &Path, diffs: &[Diff]) -> Result<PathBuf, Failure> {
    if diffs.iter().any(|diff| diff.name.is_none()) {
        let message = format!("the diff does not name each of its files in {}", path.display());
        return Err(Failure::invalid(message).hint(
            "Put `--- a/NAME` and `+++ b/NAME` before each file's hunks, or give the one file's path.",
        ));
    }
    let names =
        diffs.iter().flat_map(|diff| [&diff.name, &diff.moved_from]).flatten().map(|name| as_path(name));
    let refusal = |message| {
        Err(Failure::invalid(message)
            .hint("Give \".\" as the path, and each name in full or from the workspace."))
    };
    if let Some(name) = names.clone().find(|name| name.starts_with("~")) {
        return refusal(format!("a diff cannot name {}", name.display()));
    }
    if let Ok(own) = path.strip_prefix(workspace)
        && path.is_dir()
        && !path.join(own).exists()
        && names.clone().all(|name| name.starts_with(own))
    {
        return refusal(format!(
            "the diff's names start with {0}, and would be applied inside {0}",
            own.display()
        ));
    }
    let longest = names.filter(|name| path.ends_with(name)).map(|name| name.components().count()).max();
    let base = if path.is_dir() { Some(path) } else { longest.and_then(|count| path.ancestors().nth(count)) };
    base.map(PathBuf::from).ok_or_else(|| {
        Failure::invalid(format!("{} is none of the files that the diff names", path.display()))
            .hint("Give the folder at which its names start; the workspace is \".\".")
    })
}

impl PatchPlan<'_> {
    fn add(&mut self, diff: &Diff) -> Result<(), Failure> {
        let target = self.find(diff.name.as_deref().unwrap_or_default())?;
        let source = diff.moved_from.as_ref().map_or(Ok(target), |name| self.find(name))?;
        let (path, content) = (self.changes[source].path.clone(), self.changes[source].after.take());
        let conflict =
            |reason, what, path: &Path| Err(Failure::new(reason, format!("{} {what}", path.display())));
        if source != target && self.changes[target].after.is_some() {
            return conflict(Reason::AlreadyExists, "is in the way of a rename", &self.changes[target].path);
        }
        if source != target && path.is_symlink() {
            return conflict(Reason::InvalidArgument, "is a link, which a diff does not rename", &path);
        }
        let after = match content {
            None if !diff.creates => return Err(Failure::file("read", &path, rustix::io::Errno::NOENT)),
            Some(content) if diff.hunks.is_empty() => content,
            content => {
                let edited = edit::apply(content.as_deref(), diff);
                let edited = edit::in_one_encoding(content.as_deref().unwrap_or_default(), edited);
                let edited = edited.map_err(|refusal| refused(&path, refusal))?;
                self.hunks += edited.hunks;
                edited.content
            }
        };
        if diff.deletes && !diff.hunks.is_empty() && !after.is_empty() {
            return conflict(Reason::EditNoMatch, "has more lines than the diff that deletes it", &path);
        }
        let moved_mode = path.metadata().ok().filter(|_| source != target).map(|found| found.mode());
        let change = &mut self.changes[target];
        (change.after, change.mode) =
            ((!diff.deletes).then_some(after), diff.mode.or(moved_mode).or(change.mode));
        Ok(())
    }

    fn find(&mut self, name: &[u8]) -> Result<usize, Failure> {
        let path = self.base.join(as_path(name));
        let target = follow(&path).map_err(|error| Failure::file("read", &path, error))?.0;
        let identity = target.canonicalize().unwrap_or_else(|_| target.components().collect());
        if let Some(known) = self.changes.iter().position(|change| change.identity == identity) {
            return Ok(known);
        }
        let held: usize = self.changes.iter().flat_map(|change| &change.before).map(Vec::len).sum();
        if self.changes.len() == MAX_FILES || held > MAX_BYTES {
            return Err(Failure::new(
                Reason::LimitExceeded,
                "a diff may change 500 files, of 256 MiB in all",
            )
            .hint("Send it in parts, or run `git apply`."));
        }
        let before = path.exists().then(|| load(&path)).transpose()?;
        self.changes.push(Change {
            name: path.strip_prefix(self.workspace).unwrap_or(&path).into(),
            path,
            identity,
            after: before.clone(),
            before,
            mode: None,
        });
        Ok(self.changes.len() - 1)
    }
}

/// What a change needs to be taken back. Dropping it makes a deletion final.
enum Undo {
    Written(NewFolders),
    SetAside(TempPath),
}

impl Change {
    fn stage(&self) -> Result<Option<Staged>, Failure> {
        let Some(content) = &self.after else { return Ok(None) };
        let mut staged = Staged::begin(&self.path)?;
        self.mode.map(|mode| staged.set_mode(mode)).transpose()?;
        staged.write(content).map(|()| Some(staged))
    }

    /// Also says whether it was made in place.
    fn make(&self, staged: Option<Staged>) -> Result<(Undo, bool), Failure> {
        let Some(staged) = staged else {
            let aside = TempPath::beside(&self.path);
            fs::rename(&self.path, &aside.0).map_err(|error| Failure::file("remove", &self.path, error))?;
            return Ok((Undo::SetAside(aside), false));
        };
        let parents =
            NewFolders::above(&self.path).map_err(|error| Failure::file("write", &self.path, error))?;
        Ok((Undo::Written(parents), staged.commit(None)?.in_place))
    }

    fn take_back(&self, undo: Undo) -> bool {
        match (undo, &self.before) {
            (Undo::SetAside(aside), _) => fs::rename(&aside.0, &self.path).is_ok(),
            (Undo::Written(_parents), None) => fs::remove_file(&self.identity).is_ok(),
            (Undo::Written(_), Some(content)) => Staged::begin(&self.path)
                .and_then(|mut staged| staged.write(content).and_then(|()| staged.commit(None)))
                .is_ok(),
        }
    }

    fn describe(&self) -> Patched {
        let before = self.before.as_deref().unwrap_or_default();
        // 0 is a change of mode alone.
        let line = self
            .after
            .as_ref()
            .map(|after| if before == after { 0 } else { edit::first_changed_line(before, after) });
        Patched { name: self.name.to_string_lossy().into(), existed: self.before.is_some(), line }
    }
}

fn commit(changes: &[Change], staged: Vec<Option<Staged>>) -> Result<bool, Failure> {
    let (mut made, mut in_place) = (Vec::<(&Change, Undo)>::new(), false);
    for (change, staged) in changes.iter().zip(staged) {
        match change.make(staged) {
            Ok((undo, was_in_place)) => {
                made.push((change, undo));
                in_place |= was_in_place;
            }
            Err(failure) => {
                let left = made.into_iter().rev().filter_map(|(change, undo)| {
                    (!change.take_back(undo)).then(|| change.name.to_string_lossy())
                });
                let left: Vec<_> = left.collect();
                return Err(if left.is_empty() {
                    failure
                } else {
                    failure.after(format_args!("changing {}", left.join(", ")))
                });
            }
        }
    }
    let mut names = Vec::new();
    for (change, undo) in made {
        match undo {
            Undo::Written(parents) => names.extend(parents.keep()),
            Undo::SetAside(_) => names.push(change.path.clone()),
        }
        // A write gives a file that was there its old mode.
        if let (Some(mode), Some(_), Some(_)) = (change.mode, &change.before, &change.after) {
            fs::set_permissions(&change.path, PermissionsExt::from_mode(mode & 0o777)).map_err(|error| {
                Failure::file("set the mode of", &change.path, error).after("changing every file")
            })?;
        }
    }
    sync_names(names).map(|()| in_place).map_err(|error| unsynced(&changes[0].path, error))
}

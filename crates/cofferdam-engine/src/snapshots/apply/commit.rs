//! Changes many paths of a folder, or none. New content is written aside first, and each step can be taken back.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cofferdam_api::{Error, Ran};
use cofferdam_protocol::Failure;
use cofferdam_protocol::removal::remove_folder;
use cofferdam_protocol::snapshot::{Body, FOLDER, Node, open_below};
use cofferdam_protocol::transfer::sync_tree;
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use crate::snapshot_store::tree::{Difference, folder_of};
use crate::snapshot_store::{Result, Store};

/// In the folder itself, since a rename cannot leave a file system. An `apply` that is killed leaves it to the next.
pub const STAGING: &str = ".cofferdam-apply";

/// A step that has been made, at a path below the folder.
enum Made {
    /// What was there is in the staging folder, under this name.
    SetAside(String),
    File,
    Folder,
    RemovedFolder(u32),
}

pub struct Commit<'a> {
    top: &'a File,
    folder: &'a Path,
    staging: OwnedFd,
    /// The folder's, for what root adds.
    owner: (u32, u32),
    made: Vec<(PathBuf, Made)>,
    keeps_staging: bool,
}

impl<'a> Commit<'a> {
    pub fn stage(store: &Store, top: &'a File, folder: &'a Path, planned: &[Difference]) -> Result<Self> {
        let _ = remove_folder(&folder.join(STAGING), true);
        let failed = |error| Failure::file("write", folder, error);
        let staging = fs::mkdirat(top, STAGING, Mode::RWXU)
            .and_then(|()| fs::openat(top, STAGING, FOLDER, Mode::empty()));
        let owner = fs::fstat(top).map(|stat| (stat.st_uid, stat.st_gid)).map_err(failed)?;
        let commit = Self {
            top,
            folder,
            staging: staging.map_err(failed)?,
            owner,
            made: Vec::new(),
            keeps_staging: false,
        };
        for (number, Difference { path, old, new }) in planned.iter().enumerate() {
            if let Some(new) = new.as_ref().filter(|node| node.body.folder().is_none()) {
                let name = format!("new-{number}");
                commit.write(store, &name, &folder.join(path), new)?;
                let owner = old.as_ref().and_then(|old| old.uid.zip(old.gid));
                commit.give(&commit.staging, name.as_bytes(), owner);
            }
        }
        sync_tree(&folder.join(STAGING)).map_err(|error| Failure::file("write", folder, error))?;
        Ok(commit)
    }

    /// It gets the present time, so that a build sees it as new.
    fn write(&self, store: &Store, name: &str, path: &Path, node: &Node) -> Result<()> {
        let failed = |error: std::io::Error| Failure::file("write", path, error);
        let size = match &node.body {
            Body::File { size, .. } => *size,
            Body::Link(target) => {
                return Ok(fs::symlinkat(&target[..], &self.staging, name).map_err(|it| failed(it.into()))?);
            }
            _ => return Ok(()),
        };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file =
            File::from(fs::openat(&self.staging, name, flags, Mode::RUSR).map_err(|it| failed(it.into()))?);
        store.content(&node.body, |offset, data| Ok(file.write_all_at(data, offset).map_err(failed)?))?;
        let mode = std::os::unix::fs::PermissionsExt::from_mode(node.mode);
        Ok(file.set_len(size).and_then(|()| file.set_permissions(mode)).map_err(failed)?)
    }

    /// Root's files would be out of the folder's owner's reach. Nobody else can give a file away.
    fn give(&self, parent: impl AsFd, name: &[u8], owner: Option<(u32, u32)>) {
        let (uid, gid) = owner.unwrap_or(self.owner);
        let _ = fs::chownat(
            parent,
            name,
            Some(Uid::from_raw(uid)),
            Some(Gid::from_raw(gid)),
            AtFlags::SYMLINK_NOFOLLOW,
        );
    }

    pub fn finish(mut self, planned: &[Difference]) -> Result<()> {
        let numbered = || planned.iter().enumerate();
        let removed = numbered()
            .rev()
            .try_for_each(|(number, it)| self.remove(number, it).map_err(|error| (it, error)));
        let done = removed.and_then(|()| {
            numbered().try_for_each(|(number, it)| self.add(number, it).map_err(|error| (it, error)))
        });
        let Err((at, error)) = done else {
            let synced = sync_tree(self.folder).map_err(|error| Failure::file("sync", self.folder, error));
            return Ok(synced.map_err(|failure| Error::from_failure(failure).with_effect(Ran::Maybe))?);
        };
        let error = Error::from_failure(Failure::file("change", &self.folder.join(&at.path), error));
        let undone = std::mem::take(&mut self.made)
            .iter()
            .rev()
            .map(|(path, made)| self.undo(path, made))
            .fold(Ok(()), std::result::Result::and);
        self.keeps_staging = undone.is_err();
        Err(match undone {
            Ok(()) => error.at("nothing was applied"),
            Err(_) => error.with_effect(Ran::Maybe).with_hint(format!(
                "A part was applied, and could not be taken back. The files that it replaced are in {STAGING} there."
            )),
        }
        .into())
    }

    fn at<'p>(&self, path: &'p Path) -> rustix::io::Result<(OwnedFd, &'p [u8])> {
        open_below(self.top.as_fd(), path.as_os_str().as_bytes())
    }

    fn remove(
        &mut self,
        number: usize,
        Difference { path, old, new }: &Difference,
    ) -> rustix::io::Result<()> {
        let Some(old) = old else { return Ok(()) };
        let ((parent, name), aside) = (self.at(path)?, format!("old-{number}"));
        let made = match (old.body.folder(), new) {
            (Some(_), _) => match fs::unlinkat(parent, name, AtFlags::REMOVEDIR) {
                // It has files that the sandbox never had, or that were left out.
                Err(Errno::NOTEMPTY) if new.is_none() => return Ok(()),
                removed => removed.map(|()| Made::RemovedFolder(old.mode))?,
            },
            // With a second name, the path is never empty, even if this process is killed.
            (None, Some(_))
                if folder_of(new).is_none()
                    && fs::linkat(&parent, name, &self.staging, &aside, AtFlags::empty()).is_ok() =>
            {
                Made::SetAside(aside)
            }
            (None, _) => fs::renameat(parent, name, &self.staging, &aside).map(|()| Made::SetAside(aside))?,
        };
        self.made.push((path.clone(), made));
        Ok(())
    }

    fn add(&mut self, number: usize, difference: &Difference) -> rustix::io::Result<()> {
        let Difference { path, old, new } = difference;
        // A folder with something in it is made only if some of that is applied.
        if new.is_none() || (old.is_none() && difference.change().is_none()) {
            return Ok(());
        }
        if folder_of(new).is_some() {
            return self.make_folders(path);
        }
        self.make_folders(path.parent().unwrap_or(path))?;
        let (parent, name) = self.at(path)?;
        fs::renameat(&self.staging, format!("new-{number}"), parent, name)?;
        if old.as_ref().is_none_or(|old| old.body.folder().is_some()) {
            self.made.push((path.clone(), Made::File));
        }
        Ok(())
    }

    fn make_folders(&mut self, path: &Path) -> rustix::io::Result<()> {
        let Some(above) = path.parent() else { return Ok(()) };
        let (parent, name) = match self.at(path) {
            Err(Errno::NOENT) => self.make_folders(above).and_then(|()| self.at(path))?,
            opened => opened?,
        };
        match fs::mkdirat(&parent, name, Mode::RWXU | Mode::RWXG | Mode::RWXO) {
            Err(Errno::EXIST) => return Ok(()),
            made => made?,
        }
        self.give(parent, name, None);
        self.made.push((path.into(), Made::Folder));
        Ok(())
    }

    fn undo(&self, path: &Path, made: &Made) -> rustix::io::Result<()> {
        let (parent, name) = self.at(path)?;
        match made {
            Made::SetAside(aside) => fs::renameat(&self.staging, aside, parent, name),
            Made::File => fs::unlinkat(parent, name, AtFlags::empty()),
            Made::Folder => fs::unlinkat(parent, name, AtFlags::REMOVEDIR),
            Made::RemovedFolder(mode) => fs::mkdirat(&parent, name, Mode::from_raw_mode(*mode as _))
                .map(|()| self.give(parent, name, None)),
        }
    }
}

impl Drop for Commit<'_> {
    fn drop(&mut self) {
        if !self.keeps_staging {
            let _ = remove_folder(&self.folder.join(STAGING), true);
        }
    }
}

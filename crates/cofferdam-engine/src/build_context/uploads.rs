//! The build contexts that tenants have sent to a server, each under its digest.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cofferdam_api::spec::Options;
use cofferdam_api::text::{digest, random_id};
use cofferdam_api::{Code, Error, Result, Source};
use tokio_util::io::SyncIoBridge;

use super::{BuildContext, MAX_PATHS, apart};
use crate::state_folder::StateFolder;
use crate::support::folders::{make_private, remove_tree};

/// How the option `build` begins where it names one.
pub const UPLOADED: &str = "context:";
/// One that no sandbox uses is deleted this long after it was last asked for.
const KEPT: Duration = Duration::from_secs(3_600);
const MAX_DOCKERFILE: u64 = 4 << 20;
/// What each path counts for in a quota, besides its content.
const BLOCK: u64 = 4_096;

impl StateFolder {
    fn uploads(&self, tenant: &str) -> PathBuf {
        self.path.join("contexts").join(&digest(tenant.as_bytes())[..16])
    }

    /// The values of `build` and `dockerfile` for an upload, if it is here.
    pub fn uploaded(&self, tenant: &str, name: &str) -> Option<[PathBuf; 2]> {
        let digest = name
            .strip_prefix(UPLOADED)
            .filter(|it| it.len() == 32 && it.bytes().all(|b| b.is_ascii_hexdigit()))?;
        let folder = self.uploads(tenant).join(digest);
        fs::File::open(&folder).ok()?.set_modified(SystemTime::now()).ok()?;
        Some(parts(&folder))
    }

    /// Gives its name. `quota` bounds all of the tenant's uploads together.
    pub async fn take_upload(&self, tenant: &str, tar: Source<'static>, quota: u64) -> Result<String> {
        let (own, tar) = (self.uploads(tenant), SyncIoBridge::new(tar));
        let partial = own.join(format!("partial-{}", random_id()));
        let taking = async {
            let (all, into) = (own.clone(), partial.clone());
            apart(move || unpack(tar, &into, quota.saturating_sub(size_of(&all)))).await?;
            let [build, dockerfile] = parts(&partial).map(Some);
            let (_, digest) =
                BuildContext::read(&Options { build, dockerfile, ..Options::default() }, None).await?;
            let name = format!("{UPLOADED}{digest}");
            match fs::rename(&partial, own.join(digest)) {
                Err(error) if self.uploaded(tenant, &name).is_none() => {
                    Err(Error::state("keep the upload", error))
                }
                _ => Ok(name),
            }
        };
        let taken = taking.await;
        remove_tree(partial).await.and(taken)
    }

    /// For `gc`.
    pub(crate) async fn clear_uploads(&self) -> Result<Vec<String>> {
        let inside =
            |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let (records, mut cleared) = (self.journal.in_use()?, Vec::new());
        for folder in Vec::from_iter(inside(self.path.join("contexts")).flat_map(inside)) {
            let age = folder.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok());
            let is_used =
                records.iter().filter_map(|it| it.spec.build.as_ref()).any(|it| it.starts_with(&folder));
            if !is_used && age.is_some_and(|age| age > KEPT) {
                cleared.push(format!("build context {}", folder.file_name().unwrap_or_default().display()));
                // No build must find half of one.
                let doomed = folder.with_file_name(format!("partial-{}", random_id()));
                fs::rename(&folder, &doomed).map_err(|error| Error::state("delete an upload", error))?;
                remove_tree(doomed).await?;
            }
        }
        Ok(cleared)
    }
}

fn parts(folder: &Path) -> [PathBuf; 2] {
    ["context", "Dockerfile"].map(|name| folder.join(name))
}

fn size_of(folder: &Path) -> u64 {
    let found = walkdir::WalkDir::new(folder).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
    found.map(|metadata| metadata.len().max(BLOCK)).sum()
}

fn unpack(tar: impl Read, folder: &Path, mut room: u64) -> Result<()> {
    let [context, dockerfile] = parts(folder);
    let unpacking = move || {
        make_private(&context)?;
        // The client has applied its list. With this one, no link in the context is read as another.
        fs::write(dockerfile.with_added_extension("dockerignore"), "")?;
        let mut archive = tar::Archive::new(tar);
        archive.set_preserve_permissions(true);
        let mut folders = Vec::new();
        for (number, entry) in archive.entries()?.enumerate() {
            let mut entry = entry?;
            let kind = entry.header().entry_type();
            let left = room.checked_sub(entry.size().max(BLOCK)).filter(|_| number <= MAX_PATHS);
            room = left.ok_or(io::ErrorKind::QuotaExceeded)?;
            if number == 0 && kind.is_file() && entry.size() <= MAX_DOCKERFILE {
                io::copy(&mut entry, &mut fs::File::create(&dockerfile)?)?;
            } else if number > 0 && kind.is_dir() {
                folders.push(entry);
            } else if number == 0 || !(kind.is_file() || kind.is_symlink()) || !entry.unpack_in(&context)? {
                return Err(io::Error::other(format!("{} cannot be a part of it", entry.path()?.display())));
            }
        }
        // Last, since one may be read-only.
        folders.into_iter().rev().try_for_each(|mut entry| entry.unpack_in(&context).map(drop))?;
        io::copy(&mut archive.into_inner().take(1 << 20), &mut io::sink())?;
        dockerfile.metadata().map(drop).map_err(|_| io::Error::other("it is empty"))
    };
    unpacking().map_err(|error: io::Error| match error.kind() {
        io::ErrorKind::QuotaExceeded => Error::new(
            Code::LimitExceeded,
            "this would pass your quota of uploads",
        )
        .with_hint(
            "List what the build does not need in .dockerignore. Unused contexts go after an hour or two.",
        ),
        _ => Error::invalid(
            "the upload is no build context",
            "Send a tar of the Dockerfile, then of files, folders and links.",
        )
        .with_cause(error.to_string().replace(&*folder.to_string_lossy(), "")),
    })
}

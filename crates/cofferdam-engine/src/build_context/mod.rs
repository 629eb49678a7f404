//! A Dockerfile, and the files that its build may see.

mod ignore;
mod uploads;

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cofferdam_api::parse::read_settings_file;
use cofferdam_api::spec::Options;
use cofferdam_api::units::now_ms;
use cofferdam_api::{Code, Error, Result, Source};
use tokio_util::io::SyncIoBridge;

use self::ignore::Ignore;
pub use self::uploads::UPLOADED;
use crate::support::lock::locked;

const MAX_PATHS: usize = 1_000_000;
/// A file that was changed this recently could change again with no new time.
const CLOCK_TICK_MS: u64 = 2_000;
/// Podman takes the Dockerfile as a part of the context.
pub const DOCKERFILE_IN_A_TAR: &str = ".cofferdam.Dockerfile";

pub struct BuildContext {
    folder: PathBuf,
    pub dockerfile: String,
    /// Each folder before what it holds, and each folder's names in order.
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub path: PathBuf,
    pub metadata: Metadata,
    pub link: Option<PathBuf>,
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::invalid(
        format!("--build: {} cannot be read", path.display()),
        "Check the path, or list it in .dockerignore.",
    )
    .with_cause(error)
}

async fn apart<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::state("read a build's files", error))?
}

impl BuildContext {
    /// What `--build` names, with its digest. A state folder that lies in it is left out.
    pub async fn read(spec: &Options, state_folder: Option<Arc<Path>>) -> Result<(Arc<Self>, String)> {
        let (named, dockerfile) = (spec.build.clone().unwrap_or_default(), spec.dockerfile.clone());
        apart(move || {
            let context = Self::scan(&named, dockerfile, state_folder.as_deref())?;
            context.digest().map(|digest| (context.into(), digest))
        })
        .await
    }

    fn scan(named: &Path, dockerfile: Option<PathBuf>, hidden: Option<&Path>) -> Result<Self> {
        let existing = |paths: &[PathBuf]| paths.iter().find(|path| path.exists()).cloned();
        let (folder, dockerfile) = if named.metadata().map_err(|error| unreadable(named, error))?.is_dir() {
            let usual = ["Dockerfile", "dockerfile", "Containerfile"].map(|name| named.join(name));
            let missing = || {
                let hint = "Name the Dockerfile itself, or give --dockerfile.";
                Error::invalid(format!("--build: {} has no Dockerfile", named.display()), hint)
            };
            (named, dockerfile.or_else(|| existing(&usual)).ok_or_else(missing)?)
        } else {
            (named.parent().unwrap_or(named), dockerfile.unwrap_or_else(|| named.into()))
        };
        let folder = folder.canonicalize().map_err(|error| unreadable(folder, error))?;
        let lists = [
            dockerfile.with_added_extension("dockerignore"),
            folder.join(".dockerignore"),
            folder.join(".containerignore"),
        ];
        let ignore = match existing(&lists) {
            Some(list) => Ignore::new(&read_settings_file(&list)?).map_err(|error| {
                Error::invalid(format!("{} has a pattern that is not valid", list.display()), "Mend it.")
                    .with_cause(error)
            })?,
            None => Ignore::default(),
        };
        Ok(Self {
            dockerfile: read_settings_file(&dockerfile)?,
            entries: walk(&folder, &ignore, hidden)?,
            folder,
        })
    }

    /// Of all that a build can see, but for times.
    fn digest(&self) -> Result<String> {
        // The samples of an evaluation start side by side, and one of them does the reading.
        static KNOWN: Mutex<BTreeMap<PathBuf, (blake3::Hash, String)>> = Mutex::new(BTreeMap::new());
        let (mut known, began_ms) = (locked(&KNOWN), now_ms());
        let fingerprint = self.hash(|entry, hasher| {
            let found = &entry.metadata;
            let times = [found.ino() as i64, found.ctime(), found.ctime_nsec()];
            hasher.update(&times.map(i64::to_le_bytes).concat());
            Ok(())
        })?;
        if let Some((_, digest)) = known.get(&self.folder).filter(|known| known.0 == fingerprint) {
            return Ok(digest.clone());
        }
        let digest = self.hash(|entry, hasher| hasher.update_reader(self.open(entry)?).map(drop))?.to_hex()
            [..32]
            .to_owned();
        if self.entries.iter().all(|entry| entry.metadata.ctime() as u64 * 1_000 + CLOCK_TICK_MS < began_ms) {
            known.retain(|_, _| fastrand::u8(..) > 0);
            known.insert(self.folder.clone(), (fingerprint, digest.clone()));
        }
        Ok(digest)
    }

    fn hash(
        &self,
        of_a_file: impl Fn(&Entry, &mut blake3::Hasher) -> io::Result<()>,
    ) -> Result<blake3::Hash> {
        let mut hasher = blake3::Hasher::new();
        hasher.update(blake3::hash(self.dockerfile.as_bytes()).as_bytes());
        for entry in &self.entries {
            let link = entry.link.as_deref().unwrap_or(Path::new(""));
            hasher.update(&[entry.path.as_os_str().as_bytes(), link.as_os_str().as_bytes(), b""].join(&0));
            hasher.update(&entry.metadata.mode().to_le_bytes()).update(&entry.size().to_le_bytes());
            if entry.metadata.is_file() {
                of_a_file(entry, &mut hasher)
                    .map_err(|error| unreadable(&self.folder.join(&entry.path), error))?;
            }
        }
        Ok(hasher.finalize())
    }

    pub fn open(&self, entry: &Entry) -> io::Result<io::Take<File>> {
        let flags = (rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK).bits() as i32;
        Ok(File::options()
            .read(true)
            .custom_flags(flags)
            .open(self.folder.join(&entry.path))?
            .take(entry.size()))
    }

    /// A tar of the Dockerfile, of `more` files, and of the context. The future says whether it is whole.
    pub fn tar(
        self: Arc<Self>,
        more: Vec<(&'static str, String)>,
    ) -> (Source<'static>, impl Future<Output = Result<()>>) {
        let (near, far) = tokio::io::duplex(256 << 10);
        let mut tar = tar::Builder::new(SyncIoBridge::new(far));
        let pack = move || {
            let own = [(DOCKERFILE_IN_A_TAR, self.dockerfile.clone())].into_iter().chain(more.clone());
            for (name, text) in own {
                tar.append_data(
                    &mut header(tar::EntryType::Regular, 0o644, text.len() as u64, 0),
                    name,
                    text.as_bytes(),
                )?;
            }
            for entry in
                self.entries.iter().filter(|entry| more.iter().all(|(name, _)| entry.path != Path::new(name)))
            {
                let header = |kind| header(kind, entry.metadata.mode(), entry.size(), entry.metadata.mtime());
                match &entry.link {
                    Some(link) => tar.append_link(&mut header(tar::EntryType::Symlink), &entry.path, link)?,
                    None if entry.metadata.is_dir() => {
                        tar.append_data(&mut header(tar::EntryType::Directory), &entry.path, io::empty())?
                    }
                    None => {
                        let mut file = self.open(entry)?;
                        tar.append_data(&mut header(tar::EntryType::Regular), &entry.path, &mut file)?;
                        if file.limit() > 0 {
                            return Err(io::Error::other(format!("{} has changed", entry.path.display())));
                        }
                    }
                }
            }
            tar.finish()
        };
        let packing = apart(move || match { pack }() {
            // The reader has left, and knows why.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            packed => packed.map_err(|error| {
                Error::new(Code::IoError, "a build's files could not be read").with_cause(error)
            }),
        });
        (Box::new(near), packing)
    }
}

impl Entry {
    pub fn size(&self) -> u64 {
        if self.metadata.is_file() { self.metadata.len() } else { 0 }
    }
}

fn header(kind: tar::EntryType, mode: u32, size: u64, modified: i64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & 0o7777);
    header.set_size(size);
    header.set_mtime(modified.max(0) as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn walk(folder: &Path, ignore: &Ignore, hidden: Option<&Path>) -> Result<Vec<Entry>> {
    let mut walk = walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    let relative = |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_owned();
    // Folders that are left out, unless an exception keeps something in them.
    let (mut entries, mut undecided) = (Vec::new(), Vec::<Entry>::new());
    while let Some(found) = walk.next() {
        let found = match found {
            Err(error)
                if error
                    .path()
                    .is_some_and(|path| ignore.leaves_out(relative(path).as_os_str().as_bytes())) =>
            {
                continue;
            }
            found => found.map_err(|error| unreadable(error.path().unwrap_or(folder), &error))?,
        };
        let (path, kind) = (relative(found.path()), found.file_type());
        let (is_hidden, is_left_out) =
            (Some(found.path()) == hidden, ignore.leaves_out(path.as_os_str().as_bytes()));
        if kind.is_dir()
            && (is_hidden || (is_left_out && !ignore.may_keep_some_of(path.as_os_str().as_bytes())))
        {
            walk.skip_current_dir();
        } else if kind.is_dir() || (!is_left_out && (kind.is_file() || kind.is_symlink())) {
            let metadata = found.metadata().map_err(|error| unreadable(found.path(), error))?;
            let link = kind.is_symlink().then(|| found.path().read_link()).transpose();
            undecided.retain(|above| path.starts_with(&above.path));
            undecided.push(Entry {
                path,
                metadata,
                link: link.map_err(|error| unreadable(found.path(), error))?,
            });
            if !is_left_out {
                entries.append(&mut undecided);
            }
        }
        if entries.len() > MAX_PATHS {
            return Err(Error::new(
                Code::LimitExceeded,
                format!("{} has more than {MAX_PATHS} paths", folder.display()),
            )
            .with_hint("List what the build does not need in .dockerignore."));
        }
    }
    Ok(entries)
}

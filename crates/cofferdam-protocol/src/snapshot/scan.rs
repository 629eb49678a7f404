//! From folders on a disk to a tree of objects. Only what the index does not know is read.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, SeekFrom, Stat};
use rustix::io::Errno;

use super::MAX_PATHS;
use super::index::{Index, Stamp};
use super::object::{Body, CHUNK, Hash, MAX_OBJECT, Node, ObjectKind};
use super::open::Opened;
use crate::failure::MAX_DEPTH;
use crate::{Failure, Reason};

/// How a place's owners are written down.
#[derive(Clone, Copy)]
pub enum Owners {
    AsTheyAre,
    /// This user and group are "the sandbox's".
    RelativeTo(u32, u32),
    /// All is the sandbox's user's.
    Dropped,
}

/// A folder to scan.
pub struct Source {
    pub name: String,
    pub path: PathBuf,
    pub owners: Owners,
    /// Paths below it that are passed over.
    pub left_out: Vec<PathBuf>,
    /// Whether what its owner may not read is made readable for a moment.
    pub opens_up: bool,
    pub index: Index,
}

/// What a scan has found. Files' contents stay on the disk.
pub struct Tree {
    pub top: Hash,
    /// Whether the scan before it found the same, so that all of it was so at one moment.
    pub is_unchanged: bool,
    pub(super) folders: HashMap<Hash, Vec<u8>>,
}

/// Called often, so that the caller can show that it lives, or give up.
pub type Tick<'a> = &'a mut dyn FnMut() -> Result<(), Failure>;

pub fn scan(sources: &mut [Source], tick: Tick) -> Result<Tree, Failure> {
    let (mut folders, mut top, mut is_unchanged, mut paths) = (HashMap::new(), Vec::new(), true, 0);
    for source in sources {
        let unreadable = |error| Failure::file("read", &source.path, error);
        let folder = Opened::place(&source.path).map_err(unreadable)?;
        let stat = fs::fstat(&folder).map_err(unreadable)?;
        let (path, links) = (Vec::new(), HashMap::new());
        let mut scan = Scan { source, folders: &mut folders, links, path, paths: &mut paths, tick };
        let hash = scan.folder(&folder, 0)?;
        let node = scan.node(scan.source.name.clone().into(), Body::Folder(hash), &stat);
        top.extend(crate::to_bytes(&node));
        is_unchanged &= source.index.finish(hash);
    }
    let hash = ObjectKind::Folder.hash(&top);
    folders.insert(hash, top);
    Ok(Tree { top: hash, is_unchanged, folders })
}

struct Scan<'a> {
    source: &'a mut Source,
    folders: &'a mut HashMap<Hash, Vec<u8>>,
    /// The first path of each file that has several.
    links: HashMap<(u64, u64), Vec<u8>>,
    /// Below the place.
    path: Vec<u8>,
    paths: &'a mut u64,
    tick: Tick<'a>,
}

#[allow(clippy::unnecessary_cast, reason = "the types of stat's fields differ between systems")]
impl Scan<'_> {
    fn full_path(&self) -> PathBuf {
        self.source.path.join(OsStr::from_bytes(&self.path))
    }

    fn too_large(&self, what: &str) -> Failure {
        let shown = self.full_path().to_string_lossy().chars().take(200).collect::<String>();
        Failure::new(Reason::LimitExceeded, format!("{shown} {what}, which is more than a snapshot holds"))
            .hint("Delete it, or move it out of the workspace.")
    }

    fn node(&self, name: Vec<u8>, body: Body, stat: &Stat) -> Node {
        let (uid, gid) = (Some(stat.st_uid), Some(stat.st_gid));
        let (uid, gid) = match self.source.owners {
            Owners::AsTheyAre => (uid, gid),
            Owners::RelativeTo(user, group) => (uid.filter(|id| *id != user), gid.filter(|id| *id != group)),
            Owners::Dropped => (None, None),
        };
        let (mode, modified) =
            (stat.st_mode as u32 & 0o7777, (stat.st_mtime as i64, stat.st_mtime_nsec as u32));
        Node { name: name.into(), body, mode, modified, uid, gid, same_as: None }
    }

    fn folder(&mut self, folder: &Opened, depth: usize) -> Result<Hash, Failure> {
        if depth > MAX_DEPTH {
            return Err(self.too_large(&format!("is over {MAX_DEPTH} folders deep")));
        }
        let list = || -> rustix::io::Result<Vec<Vec<u8>>> {
            Dir::read_from(folder)?.map(|entry| Ok(entry?.file_name().to_bytes().to_vec())).collect()
        };
        let mut names = list().map_err(|error| Failure::file("read", &self.full_path(), error))?;
        names.retain(|name| !matches!(&name[..], b"." | b".."));
        names.sort_unstable();
        *self.paths += names.len() as u64;
        if *self.paths > MAX_PATHS {
            return Err(self.too_large(&format!("brings the paths to over {MAX_PATHS}")));
        }
        let (mut object, length) = (Vec::with_capacity(names.len().min(1_000) * 80), self.path.len());
        for name in names {
            (self.tick)()?;
            self.path.extend((length > 0).then_some(b'/'));
            self.path.extend_from_slice(&name);
            if let Some(node) = self.entry(folder.as_fd(), name, depth)? {
                minicbor::encode(node, &mut object).expect("writing to a Vec cannot fail");
            }
            self.path.truncate(length);
            if object.len() > MAX_OBJECT {
                return Err(self.too_large("has too many names for one folder"));
            }
        }
        let hash = ObjectKind::Folder.hash(&object);
        self.folders.insert(hash, object);
        Ok(hash)
    }

    /// `None` for what is left out, and for what has gone or been replaced since it was listed.
    fn entry(&mut self, folder: BorrowedFd, name: Vec<u8>, depth: usize) -> Result<Option<Node>, Failure> {
        if self.source.left_out.iter().any(|path| path.as_os_str().as_bytes() == self.path) {
            return Ok(None);
        }
        let Some(stat) = self.present(fs::statat(folder, &name[..], AtFlags::SYMLINK_NOFOLLOW))? else {
            return Ok(None);
        };
        let body = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                let inner = self.present(Opened::new(folder, &name, true, self.source.opens_up))?;
                inner.map(|inner| self.folder(&inner, depth + 1)).transpose()?.map(Body::Folder)
            }
            FileType::RegularFile => self.file(folder, &name, &stat)?,
            FileType::Symlink => {
                let target = self.present(fs::readlinkat(folder, &name[..], Vec::new()))?;
                target.map(|target| Body::Link(target.into_bytes().into()))
            }
            FileType::Fifo => Some(Body::Fifo),
            _ => None,
        };
        let Some(mut node) = body.map(|body| self.node(name, body, &stat)) else { return Ok(None) };
        if stat.st_nlink > 1 && matches!(node.body, Body::File { .. }) {
            match self.links.entry((stat.st_dev as u64, stat.st_ino as u64)) {
                Entry::Occupied(first) => node.same_as = Some(first.get().clone().into()),
                Entry::Vacant(free) => drop(free.insert(self.path.clone())),
            }
        }
        Ok(Some(node))
    }

    fn present<T>(&self, found: rustix::io::Result<T>) -> Result<Option<T>, Failure> {
        match found {
            Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR | Errno::INVAL | Errno::NXIO) => Ok(None),
            found => found.map(Some).map_err(|error| Failure::file("read", &self.full_path(), error)),
        }
    }

    fn file(&mut self, folder: BorrowedFd, name: &[u8], stat: &Stat) -> Result<Option<Body>, Failure> {
        let (stamp, size) = (Stamp::of(stat), stat.st_size as u64);
        if let Some(hash) = self.source.index.find(&stamp) {
            return Ok(Some(Body::File { size, hash }));
        }
        let has_settled = stamp.has_settled();
        let Some(opened) = self.present(Opened::new(folder, name, false, self.source.opens_up))? else {
            return Ok(None);
        };
        let (hash, _) = hash_file(&opened.file, &self.full_path(), size, self.tick)?;
        if has_settled {
            self.source.index.add(&stamp, hash);
        }
        Ok(Some(Body::File { size, hash }))
    }
}

/// The object of a file's first `size` bytes, and its hash. Holes are not read, and chunks of zeros are left out.
pub fn hash_file(file: &File, path: &Path, size: u64, tick: Tick) -> Result<(Hash, Vec<u8>), Failure> {
    let read = |offset| read_chunk(file, offset, size).map_err(|error| Failure::file("read", path, error));
    if size <= CHUNK as u64 {
        return read(0).map(|chunk| (ObjectKind::Chunk.hash(&chunk), chunk));
    }
    let (mut extents, mut offset) = (Vec::new(), 0);
    loop {
        tick()?;
        offset = match fs::seek(file, SeekFrom::Data(offset)) {
            Ok(data) => data - data % CHUNK as u64,
            Err(Errno::NXIO) => size,
            Err(_) => offset,
        };
        if offset >= size {
            return Ok((ObjectKind::Extents.hash(&extents), extents));
        }
        let chunk = read(offset)?;
        if chunk.chunks(4_096).any(|page| page.iter().fold(0, |bits, byte| bits | byte) != 0) {
            extents.extend(offset.to_le_bytes().into_iter().chain(ObjectKind::Chunk.hash(&chunk).0));
        }
        if extents.len() > MAX_OBJECT {
            let message =
                format!("{} has over 200 GB of data, which is more than a snapshot holds", path.display());
            return Err(Failure::new(Reason::LimitExceeded, message).hint("Move it out of the workspace."));
        }
        offset += CHUNK as u64;
    }
}

/// A file that has shrunk or been replaced meanwhile reads as zeros, and the next scan finds it changed.
pub(super) fn read_chunk(file: &File, offset: u64, size: u64) -> io::Result<Vec<u8>> {
    use io::ErrorKind::{IsADirectory, NotSeekable, UnexpectedEof};
    let mut chunk = vec![0; size.saturating_sub(offset).min(CHUNK as u64) as usize];
    match file.read_exact_at(&mut chunk, offset) {
        Err(error) if !matches!(error.kind(), UnexpectedEof | IsADirectory | NotSeekable) => Err(error),
        _ => Ok(chunk),
    }
}

//! Gives the objects of a scanned tree to a store that lacks them, from the top down.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;

use super::object::{Body, CHUNK, Hash, ObjectKind, corrupt, extents, nodes};
use super::open::Opened;
use super::scan::{Source, Tick, Tree, hash_file, read_chunk};
use crate::Failure;

/// Where an object was found.
#[derive(Clone)]
struct Location {
    source: usize,
    /// Below the source.
    path: Rc<[u8]>,
    size: u64,
    /// Of a chunk of a large file.
    offset: Option<u64>,
}

pub struct Supply<'a> {
    tree: &'a Tree,
    sources: &'a [Source],
    /// Of what the objects given so far refer to. So it grows with what has changed, and not with the tree.
    locations: HashMap<Hash, Location>,
    /// The folder of the last file, with its source and its path.
    open: Option<(usize, Vec<u8>, Opened)>,
    /// The last file that was no longer as the scan had found it.
    pub stale: Option<PathBuf>,
}

impl Tree {
    pub fn supply<'a>(&'a self, sources: &'a [Source]) -> Supply<'a> {
        Supply { tree: self, sources, locations: HashMap::new(), open: None, stale: None }
    }
}

impl Supply<'_> {
    /// `None` if its file has changed since the scan.
    pub fn object(&mut self, hash: Hash, tick: Tick) -> Result<Option<Vec<u8>>, Failure> {
        let location = self.locations.get(&hash).cloned();
        if let Some(folder) = self.tree.folders.get(&hash) {
            for (position, node) in nodes(folder).enumerate() {
                let node = node?;
                let (source, path) = match &location {
                    None => (position, Vec::new()),
                    Some(above) if above.path.is_empty() => (above.source, node.name.to_vec()),
                    Some(above) => (above.source, [&above.path[..], b"/", &node.name].concat()),
                };
                let size = if let Body::File { size, .. } = node.body { size } else { 0 };
                let location = Location { source, path: path.into(), size, offset: None };
                self.locations.extend(node.body.object().map(|(_, hash)| (hash, location)));
            }
            return Ok(Some(folder.clone()));
        }
        let location = location.ok_or_else(|| corrupt("an object was wanted that was not offered"))?;
        let path = self.sources[location.source].path.join(OsStr::from_bytes(&location.path));
        let found = match (self.open(&location), location.offset) {
            (Err(_), _) => None,
            (Ok(opened), None) => Some(hash_file(&opened.file, &path, location.size, tick)?),
            (Ok(opened), Some(offset)) => {
                let chunk = read_chunk(&opened.file, offset, location.size);
                let chunk = chunk.map_err(|error| Failure::file("read", &path, error))?;
                Some((ObjectKind::Chunk.hash(&chunk), chunk))
            }
        };
        let Some((_, object)) = found.filter(|(found, _)| *found == hash) else {
            self.stale = Some(path);
            return Ok(None);
        };
        if location.offset.is_none() && location.size > CHUNK as u64 {
            let at = |offset| Location { offset: Some(offset), ..location.clone() };
            self.locations.extend(extents(&object).map(|(offset, hash)| (hash, at(offset))));
        }
        Ok(Some(object))
    }

    fn open(&mut self, location: &Location) -> rustix::io::Result<Opened> {
        let source = &self.sources[location.source];
        let start = location.path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
        let (above, name) = location.path.split_at(start);
        let last =
            self.open.take().filter(|(source, path, _)| (*source, &path[..]) == (location.source, above));
        let folder = match last {
            Some((.., folder)) => folder,
            None => {
                let mut names = above.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
                let descend = |folder: Opened, name| Opened::new(folder.as_fd(), name, true, source.opens_up);
                names.try_fold(Opened::place(&source.path)?, descend)?
            }
        };
        let (.., folder) = &*self.open.insert((location.source, above.into(), folder));
        Opened::new(folder.as_fd(), name, false, source.opens_up)
    }
}

//! The three kinds of object: a chunk of a file, a large file's list of chunks, and a folder.

use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};

use crate::{Failure, Reason};

/// A file of up to this size is one chunk.
pub const CHUNK: usize = 256 << 10;
/// Enough for a folder of 300,000 names, or a file with 200 GB of data.
pub const MAX_OBJECT: usize = 32 << 20;
/// An offset and a hash.
const EXTENT: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Hash(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 32]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ObjectKind {
    Chunk = 0,
    /// Where a file's chunks lie. What they leave out is zeros.
    Extents = 1,
    /// Its nodes, in the order of their names.
    Folder = 2,
}

/// One name in a folder.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Node {
    #[n(0)]
    pub name: ByteVec,
    #[n(1)]
    pub body: Body,
    #[n(2)]
    pub mode: u32,
    /// Seconds and nanoseconds since 1970.
    #[n(3)]
    pub modified: (i64, u32),
    /// `None` is the sandbox's user, whoever that is where the snapshot is restored.
    #[n(4)]
    pub uid: Option<u32>,
    #[n(5)]
    pub gid: Option<u32>,
    /// Of a hard link: the file's first path in its place.
    #[n(6)]
    pub same_as: Option<ByteVec>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Body {
    #[n(0)]
    File {
        #[n(0)]
        size: u64,
        #[n(1)]
        hash: Hash,
    },
    #[n(1)]
    Folder(#[n(0)] Hash),
    #[n(2)]
    Link(#[n(0)] ByteVec),
    #[n(3)]
    Fifo,
}

impl Body {
    pub fn object(&self) -> Option<(ObjectKind, Hash)> {
        match *self {
            Self::File { size, hash } if size <= CHUNK as u64 => Some((ObjectKind::Chunk, hash)),
            Self::File { hash, .. } => Some((ObjectKind::Extents, hash)),
            Self::Folder(hash) => Some((ObjectKind::Folder, hash)),
            Self::Link(_) | Self::Fifo => None,
        }
    }

    pub fn folder(&self) -> Option<Hash> {
        if let Self::Folder(hash) = self { Some(*hash) } else { None }
    }
}

impl ObjectKind {
    /// The kind is hashed too, so that no file can pass for a folder.
    pub fn hash(self, bytes: &[u8]) -> Hash {
        let key = [self as u8; 32];
        Hash(*blake3::keyed_hash(&key, bytes).as_bytes())
    }

    /// What an object refers to. It fails for one that no honest guest makes.
    pub fn references(self, bytes: &[u8]) -> Result<Vec<(Self, Hash)>, Failure> {
        match self {
            Self::Chunk if bytes.len() <= CHUNK => Ok(Vec::new()),
            Self::Extents if bytes.len().is_multiple_of(EXTENT) => {
                Ok(extents(bytes).map(|(_, hash)| (Self::Chunk, hash)).collect())
            }
            Self::Folder => {
                nodes(bytes).filter_map(|node| node.map(|it| it.body.object()).transpose()).collect()
            }
            _ => Err(corrupt("an object has the wrong length")),
        }
    }
}

pub fn extents(bytes: &[u8]) -> impl Iterator<Item = (u64, Hash)> {
    bytes.chunks_exact(EXTENT).filter_map(|extent| {
        let (offset, hash) = extent.split_first_chunk()?;
        Some((u64::from_le_bytes(*offset), Hash(hash.try_into().ok()?)))
    })
}

/// A folder's nodes. Each has one plain name, which no other has.
pub fn nodes(bytes: &[u8]) -> impl Iterator<Item = Result<Node, Failure>> {
    let is_plain =
        |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0);
    let (mut decoder, mut last) = (minicbor::Decoder::new(bytes), Vec::new());
    std::iter::from_fn(move || {
        (decoder.position() < bytes.len()).then(|| match decoder.decode::<Node>() {
            Ok(node)
                if is_plain(&node.name)
                    && node.name.len() <= 1_024
                    && *node.name > last
                    && node
                        .same_as
                        .iter()
                        .flat_map(|path| path.split(|byte| *byte == b'/'))
                        .all(is_plain) =>
            {
                last.clone_from(&node.name);
                Ok(node)
            }
            _ => {
                decoder.set_position(bytes.len());
                Err(corrupt("a folder's list is not valid"))
            }
        })
    })
}

pub fn corrupt(what: &str) -> Failure {
    Failure::new(Reason::Corrupt, format!("in a snapshot, {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &[u8]) -> Node {
        let body = Body::File { size: 2, hash: ObjectKind::Chunk.hash(b"hi") };
        Node {
            name: name.to_vec().into(),
            body,
            mode: 0o644,
            modified: (1, 2),
            uid: None,
            gid: Some(3),
            same_as: None,
        }
    }

    fn is_valid(folder: &[Node]) -> bool {
        ObjectKind::Folder.references(&folder.iter().flat_map(crate::to_bytes).collect::<Vec<_>>()).is_ok()
    }

    #[test]
    fn a_name_that_could_lead_elsewhere_is_refused() {
        assert!(is_valid(&[node(b"a"), node(b"b\xff\n")]));
        for name in [&b""[..], b".", b"..", b"a/b", b"a\0"] {
            assert!(!is_valid(&[node(name)]), "{name:?}");
        }
        assert!(!is_valid(&[node(b"a"), node(b"a")]));
        assert!(!is_valid(&[node(b"b"), node(b"a")]));
        for path in ["../a", "/a", "a/../b"] {
            assert!(
                !is_valid(&[Node { same_as: Some(path.as_bytes().to_vec().into()), ..node(b"a") }]),
                "{path}"
            );
        }
    }
}

//! Contents and trees as a stream of pieces, for both ends of a file call.

mod pack;
#[cfg(feature = "host")]
pub mod tar;
#[cfg(feature = "host")]
pub mod unpack;

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::Bytes;
use rustix::fs::{Timespec, Timestamps};

pub use self::pack::pack;
pub use crate::failure::MAX_DEPTH;
use crate::{Decoder, Entry, Failure, Kind, MAX_PAYLOAD, Piece, Reason, encode_head};

/// The length and checksum of a content, taken at each end.
#[derive(Default)]
pub struct Tally {
    pub length: u64,
    hasher: crc32fast::Hasher,
}

impl Tally {
    pub fn add(&mut self, data: &[u8]) {
        self.length += data.len() as u64;
        self.hasher.update(data);
    }

    pub fn end(&self) -> Piece {
        Piece::EndOfData { length: self.length, checksum: self.checksum() }
    }

    pub fn checksum(&self) -> u32 {
        self.hasher.clone().finalize()
    }

    /// Takes the next piece of a content. Gives false once it has ended, whole.
    pub fn check(&mut self, piece: Piece, payload: &[u8]) -> Result<bool, Failure> {
        match piece {
            Piece::Data => self.add(payload),
            end if end == self.end() => return Ok(false),
            other => return Err(unexpected(other)),
        }
        Ok(true)
    }
}

/// A link such as `/dev/stdin` or a shell's `<(…)`. It means nothing to another process, and may lead to a regular file.
fn names_a_descriptor(path: &Path) -> bool {
    let folder = || path.parent()?.canonicalize().ok();
    path.is_symlink()
        && folder().is_some_and(|folder| folder == Path::new("/dev") || folder.starts_with("/proc"))
}

/// The other side's failure, or else the stream is not what was sent.
pub fn unexpected(piece: Piece) -> Failure {
    match piece {
        Piece::Failed(failure) => failure,
        _ => Failure::new(Reason::Corrupt, "the data did not arrive as it was sent"),
    }
}

pub fn cut_short(error: io::Error) -> Failure {
    let reason = if error.kind() == io::ErrorKind::InvalidData { Reason::Corrupt } else { Reason::CutShort };
    Failure::new(reason, "the transfer was cut short").cause(error)
}

/// Puts a tree that was just written on the disk. One sync of its file system costs far less than one for each file.
pub fn sync_tree(root: &Path) -> io::Result<()> {
    let is_file = root.is_file() && !root.is_symlink();
    let mut folders = root.ancestors().filter(|path| path.is_dir());
    let Some(folder) = folders.find_map(|path| File::open(path).ok()) else { return Ok(()) };
    match is_file.then(|| File::open(root).ok()).flatten() {
        Some(file) => file.sync_all().and_then(|()| folder.sync_all()),
        #[cfg(target_os = "linux")]
        None => Ok(rustix::fs::syncfs(folder)?),
        #[cfg(not(target_os = "linux"))]
        None => {
            rustix::fs::sync();
            Ok(())
        }
    }
}

/// Writes the next part of a content that is to be synced, and has the disk begin on a large one before all of it is there.
pub fn write_through(mut file: &File, data: &[u8], written_before: u64) -> io::Result<()> {
    const STEP: u64 = 4 << 20;
    file.write_all(data)?;
    let [from, to] = [written_before, written_before + data.len() as u64].map(|offset| offset / STEP * STEP);
    if to > from {
        #[cfg(target_os = "linux")]
        // SAFETY: it takes no pointer, and the descriptor is open.
        unsafe {
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
            libc::sync_file_range(descriptor, from as _, (to - from) as _, libc::SYNC_FILE_RANGE_WRITE);
        }
    }
    Ok(())
}

pub struct Sender<W: Write> {
    stream: BufWriter<W>,
    chunk: Vec<u8>,
}

impl<W: Write> Sender<W> {
    pub fn new(stream: W) -> Self {
        Self { stream: BufWriter::with_capacity(64 << 10, stream), chunk: Vec::new() }
    }

    pub fn send(&mut self, piece: &impl minicbor::Encode<()>, payload: &[u8]) -> Result<(), Failure> {
        let parts = [&encode_head(piece, payload.len()), payload, b"\n"];
        parts.iter().try_for_each(|part| self.stream.write_all(part)).map_err(cut_short)
    }

    /// Sends all that `content` has, and gives its length.
    pub fn send_content(&mut self, mut content: impl Read, path: &Path) -> Result<u64, Failure> {
        let (mut tally, mut chunk) = (Tally::default(), std::mem::take(&mut self.chunk));
        // Most files are small, and get no more buffer than they need.
        chunk.resize(chunk.len().max(16 << 10), 0);
        loop {
            let count = content.read(&mut chunk).map_err(|error| Failure::file("read", path, error))?;
            if count == 0 {
                self.chunk = chunk;
                return self.send(&tally.end(), &[]).map(|()| tally.length);
            }
            tally.add(&chunk[..count]);
            self.send(&Piece::Data, &chunk[..count])?;
            if count == chunk.len() {
                chunk.resize(MAX_PAYLOAD, 0);
            }
        }
    }

    pub fn finish(mut self, last: &Piece) -> Result<(), Failure> {
        self.say(last, &[])
    }

    /// Sends something that the other side waits for.
    pub fn say(&mut self, message: &impl minicbor::Encode<()>, payload: &[u8]) -> Result<(), Failure> {
        self.send(message, payload)?;
        self.stream.flush().map_err(cut_short)
    }
}

pub struct Receiver<R> {
    stream: R,
    decoder: Decoder,
    chunk: Vec<u8>,
}

impl<R: Read> Receiver<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, decoder: Decoder::default(), chunk: vec![0; 8 << 10] }
    }

    pub fn receive(&mut self) -> Result<(Piece, Bytes), Failure> {
        self.message()
    }

    pub fn message<T: for<'b> minicbor::Decode<'b, ()>>(&mut self) -> Result<(T, Bytes), Failure> {
        loop {
            if let Some(frame) = self.decoder.take().map_err(|violation| cut_short(violation.into()))? {
                return Ok(frame);
            }
            let count = self.stream.read(&mut self.chunk).map_err(cut_short)?;
            if count == 0 {
                return Err(cut_short(io::ErrorKind::UnexpectedEof.into()));
            }
            self.decoder.buffer().extend_from_slice(&self.chunk[..count]);
            if count == self.chunk.len() {
                self.chunk.resize((count * 2).min(MAX_PAYLOAD), 0);
            }
        }
    }

    /// Hands one content to `take`, and gives its tally once it is known to be whole.
    pub fn receive_content(
        &mut self,
        mut take: impl FnMut(&[u8]) -> Result<(), Failure>,
    ) -> Result<Tally, Failure> {
        let mut tally = Tally::default();
        loop {
            let (piece, payload) = self.receive()?;
            if !tally.check(piece, &payload)? {
                return Ok(tally);
            }
            take(&payload)?;
        }
    }

    /// The next entry of a folder, or `None` at its end. Its name is one plain name.
    pub fn receive_entry(&mut self) -> Result<Option<Entry>, Failure> {
        let is_plain =
            |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0);
        match self.receive()?.0 {
            Piece::Entry(entry) if is_plain(&entry.name) => Ok(Some(entry)),
            Piece::EndOfFolder => Ok(None),
            other => Err(unexpected(other)),
        }
    }
}

impl Entry {
    pub fn describe(name: &[u8], path: &Path, metadata: &Metadata) -> Self {
        let kind = match metadata.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_dir() => Kind::Folder,
            kind if kind.is_symlink() => Kind::Link,
            _ => Kind::Other,
        };
        let target = (kind == Kind::Link).then(|| path.read_link().ok()).flatten();
        Self {
            name: name.to_vec().into(),
            kind,
            size: metadata.len(),
            mode: metadata.mode() & 0o7777,
            uid: metadata.uid(),
            gid: metadata.gid(),
            modified: (metadata.mtime(), metadata.mtime_nsec() as u32),
            target: target.map(|target| target.into_os_string().into_vec().into()),
        }
    }

    pub fn times(&self) -> Timestamps {
        let modified = Timespec { tv_sec: self.modified.0, tv_nsec: self.modified.1.min(999_999_999).into() };
        Timestamps { last_access: modified, last_modification: modified }
    }
}

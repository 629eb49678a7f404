//! The start of an upload, in a file with no name, since a repeat has to send all of it again.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use cofferdam_api::http::MAX_INPUT;

/// The folder for temporary files may be in memory. A longer upload fails at a cut.
const LONGEST: u64 = 1 << 30;

#[derive(Default)]
pub struct Spool {
    /// Made when it is first needed.
    file: Option<File>,
    length: u64,
}

impl Spool {
    /// `None` if there is no room, which frees what it held.
    pub fn with(self, piece: &[u8]) -> Option<Self> {
        let length = Some(self.length + piece.len() as u64).filter(|length| *length <= LONGEST)?;
        let file = self.file.or_else(|| tempfile::tempfile().ok())?;
        file.write_all_at(piece, self.length).ok()?;
        Some(Self { file: Some(file), length })
    }

    /// `None` from its end on.
    pub fn piece(&self, offset: u64) -> Option<io::Result<Bytes>> {
        let file = self.file.as_ref().filter(|_| offset < self.length)?;
        let mut piece = vec![0; (self.length - offset).min(MAX_INPUT as u64) as usize];
        Some(file.read_exact_at(&mut piece, offset).map(|()| piece.into()))
    }
}

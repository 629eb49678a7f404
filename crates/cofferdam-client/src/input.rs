//! A call's input, of which the last part is kept to be sent again after a cut.

use std::collections::VecDeque;
use std::io;

use bytes::{Bytes, BytesMut};
use cofferdam_api::http::MAX_INPUT;
use cofferdam_api::{Code, Error, Source};
use tokio::io::AsyncReadExt;

use crate::spool::Spool;

/// More than a server and its link hold of what a job has yet to take.
const KEPT: u64 = 4 << 20;

pub struct Input<'a> {
    /// `None` once it has ended.
    source: Option<Source<'a>>,
    buffer: BytesMut,
    kept: VecDeque<(u64, Bytes)>,
    /// All that came before what is kept.
    spool: Option<Spool>,
    /// How much has been read.
    length: u64,
}

impl<'a> Input<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self { source: Some(source), buffer: BytesMut::new(), kept: VecDeque::new(), spool: None, length: 0 }
    }

    /// One that can be sent again from its start, as far as there is room.
    pub fn spooled(source: Source<'a>) -> Self {
        Self { spool: Some(Spool::default()), ..Self::new(source) }
    }

    /// The earliest offset that can still be sent.
    pub fn start(&self) -> u64 {
        if self.spool.is_some() { 0 } else { self.start_of_kept() }
    }

    fn start_of_kept(&self) -> u64 {
        self.kept.front().map_or(self.length, |(offset, _)| *offset)
    }

    /// The piece at `offset`, which is empty at the end. Safe to cancel.
    pub async fn piece(&mut self, offset: u64) -> io::Result<Bytes> {
        if let Some(piece) = self.spool.as_ref().and_then(|spool| spool.piece(offset)) {
            return piece;
        }
        if offset < self.length {
            let mut piece = Vec::new();
            let later = self.kept.iter().skip(self.kept.partition_point(|(start, _)| *start < offset));
            for (_, next) in later {
                if piece.len() + next.len() > MAX_INPUT {
                    break;
                }
                piece.extend_from_slice(next);
            }
            return Ok(piece.into());
        }
        let Some(source) = &mut self.source else { return Ok(Bytes::new()) };
        if self.buffer.capacity() < MAX_INPUT / 4 {
            self.buffer.reserve(MAX_INPUT);
        }
        if source.take(MAX_INPUT as u64).read_buf(&mut self.buffer).await? == 0 {
            self.source = None;
            return Ok(Bytes::new());
        }
        let piece = self.buffer.split().freeze();
        self.kept.push_back((self.length, piece.clone()));
        self.length += piece.len() as u64;
        while self.length - self.start_of_kept() > KEPT
            && let Some((_, oldest)) = self.kept.pop_front()
        {
            self.spool = self.spool.take().and_then(|spool| spool.with(&oldest));
        }
        Ok(piece)
    }
}

pub fn unreadable(cause: io::Error) -> Error {
    Error::new(Code::IoError, "the input could not be read").with_cause(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_is_kept_comes_again_exactly_and_the_rest_follows() {
        let data: Vec<u8> = (0..3 * KEPT).map(|index| (index % 251) as u8).collect();
        let (mut input, mut random) = (Input::new(Box::new(&data[..])), fastrand::Rng::with_seed(1));
        let (mut offset, mut cuts) = (0, 0);
        while let piece = input.piece(offset).await.unwrap()
            && !piece.is_empty()
        {
            assert!(data[offset as usize..].starts_with(&piece) && piece.len() <= MAX_INPUT);
            offset += piece.len() as u64;
            if cuts < 5 && random.u8(..16) == 0 {
                (offset, cuts) = (input.start(), cuts + 1);
            }
        }
        assert_eq!((offset, cuts), (3 * KEPT, 5));
        assert!(input.start() >= 2 * KEPT);
    }
}

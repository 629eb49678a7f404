//! A stream's output, by offset: its head, and a ring that holds its tail.
//!
//! Small output stays in memory. Larger output goes to a nameless file, so that the guest's memory is flat
//! and the kernel can reclaim it when the sandbox is at its memory limit.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

use rustix::fs::{MemfdFlags, Mode, OFlags};

const IN_MEMORY: u64 = 8 << 10;
const HEAD: u64 = 512 << 10;
const SMALL_RING: u64 = 512 << 10;
const PASSING_RING: u64 = 2 << 20;
const LARGE_RING: u64 = (16 << 20) - HEAD;
/// How much more is kept for a caller who is away.
const SPILL: u64 = 48 << 20;
/// Past this much in all, a stream gets the small ring.
pub const TOTAL_BYTES: u64 = 512 << 20;

/// What all spools of a guest hold.
#[derive(Default)]
pub struct SpoolUsage {
    pub folder: PathBuf,
    pub memory: Cell<u64>,
    pub disk: Cell<u64>,
}

enum Store {
    Memory(Vec<u8>),
    File(File),
}

/// What the ring has overwritten, and a caller has yet to read.
struct Spill {
    file: File,
    range: Range<u64>,
}

pub struct Spool {
    usage: Rc<SpoolUsage>,
    spill: Option<Spill>,
    store: Store,
    passing: bool,
    /// Chosen when the head is full.
    ring: Option<u64>,
    length: u64,
    /// Bytes before this offset could not be stored.
    lost_before: u64,
    charged: (u64, u64),
}

impl Spool {
    /// A spool that is `passing` holds only what its reader has yet to take, and stays off the disk.
    pub fn new(usage: Rc<SpoolUsage>, passing: bool) -> Self {
        Self {
            usage,
            store: Store::Memory(Vec::new()),
            passing,
            spill: None,
            ring: passing.then_some(PASSING_RING),
            length: 0,
            lost_before: 0,
            charged: (0, 0),
        }
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    /// How many of the newest bytes are sure to be kept.
    fn tail_capacity(&self) -> u64 {
        self.ring.unwrap_or(SMALL_RING)
    }

    /// The length up to which the byte at `offset`, and all after it, are sure to be kept.
    pub fn keeps_until(&self, offset: u64) -> u64 {
        offset.max(HEAD).saturating_add(self.tail_capacity())
    }

    /// As `keeps_until`, if each append is preceded by `spill`.
    pub fn spills_until(&self, offset: u64) -> u64 {
        match &self.spill {
            Some(spill) => self.keeps_until(offset).max(self.keeps_until(spill.range.start) + SPILL),
            None if self.passing || self.ring != Some(LARGE_RING) => self.keeps_until(offset),
            None => self.keeps_until(offset).saturating_add(SPILL),
        }
    }

    /// Saves what `coming` more bytes would overwrite from `wanted` on, as far as there is room.
    pub fn spill(&mut self, wanted: u64, coming: u64) {
        let overwritten = (self.length + coming).saturating_sub(self.tail_capacity());
        let wanted = wanted.max(HEAD);
        self.spill.take_if(|spill| wanted >= spill.range.end);
        if wanted >= overwritten || self.passing || self.ring != Some(LARGE_RING) {
            return;
        }
        let start = wanted.max(self.length.saturating_sub(self.tail_capacity()));
        let begin = || Some(Spill { file: self.nameless_file().ok()?, range: start..start });
        let Some(mut spill) = self.spill.is_none().then(begin).flatten().or_else(|| self.spill.take()) else {
            return;
        };
        while let Some((offset, bytes)) =
            self.read(spill.range.end, overwritten.min(spill.range.start + SPILL), 1 << 20)
            && offset == spill.range.end
            && spill.file.write_all_at(&bytes, offset - spill.range.start).is_ok()
        {
            spill.range.end += bytes.len() as u64;
        }
        self.spill = Some(spill);
    }

    pub fn drop_spill(&mut self) {
        self.spill = None;
        self.recharge();
    }

    pub fn nameless_file(&self) -> rustix::io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        rustix::fs::open(&self.usage.folder, flags, Mode::RUSR | Mode::WUSR).map(File::from)
    }

    /// Where `offset` is stored, and how many bytes follow it there in a row.
    fn place(&self, offset: u64) -> (u64, u64) {
        let Some(past_head) = offset.checked_sub(HEAD) else { return (offset, HEAD - offset) };
        let in_ring = past_head % self.tail_capacity();
        (HEAD + in_ring, self.tail_capacity() - in_ring)
    }

    pub fn append(&mut self, mut data: &[u8]) {
        while !data.is_empty() {
            if self.length >= HEAD && self.ring.is_none() {
                let has_room = self.usage.disk.get() + LARGE_RING <= TOTAL_BYTES;
                self.ring = Some(if has_room { LARGE_RING } else { SMALL_RING });
            }
            let (position, room) = self.place(self.length);
            let (piece, rest) = data.split_at(data.len().min(room as usize));
            let stored = self.store_at(position, piece);
            self.length += piece.len() as u64;
            if !stored {
                self.lost_before = self.length;
            }
            data = rest;
        }
        self.recharge();
    }

    fn recharge(&mut self) {
        let spilt = self.spill.as_ref().map_or(0, |_| SPILL);
        self.charge(match &self.store {
            Store::Memory(bytes) => (bytes.capacity() as u64, 0),
            Store::File(_) => (0, self.length.min(HEAD) + self.ring.unwrap_or(0) + spilt),
        });
    }

    /// Counts bytes that a saved result left out. Its head must be whole, and a small ring's worth must follow.
    pub fn skip_to(&mut self, offset: u64) {
        if offset > self.length {
            self.ring = Some(SMALL_RING);
            self.length = offset;
        }
    }

    /// The parts that a saved result keeps.
    pub fn saved_ranges(&self) -> [Range<u64>; 2] {
        [0..HEAD, self.length.saturating_sub(SMALL_RING).max(HEAD)..self.length]
    }

    fn store_at(&mut self, position: u64, data: &[u8]) -> bool {
        match &mut self.store {
            Store::Memory(bytes) if position + data.len() as u64 <= IN_MEMORY => {
                bytes.extend_from_slice(data);
                return true;
            }
            Store::File(file) if file.write_all_at(data, position).is_ok() => return true,
            Store::Memory(_) | Store::File(_) => {}
        }
        let on_disk = !self.passing
            && matches!(self.store, Store::Memory(_))
            && self.nameless_file().is_ok_and(|file| self.move_to(file, position, data).is_ok());
        // A full disk must not cost the output that says so.
        on_disk
            || rustix::fs::memfd_create("spool", MemfdFlags::CLOEXEC)
                .is_ok_and(|file| self.move_to(file.into(), position, data).is_ok())
    }

    fn move_to(&mut self, mut file: File, position: u64, data: &[u8]) -> std::io::Result<()> {
        match &mut self.store {
            Store::Memory(bytes) => file.write_all_at(bytes, 0)?,
            Store::File(old) => drop(std::io::copy(old, &mut file)?),
        }
        file.write_all_at(data, position)?;
        std::io::Seek::rewind(&mut file)?;
        self.store = Store::File(file);
        Ok(())
    }

    /// The first bytes kept in `from..to`, at most `limit` of them, with their offset.
    pub fn read(&self, from: u64, to: u64, limit: usize) -> Option<(u64, Vec<u8>)> {
        let mut offset = from.max(self.lost_before);
        if let Some(Spill { file, range }) =
            self.spill.as_ref().filter(|spill| (HEAD..spill.range.end).contains(&offset))
        {
            let offset = offset.max(range.start);
            let mut bytes = vec![0; to.min(range.end).saturating_sub(offset).min(limit as u64) as usize];
            if !bytes.is_empty() && file.read_exact_at(&mut bytes, offset - range.start).is_ok() {
                return Some((offset, bytes));
            }
        }
        if offset >= HEAD {
            offset = offset.max(self.length.saturating_sub(self.tail_capacity()));
        }
        let (position, run) = self.place(offset);
        let count = to.min(self.length).checked_sub(offset).filter(|count| *count > 0)?;
        let count = count.min(run).min(limit as u64) as usize;
        let bytes = match &self.store {
            Store::Memory(bytes) => bytes.get(position as usize..)?.get(..count)?.to_vec(),
            Store::File(file) => {
                let mut bytes = Vec::with_capacity(count);
                rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), position).ok()?;
                bytes.truncate(count);
                bytes
            }
        };
        (!bytes.is_empty()).then_some((offset, bytes))
    }

    fn charge(&mut self, (memory, disk): (u64, u64)) {
        self.usage.memory.update(|total| total - self.charged.0 + memory);
        self.usage.disk.update(|total| total - self.charged.1 + disk);
        self.charged = (memory, disk);
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.charge((0, 0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fills a spool, checks every byte that it gives back, and says how many it kept.
    fn kept(usage: &Rc<SpoolUsage>, length: usize) -> u64 {
        let mut random = fastrand::Rng::with_seed(length as u64);
        let mut data = vec![0; length];
        random.fill(&mut data);
        let mut spool = Spool::new(usage.clone(), false);
        while (spool.len() as usize) < length {
            let rest = &data[spool.len() as usize..];
            spool.append(&rest[..random.usize(1..=rest.len().min(300_000))]);
        }
        let (mut next, mut kept) = (0, 0);
        while let Some((offset, bytes)) = spool.read(next, u64::MAX, 70_000) {
            assert!(bytes == data[offset as usize..][..bytes.len()], "at {offset}");
            next = offset + bytes.len() as u64;
            kept += bytes.len() as u64;
        }
        assert_eq!(next, length as u64);
        kept
    }

    #[test]
    fn it_keeps_head_and_tail_exactly_with_or_without_a_disk() {
        for folder in [std::env::temp_dir(), "/no/such/folder".into()] {
            let usage = Rc::new(SpoolUsage { folder, ..SpoolUsage::default() });
            for length in [0, 1, 8 << 10, (8 << 10) + 1, 512 << 10, 5_000_000] {
                assert_eq!(kept(&usage, length), length as u64);
            }
            assert_eq!(kept(&usage, 35_000_000), 16 << 20);
            assert_eq!((usage.memory.get(), usage.disk.get()), (0, 0));
        }
    }

    #[test]
    fn what_a_caller_has_yet_to_read_is_spilt_up_to_the_promised_length() {
        let usage = Rc::new(SpoolUsage { folder: std::env::temp_dir(), ..SpoolUsage::default() });
        let (mut spool, wanted) = (Spool::new(usage.clone(), false), 700_000);
        let chunk = |offset: u64| (offset / 100_000).to_le_bytes().repeat(12_500);
        while spool.len() + 100_000 <= spool.spills_until(wanted) {
            spool.spill(wanted, 100_000);
            spool.append(&chunk(spool.len()));
        }
        assert!(spool.len() > 64_000_000);
        let mut kept = Vec::new();
        while let Some((offset, bytes)) = spool.read(wanted + kept.len() as u64, u64::MAX, 70_000) {
            assert_eq!(offset, wanted + kept.len() as u64);
            kept.extend(bytes);
        }
        assert!(kept == (wanted..spool.len()).step_by(100_000).map(chunk).collect::<Vec<_>>().concat());
        spool.drop_spill();
        assert_eq!(usage.disk.get(), 16 << 20);
    }

    #[test]
    fn past_the_total_a_stream_keeps_one_mebibyte() {
        let usage = Rc::new(SpoolUsage { disk: TOTAL_BYTES.into(), ..SpoolUsage::default() });
        assert_eq!(kept(&usage, 3_000_000), 1 << 20);
    }
}

//! Which content a file had when its stat data were last the same, so that it need not be read again.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::Stat;

use super::object::Hash;

/// A file can change again within one tick of the clock and keep its times, so a fresher one is not remembered.
const TICK_NS: i64 = 25_000_000;
/// As that, where a file system counts whole seconds.
const COARSE_TICK_NS: i64 = 2_000_000_000;

/// A program can put a file's mtime back, and not its ctime.
#[derive(Clone, Copy)]
pub struct Stamp {
    key: [u8; 32],
    settles_ns: i64,
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    pub fn of(stat: &Stat) -> Self {
        let nanoseconds = |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest);
        let changed = nanoseconds(stat.st_ctime as i64, stat.st_ctime_nsec as i64);
        let modified = nanoseconds(stat.st_mtime as i64, stat.st_mtime_nsec as i64);
        let file = stat.st_ino as u64 ^ (stat.st_dev as u64).rotate_left(40);
        let mut key = [0; 32];
        key.copy_from_slice(
            [file as i64, changed, modified, stat.st_size as i64].map(i64::to_le_bytes).as_flattened(),
        );
        let tick = if stat.st_ctime_nsec == 0 { COARSE_TICK_NS } else { TICK_NS };
        Self { key, settles_ns: changed.saturating_add(tick) }
    }

    /// Whether any write from now on will show in its stat data.
    pub fn has_settled(&self) -> bool {
        SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.as_nanos() as i64 > self.settles_ns)
    }
}

/// Of one place.
#[derive(Default)]
pub struct Index {
    /// The place's folder, as the last scan found it.
    last: Option<Hash>,
    /// Keys and hashes, sorted.
    known: Vec<[[u8; 32]; 2]>,
    /// Which of those this scan has met.
    is_met: Vec<bool>,
    new: Vec<[[u8; 32]; 2]>,
    is_changed: bool,
}

impl Index {
    /// It is only a cache: one that is missing or torn is empty.
    pub fn load(path: &Path) -> Self {
        let bytes = std::fs::read(path).unwrap_or_default();
        let whole =
            bytes.split_last_chunk().filter(|(rest, sum)| crc32fast::hash(rest).to_le_bytes() == **sum);
        let Some((last, rest)) = whole.and_then(|(rest, _)| rest.split_first_chunk()) else {
            return Self::default();
        };
        let known = rest.as_chunks::<32>().0.as_chunks::<2>().0.to_vec();
        Self { last: Some(Hash(*last)), is_met: vec![false; known.len()], known, ..Self::default() }
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        let Some(last) = self.last.filter(|_| self.is_changed) else { return Ok(()) };
        let (known, mut sum) = (self.known.as_flattened().as_flattened(), crc32fast::Hasher::new());
        sum.update(&last.0);
        sum.update(known);
        // To truncate it first would make ext4 write it to the disk at once.
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        [&last.0[..], known, &sum.finalize().to_le_bytes()]
            .iter()
            .try_for_each(|part| file.write_all(part))?;
        file.set_len(known.len() as u64 + 36)
    }

    pub(super) fn find(&mut self, stamp: &Stamp) -> Option<Hash> {
        let at = self.known.binary_search_by(|[key, _]| key.cmp(&stamp.key)).ok()?;
        self.is_met[at] = true;
        Some(Hash(self.known[at][1]))
    }

    pub(super) fn add(&mut self, stamp: &Stamp, hash: Hash) {
        self.new.push([stamp.key, hash.0]);
    }

    /// Ends a scan. True if it has found what the last one did.
    pub(super) fn finish(&mut self, folder: Hash) -> bool {
        let is_same = self.last.replace(folder) == Some(folder);
        self.is_changed |= !is_same || !self.new.is_empty();
        let mut is_met = self.is_met.iter();
        self.known.retain(|_| is_met.next() == Some(&true));
        self.known.append(&mut self.new);
        self.known.sort();
        self.is_met = vec![false; self.known.len()];
        is_same
    }

    /// For when a file has turned out to differ from what was remembered of it.
    pub fn clear(&mut self) {
        *self = Self { last: self.last, ..Self::default() };
    }
}

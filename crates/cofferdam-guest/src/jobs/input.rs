//! A job's standard input. Each writer numbers its bytes, so that sending them again adds nothing.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;

use bytes::Bytes;

const MAX_WRITERS: usize = 256;
const MAX_QUEUED: usize = 16 << 20;
const KEPT_IN_MEMORY: usize = 64 << 10;

struct Writer {
    id: u64,
    received: u64,
    taken: u64,
    /// Its input counts as taken once it has been set aside.
    is_ahead: bool,
}

enum Part {
    /// With the writer who waits for it to be taken.
    Held(Option<u64>, Bytes),
    /// Where it is in the file, and its length.
    SetAside(u64, usize),
}

#[derive(Default)]
pub struct InputQueue {
    writers: VecDeque<Writer>,
    pending: VecDeque<Part>,
    /// With its length.
    file: Option<(File, u64)>,
    queued: usize,
    pub(super) ended: bool,
    pub(super) closed: bool,
    /// On a terminal the end of input is a key, and more may follow.
    is_terminal: bool,
    is_mid_line: bool,
}

impl InputQueue {
    pub fn receive(&mut self, id: u64, offset: u64, data: Bytes, end: bool) {
        if end && self.is_terminal {
            // The first Ctrl-D only hands over a line that is begun.
            let keys: &[u8] = if self.is_mid_line { b"\x04\x04" } else { b"\x04" };
            return self.receive(id, offset, Bytes::from_static(keys), false);
        }
        if self.ended || self.closed || self.queued > MAX_QUEUED {
            return;
        }
        if !self.writers.iter().any(|writer| writer.id == id) {
            if self.writers.len() == MAX_WRITERS {
                self.writers.pop_front();
            }
            self.writers.push_back(Writer { id, received: 0, taken: 0, is_ahead: false });
        }
        let Some(writer) = self.writers.iter_mut().find(|writer| writer.id == id) else { return };
        // A gap is a straggler from a broken link; the caller sends it again in order.
        let Some(repeated) = writer.received.checked_sub(offset) else { return };
        if repeated < data.len() as u64 {
            let fresh = data.slice(repeated as usize..);
            writer.received += fresh.len() as u64;
            self.queued += fresh.len();
            self.is_mid_line = !matches!(fresh.last(), Some(b'\n' | b'\r' | 4));
            self.pending.push_back(Part::Held(Some(id), fresh));
        }
        self.ended = end;
    }

    /// Counts what this writer has just sent as taken, so that it can leave. With no room, it has to wait as others do.
    pub fn set_aside(&mut self, id: u64, make_file: impl FnOnce() -> Option<File>) {
        let Some(writer) = self.writers.iter_mut().find(|writer| writer.id == id) else { return };
        writer.is_ahead = true;
        // The first part may be on its way into the pipe.
        let is_small = self.queued <= KEPT_IN_MEMORY || self.pending.len() == 1;
        let Some(part) = self.pending.back_mut() else { return };
        let Part::Held(waiting @ Some(_), data) = part else { return };
        let length = data.len();
        if *waiting != Some(id) {
            return;
        } else if is_small {
            *waiting = None;
        } else {
            self.file = self.file.take().or_else(|| Some((make_file()?, 0)));
            let Some((file, end)) = &mut self.file else { return };
            if file.write_all_at(data, *end).is_err() {
                return;
            }
            *part = Part::SetAside(*end, length);
            (*end, self.queued) = (*end + length as u64, self.queued - length);
        }
        writer.taken += length as u64;
    }

    /// What the job is to read next. An error is of reading what was set aside.
    pub(super) fn front(&mut self) -> std::io::Result<Option<Bytes>> {
        if let (Some(part @ &mut Part::SetAside(offset, length)), Some((file, _))) =
            (self.pending.front_mut(), &self.file)
        {
            let mut data = vec![0; length];
            file.read_exact_at(&mut data, offset)?;
            (*part, self.queued) = (Part::Held(None, data.into()), self.queued + length);
        }
        Ok(if let Some(Part::Held(_, data)) = self.pending.front() { Some(data.clone()) } else { None })
    }

    /// How much of a writer's input the job has taken, and whether it takes no more.
    pub fn progress(&self, id: u64) -> (u64, bool) {
        let Some(writer) = self.writers.iter().find(|writer| writer.id == id) else {
            return (0, self.closed);
        };
        (writer.taken, self.closed || (self.ended && writer.is_ahead && writer.taken == writer.received))
    }

    pub(super) fn advance(&mut self, count: usize) {
        let Some(Part::Held(id, data)) = self.pending.pop_front() else { return };
        if count < data.len() {
            self.pending.push_front(Part::Held(id, data.slice(count..)));
        }
        self.queued -= count;
        if let Some(writer) = self.writers.iter_mut().find(|writer| Some(writer.id) == id) {
            writer.taken += count as u64;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn use_terminal(&mut self) {
        self.is_terminal = true;
    }

    pub fn close(&mut self) {
        self.closed = true;
        (self.pending, self.file) = (VecDeque::new(), None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_sent_again_from_any_offset_is_taken_once() {
        let text = Bytes::from_iter(0..200);
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut queue, mut taken) = (InputQueue::default(), Vec::new());
            while taken.len() < text.len() {
                let start = random.usize(..text.len());
                let end = random.usize(start..=text.len());
                queue.receive(7, start as u64, text.slice(start..end), false);
                if seed % 2 == 0 {
                    queue.set_aside(7, || tempfile::tempfile().ok());
                }
                if let Some(data) = queue.front().unwrap() {
                    let count = random.usize(1..=data.len());
                    taken.extend_from_slice(&data[..count]);
                    queue.advance(count);
                }
            }
            assert_eq!((taken.as_slice(), queue.progress(7)), (&text[..], (200, false)));
        }
    }
}

//! A job's standard input. Each writer numbers its bytes, so that sending them again adds nothing.

use std::collections::VecDeque;

use bytes::Bytes;

const MAX_WRITERS: usize = 256;
const MAX_QUEUED: usize = 16 << 20;

struct Writer {
    id: u64,
    received: u64,
    taken: u64,
}

#[derive(Default)]
pub struct InputQueue {
    writers: VecDeque<Writer>,
    pub(super) pending: VecDeque<(u64, Bytes)>,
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
            self.writers.push_back(Writer { id, received: 0, taken: 0 });
        }
        let Some(writer) = self.writers.iter_mut().find(|writer| writer.id == id) else { return };
        // A gap is a straggler from a broken link; the caller sends it again in order.
        let Some(repeated) = writer.received.checked_sub(offset) else { return };
        if repeated < data.len() as u64 {
            let fresh = data.slice(repeated as usize..);
            writer.received += fresh.len() as u64;
            self.queued += fresh.len();
            self.is_mid_line = !matches!(fresh.last(), Some(b'\n' | b'\r' | 4));
            self.pending.push_back((id, fresh));
        }
        self.ended = end;
    }

    /// How much of a writer's input the job has taken, and whether it takes no more.
    pub fn progress(&self, id: u64) -> (u64, bool) {
        (self.writers.iter().find(|writer| writer.id == id).map_or(0, |writer| writer.taken), self.closed)
    }

    pub(super) fn advance(&mut self, count: usize) {
        let Some((id, data)) = self.pending.pop_front() else { return };
        if count < data.len() {
            self.pending.push_front((id, data.slice(count..)));
        }
        self.queued -= count;
        if let Some(writer) = self.writers.iter_mut().find(|writer| writer.id == id) {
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
        self.pending = VecDeque::new();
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
                if let Some((_, data)) = queue.pending.front().cloned() {
                    let count = random.usize(1..=data.len());
                    taken.extend_from_slice(&data[..count]);
                    queue.advance(count);
                }
            }
            assert_eq!((taken.as_slice(), queue.progress(7)), (&text[..], (200, false)));
        }
    }
}

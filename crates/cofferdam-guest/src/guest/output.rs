//! Moves a job's output from its pipes to its spools, no faster than its callers consume it.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::job::{Job, State};
use crate::protocol::{MAX_PAYLOAD, WINDOW_BYTES};

/// A stream that has carried this much gets a larger pipe, which halves the cost of the rest.
const BULK: u64 = 1 << 20;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// How much more of a stream can be spooled without dropping what a caller holds.
fn room(state: &State, stream: usize) -> u64 {
    let spool = &state.spools[stream];
    let rooms = state.holds.iter().map(|hold| {
        // A caller who is there is kept close behind, so that a cancel is not followed by a long backlog.
        let lead =
            if hold.present { spool.tail_capacity().min(2 * WINDOW_BYTES) } else { spool.tail_capacity() };
        hold.offsets[stream].saturating_add(lead).saturating_sub(spool.len())
    });
    rooms.min().unwrap_or(u64::MAX)
}

/// The reading end of one of a job's streams.
pub struct Tap {
    job: Rc<Job>,
    stream: usize,
    pipe: AsyncFd<OwnedFd>,
}

impl Tap {
    /// Reads until every writer has closed the pipe, so that background processes never get SIGPIPE.
    pub fn start(job: &Rc<Job>, stream: usize, pipe: OwnedFd) -> io::Result<Rc<Self>> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        let tap =
            Rc::new(Self { job: job.clone(), stream, pipe: crate::wire::watch(pipe, Interest::READABLE)? });
        tokio::task::spawn_local(tap.clone().pump());
        Ok(tap)
    }

    async fn pump(self: Rc<Self>) {
        while let Ok(mut ready) = self.pipe.readable().await {
            self.job.until(|state| room(state, self.stream) > 0).await;
            match ready.try_io(|_| self.read_once()) {
                Ok(Ok(0) | Err(_)) => return,
                Ok(Ok(_)) => tokio::task::coop::consume_budget().await,
                Err(_would_block) => {}
            }
        }
    }

    fn read_once(&self) -> io::Result<usize> {
        BUFFER.with_borrow_mut(|buffer| {
            let (room, length) = {
                let state = self.job.state();
                (room(&state, self.stream), state.spools[self.stream].len())
            };
            let size = if length < BULK { 32 << 10 } else { MAX_PAYLOAD };
            buffer.resize(buffer.len().max(size), 0);
            let count = rustix::io::read(&self.pipe, &mut buffer[..room.min(size as u64) as usize])?;
            if length < BULK && length + count as u64 >= BULK {
                let _ = rustix::pipe::fcntl_setpipe_size(&self.pipe, MAX_PAYLOAD * 2);
            }
            if count > 0 {
                self.job.update(|state| state.spools[self.stream].append(&buffer[..count]));
            }
            Ok(count)
        })
    }

    /// The stream's length, with what is written to the pipe and not read yet.
    pub fn written(&self) -> u64 {
        self.job.state().spools[self.stream].len() + rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0)
    }

    /// Whether every writer has closed the pipe.
    pub fn is_closed(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let mut watched = [PollFd::new(&self.pipe, PollFlags::empty())];
        poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }
}

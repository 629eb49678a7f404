//! Moves a job's output from its pipes to its spools, no faster than its callers consume it.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, sleep};

use super::job::{Job, Phase, Presence, State};
use super::terminal::Terminal;
use cofferdam_protocol::wire;
use cofferdam_protocol::{Ending, MAX_PAYLOAD, Status, WINDOW_BYTES};

/// A stream that has carried this much gets a larger pipe, which halves the cost of the rest.
const BULK: u64 = 1 << 20;
/// A terminal cannot say how much it holds, so at a job's end it is read out. This is more than it can hold.
const TERMINAL_BACKLOG: u64 = 128 << 10;
/// How long the end of a command waits for helpers such as `>(tee log)` to finish their output.
const DRAIN: Duration = Duration::from_millis(20);

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// How much more of a stream can be spooled without dropping what a caller holds.
fn room(state: &State, stream: usize) -> u64 {
    let spool = &state.spools[stream];
    let limits = state.holds.iter().map(|hold| {
        let offset = hold.offsets[stream];
        let kept_until = |from| spool.spills_until(from).saturating_sub(TERMINAL_BACKLOG);
        match hold.presence {
            // Close behind, so that a cancel is not followed by a long backlog.
            Presence::Here => kept_until(offset).min(offset.saturating_add(2 * WINDOW_BYTES)),
            Presence::Away => kept_until(hold.wanted(stream)),
            Presence::Gone => u64::MAX,
        }
    });
    limits.min().unwrap_or(u64::MAX).saturating_sub(spool.len())
}

/// The reading ends of a job's streams: stdout, and stderr unless it has no pipe of its own.
pub struct Readers {
    job: Rc<Job>,
    readers: Vec<Rc<Reader>>,
}

impl Readers {
    /// Reads until every writer has closed its pipe, so that background processes never get SIGPIPE.
    pub fn start(job: &Rc<Job>, pipes: impl IntoIterator<Item = OwnedFd>) -> io::Result<Self> {
        let mut readers = Vec::new();
        for (stream, pipe) in pipes.into_iter().enumerate() {
            rustix::io::ioctl_fionbio(&pipe, true)?;
            let reader =
                Rc::new(Reader { job: job.clone(), stream, pipe: wire::watch(pipe, Interest::READABLE)? });
            job.update(|state| state.open_streams += 1);
            tokio::task::spawn_local(reader.clone().pump());
            readers.push(reader);
        }
        Ok(Self { job: job.clone(), readers })
    }

    /// Gives background writers a moment to close their pipes.
    pub async fn drain(&self) {
        let deadline = Instant::now() + DRAIN;
        while Instant::now() < deadline && !self.readers.iter().all(|reader| reader.is_closed()) {
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// The streams' lengths, with what is written and not read yet.
    fn written(&self) -> [u64; 2] {
        [0, 1].map(|stream| self.readers.get(stream).map_or(0, |reader| reader.written()))
    }

    /// Records how the job's main process ended, unless that is known already.
    pub fn end(&self, status: Status, left_running: u32) {
        if !self.job.state().has_result() {
            let (duration_us, lengths) = (self.job.elapsed_us(), self.written());
            self.job.update(|state| {
                if lengths[0] > state.spools[0].len() {
                    state.turn_to(0);
                }
                let order = Some(std::mem::take(&mut state.order)).filter(|order| !order.is_empty());
                state.phase = Phase::Ended(Ending {
                    status,
                    duration_us,
                    lengths,
                    left_running,
                    ended_shell: None,
                    order,
                });
            });
        }
    }

    /// Closes the job's terminal, if it has one, on whoever still holds it.
    pub fn hang_up(&mut self) {
        if self.job.state().terminal.is_some() {
            self.written();
            self.readers.clear();
            self.job.update(|state| {
                state.terminal.iter_mut().for_each(Terminal::close);
                state.input.close();
            });
        }
    }
}

/// The job's last process has gone.
impl Drop for Readers {
    fn drop(&mut self) {
        self.hang_up();
        let lengths = self.written();
        self.job.update(|state| state.final_lengths = lengths);
    }
}

struct Reader {
    job: Rc<Job>,
    stream: usize,
    pipe: AsyncFd<OwnedFd>,
}

impl Reader {
    async fn pump(self: Rc<Self>) {
        let pumping = async {
            while let Ok(mut ready) = self.pipe.readable().await {
                self.job.until(|state| room(state, self.stream) > 0).await;
                let room = room(&self.job.state(), self.stream);
                match ready.try_io(|_| self.read(room)) {
                    Ok(Ok(0) | Err(_)) => return,
                    // Emulating a terminal is slow, and must not hold up other jobs.
                    Ok(Ok(_)) if self.job.state().terminal.is_some() => tokio::task::yield_now().await,
                    Ok(Ok(_)) => tokio::task::coop::consume_budget().await,
                    Err(_would_block) => {}
                }
            }
        };
        let is_terminal = self.job.state().terminal.is_some();
        tokio::select! {
            biased;
            () = self.job.until(|state| matches!(state.terminal, Some(Terminal::Closed(_)))), if is_terminal => {}
            () = pumping => {}
        }
        self.job.update(|state| state.open_streams -= 1);
    }

    fn read(&self, at_most: u64) -> io::Result<usize> {
        BUFFER.with_borrow_mut(|buffer| {
            let length = self.job.state().spools[self.stream].len();
            let size = if length < BULK { 32 << 10 } else { MAX_PAYLOAD };
            buffer.resize(buffer.len().max(size), 0);
            let count = rustix::io::read(&self.pipe, &mut buffer[..at_most.min(size as u64) as usize])?;
            if length < BULK && length + count as u64 >= BULK {
                let _ = rustix::pipe::fcntl_setpipe_size(&self.pipe, MAX_PAYLOAD * 2);
            }
            if count > 0 {
                self.job.update(|state| {
                    let wanted = state.holds.iter().map(|hold| hold.wanted(self.stream)).min();
                    state.turn_to(self.stream);
                    state.spools[self.stream].spill(wanted.unwrap_or(u64::MAX), count as u64);
                    state.spools[self.stream].append(&buffer[..count]);
                    if let Some(terminal) = state.terminal.as_mut().and_then(Terminal::live) {
                        terminal.show(
                            &buffer[..count],
                            !state.holds.iter().any(|hold| hold.presence == Presence::Here && hold.is_person),
                        );
                    }
                });
            }
            Ok(count)
        })
    }

    fn written(&self) -> u64 {
        let length = || self.job.state().spools[self.stream].len();
        if self.job.state().terminal.is_none() {
            return length() + rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0);
        }
        let limit = length() + TERMINAL_BACKLOG;
        while self.read(limit - length()).is_ok_and(|count| count > 0) {}
        length()
    }

    /// Whether every writer has closed the pipe.
    fn is_closed(&self) -> bool {
        let mut watched = [PollFd::new(&self.pipe, PollFlags::empty())];
        poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }
}

//! The relay joins its stdio to the guest's socket. It holds no state, so it can be thrown away.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::stdio::{stdin, stdout};

use crate::server::config;
use cofferdam_protocol::{MAGIC, ToHost, encode};

struct Direction<'a> {
    from: BorrowedFd<'a>,
    to: BorrowedFd<'a>,
    pending: Vec<u8>,
}

impl Direction<'_> {
    fn interest(&self) -> PollFd<'_> {
        if self.pending.is_empty() {
            PollFd::new(&self.from, PollFlags::IN)
        } else {
            PollFd::new(&self.to, PollFlags::OUT)
        }
    }

    fn advance(&mut self) -> Result<(), Errno> {
        if self.pending.is_empty()
            && rustix::io::read(self.from, rustix::buffer::spare_capacity(&mut self.pending))? == 0
        {
            return Err(Errno::PIPE);
        }
        let written = rustix::io::write(self.to, &self.pending)?;
        self.pending.drain(..written);
        Ok(())
    }
}

pub fn run(folder: &Path) -> io::Result<i32> {
    let socket = config::connect(folder);
    let report = encode(&ToHost::Relay { guest_listens: socket.is_ok() }, &[]);
    rustix::io::write(stdout(), &[MAGIC, &report].concat())?;
    let Ok(socket) = socket else { return Ok(1) };
    for descriptor in [stdin(), stdout(), socket.as_fd()] {
        rustix::io::ioctl_fionbio(descriptor, true)?;
    }
    let direction = |from, to| Direction { from, to, pending: Vec::with_capacity(128 << 10) };
    let mut directions = [direction(stdin(), socket.as_fd()), direction(socket.as_fd(), stdout())];
    loop {
        // After its engine has crashed a relay sees no end-of-file, only the guest hanging up on it.
        let hang_up = PollFd::new(&socket, PollFlags::empty());
        let mut watched = [directions[0].interest(), directions[1].interest(), hang_up];
        match poll(&mut watched, None) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let [inward, outward, hung_up] = watched.map(|watch| !watch.revents().is_empty());
        if hung_up && !outward {
            return Ok(0);
        }
        for (direction, ready) in directions.iter_mut().zip([inward, outward]) {
            if ready && direction.advance().is_err_and(|error| error != Errno::AGAIN) {
                return Ok(0);
            }
        }
    }
}

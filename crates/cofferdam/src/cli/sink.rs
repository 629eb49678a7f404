//! This process's stdout or stderr, as the place for one stream of output.

use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use tokio::fs::File;
use tokio::io::AsyncWrite;

/// A file that remembers why writing to it failed.
pub struct Sink {
    file: File,
    failure: Arc<OnceLock<io::Error>>,
    written: u64,
}

impl Sink {
    pub fn new(file: File, failure: Arc<OnceLock<io::Error>>) -> Self {
        Self { file, failure, written: 0 }
    }

    fn remember<T>(&self, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        poll.map_err(|error| self.failure.get_or_init(|| error).kind().into())
    }
}

/// Writes what fits at once, which spares a copy and a thread. Other processes share the descriptor's flags, so it
/// cannot be made non-blocking.
#[cfg(target_os = "linux")]
fn write_at_once(file: &File, bytes: &[u8], written: u64) -> Option<usize> {
    /// A pipe that has carried this much is made this large, so that its reader is woken less often.
    const BULK: u64 = 1 << 20;
    const CURRENT_POSITION: u64 = u64::MAX;
    if written < BULK && written + bytes.len() as u64 >= BULK {
        let _ = rustix::pipe::fcntl_setpipe_size(file, BULK as usize);
    }
    let flags = rustix::io::ReadWriteFlags::NOWAIT;
    rustix::io::pwritev2(file, &[io::IoSlice::new(bytes)], CURRENT_POSITION, flags).ok()
}

#[cfg(not(target_os = "linux"))]
fn write_at_once(_: &File, _: &[u8], _: u64) -> Option<usize> {
    None
}

impl AsyncWrite for Sink {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // What the file's thread still holds goes first.
        ready!(self.as_mut().poll_flush(context))?;
        let poll = match write_at_once(&self.file, bytes, self.written) {
            Some(count @ 1..) => Poll::Ready(Ok(count)),
            _ => Pin::new(&mut self.file).poll_write(context, bytes),
        };
        let count = ready!(self.remember(poll))?;
        self.written += count as u64;
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.file).poll_flush(context);
        self.remember(poll)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}

/// Unbuffered, unlike the standard handles.
pub fn own(stream: impl AsFd) -> Option<File> {
    stream.as_fd().try_clone_to_owned().ok().map(|descriptor| File::from_std(descriptor.into()))
}

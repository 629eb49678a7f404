//! Connects a job's input queue and spools to pipes or a terminal.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use rustix::pipe::{PipeFlags, pipe_with};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::spawn_local;

use super::job::Job;
use super::output::Readers;
use super::terminal::{Pty, Terminal};
use cofferdam_protocol::{MAX_PAYLOAD, Size, wire};

/// What joins a job to its stdin and its stdout.
#[derive(Clone, Copy)]
pub enum Conduit {
    /// As commands expect.
    Pipe,
    /// For our own workers. It moves bulk data for half of what a pipe costs.
    Socket,
}

impl Conduit {
    /// The reading end, and the writing end.
    fn open(self) -> io::Result<(OwnedFd, OwnedFd)> {
        if let Self::Pipe = self {
            return Ok(pipe_with(PipeFlags::CLOEXEC)?);
        }
        let (reader, writer) = UnixStream::pair()?;
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&writer, MAX_PAYLOAD);
        Ok((reader.into(), writer.into()))
    }
}

pub fn connect_pipes(
    job: &Rc<Job>,
    conduit: Conduit,
    open_stdin: bool,
    merge: bool,
) -> io::Result<([OwnedFd; 3], Readers)> {
    let stdin = if open_stdin {
        let (reader, writer) = conduit.open()?;
        spawn_local(feed(job, writer)?);
        reader
    } else {
        job.update(|state| state.input.close());
        File::open("/dev/null")?.into()
    };
    let stdout = conduit.open()?;
    if merge {
        return Ok(([stdin, stdout.1.try_clone()?, stdout.1], Readers::start(job, [stdout.0])?));
    }
    let stderr = pipe_with(PipeFlags::CLOEXEC)?;
    Ok(([stdin, stdout.1, stderr.1], Readers::start(job, [stdout.0, stderr.0])?))
}

/// Gives the terminal's other end.
pub fn connect_terminal(job: &Rc<Job>, size: Size) -> io::Result<(OwnedFd, Readers)> {
    let terminal = Pty::open(size)?;
    let (slave, reader) = (terminal.open_slave()?, terminal.master.try_clone()?);
    spawn_local(feed(job, terminal.master.try_clone()?)?);
    job.update(|state| state.terminal = Some(Terminal::Live(terminal.into())));
    Ok((slave, Readers::start(job, [reader])?))
}

/// The future that writes the queue to `pipe`, until the input ends or the job stops reading.
pub fn feed(job: &Rc<Job>, pipe: OwnedFd) -> io::Result<impl Future<Output = ()> + use<>> {
    rustix::io::ioctl_fionbio(&pipe, true)?;
    Ok(write_queue(job.clone(), wire::watch(pipe, Interest::WRITABLE)?))
}

async fn write_queue(job: Rc<Job>, pipe: AsyncFd<OwnedFd>) {
    // Input that fills the pipe gets a larger one.
    let mut has_grown = false;
    loop {
        job.until(|state| state.input.closed || state.input.ended || !state.input.is_empty()).await;
        let data = match job.update(|state| state.input.front()) {
            Ok(Some(data)) => data,
            Ok(None) => break,
            // Ending the input here would pass a part off as the whole.
            Err(_) => {
                job.update(|state| state.cancelled = true);
                break job.until(|state| state.input.closed).await;
            }
        };
        let write = pipe.async_io(Interest::WRITABLE, |pipe| Ok(rustix::io::write(pipe, &data)?));
        tokio::select! {
            written = write => match written {
                Ok(count) => {
                    if count < data.len() && !std::mem::replace(&mut has_grown, true) {
                        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, 2 * MAX_PAYLOAD);
                    }
                    job.update(|state| state.input.advance(count));
                }
                Err(_) => break,
            },
            () = job.until(|state| state.input.closed) => break,
        }
    }
    job.update(|state| state.input.close());
}

//! A keeper is the parent of one job at a time. It is a subreaper, so whatever the job's processes do
//! (`setsid`, double forks), they stay below it, where they can be found and ended.

mod exec;
mod launch;
mod pool;
mod quick;
mod script;

use std::io::{self, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use minicbor::{Decode, Encode};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::{Pid, WaitOptions, WaitStatus};

pub use launch::{environment, full_path, missing_directory};
pub use pool::{Keeper, KeeperPool};
pub use script::find_bash;

use crate::system;
use cofferdam_protocol::{Decoder, Failure, Launch, Settings, Status, encode};

#[derive(Encode, Decode)]
enum Task {
    /// A keeper's first task.
    #[n(0)]
    Configure {
        #[n(0)]
        settings: Settings,
        #[n(1)]
        open_files: Option<u64>,
        /// The guest's own.
        #[n(2)]
        folder: PathBuf,
    },
    /// Comes with three descriptors: the job's stdin, stdout and stderr.
    #[n(1)]
    Launch {
        #[n(0)]
        launch: Launch,
        /// Its start is not reported. The pid goes to the keeper's stdout, where it wakes nobody.
        #[n(1)]
        is_quiet: bool,
    },
}

#[derive(Encode, Decode)]
pub enum Report {
    #[n(0)]
    Started {
        #[n(0)]
        pid: i32,
    },
    #[n(1)]
    Failed(#[n(0)] Failure),
    /// The main process ended. Unless it was `alone`, `Empty` follows when the others have too.
    #[n(2)]
    Exited {
        #[n(0)]
        status: Status,
        #[n(1)]
        alone: bool,
    },
    #[n(3)]
    Empty,
}

fn status_of(status: WaitStatus) -> Status {
    match (status.exit_status(), status.terminating_signal()) {
        (Some(code), _) => Status::Exited(code as u8),
        (_, Some(signal)) => Status::Signaled(signal as u8),
        _ => Status::Unknown,
    }
}

/// Takes tasks from the socket on stdin until the server closes it.
pub fn serve() -> io::Result<i32> {
    let score = system::OomScore::open();
    system::forbid_tracing();
    system::block_signals(true);
    system::restore_default_signals();
    system::adopt_orphans()?;
    let mut socket = UnixStream::from(rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), 3)?);
    let mut decoder = Decoder::default();
    let (mut settings, mut folder) = (Settings::default(), PathBuf::new());
    // They can arrive in the same read as the task before theirs.
    let mut descriptors = Vec::new();
    while let Some(task) = receive(&socket, &mut decoder, &mut descriptors)? {
        let mut report = |report: Report| socket.write_all(&encode(&report, &[]));
        match task {
            Task::Configure { settings: given, open_files, folder: own } => {
                use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
                (settings, folder) = (given, own);
                setrlimit(Resource::Nofile, Rlimit { current: open_files, ..getrlimit(Resource::Nofile) })?;
            }
            Task::Launch { launch, is_quiet } => {
                let stdio = std::mem::take(&mut descriptors);
                match score.raised_for(|| launch::start(&settings, &folder, &launch, stdio)) {
                    Ok(main) => {
                        let pid = main.as_raw_pid();
                        match is_quiet {
                            true => drop(rustix::io::write(rustix::stdio::stdout(), &pid.to_ne_bytes())?),
                            false => report(Report::Started { pid })?,
                        }
                        reap(main, report)?;
                    }
                    Err(failure) => report(Report::Failed(failure))?,
                }
            }
        }
    }
    Ok(0)
}

fn receive(
    socket: &UnixStream,
    decoder: &mut Decoder,
    descriptors: &mut Vec<OwnedFd>,
) -> io::Result<Option<Task>> {
    loop {
        if let Some((task, _)) = decoder.take()? {
            return Ok(Some(task));
        }
        let mut bytes = [0; 4096];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let slices = &mut [IoSliceMut::new(&mut bytes)];
        let count = rustix::net::recvmsg(socket, slices, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
        if count == 0 {
            return Ok(None);
        }
        decoder.buffer().extend_from_slice(&bytes[..count]);
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received);
            }
        }
    }
}

fn reap(main: Pid, mut report: impl FnMut(Report) -> io::Result<()>) -> io::Result<()> {
    while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::empty()) {
        if pid == main {
            let mut others = std::iter::repeat_with(|| rustix::process::wait(WaitOptions::NOHANG));
            let alone =
                others.find(|reaped| !matches!(reaped, Ok(Some(_)))).is_some_and(|last| last.is_err());
            report(Report::Exited { status: status_of(status), alone })?;
            if alone {
                return Ok(());
            }
        }
    }
    report(Report::Empty)
}

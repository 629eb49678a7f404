//! Runs a snapshot job on one link, while a thread with the store talks to it.

use std::io::{self, Read};
use std::time::Duration;

use cofferdam_api::{Code, Error, Hint, Result};
use cofferdam_protocol::snapshot::{Message, SnapshotCall};
use cofferdam_protocol::transfer::{Receiver, Sender};
use cofferdam_protocol::{Failure, MAX_PAYLOAD, Reason, Status};
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::io::SyncIoBridge;

use crate::job::{
    Connection, FIRST_CALLER, GuestClient, JobStream, OutputReader, Request, StdinWriter, StopReason,
};
use crate::link::{Break, unresponsive, violation};
use crate::snapshot_store::{self, Fault, Store};

/// The job's stdout, for a thread that blocks.
pub struct Replies {
    stream: DuplexStream,
    runtime: Handle,
    longest_silence: Duration,
}

impl Read for Replies {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.runtime.block_on(async { timeout(self.longest_silence, self.stream.read(buffer)).await? })
    }
}

pub struct Worker {
    pub input: Sender<SyncIoBridge<DuplexStream>>,
    output: Receiver<Replies>,
}

impl Worker {
    pub fn next(&mut self) -> Result<(Message, bytes::Bytes), Failure> {
        loop {
            match self.output.message()? {
                (Message::Working, _) => {}
                said => return Ok(said),
            }
        }
    }
}

impl GuestClient {
    /// `None` if the link broke.
    pub(super) async fn exchange<T: Send + 'static>(
        &self,
        call: SnapshotCall,
        longest_silence: Duration,
        talk: impl FnOnce(&Store, &mut Worker) -> snapshot_store::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let (name, limit) = (&self.record.name, self.record.spec.start_timeout());
        let request = Request::for_snapshot(call, self.link.hello.is_root, &self.record);
        let call = request.call(&Connection { link: self.link.clone(), record: self.record.clone() });
        let ((input, stdin), (stream, stdout)) =
            (tokio::io::duplex(2 * MAX_PAYLOAD), tokio::io::duplex(2 * MAX_PAYLOAD));
        let output = Receiver::new(Replies { stream, runtime: Handle::current(), longest_silence });
        let mut worker = Worker { input: Sender::new(SyncIoBridge::new(input)), output };
        let following = async {
            let output = OutputReader::new([Some(Box::new(stdout)), None], [0, 0], 0);
            let mut job_stream = JobStream::new(call.id(), output, self.home.patience);
            // It may have frozen the other jobs, so it does not wait for a caller who has gone.
            (job_stream.open.start, job_stream.open.hold_ms) = (Some(request.start(&call)), 0);
            job_stream.stdin = StdinWriter::new(Some(Box::new(stdin)), FIRST_CALLER, true);
            let reason = timeout(limit, job_stream.follow(&self.link)).await;
            job_stream.channel.iter_mut().for_each(|channel| channel.collected = true);
            reason
        };
        let (store, given_up) = (self.store(), tokio::sync::Notify::new());
        let talking = async {
            let talked = store.try_run(move |store| talk(store, &mut worker)).await;
            talked.inspect_err(|_| given_up.notify_one())
        };
        let following = async {
            tokio::select! {
                biased;
                reason = following => Some(reason),
                // A worker that has failed is about to end by itself, and one that is stuck is not waited for.
                () = async { given_up.notified().await; tokio::time::sleep(Duration::from_millis(500)).await } => None,
            }
        };
        let (reason, talked) = tokio::join!(following, talking);
        Err(match (talked, reason) {
            (Ok(value), _) => return Ok(Some(value)),
            (Err(Fault::Error(error)), _) => error,
            (Err(Fault::Failure(failure)), _) if failure.reason != Some(Reason::CutShort) => {
                Error::from_guest(failure, name)
            }
            (_, Some(Ok(StopReason::LinkBroke | StopReason::Unknown))) => match self.link.broken() {
                Some(Break::Violation(what)) => violation(name, what),
                _ => return Ok(None),
            },
            (_, Some(Ok(StopReason::Failed(failure)))) => Error::from_guest(failure, name),
            (_, Some(Ok(StopReason::Violation(what)))) => violation(name, what),
            (_, Some(Ok(StopReason::Ended(ending)))) if ending.status == Status::OomKilled => Error::new(
                Code::LimitExceeded,
                format!("{name} has too little memory for a snapshot of its files"),
            )
            .with_hint("Raise --memory."),
            (_, Some(Ok(StopReason::Ended(_)))) => {
                Error::new(Code::GuestUnavailable, format!("the work on a snapshot was killed in {name}"))
                    .with_hint("Try again.")
                    .transient()
            }
            (_, Some(Err(_))) => Error::new(
                Code::LimitExceeded,
                format!("the work on a snapshot took longer than {limit:.0?}"),
            )
            .with_hint(Hint::RaiseStartTimeout),
            _ => unresponsive(name),
        })
    }
}

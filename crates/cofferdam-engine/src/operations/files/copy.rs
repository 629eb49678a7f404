//! Trees, to and from the sandbox. The work on a disk or a tar runs on a thread of its own.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use async_trait::async_trait;
use cofferdam_api::parse::host_path;
use cofferdam_api::{Copied, Done, Download, Error, Ran, Result, Source, Streams, Upload};
use cofferdam_protocol::transfer::tar::{pieces_to_tar, tar_to_pieces};
use cofferdam_protocol::transfer::unpack::{Fault, root_name, unpack};
use cofferdam_protocol::transfer::{self, Receiver, Sender};
use cofferdam_protocol::{Failure, FileCall, MAX_PAYLOAD, Piece, Reason, Summary};
use tokio::io::{AsyncWriteExt, BufReader, DuplexStream};
use tokio_util::io::{InspectReader, InspectWriter, SyncIoBridge};

use super::exchange::{Files, Replies, no_input, unreadable_input};
use crate::operations::execute::{Call, Execute};

#[async_trait]
impl Execute for Upload {
    async fn execute(self, Call { sandbox, options, streams }: Call<'_>) -> Result<Self::Output> {
        let files = Files { sandbox, options };
        let skipped = Arc::new(AtomicU64::new(0));
        let (path, counted) = (files.locate(&self.path)?, skipped.clone());
        let done = match self.source {
            Some((source, exclude)) => {
                let (source, progress) = (host_path(&source), sandbox.home().notifier.meter());
                source
                    .symlink_metadata()
                    .map_err(|error| Error::from_failure(Failure::file("read", &source, error)))?;
                let call = FileCall::Upload { path, name: root_name(&source).map(Into::into) };
                let identity = format!("{source:?} {exclude:?}");
                let send = |stream| {
                    let mut sender = Sender::new(SyncIoBridge::new(InspectWriter::new(stream, progress)));
                    on_thread(move || {
                        let packed = transfer::pack(&source, &exclude, &mut sender).map_err(Fault::Here)?;
                        counted.store(packed.skipped, Ordering::Relaxed);
                        Ok(sender.finish(&Piece::Done(packed))?)
                    })
                };
                files.exchange(call, Some(identity), send, Replies::only_summary).await?
            }
            None => {
                let name = self.name.map(String::into_bytes);
                if name.as_ref().is_some_and(|name| name.contains(&0) || name.contains(&b'/')) {
                    return Err(Error::invalid("root is not a plain file name", "Leave out its slashes."));
                }
                let tar = streams.stdin.unwrap_or_else(|| Box::new(tokio::io::empty()));
                let call = FileCall::Upload { path, name: name.clone().map(Into::into) };
                files
                    .exchange(
                        call,
                        None,
                        |stream| send_tar(tar, name, stream, counted),
                        Replies::only_summary,
                    )
                    .await?
            }
        };
        Ok(done.map(|summary| Summary { skipped: skipped.load(Ordering::Relaxed), ..summary }.into()))
    }
}

async fn send_tar(
    tar: Source<'_>,
    name: Option<Vec<u8>>,
    pieces: DuplexStream,
    skipped: Arc<AtomicU64>,
) -> Result<(), Fault> {
    let (mut near, far) = tokio::io::duplex(2 * MAX_PAYLOAD);
    let (far, pieces) = (SyncIoBridge::new(far), SyncIoBridge::new(pieces));
    let converting = on_thread(move || {
        tar_to_pieces(far, name.as_deref(), pieces)
            .map(|count| skipped.store(count, Ordering::Relaxed))
            .map_err(Fault::Here)
    });
    let passing = async move {
        match tokio::io::copy_buf(&mut BufReader::with_capacity(MAX_PAYLOAD, tar), &mut near).await {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(unreadable_input(error)),
            _ => Ok(()),
        }
    };
    tokio::try_join!(biased; passing, converting).map(drop)
}

#[async_trait]
impl Execute for Download {
    async fn execute(self, Call { sandbox, options, streams }: Call<'_>) -> Result<Self::Output> {
        let files = Files { sandbox, options };
        let name = root_name(Path::new(&self.path));
        let call = FileCall::Download { path: files.locate(&self.path)?, exclude: self.exclude };
        let Some(destination) = self.destination else {
            return Ok(receive_tar(&files, call, name, streams).await?.map(Copied::from));
        };
        let (has_begun, progress) = (Arc::new(AtomicBool::new(false)), sandbox.home().notifier.meter());
        let begun = has_begun.clone();
        let receive = |stream| {
            let mut receiver = Receiver::new(SyncIoBridge::new(InspectReader::new(stream, progress)));
            on_thread(move || unpack(&mut receiver, &host_path(&destination), name, &begun))
        };
        match files.exchange(call, None, no_input, receive).await {
            Err(error) if has_begun.load(Ordering::Relaxed) => Err(error.with_effect(Ran::Maybe)),
            done => Ok(done?.map(Copied::from)),
        }
    }
}

async fn receive_tar(
    files: &Files<'_>,
    call: FileCall,
    name: Option<Vec<u8>>,
    streams: Streams<'_>,
) -> Result<Done<Summary>> {
    let [sink, _] = streams.sinks;
    let receive = |pieces| async move {
        let (near, far) = tokio::io::duplex(2 * MAX_PAYLOAD);
        let (pieces, far) = (SyncIoBridge::new(pieces), SyncIoBridge::new(far));
        let converting = on_thread(move || Ok(pieces_to_tar(pieces, name.as_deref(), far)?));
        let passing = async move {
            let mut sink = sink.unwrap_or_else(|| Box::new(tokio::io::sink()));
            let passed =
                tokio::io::copy_buf(&mut BufReader::with_capacity(MAX_PAYLOAD, near), &mut sink).await;
            passed.and(sink.flush().await).map_err(|error| {
                Fault::Here(Failure::new(Reason::Io, "could not send the tree").cause(error))
            })
        };
        let (passed, summary) = tokio::join!(passing, converting);
        passed.and(summary)
    };
    files.exchange(call, None, no_input, receive).await
}

async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let stopped = |error| Err(Fault::Here(Failure::new(Reason::Io, "the copy was stopped").cause(error)));
    tokio::task::spawn_blocking(work).await.unwrap_or_else(stopped)
}

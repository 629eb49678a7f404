//! Trees between this machine's disk and a tar, each on a thread of its own.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use cofferdam_api::parse::host_path;
use cofferdam_api::{Code, Error, Notifier, Ran, Result, Sink, Source};
use cofferdam_protocol::transfer::tar::{pack_tar, unpack_tar};
use cofferdam_protocol::transfer::unpack::root_name;
use cofferdam_protocol::{Failure, MAX_PAYLOAD, Reason};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::io::{InspectReader, InspectWriter, SyncIoBridge};

/// The name of an upload's root. It also fails if there is nothing to upload, before the call's id has been used.
pub fn name_of(source: &Path) -> Result<Option<String>> {
    let source = host_path(source);
    source.symlink_metadata().map_err(|error| Error::from_failure(Failure::file("read", &source, error)))?;
    root_name(&source).map(String::from_utf8).transpose().map_err(|_| {
        Error::invalid(format!("{source:?} has a name that is not UTF-8"), "Upload the folder that holds it.")
    })
}

/// The thread gives how many devices, sockets and FIFOs it left out, or why the tar has no end.
pub fn pack(
    source: &Path,
    exclude: &[String],
    notifier: &Notifier,
) -> (Source<'static>, JoinHandle<Result<u64>>) {
    let (near, far) = tokio::io::duplex(2 * MAX_PAYLOAD);
    let (source, exclude, far) = (host_path(source), exclude.to_vec(), SyncIoBridge::new(far));
    let packing = spawn_blocking(move || match pack_tar(&source, &exclude, far) {
        Err(failure) if failure.reason != Some(Reason::CutShort) => Err(Error::from_failure(failure)),
        packed => Ok(packed.map_or(0, |summary| summary.skipped)),
    });
    (Box::new(InspectReader::new(near, notifier.meter())), packing)
}

/// The future, once the sink has been dropped, says whether anything was written, and whether all was.
pub fn unpack(
    destination: PathBuf,
    source: &str,
    notifier: &Notifier,
) -> (Sink<'static>, impl Future<Output = (Ran, Result<()>)> + use<>) {
    let (near, far) = tokio::io::duplex(2 * MAX_PAYLOAD);
    let (name, far) = (root_name(Path::new(source)), SyncIoBridge::new(far));
    let unpacking = spawn_blocking(move || {
        let has_begun = AtomicBool::new(false);
        let unpacked = unpack_tar(far, &host_path(&destination), name, &has_begun);
        let ran = if has_begun.load(Ordering::Relaxed) { Ran::Maybe } else { Ran::No };
        (ran, unpacked.map(drop).map_err(Error::from_failure))
    });
    let stopped =
        |error| (Ran::Maybe, Err(Error::new(Code::IoError, "the copy was stopped").with_cause(error)));
    (
        Box::new(InspectWriter::new(near, notifier.meter())),
        async move { unpacking.await.unwrap_or_else(stopped) },
    )
}

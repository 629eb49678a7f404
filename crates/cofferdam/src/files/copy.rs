//! Trees, to and from the sandbox. The disk work on this side runs on a thread of its own.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cofferdam_protocol::transfer::{self, Receiver, Sender};
use cofferdam_protocol::{Failure, FileCall, Piece, Reason, Summary};
use tokio::io::DuplexStream;
use tokio_util::io::SyncIoBridge;

use super::exchange::{Fault, Replies, no_input};
use super::{Copied, Done, Files, unpack};
use crate::error::{Error, Result};
use crate::home::Notifier;
use crate::text::host_path;

/// Options of an upload or a download.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Transfer {
    exclude: Vec<String>,
}

impl Transfer {
    /// Copies everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Leaves out what the pattern matches, as a line of `.gitignore` would.
    pub fn exclude(mut self, pattern: impl Into<String>) -> Self {
        self.exclude.push(pattern.into());
        self
    }
}

/// What the source is called inside a destination that is a folder. `DIR/.` and `~` have no name: their content is merged.
pub(super) fn name_of(source: &Path) -> Option<Vec<u8>> {
    let text = source.as_os_str().as_bytes();
    let last = text.split(|byte| *byte == b'/').rfind(|name| !name.is_empty())?;
    let is_home = last == b"~" && text.starts_with(b"~") && source.components().count() == 1;
    (last != b"." && last != b".." && !is_home).then(|| last.to_vec())
}

impl Files {
    /// Copies a file or a tree into the sandbox, with modes, times and symbolic links, by `docker cp`'s rules.
    pub async fn upload(
        &self,
        source: impl AsRef<Path>,
        destination: &str,
        options: Transfer,
    ) -> Result<Done<Copied>> {
        let source = host_path(source.as_ref());
        source
            .symlink_metadata()
            .map_err(|error| Error::from_failure(Failure::file("read", &source, error)))?;
        let call =
            FileCall::Upload { path: self.locate(destination)?, name: name_of(&source).map(Into::into) };
        let (identity, skipped) = (format!("{source:?} {:?}", options.exclude), Arc::new(AtomicU64::new(0)));
        let counted = skipped.clone();
        let send = |stream| {
            self.on_thread(stream, move |stream| {
                let mut sender = Sender::new(stream);
                let packed = transfer::pack(&source, &options.exclude, &mut sender).map_err(Fault::Here)?;
                counted.store(packed.skipped, Ordering::Relaxed);
                Ok(sender.finish(&Piece::Done(packed))?)
            })
        };
        let done = self.exchange(call, Some(identity), send, Replies::only_summary).await?;
        Ok(done.map(|summary| Summary { skipped: skipped.load(Ordering::Relaxed), ..summary }.into()))
    }

    /// Copies a file or a tree out of the sandbox, likewise.
    ///
    /// Nothing that the sandbox sends, and no link at or below `destination`, leads a write outside it.
    pub async fn download(
        &self,
        source: &str,
        destination: impl AsRef<Path>,
        options: Transfer,
    ) -> Result<Done<Copied>> {
        let (name, destination) = (name_of(Path::new(source)), host_path(destination.as_ref()));
        let call = FileCall::Download { path: self.locate(source)?, exclude: options.exclude };
        let has_begun = Arc::new(AtomicBool::new(false));
        let begun = has_begun.clone();
        let receive = |stream| {
            self.on_thread(stream, move |stream| {
                unpack::unpack(&mut Receiver::new(stream), &destination, name, &begun)
            })
        };
        let done = self.exchange(call, None, no_input, receive).await;
        Ok(done.map_err(|error| unpack::in_part(error, &has_begun))?.map(Copied::from))
    }

    async fn on_thread<T: Send + 'static>(
        &self,
        stream: DuplexStream,
        work: impl FnOnce(Metered) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let notifier = self.sandbox.home().notifier.clone();
        let stream = Metered { stream: SyncIoBridge::new(stream), notifier, bytes: 0, told: Instant::now() };
        let stopped = |error| Err(Fault::Here(Failure::new(Reason::Io, "the copy was stopped").cause(error)));
        tokio::task::spawn_blocking(move || work(stream)).await.unwrap_or_else(stopped)
    }
}

/// A stream that tells of its progress.
struct Metered {
    stream: SyncIoBridge<DuplexStream>,
    notifier: Notifier,
    bytes: usize,
    told: Instant,
}

impl Metered {
    fn count(&mut self, bytes: usize) -> usize {
        self.bytes += bytes;
        if self.told.elapsed() > Duration::from_millis(100) {
            self.told = Instant::now();
            self.notifier.progress(format!("copied {:.1} MB", self.bytes as f64 / 1e6));
        }
        bytes
    }
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer).map(|bytes| self.count(bytes))
    }
}

impl Write for Metered {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.stream.write(buffer).map(|bytes| self.count(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

//! What flows beside a request and its result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cofferdam_protocol::Size;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// Where input comes from.
pub type Source<'a> = Box<dyn AsyncRead + Send + Unpin + 'a>;

/// Where output goes.
pub type Sink<'a> = Box<dyn AsyncWrite + Send + Unpin + 'a>;

/// Where a command's input comes from and its output goes while it runs.
///
/// Output arrives whole, each byte once, also across a broken link; a slow writer slows the command. If a
/// writer fails, the command is cancelled. A caller who is away for seconds, and 64 MiB behind, is told of a
/// gap by [`Loss::Output`](crate::Loss::Output).
#[derive(Default)]
#[must_use]
pub struct Streams<'a> {
    /// A command's input, or the content or the tar that is written.
    pub stdin: Option<Source<'a>>,
    /// Its stdout and stderr. The first also takes the content or the tar that is read.
    pub sinks: [Option<Sink<'a>>; 2],
    /// Ends the call, and a command that it has started.
    pub cancel: CancellationToken,
    /// Makes the call return, and lets the command go on.
    pub leave: CancellationToken,
    /// The size of the person's terminal.
    pub sizes: Option<watch::Receiver<Size>>,
    /// For a sink that passes offsets on.
    pub position: Option<Position>,
    /// For a call that is repeated after a cut.
    pub resume: Resume,
}

/// Where the streams of a call stand, so that a repeat of it goes on from there.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resume {
    /// How much of stdout and stderr the sinks have had.
    pub output: [u64; 2],
    /// The offset at which `stdin` begins.
    pub input: u64,
    /// Whose input it is, where the caller did not start the job.
    pub writer: Option<u64>,
}

/// Tells a sink where in its stream the bytes that it is being given begin, since some may have been dropped.
pub type Position = Arc<std::sync::atomic::AtomicU64>;

impl<'a> Streams<'a> {
    /// No streams yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Feeds the command's standard input.
    pub fn stdin(self, reader: impl AsyncRead + Send + Unpin + 'a) -> Self {
        Self { stdin: Some(Box::new(reader)), ..self }
    }

    /// Receives the command's standard output.
    pub fn stdout(mut self, writer: impl AsyncWrite + Send + Unpin + 'a) -> Self {
        self.sinks[0] = Some(Box::new(writer));
        self
    }

    /// Receives the command's standard error.
    pub fn stderr(mut self, writer: impl AsyncWrite + Send + Unpin + 'a) -> Self {
        self.sinks[1] = Some(Box::new(writer));
        self
    }

    /// Says that a real terminal shows the output, and gives its columns and rows as they change.
    pub fn terminal(self, sizes: watch::Receiver<(u16, u16)>) -> Self {
        Self { sizes: Some(sizes), ..self }
    }

    /// When `token` is cancelled the command's tree is ended, and the call returns its receipt.
    pub fn cancel_on(self, token: CancellationToken) -> Self {
        Self { cancel: token, ..self }
    }
}

/// Something that a person who is waiting would like to know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    /// One line.
    pub text: String,
    /// Whether the next notice of its kind replaces it, as with the progress of a pull.
    pub is_progress: bool,
}

/// Passes notices to whoever listens.
#[derive(Clone, Default)]
pub struct Notifier(Option<Arc<dyn Fn(Notice) + Send + Sync>>);

impl Notifier {
    /// One that calls `listener`.
    pub fn new(listener: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    /// Tells of something.
    pub fn say(&self, text: impl Into<String>) {
        self.send(Notice { text: text.into(), is_progress: false });
    }

    /// Tells how far something has got.
    pub fn progress(&self, text: String) {
        self.send(Notice { text, is_progress: true });
    }

    /// Counts the bytes of a copy, and tells of its progress.
    pub fn meter(&self) -> impl FnMut(&[u8]) + Send + Unpin + use<> {
        let (notifier, mut bytes, mut told) = (self.clone(), 0, Instant::now());
        move |data| {
            bytes += data.len();
            if told.elapsed() > Duration::from_millis(100) {
                told = Instant::now();
                notifier.progress(format!("copied {:.1} MB", bytes as f64 / 1e6));
            }
        }
    }

    /// Passes a notice on.
    pub fn send(&self, notice: Notice) {
        if let Some(listener) = &self.0 {
            listener(notice);
        }
    }
}

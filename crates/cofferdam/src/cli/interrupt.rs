//! What makes the program give up: Ctrl-C, TERM, a hang-up, or a closed stdout.

use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use rustix::process::Signal;
use tokio::io::{AsyncRead, AsyncReadExt, Interest, ReadBuf};
use tokio::signal::unix::{SignalKind, signal};

use crate::CancellationToken;

#[derive(Clone, Default)]
pub struct Interrupt {
    pub token: CancellationToken,
    cause: Arc<OnceLock<Signal>>,
    /// Set by the signal's handler itself. The token follows only when the runtime has had its turn.
    was_signalled: Arc<AtomicBool>,
}

impl Interrupt {
    /// From now on the first signal cancels the token, and a second ends the program.
    pub fn catch_signals(&self) {
        // Under nohup stderr is no terminal, and a hang-up must stay ignored.
        let hang_up = std::io::stderr().is_terminal().then_some(Signal::HUP);
        for cause in [Signal::INT, Signal::QUIT, Signal::TERM].into_iter().chain(hang_up) {
            let (Ok(mut signals), interrupt) = (signal(SignalKind::from_raw(cause.as_raw())), self.clone())
            else {
                continue;
            };
            let was_signalled = self.was_signalled.clone();
            let note = move || was_signalled.store(true, Ordering::SeqCst);
            // SAFETY: storing to an atomic is safe in a signal handler.
            let _ = unsafe { signal_hook_registry::register(cause.as_raw(), note) };
            tokio::spawn(async move {
                signals.recv().await;
                interrupt.raise(cause);
                signals.recv().await;
                super::terminal::restore(true);
                std::process::exit(interrupt.exit_status().into());
            });
        }
    }

    /// Ctrl-C also ends whatever feeds a pipe, and a part of the input must not pass for the whole. So after a
    /// signal this reader never ends, and whoever reads it has to heed the token.
    pub fn whole_or_endless<R: AsyncRead + Unpin>(&self, input: R) -> impl AsyncRead + Unpin + use<R> {
        input.chain(EndUnless(self.was_signalled.clone()))
    }

    /// Notices a closed pipe even while the command writes nothing.
    pub fn watch_stdout(&self) {
        let watched = std::io::stdout()
            .as_fd()
            .try_clone_to_owned()
            .and_then(|stdout| cofferdam_protocol::wire::watch(stdout, Interest::ERROR));
        let (Ok(stdout), interrupt) = (watched, self.clone()) else { return };
        tokio::spawn(async move {
            if stdout.ready(Interest::ERROR).await.is_ok() {
                interrupt.raise(Signal::PIPE);
            }
        });
    }

    pub fn raise(&self, cause: Signal) {
        let _ = self.cause.set(cause);
        self.token.cancel();
    }

    pub fn cause(&self) -> Option<Signal> {
        self.cause.get().copied()
    }

    pub fn exit_status(&self) -> u8 {
        128 + self.cause().unwrap_or(Signal::INT).as_raw() as u8
    }
}

struct EndUnless(Arc<AtomicBool>);

impl AsyncRead for EndUnless {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context, _: &mut ReadBuf) -> Poll<std::io::Result<()>> {
        if self.0.load(Ordering::SeqCst) { Poll::Pending } else { Poll::Ready(Ok(())) }
    }
}

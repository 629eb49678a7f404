//! What makes the program give up: Ctrl-C, TERM, a hang-up, or a closed stdout.

use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use rustix::process::Signal;
use tokio::io::Interest;
use tokio::signal::unix::{SignalKind, signal};

use crate::CancellationToken;

#[derive(Clone, Default)]
pub struct Interrupt {
    pub token: CancellationToken,
    cause: Arc<OnceLock<Signal>>,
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
            tokio::spawn(async move {
                signals.recv().await;
                interrupt.raise(cause);
                signals.recv().await;
                super::terminal::restore(true);
                std::process::exit(interrupt.exit_status().into());
            });
        }
    }

    /// Notices a closed pipe even while the command writes nothing.
    pub fn watch_stdout(&self) {
        let watched = std::io::stdout()
            .as_fd()
            .try_clone_to_owned()
            .and_then(|stdout| cofferdam_guest::wire::watch(stdout, Interest::ERROR));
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

//! The person's own terminal, while it stands in for a job's.

use std::io::{self, IsTerminal, Write};
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{self, Poll, ready};

use cofferdam_engine::lock::locked;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::sink::own;
use crate::{CancellationToken, Outcome, Receipt, Result, Streams};

/// Undoes what a program that was cut short may have left on: colours, a hidden cursor, the other screen,
/// mouse reports, bracketed paste and application keys.
const RESET: &str =
    "\x1b[0m\x1b[?25h\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[?1l\x1b>\n";

/// The terminal's modes from before, while they are changed.
static SAVED: Mutex<Option<Termios>> = Mutex::new(None);

/// Safe to call at any time, from any way out of the program.
pub fn restore(was_cut_short: bool) {
    if let Some(modes) = locked(&SAVED).take() {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &modes);
        if was_cut_short && io::stdout().is_terminal() {
            let _ = io::stdout().write_all(RESET.as_bytes());
        }
    }
}

fn size() -> Option<(u16, u16)> {
    tcgetwinsize(io::stdin())
        .ok()
        .map(|size| (size.ws_col, size.ws_row))
        .filter(|(columns, rows)| *columns > 0 && *rows > 0)
}

/// This process's stdin as a job's, with the terminal raw if both are terminals.
pub struct Attachment(());

impl Attachment {
    pub fn new(prints_json: bool, job_has_terminal: bool, streams: &mut Streams) -> Self {
        // In the background, touching the terminal would stop this process.
        let is_background =
            rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp());
        let Some(stdin) = own(io::stdin()).filter(|_| !(is_background && job_has_terminal)) else {
            return Self(());
        };
        let modes = tcgetattr(io::stdin()).ok().filter(|_| job_has_terminal && !prints_json);
        let Some(mut modes) = modes else {
            streams.stdin = Some(Box::new(stdin));
            return Self(());
        };
        *locked(&SAVED) = Some(modes.clone());
        modes.make_raw();
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &modes);
        let (sizes, receiver) = watch::channel(size().unwrap_or(cofferdam_api::DEFAULT_TERMINAL));
        if let Ok(mut changes) = signal(SignalKind::window_change()) {
            tokio::spawn(async move {
                while changes.recv().await.is_some() {
                    sizes.send_modify(|known| *known = size().unwrap_or(*known));
                }
            });
        }
        streams.sizes = Some(receiver);
        streams.stdin = Some(Box::new(Keyboard { stdin, last: 0, leave: streams.leave.clone() }));
        Self(())
    }

    pub async fn around(self, call: impl Future<Output = Result<Receipt>>) -> Result<Receipt> {
        let result = call.await;
        restore(!result.as_ref().is_ok_and(|receipt| receipt.outcome == Outcome::Exited));
        result
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        restore(true);
    }
}

/// Passes every key on at once, and leaves the job at Ctrl-P Ctrl-Q.
struct Keyboard {
    stdin: tokio::fs::File,
    last: u8,
    leave: CancellationToken,
}

impl AsyncRead for Keyboard {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        const DETACH_KEYS: (u8, u8) = (0x10, 0x11);
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stdin).poll_read(context, buffer))?;
        if buffer.filled()[before..]
            .iter()
            .any(|key| (std::mem::replace(&mut self.last, *key), *key) == DETACH_KEYS)
        {
            buffer.set_filled(before);
            self.leave.cancel();
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

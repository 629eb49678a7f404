//! A sandbox's X11 desktop. Its calls are jobs in the guest, so they work on every backend and go through repair.

mod exchange;
mod gesture;
mod screenshot;
mod types;

use cofferdam_protocol::{DesktopTask, FoundDisplay, FoundWindow, MAX_CLIPBOARD, MAX_DISPLAYS, MAX_WINDOWS};
use tokio_util::sync::CancellationToken;

pub use self::gesture::{Button, Gesture};
pub use self::screenshot::{Region, Screenshot, Shot};
pub use self::types::{Display, Point, Window};
use crate::command::Notes;
use crate::error::{Code, Error, Result};
use crate::files::Done;
use crate::sandbox::Sandbox;

/// Screenshots of a sandbox's X11 display, and input to it.
///
/// Coordinates are those of the last screenshot, whichever handle or process took it; before the first, they are the
/// screen's. Once the sandbox or its X server has restarted, input fails with [`Code::ObserveFirst`] until the next
/// screenshot. A call that is dropped releases what it holds down.
///
/// ```no_run
/// use cofferdam::{Gesture, Shot};
///
/// # async fn example(sandbox: cofferdam::Sandbox) -> cofferdam::Result<()> {
/// let desktop = sandbox.desktop();
/// let png = desktop.screenshot(Shot::whole().scale(0.5)).await?.value.png;
/// desktop.perform(Gesture::click().at(320, 200)).await?;
/// desktop.perform(Gesture::text("echo héllo\n")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Desktop {
    sandbox: Sandbox,
    display: Option<String>,
    user: Option<String>,
    id: Option<String>,
    is_absolute: bool,
    is_secret: bool,
    notes: Notes,
    cancel: CancellationToken,
}

impl Sandbox {
    /// Screenshots and input, where the sandbox runs an X server.
    pub fn desktop(&self) -> Desktop {
        Desktop {
            sandbox: self.clone(),
            display: None,
            user: None,
            id: None,
            is_absolute: false,
            is_secret: false,
            notes: Notes::default(),
            cancel: CancellationToken::new(),
        }
    }
}

impl Desktop {
    #[cfg(feature = "cli")]
    pub(crate) fn with_notes(self, notes: Notes) -> Self {
        Self { notes, ..self }
    }

    /// Uses this display, such as `:1`, in place of the sandbox's `DISPLAY` or its first X server.
    pub fn display(self, name: impl Into<String>) -> Self {
        Self { display: Some(name.into()), ..self }
    }

    /// Acts as `USER[:GROUP]`, in place of the sandbox's user.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// An idempotency key for one call that changes something. Calls that only look ignore it.
    pub fn id(self, key: impl Into<String>) -> Self {
        Self { id: Some(key.into()), ..self }
    }

    /// Takes and gives coordinates in the screen's own pixels, whatever the last screenshot showed.
    pub fn absolute(self) -> Self {
        Self { is_absolute: true, ..self }
    }

    /// Keeps typed text, keys and the clipboard's new text out of the transcript.
    pub fn secret(self) -> Self {
        Self { is_secret: true, ..self }
    }

    /// Labels these calls in the transcript.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.notes.labels.insert(key.into(), value.into());
        self
    }

    /// Commentary for the transcript.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.notes.message = Some(message.into());
        self
    }

    /// Ends a call when `token` is cancelled. It fails once its keys and buttons are released.
    pub fn cancel_on(self, token: CancellationToken) -> Self {
        Self { cancel: token, ..self }
    }

    /// Clicks, moves, drags, scrolls, types or presses keys, at most once.
    pub async fn perform(&self, gesture: Gesture) -> Result<Done<()>> {
        self.change(DesktopTask::Gesture(gesture.checked()?)).await
    }

    /// The windows of programs, the topmost first.
    pub async fn windows(&self) -> Result<Done<Vec<Window>>> {
        let found = self.look::<Vec<FoundWindow>>(DesktopTask::Windows, true).await?.1;
        Ok(found.map(|windows| windows.into_iter().take(MAX_WINDOWS).map(Window::new).collect()))
    }

    /// Raises the window with this [`id`](Window::id), and gives it the keyboard.
    pub async fn focus(&self, window: u32) -> Result<Done<()>> {
        self.change(DesktopTask::Focus(window)).await
    }

    /// Where the pointer is.
    pub async fn cursor(&self) -> Result<Done<Point>> {
        Ok(self.look(DesktopTask::Cursor, true).await?.1.map(|(x, y)| Point { x, y }))
    }

    /// The clipboard's text, up to 1 MiB; empty if it holds none.
    pub async fn clipboard(&self) -> Result<Done<String>> {
        Ok(self.look(DesktopTask::GetClipboard, true).await?.1)
    }

    /// Puts up to 1 MiB of text on the clipboard.
    pub async fn set_clipboard(&self, text: impl Into<String>) -> Result<Done<()>> {
        let text = text.into();
        if text.len() > MAX_CLIPBOARD {
            return Err(Error::new(Code::LimitExceeded, "the text is larger than 1 MiB")
                .with_hint("Write it to a file, and open that."));
        }
        self.change(DesktopTask::SetClipboard(text)).await
    }

    pub(crate) async fn displays(&self) -> Result<Done<Vec<Display>>> {
        let found = self.look::<Vec<FoundDisplay>>(DesktopTask::Displays, false).await?.1;
        Ok(found.map(|displays| displays.into_iter().take(MAX_DISPLAYS).map(Display::new).collect()))
    }
}

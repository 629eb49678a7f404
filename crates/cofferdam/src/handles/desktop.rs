//! A handle for a sandbox's X11 desktop.

use cofferdam_api::{
    CallOptions, DesktopAction, DesktopResult, Done, Gesture, Perform, Point, Result, Screenshot, Shot,
    Streams, UseDesktop, Window,
};
use tokio_util::sync::CancellationToken;

use super::sandbox::Sandbox;

/// Screenshots of a sandbox's X11 display, and input to it.
///
/// Coordinates are those of the last screenshot, whichever handle or process took it; before the first, they are the
/// screen's. Once the sandbox or its X server has restarted, input fails with `observe_first` until the next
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
    options: CallOptions,
    display: Option<String>,
    is_absolute: bool,
    is_secret: bool,
    cancel: CancellationToken,
}

impl Sandbox {
    /// Screenshots and input, where the sandbox runs an X server.
    pub fn desktop(&self) -> Desktop {
        self.desktop_with(CallOptions::default())
    }

    pub(crate) fn desktop_with(&self, options: CallOptions) -> Desktop {
        let (sandbox, cancel) = (self.clone(), CancellationToken::new());
        Desktop { sandbox, options, display: None, is_absolute: false, is_secret: false, cancel }
    }
}

impl Desktop {
    /// Acts as `USER[:GROUP]`, in place of the sandbox's user.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.options.user = Some(user.into());
        self
    }

    /// An idempotency key for one call that changes something. Calls that only look ignore it.
    pub fn id(mut self, key: impl Into<String>) -> Self {
        self.options.id = Some(key.into());
        self
    }

    /// Labels these calls in the transcript.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.label.insert(key.into(), value.into());
        self
    }

    /// Commentary for the transcript.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.options.message = Some(message.into());
        self
    }

    /// Uses this display, such as `:1`, in place of the sandbox's `DISPLAY` or its first X server.
    pub fn display(self, name: impl Into<String>) -> Self {
        Self { display: Some(name.into()), ..self }
    }

    /// Takes and gives coordinates in the screen's own pixels, whatever the last screenshot showed.
    pub fn absolute(self) -> Self {
        Self { is_absolute: true, ..self }
    }

    /// Keeps typed text, keys and the clipboard's new text out of the transcript.
    pub fn secret(self) -> Self {
        Self { is_secret: true, ..self }
    }

    /// Ends a call when `token` is cancelled. It fails once its keys and buttons are released.
    pub fn cancel_on(self, token: CancellationToken) -> Self {
        Self { cancel: token, ..self }
    }

    /// Takes a screenshot. Later calls' coordinates are this image's.
    pub async fn screenshot(&self, shot: Shot) -> Result<Done<Screenshot>> {
        let streams = Streams::new().cancel_on(self.cancel.clone());
        let done = self.sandbox.perform(shot.of(self.display.clone()), self.options.clone(), streams).await?;
        Ok(done.map(|taken| Screenshot { png: taken.image, ..taken.screenshot }))
    }

    async fn act(&self, action: DesktopAction, request: UseDesktop) -> Result<Done<DesktopResult>> {
        let request = UseDesktop {
            action,
            display: self.display.clone(),
            absolute: self.is_absolute,
            secret: self.is_secret,
            ..request
        };
        self.sandbox
            .perform(request, self.options.clone(), Streams::new().cancel_on(self.cancel.clone()))
            .await
    }

    /// Clicks, moves, drags, scrolls, types or presses keys, at most once.
    pub async fn perform(&self, gesture: Gesture) -> Result<Done<()>> {
        Ok(self.act(gesture.0.action, gesture.0).await?.map(drop))
    }

    /// The windows of programs, the topmost first.
    pub async fn windows(&self) -> Result<Done<Vec<Window>>> {
        Ok(self
            .act(DesktopAction::Windows, UseDesktop::default())
            .await?
            .map(|found| found.windows.unwrap_or_default()))
    }

    /// Raises the window with this [`id`](Window::id), and gives it the keyboard.
    pub async fn focus(&self, window: u32) -> Result<Done<()>> {
        Ok(self
            .act(DesktopAction::Focus, UseDesktop { window: Some(window), ..UseDesktop::default() })
            .await?
            .map(drop))
    }

    /// Where the pointer is.
    pub async fn cursor(&self) -> Result<Done<Point>> {
        Ok(self
            .act(DesktopAction::Cursor, UseDesktop::default())
            .await?
            .map(|found| found.cursor.unwrap_or(Point { x: 0, y: 0 })))
    }

    /// The clipboard's text, up to 1 MiB; empty if it holds none.
    pub async fn clipboard(&self) -> Result<Done<String>> {
        Ok(self
            .act(DesktopAction::GetClipboard, UseDesktop::default())
            .await?
            .map(|found| found.clipboard.unwrap_or_default()))
    }

    /// Puts up to 1 MiB of text on the clipboard.
    pub async fn set_clipboard(&self, text: impl Into<String>) -> Result<Done<()>> {
        let request = UseDesktop { text: Some(text.into()), ..UseDesktop::default() };
        Ok(self.act(DesktopAction::SetClipboard, request).await?.map(drop))
    }
}

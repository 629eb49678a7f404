//! Desktop calls. Each is an X11 client in a process of its own, as the calling user, so a frozen X server holds up
//! nothing else, and the server's own access control applies.

mod authority;
mod clipboard;
mod devices;
mod discovery;
mod display;
mod error;
mod gestures;
mod key_names;
mod keyboard;
mod screenshot;
mod socket;
mod windows;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use self::discovery::DisplayFinder;
use self::display::Display;
use self::error::{Error, Result};
use crate::system;
use cofferdam_protocol::{DesktopCall, DesktopTask, Failure, Reason, View};

/// An X server that says nothing for this long counts as frozen.
const SILENCE: Duration = Duration::from_secs(5);

/// What is left of a call once nothing can refuse it. Gives what the transcript says of it.
type Action<'a> = Box<dyn FnOnce() -> Result<String> + 'a>;

/// A call that has passed its checks, and has changed nothing yet.
pub struct Admitted<'a>(Action<'a>);

pub fn admit<'a>(
    call: &'a DesktopCall,
    env: &BTreeMap<String, String>,
) -> std::result::Result<Admitted<'a>, Failure> {
    system::ignore_signal(libc::SIGPIPE);
    let task = call.task.as_ref().ok_or_else(Failure::guest_too_old)?;
    // The refusal has to reach the host while it still waits.
    let wait = Duration::from_millis(call.patience_ms / 2);
    let finder = DisplayFinder::new(call.display.as_deref(), env, wait.min(SILENCE));
    prepare(task, call, &finder, wait).map(Admitted).map_err(Error::into_failure)
}

impl Admitted<'_> {
    /// Gives the worker's exit code.
    pub fn perform(self) -> io::Result<i32> {
        let (account, code) = match self.0() {
            Ok(account) => (account, 0),
            Err(error) => (error.into_failure().message, 1),
        };
        io::stderr().write_all(format!("{account}\n").as_bytes())?;
        Ok(code)
    }
}

fn prepare<'a>(
    task: &'a DesktopTask,
    call: &DesktopCall,
    finder: &DisplayFinder,
    wait: Duration,
) -> Result<Action<'a>> {
    let open = || -> Result<(Display, View)> {
        let display = finder.open()?;
        let view = view_for(call, &display, task.is_input())?;
        Ok((display, view))
    };
    Ok(match task {
        DesktopTask::Displays => found(finder.list(), "done".into()),
        DesktopTask::Screenshot(framing) => {
            let capture = screenshot::capture(&open()?.0, framing)?;
            Box::new(move || {
                let picture = capture.encode()?;
                let (width, height) = picture.view.image;
                let account = format!("{width}x{height}, {} bytes", picture.png.len());
                found(picture, account)()
            })
        }
        DesktopTask::Windows => {
            let windows = open().and_then(|(display, view)| windows::list(&display, &view))?;
            let account = format!("found {}", windows.len());
            found(windows, account)
        }
        DesktopTask::Cursor => {
            let (x, y) = open().and_then(|(display, view)| Ok(view.to_image(display.pointer()?)))?;
            found((x, y), format!("at {x},{y}"))
        }
        DesktopTask::GetClipboard => {
            let text = clipboard::read(&open()?.0)?;
            let account = format!("read {} bytes", text.len());
            found(text, account)
        }
        DesktopTask::SetClipboard(text) => {
            let (display, _) = open()?;
            Box::new(move || clipboard::own(&display, text).map(|()| format!("wrote {} bytes", text.len())))
        }
        DesktopTask::Focus(id) => {
            let (display, _) = open()?;
            let (window, lock) = (windows::find(&display, *id)?, display.lock_input(wait)?);
            Box::new(move || windows::focus(&display, &window, lock).map(|()| "done".into()))
        }
        DesktopTask::Gesture(gesture) => {
            let (display, view) = open()?;
            let plan = gestures::plan(&display, gesture, &view, wait)?;
            Box::new(move || plan.perform(&display).map(|()| "done".into()))
        }
    })
}

fn found<'a>(finding: impl minicbor::Encode<()> + 'a, account: String) -> Action<'a> {
    Box::new(move || {
        let stdout = io::stdout().as_fd().try_clone_to_owned();
        let written =
            stdout.and_then(|stdout| File::from(stdout).write_all(&cofferdam_protocol::to_bytes(&finding)));
        written.map(|()| account).map_err(|error| Failure::system("send the result", error).into())
    })
}

/// What the call's coordinates mean.
fn view_for(call: &DesktopCall, display: &Display, is_input: bool) -> Result<View> {
    let whole = View::whole(display.identity, display.size);
    let change = match call.seen {
        Some(seen) if seen.server != whole.server => "the last screenshot is of another X server",
        Some(seen) if seen.screen != whole.screen => {
            "the screen has changed its size since the last screenshot"
        }
        seen => return Ok(seen.filter(|_| !call.absolute).unwrap_or(whole)),
    };
    if is_input { Err(Failure::new(Reason::ObserveFirst, change).into()) } else { Ok(whole) }
}

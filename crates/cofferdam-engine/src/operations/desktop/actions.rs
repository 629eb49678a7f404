//! The mouse, keyboard, windows and clipboard.

use async_trait::async_trait;
use cofferdam_api::{
    CallOptions, Code, DesktopAction, DesktopResult, Display, Done, Error, Point, Result, Streams,
    UseDesktop, Window,
};
use cofferdam_protocol::{DesktopTask, FoundDisplay, FoundWindow, MAX_CLIPBOARD, MAX_DISPLAYS, MAX_WINDOWS};

use super::exchange::Desktop;
use super::gesture::{self, needed};
use crate::call::Sandbox;
use crate::operations::execute::{Call, Execute};

#[async_trait]
impl Execute for UseDesktop {
    async fn execute(self, Call { sandbox, options, streams }: Call<'_>) -> Result<Self::Output> {
        let desktop = Desktop {
            display: self.display.clone(),
            is_absolute: self.absolute,
            is_secret: self.secret,
            ..Desktop::new(sandbox, options, streams)
        };
        let found = DesktopResult::default();
        let task = match self.action {
            DesktopAction::Windows => {
                let done = desktop.look::<Vec<FoundWindow>>(DesktopTask::Windows, true).await?.1;
                let listed =
                    |windows: Vec<_>| Some(windows.into_iter().take(MAX_WINDOWS).map(Window::new).collect());
                return Ok(done.map(|windows| DesktopResult { windows: listed(windows), ..found }));
            }
            DesktopAction::Cursor => {
                let done = desktop.look(DesktopTask::Cursor, true).await?.1;
                return Ok(done.map(|(x, y)| DesktopResult { cursor: Some(Point { x, y }), ..found }));
            }
            DesktopAction::GetClipboard => {
                let done = desktop.look(DesktopTask::GetClipboard, true).await?.1;
                return Ok(done.map(|text| DesktopResult { clipboard: Some(text), ..found }));
            }
            DesktopAction::SetClipboard
                if self.text.as_ref().is_some_and(|text| text.len() > MAX_CLIPBOARD) =>
            {
                return Err(Error::new(Code::LimitExceeded, "the text is larger than 1 MiB")
                    .with_hint("Write it to a file, and open that."));
            }
            DesktopAction::SetClipboard => DesktopTask::SetClipboard(needed(self.text, "text")?),
            DesktopAction::Focus => DesktopTask::Focus(needed(self.window, "window")?),
            _ => DesktopTask::Gesture(gesture::of(self)?),
        };
        Ok(desktop.change(task).await?.map(|()| found))
    }
}

pub async fn displays(sandbox: &Sandbox) -> Result<Done<Vec<Display>>> {
    let desktop = Desktop::new(sandbox, CallOptions::default(), Streams::new());
    let found = desktop.look::<Vec<FoundDisplay>>(DesktopTask::Displays, false).await?.1;
    Ok(found.map(|displays| displays.into_iter().take(MAX_DISPLAYS).map(Display::new).collect()))
}

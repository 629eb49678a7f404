use cofferdam_protocol::{FoundDisplay, FoundWindow, MAX_TITLE};
use serde::Serialize;

use crate::text::clip;

/// An X11 display that the sandbox's user can reach.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Display {
    /// As `DISPLAY` names it.
    pub name: String,
    /// In pixels; `None` while its server does not answer.
    pub width: Option<u32>,
    /// In pixels; `None` while its server does not answer.
    pub height: Option<u32>,
}

impl Display {
    pub(super) fn new(found: FoundDisplay) -> Self {
        let (width, height) = found.size.unzip();
        Self { name: clip(&found.name, 100), width, height }
    }
}

/// A place in the last screenshot, or outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Point {
    /// From the left.
    pub x: i32,
    /// From the top.
    pub y: i32,
}

/// A program's window, without its frame, in the last screenshot's coordinates.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Window {
    /// X's number for it.
    pub id: u32,
    /// Its title.
    pub title: String,
    /// The name of its program, such as `XTerm`.
    pub class: String,
    /// Of its left edge.
    pub x: i32,
    /// Of its top edge.
    pub y: i32,
    /// Its width.
    pub width: u32,
    /// Its height.
    pub height: u32,
    /// Whether keys go to it.
    pub focused: bool,
    /// False if it is minimized or on another workspace. Other windows may cover it either way.
    pub visible: bool,
}

impl Window {
    pub(super) fn new(found: FoundWindow) -> Self {
        let FoundWindow { id, corner: (x, y), size: (width, height), focused, visible, .. } = found;
        let (title, class) = (clip(&found.title, MAX_TITLE), clip(&found.class, MAX_TITLE));
        Self { id, title, class, x, y, width, height, focused, visible }
    }
}

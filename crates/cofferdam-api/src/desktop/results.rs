//! The results of desktop calls.

use cofferdam_protocol::{FoundDisplay, FoundWindow, MAX_TITLE};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::json::in_base64;
use crate::text::clip;

/// An X11 display that the sandbox's user can reach.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Display {
    /// As `DISPLAY` names it.
    pub name: String,
    /// In pixels; `None` while its server does not answer.
    pub width: Option<u32>,
    /// In pixels; `None` while its server does not answer.
    pub height: Option<u32>,
}

impl Display {
    /// From the guest's account, which is not trusted to be short.
    pub fn new(found: FoundDisplay) -> Self {
        let (width, height) = found.size.unzip();
        Self { name: clip(&found.name, 100), width, height }
    }
}

/// A place in the last screenshot, or outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    /// From the left.
    pub x: i32,
    /// From the top.
    pub y: i32,
}

/// A program's window, without its frame, in the last screenshot's coordinates.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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
    /// From the guest's account, which is not trusted to be short.
    pub fn new(found: FoundWindow) -> Self {
        let FoundWindow { id, corner: (x, y), size: (width, height), focused, visible, .. } = found;
        let (title, class) = (clip(&found.title, MAX_TITLE), clip(&found.class, MAX_TITLE));
        Self { id, title, class, x, y, width, height, focused, visible }
    }
}

/// A part of the screen, in the screen's own pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Region {
    /// Of its left edge.
    pub x: i32,
    /// Of its top edge.
    pub y: i32,
    /// Its width.
    pub width: u32,
    /// Its height.
    pub height: u32,
}

/// An image of the screen, without the pointer.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Screenshot {
    /// The image.
    #[serde(skip)]
    pub png: Vec<u8>,
    /// The call's id, under which the transcript keeps the image.
    pub id: String,
    /// The image's width.
    pub width: u32,
    /// The image's height.
    pub height: u32,
    /// What it shows.
    pub region: Region,
    /// The whole screen's width.
    pub screen_width: u32,
    /// The whole screen's height.
    pub screen_height: u32,
    /// The display's name.
    pub display: String,
}

impl std::fmt::Debug for Screenshot {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { id, width, height, region, .. } = self;
        write!(formatter, "Screenshot {id}: {width}x{height} of {region:?}")
    }
}

/// A screenshot, with its image in the JSON.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    /// All but the image.
    #[serde(flatten)]
    pub screenshot: Screenshot,
    /// The PNG, in base64.
    #[serde(with = "in_base64")]
    #[schemars(with = "String")]
    pub image: Vec<u8>,
}

/// What an action on a desktop found. Only the action that asks for one of these sets it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DesktopResult {
    /// Of windows, the topmost first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub windows: Option<Vec<Window>>,
    /// Of cursor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Point>,
    /// Of get_clipboard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clipboard: Option<String>,
}

//! The requests of desktop calls.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::json::seconds;
use crate::operation::Request;

/// Takes a screenshot. Later calls' coordinates are this image's.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TakeScreenshot {
    /// Only this part: x, y, width and height, in the screen's own pixels.
    pub region: Option<(i32, i32, u32, u32)>,
    /// Multiplies the image's width and height, by up to 4.
    pub scale: Option<f64>,
    /// Shrinks the image until its longer side has at most this many pixels.
    pub max_size: Option<u32>,
    /// Which display, such as `:1`, if there are several.
    pub display: Option<String>,
    /// For an onlooker: it stays out of the transcript, and does not count as the last screenshot.
    #[serde(default)]
    pub unrecorded: bool,
}

/// Uses the mouse, keyboard, windows or clipboard. Coordinates are those of the last screenshot.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UseDesktop {
    /// What to do. cursor tells where the pointer is; windows lists them, and focus raises one.
    pub action: DesktopAction,
    /// Where the pointer goes first; for drag, the start. Without x and y it stays where it is.
    #[schemars(range(min = -65535, max = 65535))]
    pub x: Option<i32>,
    /// With x.
    #[schemars(range(min = -65535, max = 65535))]
    pub y: Option<i32>,
    /// drag: the end.
    #[schemars(range(min = -65535, max = 65535))]
    pub to_x: Option<i32>,
    /// With to_x.
    #[schemars(range(min = -65535, max = 65535))]
    pub to_y: Option<i32>,
    /// type, set_clipboard: any text. A newline presses Enter.
    #[schemars(extend("x-kind" = "text"))]
    pub text: Option<String>,
    /// key: a key or chord, such as Enter or ctrl+shift+t; or several, with spaces between.
    pub key: Option<String>,
    /// click, drag: left (the default), right, middle, back or forward.
    pub button: Option<String>,
    /// click, key: how many times.
    #[schemars(range(min = 1, max = 100))]
    pub count: Option<u32>,
    /// scroll: which way; down by default.
    pub direction: Option<Direction>,
    /// scroll: notches of the wheel; 3 by default.
    #[schemars(range(min = 1, max = 100))]
    pub amount: Option<i32>,
    /// scroll: notches to the right, or to the left if negative, in place of direction and amount.
    #[schemars(extend("x-program" = true))]
    pub right: Option<i32>,
    /// With right: notches down, or up.
    #[schemars(extend("x-program" = true))]
    pub down: Option<i32>,
    /// Keys to hold down meanwhile, such as shift or ctrl+alt.
    pub hold: Option<String>,
    /// Seconds that a drag takes, or that a click or key is held.
    #[serde(default, with = "seconds")]
    #[schemars(with = "Option<f64>", range(min = 0, max = 60), extend("x-kind" = "seconds"))]
    pub duration: Option<Duration>,
    /// focus: the window's id.
    #[schemars(range(min = 0, max = 4294967295_u32))]
    pub window: Option<u32>,
    /// Keep the text out of the transcript.
    #[serde(default)]
    pub secret: bool,
    /// Which display, such as :1, if there are several.
    pub display: Option<String>,
    /// Coordinates are the screen's own pixels, whatever the last screenshot showed.
    #[serde(default)]
    #[schemars(extend("x-program" = true))]
    pub absolute: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a model would read each one")]
#[serde(rename_all = "snake_case")]
pub enum DesktopAction {
    #[default]
    Click,
    DoubleClick,
    Move,
    Drag,
    Scroll,
    Type,
    Key,
    Windows,
    Focus,
    Cursor,
    GetClipboard,
    SetClipboard,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a model would read each one")]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Up,
    #[default]
    Down,
    Left,
    Right,
}

impl UseDesktop {
    /// How far a scroll turns the wheel, to the right and down.
    pub fn notches(&self) -> (i32, i32) {
        let amount = self.amount.unwrap_or(3);
        match self.direction.unwrap_or_default() {
            _ if self.right.or(self.down).is_some() => (self.right.unwrap_or(0), self.down.unwrap_or(0)),
            Direction::Up => (0, amount.saturating_neg()),
            Direction::Down => (0, amount),
            Direction::Left => (amount.saturating_neg(), 0),
            Direction::Right => (amount, 0),
        }
    }
}

impl Request for TakeScreenshot {}
impl Request for UseDesktop {}

//! The parts of desktop requests, as Rust programs put them together.

use std::time::Duration;

use super::requests::{DesktopAction, TakeScreenshot, UseDesktop};
use crate::error::{Error, Result};
use crate::parse::choose;
use crate::text::clip;

/// What a screenshot is to show.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Shot {
    region: Option<(i32, i32, u32, u32)>,
    scale: Option<f64>,
    max_size: Option<u32>,
    unrecorded: bool,
}

impl Shot {
    /// The whole screen.
    pub fn whole() -> Self {
        Self::default()
    }

    /// A part of the screen, in the screen's own pixels.
    pub fn region(x: i32, y: i32, width: u32, height: u32) -> Self {
        Self { region: Some((x, y, width, height)), ..Self::default() }
    }

    /// Multiplies the image's width and height by up to 4.
    pub fn scale(self, factor: f64) -> Self {
        Self { scale: Some(factor), ..self }
    }

    /// Shrinks the image until its longer side has no more than `pixels`.
    pub fn max_size(self, pixels: u32) -> Self {
        Self { max_size: Some(pixels), ..self }
    }

    /// For an onlooker: it stays out of the transcript, and does not count as the last screenshot.
    pub fn unrecorded(self) -> Self {
        Self { unrecorded: true, ..self }
    }

    /// Reads `X,Y,WIDTH,HEIGHT`.
    pub fn parse_region(text: &str) -> Result<Self> {
        let numbers: Option<Vec<u16>> = text.split(',').map(|number| number.trim().parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[x, y, width, height]) => Ok(Self::region(x.into(), y.into(), width.into(), height.into())),
            _ => Err(Error::invalid(
                format!("{:?} is not a region", clip(text, 100)),
                "Give four whole numbers, none negative: x, y, width, height.",
            )),
        }
    }

    /// The request to take it of a display.
    pub fn of(self, display: Option<String>) -> TakeScreenshot {
        let Self { region, scale, max_size, unrecorded } = self;
        TakeScreenshot { region, scale, max_size, display, unrecorded }
    }
}

/// A button of the mouse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Button {
    /// Button 1.
    Left,
    /// Button 2.
    Middle,
    /// Button 3.
    Right,
    /// Button 8.
    Back,
    /// Button 9.
    Forward,
    /// By X's number, from 1.
    Other(u8),
}

impl std::str::FromStr for Button {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        use Button::*;
        let names =
            [("left", Left), ("middle", Middle), ("right", Right), ("back", Back), ("forward", Forward)];
        name.parse().map(Other).or_else(|_| choose("a button", name, &names))
    }
}

impl Button {
    /// X's number for it.
    pub fn number(self) -> u8 {
        match self {
            Self::Left => 1,
            Self::Middle => 2,
            Self::Right => 3,
            Self::Back => 8,
            Self::Forward => 9,
            Self::Other(number) => number,
        }
    }
}

/// One act with the mouse or the keyboard. It ends with nothing held down.
#[derive(Clone, Debug)]
#[must_use]
pub struct Gesture(pub UseDesktop);

fn action(action: DesktopAction) -> UseDesktop {
    UseDesktop { action, ..UseDesktop::default() }
}

impl Gesture {
    /// Clicks where the pointer is, or [`at`](Self::at) a place.
    pub fn click() -> Self {
        Self(action(DesktopAction::Click))
    }

    /// Moves the pointer.
    pub fn move_to(x: i32, y: i32) -> Self {
        Self(action(DesktopAction::Move)).at(x, y)
    }

    /// Drags from where the pointer is, or from [`at`](Self::at).
    pub fn drag_to(x: i32, y: i32) -> Self {
        Self(UseDesktop { to_x: Some(x), to_y: Some(y), ..action(DesktopAction::Drag) })
    }

    /// Turns the wheel by up to 100 notches. Negative numbers go left and up.
    pub fn scroll(right: i32, down: i32) -> Self {
        Self(UseDesktop { right: Some(right), down: Some(down), ..action(DesktopAction::Scroll) })
    }

    /// Types up to 10,000 characters of any script. A line ending presses Enter.
    pub fn text(text: impl Into<String>) -> Self {
        Self(UseDesktop { text: Some(text.into()), ..action(DesktopAction::Type) })
    }

    /// Presses a chord such as `ctrl+shift+t`, or several with spaces between them.
    pub fn keys(chords: impl Into<String>) -> Self {
        Self(UseDesktop { key: Some(chords.into()), ..action(DesktopAction::Key) })
    }

    /// Moves the pointer here first.
    pub fn at(self, x: i32, y: i32) -> Self {
        Self(UseDesktop { x: Some(x), y: Some(y), ..self.0 })
    }

    /// The button of a click or a drag; the left by default.
    pub fn button(self, button: Button) -> Self {
        Self(UseDesktop { button: Some(button.number().to_string()), ..self.0 })
    }

    /// Repeats a click or the chords, up to 100 times. 2 makes a double click.
    pub fn count(self, count: u32) -> Self {
        Self(UseDesktop { count: Some(count), ..self.0 })
    }

    /// Holds a chord such as `shift` down throughout.
    pub fn holding(self, chord: impl Into<String>) -> Self {
        Self(UseDesktop { hold: Some(chord.into()), ..self.0 })
    }

    /// How long a drag takes, or each click or chord is held. A gesture may come to a minute in all.
    pub fn duration(self, duration: Duration) -> Self {
        Self(UseDesktop { duration: Some(duration), ..self.0 })
    }
}

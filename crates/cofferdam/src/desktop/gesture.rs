//! Input for a desktop, and its limits.

use std::time::Duration;

use cofferdam_protocol::Motion;

use crate::error::{Code, Error, Result};
use crate::text::choose;
use crate::units::millis;

const MAX_CHARACTERS: usize = 10_000;
const MAX_KEYS_TEXT: usize = 1_000;
const MAX_COUNT: u32 = 100;
pub(super) const MAX_DURATION: Duration = Duration::from_secs(60);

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

/// One act with the mouse or the keyboard. It ends with nothing held down.
#[derive(Clone, Debug)]
#[must_use]
pub struct Gesture(cofferdam_protocol::Gesture);

impl Gesture {
    fn new(motion: Motion) -> Self {
        Self(cofferdam_protocol::Gesture {
            motion,
            at: None,
            holding: None,
            button: 1,
            count: 1,
            duration_ms: None,
        })
    }

    /// Clicks where the pointer is, or [`at`](Self::at) a place.
    pub fn click() -> Self {
        Self::new(Motion::Click)
    }

    /// Moves the pointer.
    pub fn move_to(x: i32, y: i32) -> Self {
        Self::new(Motion::Move).at(x, y)
    }

    /// Drags from where the pointer is, or from [`at`](Self::at).
    pub fn drag_to(x: i32, y: i32) -> Self {
        Self::new(Motion::DragTo((x, y)))
    }

    /// Turns the wheel by up to 100 notches. Negative numbers go left and up.
    pub fn scroll(right: i32, down: i32) -> Self {
        Self::new(Motion::Scroll((right, down)))
    }

    /// Types up to 10,000 characters of any script. A line ending presses Enter.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Motion::Type(text.into()))
    }

    /// Presses a chord such as `ctrl+shift+t`, or several with spaces between them.
    pub fn keys(chords: impl Into<String>) -> Self {
        Self::new(Motion::Keys(chords.into()))
    }

    /// Moves the pointer here first.
    pub fn at(self, x: i32, y: i32) -> Self {
        Self(cofferdam_protocol::Gesture { at: Some((x, y)), ..self.0 })
    }

    /// The button of a click or a drag; the left by default.
    pub fn button(self, button: Button) -> Self {
        let button = match button {
            Button::Left => 1,
            Button::Middle => 2,
            Button::Right => 3,
            Button::Back => 8,
            Button::Forward => 9,
            Button::Other(number) => number,
        };
        Self(cofferdam_protocol::Gesture { button, ..self.0 })
    }

    /// Repeats a click or the chords, up to 100 times. 2 makes a double click.
    pub fn count(self, count: u32) -> Self {
        Self(cofferdam_protocol::Gesture { count, ..self.0 })
    }

    /// Holds a chord such as `shift` down throughout.
    pub fn holding(self, chord: impl Into<String>) -> Self {
        Self(cofferdam_protocol::Gesture { holding: Some(chord.into()), ..self.0 })
    }

    /// How long a drag takes, or each click or chord is held. A gesture may come to a minute in all.
    pub fn duration(self, duration: Duration) -> Self {
        Self(cofferdam_protocol::Gesture {
            duration_ms: Some(millis(duration.min(MAX_DURATION * 2))),
            ..self.0
        })
    }

    pub(super) fn checked(self) -> Result<cofferdam_protocol::Gesture> {
        let cofferdam_protocol::Gesture { motion, holding, button, count, duration_ms, .. } = &self.0;
        let over = |what: &str, hint| Err(Error::new(Code::LimitExceeded, what).with_hint(hint));
        let (keys, presses) = match motion {
            Motion::Keys(chords) => (chords.as_str(), chords.split_whitespace().count() as u64),
            _ => ("", 1),
        };
        let presses = presses * u64::from(*count);
        match motion {
            _ if *button == 0 => Err(Error::invalid("there is no button 0", "Buttons count from 1.")),
            _ if presses == 0 => {
                Err(Error::invalid("there is nothing to press", "Name a key, and a count of 1 or more."))
            }
            Motion::Type(text) if text.chars().count() > MAX_CHARACTERS => {
                over("the text has over 10,000 characters", "Put it on the clipboard, and paste it.")
            }
            Motion::Scroll((right, down)) if right.unsigned_abs().max(down.unsigned_abs()) > MAX_COUNT => {
                over("the wheel turns by at most 100 notches", "Scroll several times, or press a key.")
            }
            _ if keys.len() + holding.as_ref().map_or(0, String::len) > MAX_KEYS_TEXT => {
                over("the keys' names have over 1,000 bytes", "Split them over several calls.")
            }
            _ if *count > MAX_COUNT || presses > MAX_CHARACTERS as u64 => {
                over("a count is at most 100, and a call presses 10,000 keys", "Make several calls.")
            }
            _ if duration_ms.unwrap_or(0) * presses > millis(MAX_DURATION) => {
                over("the input would last over a minute", "Shorten its duration.")
            }
            _ => Ok(self.0),
        }
    }
}

/// For the transcript. `quote` shows what may be secret.
pub(super) fn describe(gesture: &cofferdam_protocol::Gesture, quote: impl Fn(&str) -> String) -> String {
    let cofferdam_protocol::Gesture { motion, at, holding, button, count, duration_ms } = gesture;
    let motion = match motion {
        Motion::Move => "move".into(),
        Motion::Click => "click".into(),
        Motion::DragTo((x, y)) => format!("drag to {x},{y}"),
        Motion::Scroll((right, down)) => format!("scroll by {right},{down}"),
        Motion::Type(text) => format!("type {}", quote(text)),
        Motion::Keys(chords) => format!("key {}", quote(chords)),
    };
    let place = match gesture.motion {
        Motion::Move => "to",
        Motion::DragTo(_) => "from",
        _ => "at",
    };
    let details = [
        at.map(|(x, y)| format!(" {place} {x},{y}")),
        (*button != 1).then(|| format!(" with button {button}")),
        (*count != 1).then(|| format!(" {count} times")),
        holding.as_ref().map(|chord| format!(" holding {chord}")),
        duration_ms.map(|ms| format!(" for {ms} ms")),
    ];
    details.into_iter().flatten().fold(motion, |text, detail| text + &detail)
}

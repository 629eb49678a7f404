//! Input for a desktop, and its limits.

use std::time::Duration;

use cofferdam_api::units::millis;
use cofferdam_api::{Button, Code, DesktopAction, Error, Result, UseDesktop};
use cofferdam_protocol::Motion;

const MAX_CHARACTERS: usize = 10_000;
const MAX_KEYS_TEXT: usize = 1_000;
const MAX_COUNT: u32 = 100;
pub(super) const MAX_DURATION: Duration = Duration::from_secs(60);

pub fn needed<T>(value: Option<T>, names: &str) -> Result<T> {
    value.ok_or_else(|| Error::invalid(format!("this action needs {names}"), format!("Give {names}.")))
}

pub fn of(input: UseDesktop) -> Result<cofferdam_protocol::Gesture> {
    let at = input.x.or(input.y).map(|_| needed(input.x.zip(input.y), "both x and y")).transpose()?;
    let motion = match input.action {
        DesktopAction::Move => needed(at, "x and y").map(|_| Motion::Move)?,
        DesktopAction::Drag => Motion::DragTo(needed(input.to_x.zip(input.to_y), "to_x and to_y")?),
        DesktopAction::Scroll => Motion::Scroll(input.notches()),
        DesktopAction::Type => Motion::Type(needed(input.text, "text")?),
        // Other toolsets name the keys in text.
        DesktopAction::Key => Motion::Keys(needed(input.key.or(input.text), "key")?),
        _ => Motion::Click,
    };
    checked(cofferdam_protocol::Gesture {
        motion,
        at,
        holding: input.hold,
        button: input.button.map_or(Ok(Button::Left), |name| name.parse())?.number(),
        count: if input.action == DesktopAction::DoubleClick { 2 } else { input.count.unwrap_or(1) },
        duration_ms: input.duration.map(|time| millis(time.min(MAX_DURATION * 2))),
    })
}

fn checked(gesture: cofferdam_protocol::Gesture) -> Result<cofferdam_protocol::Gesture> {
    let cofferdam_protocol::Gesture { motion, holding, button, count, duration_ms, .. } = &gesture;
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
        _ => Ok(gesture),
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

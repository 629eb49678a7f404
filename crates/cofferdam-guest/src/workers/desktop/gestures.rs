//! Clicks, drags, scrolling and keys: checked whole before the first event is sent.

use std::time::{Duration, Instant};

use x11rb::connection::RequestConnection;
use x11rb::protocol::xproto::ConnectionExt;
use x11rb::protocol::xtest;
use xkeysym::Keysym;

use super::devices::{Control, Devices};
use super::display::{Display, InputLock};
use super::error::Result;
use super::key_names;
use super::keyboard::{Keyboard, Locks};
use cofferdam_protocol::{Failure, Gesture, Motion, Point, Reason, View};

/// Some programs take a release and a press of the same millisecond for a key that repeats.
const BETWEEN_KEYS: Duration = Duration::from_millis(2);
const BETWEEN_CLICKS: Duration = Duration::from_millis(10);
/// Programs tell a drag from a click by the steps on its way.
const DRAG: Duration = Duration::from_millis(200);
const DRAG_STEP: Duration = Duration::from_millis(10);

pub struct Plan<'a> {
    gesture: &'a Gesture,
    at: Option<Point>,
    to: Option<Point>,
    holding: Vec<Keysym>,
    chords: Vec<Vec<Keysym>>,
    /// Read only for a gesture that has keys.
    keyboard: Option<Keyboard>,
    _lock: InputLock,
}

fn locate(view: &View, point: Point) -> std::result::Result<Point, Failure> {
    view.to_screen(point).ok_or_else(|| {
        let is_whole = *view == View::whole(view.server, view.screen);
        let (what, (width, height)) =
            (if is_whole { "the screen" } else { "the last screenshot" }, view.image);
        let message = format!("{},{} is outside {what}, which is {width}x{height}", point.0, point.1);
        Failure::invalid(message).hint(match is_whole {
            true => "Coordinates count from 0,0 at the top left.",
            false => "Use coordinates in that image, or take a screenshot of the whole screen.",
        })
    })
}

pub fn plan<'a>(display: &Display, gesture: &'a Gesture, view: &View, wait: Duration) -> Result<Plan<'a>> {
    let at = gesture.at.map(|at| locate(view, at)).transpose()?;
    let holding = gesture.holding.as_deref().map(key_names::chord).transpose()?.unwrap_or_default();
    let (to, chords) = match &gesture.motion {
        Motion::DragTo(to) => (Some(locate(view, *to)?), Vec::new()),
        Motion::Type(text) => (None, key_names::text(text)?.into_iter().map(|key| vec![key]).collect()),
        Motion::Keys(chords) => (None, key_names::chords(chords)?),
        Motion::Move | Motion::Click | Motion::Scroll(_) => (None, Vec::new()),
    };
    if display.x.extension_information(xtest::X11_EXTENSION_NAME)?.is_none() {
        let failure = Failure::new(Reason::Unsupported, "the X server takes no input from programs");
        return Err(failure.hint("Start it with +extension XTEST.").into());
    }
    if gesture.button > 3 && usize::from(gesture.button) > display.x.get_pointer_mapping()?.reply()?.map.len()
    {
        let failure = Failure::invalid(format!("there is no button {}", gesture.button));
        return Err(failure.hint("Use left, middle or right.").into());
    }
    let lock = display.lock_input(wait)?;
    let keyboard = (holding.len() + chords.len() > 0).then(|| Keyboard::read(display)).transpose()?;
    if let Some(keyboard) = &keyboard {
        chords.iter().chain([&holding]).try_for_each(|chord| keyboard.check(chord))?;
    }
    Ok(Plan { gesture, at, to, holding, chords, keyboard, _lock: lock })
}

impl Plan<'_> {
    pub fn perform(mut self, display: &Display) -> Result<()> {
        Devices::with(display, |devices| {
            self.at.map_or(Ok(()), |at| devices.move_to(at))?;
            let holding = std::mem::take(&mut self.holding);
            let held = self.keys_for(devices, &holding)?;
            devices.holding(&held, |devices| self.main_part(devices))
        })
    }

    fn keys_for(&mut self, devices: &Devices, chord: &[Keysym]) -> Result<Vec<Control>> {
        self.keyboard.as_mut().map_or(Ok(Vec::new()), |keyboard| keyboard.keys_for(devices, chord))
    }

    fn main_part(&mut self, devices: &mut Devices) -> Result<()> {
        let Gesture { button, count, duration_ms, .. } = *self.gesture;
        let duration = duration_ms.map(Duration::from_millis);
        match self.gesture.motion {
            Motion::Move => Ok(()),
            Motion::Click => click(devices, button, count, duration),
            Motion::DragTo(_) => {
                self.to.map_or(Ok(()), |to| drag(devices, button, to, duration.unwrap_or(DRAG)))
            }
            // X has the wheel as the buttons 4 to 7: up, down, left and right.
            Motion::Scroll((right, down)) => {
                click(devices, 4 + u8::from(down > 0), down.unsigned_abs(), None)?;
                click(devices, 6 + u8::from(right > 0), right.unsigned_abs(), None)
            }
            Motion::Keys(_) => self.press_chords(devices, count, duration),
            Motion::Type(_) => {
                let locks = Locks::lift(devices.display)?;
                let typed = self.press_chords(devices, 1, None);
                typed.and(locks.map_or(Ok(()), |locks| locks.set(devices.display)))
            }
        }
    }

    fn press_chords(&mut self, devices: &mut Devices, count: u32, duration: Option<Duration>) -> Result<()> {
        let chords = std::mem::take(&mut self.chords);
        (0..count).flat_map(|_| &chords).try_for_each(|chord| {
            let keys = self.keys_for(devices, chord)?;
            devices.tap(&keys, duration)?;
            devices.pause(BETWEEN_KEYS)
        })
    }
}

fn click(devices: &mut Devices, button: u8, count: u32, duration: Option<Duration>) -> Result<()> {
    (0..count).try_for_each(|done| {
        if done > 0 {
            devices.pause(BETWEEN_CLICKS)?;
        }
        devices.tap(&[Control::Button(button)], duration)
    })
}

fn drag(devices: &mut Devices, button: u8, to: Point, duration: Duration) -> Result<()> {
    let (from, began) = (devices.display.pointer()?, Instant::now());
    devices.holding(&[Control::Button(button)], |devices| {
        let mut part = 0.0;
        while part < 1.0 {
            devices.pause(DRAG_STEP)?;
            part = began.elapsed().div_duration_f64(duration.max(DRAG_STEP)).min(1.0);
            let between = |from: i32, to: i32| from + (f64::from(to - from) * part).round() as i32;
            devices.move_to((between(from.0, to.0), between(from.1, to.1)))?;
        }
        devices.pause(DRAG_STEP)
    })
}

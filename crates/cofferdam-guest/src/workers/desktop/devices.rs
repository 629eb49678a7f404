//! XTEST's pointer and keyboard. Whatever is pressed through here is released, however the call ends.

use std::time::{Duration, Instant};

use x11rb::connection::Connection;
use x11rb::protocol::xproto::{self, ConnectionExt as _};
use x11rb::protocol::xtest::ConnectionExt as _;

use super::display::Display;
use super::error::{Error, Result};
use crate::system;
use cofferdam_protocol::Point;

#[derive(Clone, Copy, PartialEq)]
pub enum Control {
    Key(u8),
    Button(u8),
}

pub struct Devices<'a> {
    pub display: &'a Display,
    held: Vec<Control>,
}

impl<'a> Devices<'a> {
    /// Runs `work`, during which a cancel is an error of `pause` and no longer the end of the process.
    pub fn with(display: &'a Display, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        system::block_signals(true);
        let mut devices = Self { display, held: Vec::new() };
        let result = devices.release_stuck().and_then(|()| devices.pause(Duration::ZERO));
        let result = result.and_then(|()| work(&mut devices));
        if result.as_ref().is_err_and(Error::is_silence) {
            return devices.release_on_waking().and(result);
        }
        result.and(devices.release_to(0).and_then(|()| display.sync()))
    }

    /// A call that was killed outright could release nothing. This leaves the keys of other devices as they are.
    fn release_stuck(&self) -> Result<()> {
        let x = &self.display.x;
        let (keys, pointer) = (x.query_keymap()?, x.query_pointer(self.display.root)?);
        let (keys, mask) = (keys.reply()?.keys, u16::from(pointer.reply()?.mask));
        let keys = (0..=u8::MAX).filter(|code| keys[usize::from(code / 8)] >> (code % 8) & 1 == 1);
        let buttons = (1..=5).filter(|button| mask >> (7 + button) & 1 == 1);
        keys.map(Control::Key)
            .chain(buttons.map(Control::Button))
            .try_for_each(|stuck| self.send(stuck, false))
    }

    /// Leaves the releases for a frozen server to read when it wakes. After them it is to drop this client.
    fn release_on_waking(&mut self) -> Result<()> {
        self.release_to(0)?;
        self.display.x.kill_client(self.display.hidden_window()?)?;
        self.display.x.stream().outlive_process();
        Ok(self.display.x.flush()?)
    }

    fn send(&self, control: Control, is_press: bool) -> Result<()> {
        let (kind, detail) = match (control, is_press) {
            (Control::Key(code), true) => (xproto::KEY_PRESS_EVENT, code),
            (Control::Key(code), false) => (xproto::KEY_RELEASE_EVENT, code),
            (Control::Button(button), true) => (xproto::BUTTON_PRESS_EVENT, button),
            (Control::Button(button), false) => (xproto::BUTTON_RELEASE_EVENT, button),
        };
        self.display.x.xtest_fake_input(kind, detail, 0, self.display.root, 0, 0, 0)?;
        Ok(())
    }

    pub fn move_to(&self, (x, y): Point) -> Result<()> {
        let display = self.display;
        display.x.xtest_fake_input(xproto::MOTION_NOTIFY_EVENT, 0, 0, display.root, x as i16, y as i16, 0)?;
        Ok(())
    }

    /// Holds `controls` down during `work`.
    pub fn holding(
        &mut self,
        controls: &[Control],
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let before = self.held.len();
        for &control in controls {
            if !self.held.contains(&control) {
                self.held.push(control);
                self.send(control, true)?;
            }
        }
        work(self)?;
        self.release_to(before)
    }

    /// With no duration, press and release travel together, so that a busy machine cannot make a key repeat.
    pub fn tap(&mut self, controls: &[Control], duration: Option<Duration>) -> Result<()> {
        self.holding(controls, |devices| duration.map_or(Ok(()), |duration| devices.pause(duration)))
    }

    fn release_to(&mut self, count: usize) -> Result<()> {
        self.held.split_off(count).into_iter().rev().try_for_each(|control| self.send(control, false))
    }

    /// Lets the server catch up, then waits.
    pub fn pause(&self, duration: Duration) -> Result<()> {
        self.display.sync()?;
        let began = Instant::now();
        loop {
            match system::next_signal(duration.saturating_sub(began.elapsed())) {
                Some(libc::SIGTERM | libc::SIGINT | libc::SIGHUP) => return Err(Error::Cancelled),
                None if began.elapsed() >= duration => return Ok(()),
                _ => {}
            }
        }
    }
}

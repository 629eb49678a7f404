//! Which keys give a keysym. One that the layout lacks is put on a key that has no meaning.
//!
//! A program reads the layout when it gets to a key press, not when the key was pressed. So a borrowed key keeps its
//! keysym after the call, and gets another only once the program has caught up.

use std::time::{Duration, Instant};

use x11rb::connection::Connection;
use x11rb::connection::RequestConnection;
use x11rb::protocol::res::{self, ClientIdMask, ClientIdSpec, ConnectionExt as _};
use x11rb::protocol::xkb::{self, ConnectionExt as _};
use x11rb::protocol::xproto::{Atom, AtomEnum, ConnectionExt as _, ModMask, PropMode};
use x11rb::wrapper::ConnectionExt as _;
use xkeysym::Keysym;

use super::devices::{Control, Devices};
use super::display::{Display, unless_gone};
use super::error::Result;
use super::windows;
use crate::system::read_table;
use cofferdam_protocol::{Failure, Reason};

/// On the root window: the borrowed keys and their keysyms, for later calls.
const BORROWED: &str = "_COFFERDAM_KEYS";
const LONGEST_CATCH_UP: Duration = Duration::from_secs(2);

pub struct Keyboard {
    /// Each key with what it gives alone, and with Shift.
    keys: Vec<(u8, [Keysym; 2])>,
    unused: Vec<u8>,
    /// The least recently used first.
    borrowed: Vec<(u8, Keysym)>,
    /// How many of the first of those no program has still to look up.
    settled: usize,
    property: Atom,
}

/// Layouts have older keysyms for many characters.
fn gives(on_key: Keysym, wanted: Keysym) -> bool {
    let character =
        |keysym: Keysym| keysym.key_char().filter(|one| !one.is_control() && !keysym.is_keypad_key());
    on_key == wanted || character(wanted).is_some_and(|wanted| character(on_key) == Some(wanted))
}

impl Keyboard {
    pub fn read(display: &Display) -> Result<Self> {
        let (first, last) = (display.x.setup().min_keycode, display.x.setup().max_keycode);
        let count = last.saturating_sub(first).saturating_add(1);
        let mapping = display.x.get_keyboard_mapping(first, count)?.reply()?;
        let modifiers = display.x.get_modifier_mapping()?.reply()?.keycodes;
        let (mut keys, mut unused) = (Vec::new(), Vec::new());
        for (code, row) in
            (first..=last).zip(mapping.keysyms.chunks(mapping.keysyms_per_keycode.max(1).into()))
        {
            keys.push((code, [0, 1].map(|level| Keysym::new(row.get(level).copied().unwrap_or(0)))));
            // Toolkits take the key 8 for no key at all.
            if code > 8 && row.iter().all(|keysym| *keysym == 0) && !modifiers.contains(&code) {
                unused.push(code);
            }
        }
        let [property] = display.atoms([BORROWED])?;
        let noted: Vec<u32> =
            display.property(display.root, property, 2_048)?.value32().into_iter().flatten().collect();
        let noted = noted.as_chunks().0.iter().map(|&[code, keysym]| (code as u8, Keysym::new(keysym)));
        // A new layout takes the keys back.
        let borrowed = noted.filter(|(code, keysym)| keys.contains(&(*code, [*keysym; 2]))).collect();
        Ok(Self { keys, unused, borrowed, settled: 0, property })
    }

    fn find(&self, keysym: Keysym) -> Option<Vec<Control>> {
        let on_level = |level: usize, keysym| {
            self.keys
                .iter()
                .find(|(_, levels)| gives(levels[level], keysym))
                .map(|(code, _)| Control::Key(*code))
        };
        let shifted = || Some(vec![on_level(0, Keysym::Shift_L)?, on_level(1, keysym)?]);
        on_level(0, keysym).map(|key| vec![key]).or_else(shifted)
    }

    /// Refuses a chord for which too few keys can be borrowed.
    pub fn check(&self, chord: &[Keysym]) -> Result<()> {
        let missing = chord.iter().filter(|keysym| self.find(**keysym).is_none()).count();
        if missing > self.unused.len() + self.borrowed.len() { Err(no_key_left().into()) } else { Ok(()) }
    }

    pub fn keys_for(&mut self, devices: &Devices, chord: &[Keysym]) -> Result<Vec<Control>> {
        let mut controls = Vec::new();
        for &keysym in chord {
            if let Some(place) = self.borrowed.iter().position(|(_, borrowed)| gives(*borrowed, keysym)) {
                self.borrowed[place..].rotate_left(1);
                self.settled -= usize::from(place < self.settled);
            }
            match self.find(keysym) {
                Some(keys) => controls.extend(keys),
                None => controls.push(Control::Key(self.borrow(devices, keysym)?)),
            }
        }
        Ok(controls)
    }

    fn borrow(&mut self, devices: &Devices, keysym: Keysym) -> Result<u8> {
        let code = match self.unused.pop() {
            Some(code) => code,
            None if self.borrowed.is_empty() => return Err(no_key_left().into()),
            None => {
                if self.settled == 0 {
                    await_reader(devices)?;
                    self.settled = self.borrowed.len();
                }
                self.settled -= 1;
                self.borrowed.remove(0).0
            }
        };
        self.borrowed.push((code, keysym));
        self.keys.iter_mut().filter(|key| key.0 == code).for_each(|key| key.1 = [keysym; 2]);
        let Display { x, root, .. } = devices.display;
        let noted: Vec<u32> =
            self.borrowed.iter().flat_map(|(code, keysym)| [(*code).into(), keysym.raw()]).collect();
        x.change_property32(PropMode::REPLACE, *root, self.property, AtomEnum::CARDINAL, &noted)?;
        x.change_keyboard_mapping(1, code, 2, &[keysym.raw(); 2])?;
        Ok(code)
    }
}

fn no_key_left() -> Failure {
    Failure::new(Reason::Unsupported, "the keyboard's layout lacks a character, and has no free key for it")
        .hint("Put the text on the clipboard, and paste it.")
}

/// X has no receipt for a key press. The nearest thing is that the program with the focus stays asleep.
fn await_reader(devices: &Devices) -> Result<()> {
    let pid = unless_gone(focused_process(devices.display))?.flatten();
    let is_busy = || {
        let stat = pid.map(|pid| read_table(&format!("/proc/{pid}/stat"))).unwrap_or_default();
        stat.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with(['R', 'D']))
    };
    let (began, mut calm_looks) = (Instant::now(), 0);
    while calm_looks < 5 && began.elapsed() < LONGEST_CATCH_UP {
        devices.pause(Duration::from_millis(10))?;
        // It may be asleep only because it waits for the server.
        devices.display.sync()?;
        calm_looks = if is_busy() { 0 } else { calm_looks + 1 };
    }
    Ok(())
}

fn focused_process(display: &Display) -> Result<Option<u32>> {
    if display.x.extension_information(res::X11_EXTENSION_NAME)?.is_none() {
        return Ok(None);
    }
    let Some(&client) = windows::focus_chain(display)?.first() else { return Ok(None) };
    let wanted = ClientIdSpec { client, mask: ClientIdMask::LOCAL_CLIENT_PID };
    let found = display.x.res_query_client_ids(&[wanted])?.reply()?;
    Ok(found.ids.first().and_then(|id| id.value.first()).copied())
}

/// Caps Lock or a second layout would change what the keys give, so they are off while text is typed.
pub struct Locks {
    caps: ModMask,
    layout: xkb::Group,
}

impl Locks {
    pub fn lift(display: &Display) -> Result<Option<Self>> {
        if display.x.extension_information(xkb::X11_EXTENSION_NAME)?.is_none()
            || !display.x.xkb_use_extension(1, 0)?.reply()?.supported
        {
            return Ok(None);
        }
        let state = display.x.xkb_get_state(xkb::ID::USE_CORE_KBD.into())?.reply()?;
        Self { caps: ModMask::default(), layout: xkb::Group::M1 }.set(display)?;
        Ok(Some(Self { caps: state.locked_mods & ModMask::LOCK, layout: state.locked_group }))
    }

    pub fn set(&self, display: &Display) -> Result<()> {
        let (keyboard, none) = (xkb::ID::USE_CORE_KBD.into(), ModMask::default());
        display.x.xkb_latch_lock_state(
            keyboard,
            ModMask::LOCK,
            self.caps,
            true,
            self.layout,
            none,
            false,
            0,
        )?;
        Ok(())
    }
}

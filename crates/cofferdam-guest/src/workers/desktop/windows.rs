//! Programs' windows, with a window manager or without one.

use std::time::{Duration, Instant};

use x11rb::protocol::xproto::{
    Atom, AtomEnum, ClientMessageEvent, ConfigureWindowAux, ConnectionExt, EventMask, InputFocus, MapState,
    StackMode, Window,
};
use x11rb::{CURRENT_TIME, NONE};

use super::display::{Display, InputLock, text_of, unless_gone};
use super::error::Result;
use cofferdam_protocol::{Failure, FoundWindow, MAX_TITLE, MAX_WINDOWS, View};

/// How far below the root a window manager may have put a program's window.
const FRAME_DEPTH: u32 = 3;
const MAX_NESTING: usize = 64;
const MANAGERS_TURN: Duration = Duration::from_secs(2);
/// In place of a window with the focus: keys go to whichever is under the pointer.
const POINTER_ROOT: Window = 1;

/// The window that keys go to, and its ancestors below the root.
pub fn focus_chain(display: &Display) -> Result<Vec<Window>> {
    let (mut chain, mut window) = (Vec::new(), display.x.get_input_focus()?.reply()?.focus);
    if [POINTER_ROOT, display.root].contains(&window) {
        window = display.root;
        while chain.len() < MAX_NESTING {
            window = display.x.query_pointer(window)?.reply()?.child;
            if window == NONE {
                break;
            }
            chain.insert(0, window);
        }
    }
    while ![NONE, display.root].contains(&window) && chain.len() < MAX_NESTING {
        chain.push(window);
        window = display.x.query_tree(window)?.reply()?.parent;
    }
    Ok(chain)
}

/// The window in a frame that a window manager has marked as a program's.
fn managed(display: &Display, window: Window, mark: Atom, depth: u32) -> Result<Option<Window>> {
    if display.property(window, mark, 0)?.type_ != NONE {
        return Ok(Some(window));
    }
    let children = if depth > 0 { display.x.query_tree(window)?.reply()?.children } else { Vec::new() };
    children
        .into_iter()
        .rev()
        .find_map(|child| managed(display, child, mark, depth - 1).transpose())
        .transpose()
}

/// The topmost first.
pub fn list(display: &Display, view: &View) -> Result<Vec<FoundWindow>> {
    let [mark, unicode_title] = display.atoms(["WM_STATE", "_NET_WM_NAME"])?;
    let focused = unless_gone(focus_chain(display))?.unwrap_or_default();
    let describe = |frame: Window| -> Result<Option<FoundWindow>> {
        let managed = managed(display, frame, mark, FRAME_DEPTH)?;
        let id = managed.unwrap_or(frame);
        let text = |name| display.property(id, name, MAX_TITLE).map(|text| text_of(&text.value, text.type_));
        let attributes = display.x.get_window_attributes(id)?.reply()?;
        let visible = attributes.map_state == MapState::VIEWABLE;
        // Menus, tooltips and the hidden windows of toolkits.
        if managed.is_none() && (!visible || attributes.override_redirect) {
            return Ok(None);
        }
        let title = Some(text(unicode_title)?).filter(|title| !title.is_empty());
        let title = title.map_or_else(|| text(AtomEnum::WM_NAME.into()), Ok)?;
        let class = text(AtomEnum::WM_CLASS.into())?.split('\0').nth(1).unwrap_or_default().into();
        let size = display.x.get_geometry(id)?.reply()?;
        let place = display.x.translate_coordinates(id, display.root, 0, 0)?.reply()?;
        let (x, y) = (i32::from(place.dst_x), i32::from(place.dst_y));
        let corner = view.to_image((x, y));
        let end = view.to_image((x + i32::from(size.width), y + i32::from(size.height)));
        let size = (end.0.abs_diff(corner.0), end.1.abs_diff(corner.1));
        Ok(Some(FoundWindow { id, title, class, corner, size, focused: focused.contains(&frame), visible }))
    };
    let frames = display.x.query_tree(display.root)?.reply()?.children.into_iter().rev();
    frames
        .filter_map(|frame| unless_gone(describe(frame)).map(Option::flatten).transpose())
        .take(MAX_WINDOWS)
        .collect()
}

pub fn find(display: &Display, id: Window) -> Result<FoundWindow> {
    let windows = list(display, &View::whole(display.identity, display.size))?;
    windows.into_iter().find(|window| window.id == id).ok_or_else(|| {
        let failure = Failure::invalid(format!("there is no window {id}"));
        failure.hint("List the windows, and use an id from there.").into()
    })
}

/// Also raises it. A window manager is asked first, since it has to restore a window that it has hidden.
pub fn focus(display: &Display, window: &FoundWindow, _lock: InputLock) -> Result<()> {
    let (x, id) = (&display.x, window.id);
    let [manager, activate] = display.atoms(["_NET_SUPPORTING_WM_CHECK", "_NET_ACTIVE_WINDOW"])?;
    let within_its_turn = |is_done: &dyn Fn() -> Result<bool>| -> Result<bool> {
        let began = Instant::now();
        while !is_done()? {
            if began.elapsed() > MANAGERS_TURN {
                return Ok(false);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(true)
    };
    if display.property(display.root, manager, 0)?.type_ != NONE {
        // 2 says that a person asks, so that no guard against stolen focus applies.
        let request = ClientMessageEvent::new(32, id, activate, [2, CURRENT_TIME, 0, 0, 0]);
        let managers = EventMask::SUBSTRUCTURE_REDIRECT | EventMask::SUBSTRUCTURE_NOTIFY;
        x.send_event(false, display.root, managers, request)?;
        if within_its_turn(&|| Ok(focus_chain(display)?.contains(&id)))? {
            return Ok(());
        }
    }
    x.map_window(id)?;
    x.configure_window(id, &ConfigureWindowAux::new().stack_mode(StackMode::ABOVE))?;
    within_its_turn(&|| Ok(x.get_window_attributes(id)?.reply()?.map_state == MapState::VIEWABLE))?;
    Ok(x.set_input_focus(InputFocus::POINTER_ROOT, id, CURRENT_TIME)?.check()?)
}

//! The clipboard's text. X stores none: a program owns the selection, and hands its text to whoever asks.

use std::fs::File;

use x11rb::connection::Connection;
use x11rb::protocol::Event;
use x11rb::protocol::xproto::{
    Atom, AtomEnum, ChangeWindowAttributesAux, ConnectionExt as _, EventMask, PropMode, Property,
    SELECTION_NOTIFY_EVENT, SelectionNotifyEvent, SelectionRequestEvent,
};
use x11rb::wrapper::ConnectionExt as _;
use x11rb::{CURRENT_TIME, NONE};

use super::display::{Display, text_of};
use super::error::{Error, Result};
use crate::system;
use cofferdam_protocol::{Failure, MAX_CLIPBOARD, Reason};

/// Empty if it holds no text.
pub fn read(display: &Display) -> Result<String> {
    let x = &display.x;
    let [clipboard, utf8, in_parts] = display.atoms(["CLIPBOARD", "UTF8_STRING", "INCR"])?;
    let window = display.hidden_window()?;
    x.change_window_attributes(
        window,
        &ChangeWindowAttributesAux::new().event_mask(EventMask::PROPERTY_CHANGE),
    )?;
    let take = |so_far: usize| -> Result<(Vec<u8>, Atom)> {
        let part = display.property(window, clipboard, MAX_CLIPBOARD + 1)?;
        x.delete_property(window, clipboard)?;
        if so_far + part.value.len() > MAX_CLIPBOARD {
            let failure = Failure::new(Reason::LimitExceeded, "the clipboard holds more than 1 MiB");
            return Err(failure.hint("Copy less, or save it to a file from its program.").into());
        }
        Ok((part.value, part.type_))
    };
    for form in [utf8, AtomEnum::STRING.into()] {
        x.convert_selection(window, clipboard, form, clipboard, CURRENT_TIME)?;
        let has_it = from_owner(display, |event| match event {
            Event::SelectionNotify(answer) => Some(answer.property != NONE),
            _ => None,
        })?;
        if !has_it {
            continue;
        }
        let (whole, kind) = take(0)?;
        if kind != in_parts {
            return Ok(text_of(&whole, kind));
        }
        let mut text = Vec::new();
        loop {
            from_owner(display, |event| {
                matches!(event, Event::PropertyNotify(change) if change.state == Property::NEW_VALUE)
                    .then_some(())
            })?;
            match take(text.len())? {
                (part, _) if part.is_empty() => return Ok(text_of(&text, form)),
                (part, _) => text.extend(part),
            }
        }
    }
    Ok(String::new())
}

fn from_owner<T>(display: &Display, wanted: impl Fn(Event) -> Option<T>) -> Result<T> {
    display.x.flush()?;
    loop {
        match display.x.wait_for_event().map(&wanted).map_err(Error::from) {
            Ok(None) => {}
            Ok(Some(found)) => return Ok(found),
            Err(error) if error.is_silence() => {
                let failure =
                    Failure::new(Reason::DisplayUnavailable, "the clipboard's owner does not answer");
                return Err(failure.hint("Try again, or copy the text anew.").into());
            }
            Err(error) => return Err(error),
        }
    }
}

/// Leaves a process behind that serves the text, until something else is copied or the server ends.
pub fn own(display: &Display, text: &str) -> Result<()> {
    let [clipboard] = display.atoms(["CLIPBOARD"])?;
    display.x.set_selection_owner(display.hidden_window()?, clipboard, CURRENT_TIME)?.check()?;
    let holder = system::fork(|| {
        if let Ok(nowhere) = File::options().write(true).open("/dev/null") {
            let _ = (rustix::stdio::dup2_stdout(&nowhere), rustix::stdio::dup2_stderr(&nowhere));
        }
        display.x.stream().silence.set(None);
        serve(display, text).is_err().into()
    });
    holder.map(drop).map_err(|error| Failure::system("start a process", error).into())
}

fn serve(display: &Display, text: &str) -> Result<()> {
    let x = &display.x;
    let forms = display.atoms(["TARGETS", "UTF8_STRING", "text/plain;charset=utf-8", "TEXT", "STRING"])?;
    let [list, utf8, _, any_text, latin1] = forms;
    loop {
        let SelectionRequestEvent { time, requestor, selection, target, property, .. } =
            match x.wait_for_event()? {
                Event::SelectionRequest(request) => request,
                Event::SelectionClear(_) => return Ok(()),
                _ => continue,
            };
        let mut property = if property == NONE { target } else { property };
        if target == list {
            x.change_property32(PropMode::REPLACE, requestor, property, AtomEnum::ATOM, &forms)?;
        } else if target == latin1 {
            let bytes: Vec<u8> = text.chars().map(|one| one.try_into().unwrap_or(b'?')).collect();
            x.change_property8(PropMode::REPLACE, requestor, property, latin1, &bytes)?;
        } else if forms.contains(&target) {
            let kind = if target == any_text { utf8 } else { target };
            x.change_property8(PropMode::REPLACE, requestor, property, kind, text.as_bytes())?;
        } else {
            property = NONE;
        }
        let response_type = SELECTION_NOTIFY_EVENT;
        let answer =
            SelectionNotifyEvent { response_type, sequence: 0, time, requestor, selection, target, property };
        x.send_event(false, requestor, EventMask::NO_EVENT, answer)?;
        x.flush()?;
    }
}

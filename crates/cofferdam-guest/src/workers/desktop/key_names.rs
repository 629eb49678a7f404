//! From text and the names of keys to keysyms.

use xkeysym::Keysym;

use cofferdam_protocol::Failure;

/// What people and other toolsets call the keys. X's own names hold too.
const COMMON_NAMES: &[(&[&str], Keysym)] = &[
    (&["ctrl", "control"], Keysym::Control_L),
    (&["shift"], Keysym::Shift_L),
    (&["alt", "option"], Keysym::Alt_L),
    (&["super", "meta", "win", "cmd", "command"], Keysym::Super_L),
    (&["altgr"], Keysym::ISO_Level3_Shift),
    (&["enter"], Keysym::Return),
    (&["esc"], Keysym::Escape),
    (&["del"], Keysym::Delete),
    (&["ins"], Keysym::Insert),
    (&["pageup", "pgup"], Keysym::Page_Up),
    (&["pagedown", "pgdn"], Keysym::Page_Down),
    (&["arrowup"], Keysym::Up),
    (&["arrowdown"], Keysym::Down),
    (&["arrowleft"], Keysym::Left),
    (&["arrowright"], Keysym::Right),
    (&["printscreen"], Keysym::Print),
];
const UNICODE: u32 = 0x0100_0000;

fn invalid(message: String) -> Failure {
    Failure::invalid(message)
}

fn of_character(character: char) -> Option<Keysym> {
    match character {
        '\n' | '\r' => Some(Keysym::Return),
        '\t' => Some(Keysym::Tab),
        _ if character.is_control() => None,
        '\0'..='\u{ff}' => Some(Keysym::new(character.into())),
        _ => Some(Keysym::new(UNICODE + u32::from(character))),
    }
}

pub fn text(text: &str) -> Result<Vec<Keysym>, Failure> {
    let refuse = |character: char| {
        invalid(format!("the control character U+{:04X} cannot be typed", u32::from(character)))
            .hint("Press it as a key, such as ctrl+c or Escape.")
    };
    text.replace("\r\n", "\n").chars().map(|one| of_character(one).ok_or_else(|| refuse(one))).collect()
}

fn x_names() -> impl Iterator<Item = (String, Keysym)> {
    let keysyms = (0xfd00..=0xffff).chain(0x20..0x2100).chain(0x1008_fe00..=0x1008_ffff).map(Keysym::new);
    keysyms.filter_map(|keysym| Some((keysym.name()?.replacen("XK_", "", 1), keysym)))
}

fn key(name: &str) -> Result<Keysym, Failure> {
    if let Some(keysym) = name.parse().ok().and_then(of_character) {
        return Ok(keysym);
    }
    let plain = |name: &str| name.replace(['_', '-'], "").to_lowercase();
    let wanted = plain(name);
    let common = COMMON_NAMES.iter().find(|(names, _)| names.contains(&wanted.as_str()));
    let found = common.map(|(_, keysym)| *keysym).or_else(|| {
        let exactly = x_names().find(|(known, _)| known == name);
        exactly.or_else(|| x_names().find(|(known, _)| plain(known) == wanted)).map(|(_, keysym)| keysym)
    });
    found.ok_or_else(|| {
        let common = COMMON_NAMES.iter().flat_map(|(names, _)| names.iter().map(|name| name.to_string()));
        let known = common.chain(x_names().map(|(known, _)| known));
        let nearest = known.map(|known| (strsim::osa_distance(&plain(&known), &wanted), known));
        let hint = match nearest.min_by_key(|(distance, _)| *distance) {
            Some((1, known)) if wanted.len() > 2 => format!("Did you mean {known:?}?"),
            _ => "Write keys as ctrl+shift+t, Enter, PageDown or F5. For text, use type.".into(),
        };
        invalid(format!("there is no key {name:?}")).hint(hint)
    })
}

/// Keys that are pressed together, such as `ctrl+shift+t` or `ctrl++`.
pub fn chord(chord: &str) -> Result<Vec<Keysym>, Failure> {
    let spelled = chord.strip_suffix("++").map(|before| format!("{before}+plus"));
    let names: Vec<&str> = spelled.as_deref().unwrap_or(chord).split('+').map(str::trim).collect();
    match names[..] {
        ["", ""] => Ok(vec![Keysym::plus]),
        [name] => Ok(vec![key(name)?]),
        // Whoever writes Ctrl+C does not mean Shift too.
        _ => names
            .iter()
            .map(|name| if name.len() == 1 { key(&name.to_lowercase()) } else { key(name) })
            .collect(),
    }
}

/// Chords that are pressed in turn, with spaces between them.
pub fn chords(chords: &str) -> Result<Vec<Vec<Keysym>>, Failure> {
    chords.replace(" + ", "+").split_whitespace().map(chord).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use cofferdam_protocol::Reason;

    #[test]
    fn keys_are_found_as_people_write_them() {
        let (control, plus) = (Keysym::Control_L, Keysym::plus);
        assert_eq!(
            chords("Ctrl + C ctrl++ +"),
            Ok(vec![vec![control, Keysym::c], vec![control, plus], vec![plus]])
        );
        for (name, keysym) in [
            ("A", Keysym::A),
            ("ENTER", Keysym::Return),
            ("backspace", Keysym::BackSpace),
            ("Page_Down", Keysym::Next),
            ("f12", Keysym::F12),
            ("Eacute", Keysym::Eacute),
            ("eacute", Keysym::eacute),
            ("XF86AudioMute", Keysym::XF86_AudioMute),
        ] {
            assert_eq!(chord(name), Ok(vec![keysym]), "{name}");
        }
        assert_eq!(chord("ctlr+c").unwrap_err().hint.unwrap(), "Did you mean \"ctrl\"?");
        for unknown in ["ctrl+", "hello", "++c", "\u{3}"] {
            assert_eq!(chord(unknown).unwrap_err().reason, Some(Reason::InvalidArgument), "{unknown}");
        }
    }

    #[test]
    fn each_kind_of_line_ending_is_one_return() {
        assert_eq!(text("\r\n\n\r"), Ok(vec![Keysym::Return; 3]));
        assert!(text("a\u{1b}").is_err());
    }
}

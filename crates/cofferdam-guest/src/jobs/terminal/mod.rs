//! A job's terminal: a real PTY, and an emulator that knows what its screen shows.

mod readers;

use std::io;
use std::os::fd::OwnedFd;

use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

pub use self::readers::is_being_read;
use cofferdam_protocol::{MAX_TERMINAL, Screen, Size};

const FLAGS: OpenptFlags = OpenptFlags::RDWR.union(OpenptFlags::NOCTTY).union(OpenptFlags::CLOEXEC);

/// What a program may ask of its terminal, and would wait for.
const CURSOR_QUERY: &str = "\x1b[6n";
const QUERIES: [(&str, &str); 4] =
    [(CURSOR_QUERY, ""), ("\x1b[5n", "\x1b[0n"), ("\x1b[c", "\x1b[?1;2c"), ("\x1b[0c", "\x1b[?1;2c")];

pub enum Terminal {
    Live(Box<Pty>),
    /// Its last screen, which costs far less to keep.
    Closed(Screen),
}

pub struct Pty {
    pub master: OwnedFd,
    emulator: avt::Terminal,
    /// The start of a character or a query that the next read completes.
    unfinished: Vec<u8>,
}

impl Pty {
    pub fn open(size: Size) -> io::Result<Self> {
        let master = rustix::pty::openpt(FLAGS)?;
        rustix::pty::unlockpt(&master)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let emulator = avt::Terminal::new(1, 1).map_err(|_| io::ErrorKind::InvalidInput)?;
        let mut terminal = Self { master, emulator, unfinished: Vec::new() };
        terminal.resize(size);
        Ok(terminal)
    }

    pub fn open_slave(&self) -> io::Result<OwnedFd> {
        // gVisor opens it only by its name.
        let by_name = |_| {
            rustix::fs::open(
                rustix::pty::ptsname(&self.master, Vec::new())?,
                FLAGS.into(),
                rustix::fs::Mode::empty(),
            )
        };
        Ok(rustix::pty::ioctl_tiocgptpeer(&self.master, FLAGS).or_else(by_name)?)
    }

    pub fn resize(&mut self, (columns, rows): Size) {
        let (columns, rows) = (columns.clamp(2, MAX_TERMINAL.0), rows.clamp(1, MAX_TERMINAL.1));
        let _ = rustix::termios::tcsetwinsize(
            &self.master,
            Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 },
        );
        self.emulator.resize(columns.into(), rows.into());
    }

    /// Takes the job's output. With `answers`, it replies to queries as a person's terminal would.
    pub fn show(&mut self, output: &[u8], answers: bool) {
        let mut bytes = std::mem::take(&mut self.unfinished);
        bytes.extend_from_slice(output);
        let is_unfinished = |rest: &[u8]| {
            QUERIES.iter().any(|(query, _)| query.len() > rest.len() && query.as_bytes().starts_with(rest))
                || str::from_utf8(rest)
                    .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
        };
        let whole =
            (bytes.len().saturating_sub(3)..bytes.len()).find(|start| is_unfinished(&bytes[*start..]));
        self.unfinished = bytes.split_off(whole.unwrap_or(bytes.len()));
        let text = String::from_utf8_lossy(&bytes);
        let mut shown = 0;
        for (start, _) in text.match_indices('\x1b').filter(|_| answers) {
            let Some((query, answer)) = QUERIES.iter().find(|(query, _)| text[start..].starts_with(query))
            else {
                continue;
            };
            self.emulator.feed(&text[std::mem::replace(&mut shown, start)..start]);
            let (column, row) = self.cursor();
            let position = format!("\x1b[{};{}R", row + 1, column + 1);
            let _ = rustix::io::write(
                &self.master,
                if *query == CURSOR_QUERY { &position } else { *answer }.as_bytes(),
            );
        }
        self.emulator.feed(&text[shown..]);
    }

    fn cursor(&self) -> Size {
        let cursor = self.emulator.cursor();
        (cursor.col.min(self.emulator.size().0 - 1) as u16, cursor.row as u16)
    }
}

impl Terminal {
    pub fn live(&mut self) -> Option<&mut Pty> {
        match self {
            Self::Live(live) => Some(live),
            Self::Closed(_) => None,
        }
    }

    pub fn screen(&self) -> Screen {
        let live = match self {
            Self::Live(live) => live,
            Self::Closed(screen) => return screen.clone(),
        };
        let rows: Vec<String> =
            live.emulator.screen().visible_rows().map(|row| row.text().trim_end().into()).collect();
        let (columns, height) = live.emulator.size();
        Screen {
            text: rows.join("\n").trim_end().into(),
            size: (columns as u16, height as u16),
            cursor: live.cursor(),
            application_keys: live.emulator.cursor_key_app_mode(),
        }
    }

    pub fn close(&mut self) {
        *self = Self::Closed(self.screen());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_and_queries_may_be_split_anywhere() {
        let output = "é🦀\r\nab\x1b[6nc".as_bytes();
        for split in 0..output.len() {
            let mut live = Pty::open((20, 5)).unwrap();
            let slave = live.open_slave().unwrap();
            let mut modes = rustix::termios::tcgetattr(&slave).unwrap();
            modes.make_raw();
            rustix::termios::tcsetattr(&slave, rustix::termios::OptionalActions::Now, &modes).unwrap();
            live.show(&output[..split], true);
            live.show(&output[split..], true);
            let mut answer = [0; 6];
            io::Read::read_exact(&mut std::fs::File::from(slave), &mut answer).unwrap();
            assert_eq!(
                (&answer, Terminal::Live(live.into()).screen().text.as_str()),
                (b"\x1b[2;3R", "é🦀\nabc")
            );
        }
    }
}

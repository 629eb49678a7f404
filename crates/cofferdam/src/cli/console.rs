//! What the program prints. Text from a sandbox is made harmless first. `NO_COLOR` is anstream's to honour.

use std::io::{IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anstyle::{AnsiColor, Style};
use cofferdam_api::text::{json_line, printable};
use cofferdam_api::{allow_options, some_of};
use serde::Serialize;

use crate::{Code, Error, Notice, Ran, Repair, Tracked};

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const WARY: Style = AnsiColor::Yellow.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const STRONG: Style = Style::new().bold();

/// Whether the terminal's last line is progress, to be overwritten.
static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(false);

/// Why a result could not be printed. A reader that has gone is no failure.
static LOST_RESULT: OnceLock<std::io::Error> = OnceLock::new();

/// Whether a write to stdout succeeded.
pub fn written(result: std::io::Result<()>) -> bool {
    let Err(error) = result else { return true };
    if error.kind() != std::io::ErrorKind::BrokenPipe {
        let _ = LOST_RESULT.set(error);
    }
    false
}

pub fn unwritable(cause: &std::io::Error) -> Error {
    Error::new(Code::IoError, "the output could not be written")
        .with_hint("Make room where it is redirected to.")
        .with_cause(cause)
}

/// The exit status, unless the result that it stands for never got out.
pub fn final_status(status: u8) -> u8 {
    LOST_RESULT.get().map_or(status, |cause| Console { json: false }.error(&unwritable(cause)))
}

#[derive(Clone, Copy)]
pub struct Console {
    pub json: bool,
}

impl Console {
    /// False once stdout is closed, which is no reason to panic.
    pub fn print(self, text: impl std::fmt::Display) -> bool {
        self.clear_progress();
        written(writeln!(anstream::stdout(), "{text}"))
    }

    pub fn print_json(self, value: &impl Serialize) -> bool {
        self.clear_progress();
        written(std::io::stdout().write_all(json_line(value).as_bytes()))
    }

    /// JSON, or else the lines that `text` makes.
    pub fn report<T: Serialize>(self, value: &T, text: impl FnOnce(&T) -> String) {
        if self.json {
            self.print_json(value);
        } else if let text = text(value)
            && !text.is_empty()
        {
            self.print(text);
        }
    }

    fn remark(self, style: Style, label: &str, text: &str) {
        self.clear_progress();
        let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", printable(text));
    }

    pub fn note(self, text: impl std::fmt::Display) {
        self.remark(WARY, "cofferdam", &text.to_string());
    }

    pub fn clear_progress(self) {
        if SHOWS_PROGRESS.swap(false, Ordering::Relaxed) {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
    }

    pub fn notice(self, notice: &Notice) {
        if !notice.is_progress {
            self.note(&notice.text);
        } else if std::io::stderr().is_terminal() {
            SHOWS_PROGRESS.store(true, Ordering::Relaxed);
            let _ = write!(std::io::stderr(), "\r\x1b[K{}", printable(&notice.text));
        }
    }

    pub fn replayed(self, replayed: bool) {
        if replayed && !self.json {
            self.note("replayed: this is the result of an earlier call with this id, and nothing ran now");
        }
    }

    pub fn tracked(self, tracked: &Tracked) {
        tracked.summary().filter(|_| !self.json).into_iter().for_each(|summary| self.note(summary));
    }

    /// A sandbox that `is_temporary` will be gone before anyone could update it.
    pub fn failed_connections(self, receipt: &crate::Receipt, is_temporary: bool) {
        let crate::Receipt { blocked, unreachable, sandbox, .. } = receipt;
        if !blocked.is_empty() && !self.json {
            let remedy = allow_options(blocked).map(|options| match is_temporary {
                true => format!("; to allow that, add {options}"),
                false => format!("; to allow that, run `cofferdam update {sandbox} {options}`"),
            });
            self.note(format_args!("blocked {}{}", some_of(blocked), remedy.unwrap_or_default()));
        }
        if !unreachable.is_empty() && !self.json && receipt.exit_code != Some(0) {
            self.note(format_args!("could not reach {}", some_of(unreachable)));
        }
    }

    pub fn repairs(self, repairs: &[Repair]) {
        repairs.iter().filter(|_| !self.json).for_each(|repair| self.note(repair));
    }

    /// Gives the exit status.
    pub fn error(self, error: &Error) -> u8 {
        if self.json {
            self.print_json(&serde_json::json!({ "error": error, "repairs": error.repairs() }));
        } else {
            self.repairs(error.repairs());
            self.remark(BAD, "cofferdam", &format!("{} ({})", error.message(), error.code()));
            error.cause().into_iter().for_each(|cause| self.remark(STRONG, "  cause", cause));
            self.remark(STRONG, "  hint", error.hint());
            if error.ran() == Ran::Maybe && error.id().is_some() {
                let advice = match error.id_to_repeat() {
                    Some(id) => format!("Repeat it with --id {id} to get its result."),
                    None => "`cofferdam log` shows what is known of it.".into(),
                };
                self.remark(STRONG, "  note", &format!("It may have run. {advice}"));
            }
        }
        match error.code() {
            Code::InvalidArgument => 2,
            Code::NotExecutable => 126,
            Code::ProgramNotFound => 127,
            Code::Cancelled => 130,
            _ => 125,
        }
    }
}

/// Columns, each as wide as its widest cell, under a header.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell).replace('\n', " ")));
    let rows: Vec<[String; N]> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| -> String {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect()
    };
    let mut lines: Vec<String> = rows.iter().map(|row| line(row).trim_end().into()).collect();
    lines[0] = format!("{STRONG}{}{STRONG:#}", lines[0]);
    lines.join("\n")
}

//! Runs a command on the machine of a private internet, for tests in other languages: `private_internet FOLDER COMMAND…`.
//!
//! Its files are in the folder, and when the command has ended, so is its `log`.

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use cofferdam_lab::Internet;

fn main() -> std::io::Result<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let (Some(folder), Some(program)) = (arguments.next().map(PathBuf::from), arguments.next()) else {
        return Err(std::io::Error::other("give a folder and a command"));
    };
    let (internet, mut command) = (Internet::start(&folder), Command::new(program));
    internet.enter(command.args(arguments), None);
    let status = command.status()?;
    std::fs::write(folder.join("log"), internet.take_log(&[""]).join("\n"))?;
    Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}

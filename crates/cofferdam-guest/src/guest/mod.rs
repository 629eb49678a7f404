//! The guest: one static program with several modes.
//!
//! ```text
//! init ── server ─┬─ keeper ── command ── …
//!                 └─ keeper ── command ── …
//! ```
//!
//! Every process here has one thread, so a sandbox at its process limit cannot starve it, and forking is safe.

mod channel;
mod desktop;
mod detached;
mod files;
mod init;
mod input;
mod job;
mod jobs;
mod keeper;
mod ledger;
mod local;
mod network;
mod oom;
mod output;
mod platform;
mod ports;
mod relay;
mod runner;
mod saved;
mod server;
mod session;
mod shell;
mod spool;
mod system;
mod terminal;
mod tree;
mod users;
mod watch;
mod workspace;

use std::path::Path;
use std::process::ExitCode;

pub fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args_os().skip(1).map(|a| a.to_string_lossy().into()).collect();
    // A re-executed guest would otherwise be listed as "exe".
    let _ = rustix::thread::set_name(c"cofferdam-guest");
    cofferdam_protocol::memory::keep_freed();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["init", folder] => init::from_folder(Path::new(folder)),
        ["relay", folder] => relay::run(Path::new(folder)),
        ["start", folder] => detached::start(Path::new(folder)),
        ["stop", folder] => detached::stop(Path::new(folder)),
        ["remove", folder] => detached::remove(Path::new(folder)),
        ["check", folder] => detached::check(Path::new(folder)),
        ["find", folder] => detached::find(Path::new(folder)),
        ["unplug", folder] => network::unplug(Path::new(folder)),
        ["probe", folder, ref addresses @ ..] => network::probe(Path::new(folder), addresses),
        ["local"] => local::launch(),
        ["keeper"] => keeper::serve(),
        _ => Err(std::io::Error::other("this program is started by cofferdam, not by hand")),
    };
    ExitCode::from(system::exit_code(result) as u8)
}

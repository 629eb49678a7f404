//! The program that Cofferdam puts in a sandbox. Its items are not a stable interface: `cofferdam` pins its version.
//!
//! ```text
//! init ── server ─┬─ keeper ── command ── …
//!                 └─ keeper ── command ── …
//! ```
//!
//! Every process here has one thread, so a sandbox at its process limit cannot starve it, and forking is safe.
//!
//! Each layer imports only those before it:
//!
//! 1. `system`: system calls, processes and users
//! 2. `edit`: text edits, with no I/O
//! 3. `jobs`: one job's state, input, output and terminal
//! 4. `network`: takes the sandbox's lookups and connections, and passes them to its gateway
//! 5. `workers`: what runs a job, be it a command, a shell's command, a file call, a desktop call or a connection
//! 6. `ledger`: which jobs have run, so that none runs twice
//! 7. `session`: one link to a host
//! 8. `server`: accepts links
//! 9. `init`: sets the sandbox up, and keeps a server alive

#[cfg(any(feature = "program", test))]
mod edit;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
#[cfg(any(feature = "program", test))]
mod init;
#[cfg(any(feature = "program", test))]
mod jobs;
#[cfg(any(feature = "program", test))]
mod ledger;
#[cfg(any(feature = "program", test))]
mod lifetime;
#[cfg(any(feature = "program", test))]
mod network;
#[cfg(any(feature = "program", test))]
mod server;
#[cfg(any(feature = "program", test))]
mod session;
#[cfg(any(feature = "program", test))]
mod system;
#[cfg(any(feature = "program", test))]
mod workers;

/// The guest as a static Linux program, for the architecture that this crate was built for.
pub static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));
/// For another architecture, if the build was given one. Or else it is empty.
pub static OTHER_PROGRAM: (&str, &[u8]) =
    (env!("COFFERDAM_OTHER_ARCHITECTURE"), include_bytes!(concat!(env!("OUT_DIR"), "/other-guest")));

#[cfg(any(feature = "program", test))]
pub fn main() -> std::process::ExitCode {
    use init::{detached, divert, fence, local, network, relay};
    use std::path::Path;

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
        ["unplug", folder] => network::unplug(Path::new(folder), false),
        ["unplug-and-divert", folder] => network::unplug(Path::new(folder), true),
        ["divert", ref arguments @ ..] => divert::set(arguments).map(|()| 0),
        ["probe", folder, ref addresses @ ..] => network::probe(Path::new(folder), addresses, 3),
        ["probe-given", folder, ref addresses @ ..] => network::probe(Path::new(folder), addresses, 0),
        ["hosts", _, ref lines @ ..] => network::name_peers(lines),
        ["hold", _] => fence::hold(),
        ["fence", way_out, ref peers @ ..] => fence::set(way_out, peers),
        ["local", ref cgroups @ ..] => local::launch(cgroups),
        ["usage", folder, monitor] => local::usage::print(Path::new(folder), monitor),
        ["keeper"] => workers::keeper::serve(),
        _ => Err(std::io::Error::other("this program is started by cofferdam, not by hand")),
    };
    std::process::ExitCode::from(system::exit_code(result) as u8)
}

//! Hands a script to its shell in the environment. As an argument it could hold only 128 KiB, and `pgrep -f` and
//! `pkill -f` would find their own pattern in it. On stdin it would take that from the command.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cofferdam_protocol::ScriptOptions;

pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Below the 128 KiB that Linux allows one variable.
const PIECE: usize = 120 << 10;

/// Where bash is, if it is on the command's `PATH` or in a usual place.
pub fn find_bash(env: &BTreeMap<String, String>) -> Option<String> {
    let folders = env.get("PATH").map_or("", String::as_str).split(':').chain(DEFAULT_PATH.split(':'));
    let mut places = folders.filter(|folder| folder.starts_with('/')).map(|folder| format!("{folder}/bash"));
    places.find(|place| {
        Path::new(place).metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 1 != 0)
    })
}

/// Gives the program, and its arguments with a loader in place of the script.
pub fn hand_over(
    argv: &[String],
    options: ScriptOptions,
    env: &mut BTreeMap<String, String>,
) -> (Option<String>, Vec<String>) {
    let mut argv = argv.to_vec();
    let script = argv.pop().unwrap_or_default();
    let (mut rest, mut names) = (script.as_str(), Vec::new());
    while !rest.is_empty() || names.is_empty() {
        let (piece, later) = rest.split_at(rest.floor_char_boundary(PIECE));
        names.push(format!("_CD{}", names.len()));
        env.insert(names[names.len() - 1].clone(), piece.into());
        rest = later;
    }
    // The space keeps `eval` from taking a first dash for its own option.
    argv.push(format!("_CD=\" ${}\"; unset {}; eval \"$_CD\"", names.join("$"), names.join(" ")));
    let bash = options.prefers_bash.then(|| find_bash(env)).flatten();
    if bash.is_some() {
        argv[0] = "bash".into();
    }
    (bash, argv)
}

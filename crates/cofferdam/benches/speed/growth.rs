//! Whether a call costs more once the journal is long.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam::{Command, Home, Sandbox};
use rusqlite::Connection;

use crate::rig::{Rig, succeed};
use crate::table::Row;
use crate::timing::{medians, time, turn};

const ROUNDS: usize = 50;
const NAME: &str = "grown";

/// Copies the newest call and its result, as `?1` earlier calls. One in ten has an id such as a caller chooses.
const MULTIPLY: &str = "
    WITH RECURSIVE copies (n, id) AS (
        SELECT 0, '0' UNION ALL
        SELECT n + 1, iif(n % 10, printf('00%024d', n), lower(hex(randomblob(16)))) FROM copies WHERE n + 1 < ?1
    ), model AS MATERIALIZED (SELECT * FROM entries ORDER BY seq DESC LIMIT 2)
    INSERT INTO entries (seq, sandbox, at_ms, kind, call, answers, body, stdout, stderr)
    SELECT seq + 2 * (n + 1), sandbox, at_ms, kind, id, answers + 2 * (n + 1), replace(body, call, id), stdout, stderr
    FROM copies CROSS JOIN model";

struct Grown<'a> {
    rig: &'a Rig,
    home: PathBuf,
    sandbox: Sandbox,
}

pub fn run(rig: &Rig) -> Vec<Row> {
    let (short, long) = (Grown::new(rig, 1_000), Grown::new(rig, 1_000_000));
    let unique = || format!("{:032x}", fastrand::u128(..));
    let script = || Command::script("true");
    type Work<'a> = &'a dyn Fn(&Grown) -> Duration;
    let works: [(&str, Work); 7] = [
        ("Warm call", &|grown| turn(&|| grown.exec(script()))),
        ("Warm call with a caller's id", &|grown| turn(&|| grown.exec(script().id(unique())))),
        ("First command of a lasting shell, after a restart", &|grown| {
            time(|| grown.exec(Command::script("exit 0").in_shell(unique())))
        }),
        ("`cofferdam exec -c true`", &|grown| time(|| grown.cli(&["exec", NAME, "-c", "true"]))),
        ("`cofferdam jobs`", &|grown| time(|| grown.cli(&["jobs", NAME]))),
        ("`cofferdam log --tail 10`", &|grown| time(|| grown.cli(&["log", NAME, "--tail", "10"]))),
        ("`cofferdam log --since 0s`", &|grown| time(|| grown.cli(&["log", NAME, "--since", "0s"]))),
    ];
    let compare = |(work, measure): (&str, Work)| {
        let [long, short] = medians(ROUNDS, [&|| measure(&long), &|| measure(&short)]);
        let work = format!("{work}, with 1,000,000 calls in the journal");
        Row::timed(work, long, "itself with 1,000", short)
    };
    works.map(compare).into()
}

impl<'a> Grown<'a> {
    fn new(rig: &'a Rig, calls: u32) -> Self {
        let home = rig.scratch();
        let opened = Home::open_at(&home).expect("make a state folder");
        cli(rig, &home, &["up", NAME]);
        cli(rig, &home, &["stop", NAME]);
        cli(rig, &home, &["exec", NAME, "-c", "true"]);
        multiply_last_call(&home, calls);
        Self { rig, sandbox: opened.sandbox(NAME).expect("open the sandbox"), home }
    }

    fn exec(&self, command: Command) {
        assert!(self.rig.block_on(self.sandbox.exec(command)).expect("a receipt").success());
    }

    fn cli(&self, arguments: &[&str]) {
        cli(self.rig, &self.home, arguments);
    }
}

pub fn multiply_last_call(home: &Path, calls: u32) {
    let journal = Connection::open(home.join("journal.db")).expect("open the journal");
    journal.pragma_update(None, "cache_size", -500_000).expect("enlarge the cache");
    assert_eq!(journal.execute(MULTIPLY, [calls]).expect("fill the journal"), 2 * calls as usize);
    journal.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").expect("empty the log");
}

fn cli(rig: &Rig, home: &Path, arguments: &[&str]) {
    succeed(rig.cofferdam(arguments).env("COFFERDAM_HOME", home).stderr(std::process::Stdio::null()));
}

impl Drop for Grown<'_> {
    fn drop(&mut self) {
        let _ = self.rig.block_on(self.sandbox.remove());
    }
}

//! The journal under many processes, and in a bad state.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::process::{Running, assert_has};
use crate::world::{Backend, World};

crate::cases! {
    &[Backend::Local] => [
        many_processes_make_and_share_a_private_journal,
        a_damaged_newer_or_foreign_journal_is_left_as_it_is,
        a_command_that_cannot_be_journalled_does_not_start,
    ],
}

fn many_processes_make_and_share_a_private_journal(world: &World) {
    let firsts: Vec<_> = (0..16).map(|_| world.spawn(&["run", "--", "echo", "hi"])).collect();
    firsts.into_iter().for_each(|run| assert_eq!(run.finish().ok(), "hi\n"));
    world.up(&[]);
    let calls: Vec<_> =
        (0..48).map(|n| world.spawn_exec(&["--id", &(n % 24).to_string()], "echo >> n")).collect();
    calls.into_iter().for_each(|call| drop(call.finish().ok()));
    assert_eq!(world.sh("wc -l < n"), "24");
    for entry in
        world.path("home").read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([world.path("home")])
    {
        assert_eq!(entry.metadata().unwrap().mode() & 0o077, 0, "{entry:?}");
    }
}

fn a_damaged_newer_or_foreign_journal_is_left_as_it_is(world: &World) {
    world.cli(&["ls"]).ok();
    let path = world.path("home/journal.db");
    let changed = |statement: &str| {
        rusqlite::Connection::open(&path).unwrap().execute_batch(statement).unwrap();
        std::fs::read(&path).unwrap()
    };
    let whole = changed("PRAGMA wal_checkpoint(TRUNCATE)");
    let journals = [
        (changed("PRAGMA user_version = 99"), "newer"),
        (changed("PRAGMA application_id = 7"), "another program"),
        (b"this is no database, and somebody may want it back".repeat(100), "damaged"),
        ([&whole[..4096], &vec![0xaa; whole.len() - 4096]].concat(), "damaged"),
    ];
    for (journal, said) in journals {
        std::fs::write(&path, &journal).unwrap();
        for command in [&["ls", "--json"][..], &["run", "--json", "--", "true"], &["gc", "--json"]] {
            assert_has(world.cli(command).error("journal_unavailable"), said);
        }
        assert!(std::fs::read(&path).unwrap() == journal);
    }
    std::fs::write(&path, whole).unwrap();
}

/// The state folder is a small tmpfs, in a mount namespace of the test's own.
fn a_command_that_cannot_be_journalled_does_not_start(world: &World) {
    const SCRIPT: &str = r#"
        mkdir home work && mount -t tmpfs -o size=2m tmpfs home && "$0" up box --ttl 5m -v ./work:/workspace >&2 || exit
        cat /dev/zero > home/filler
        "$0" exec box --json -- touch refused
        rm home/filler
        "$0" exec box -- touch accepted && "$0" rm box >&2"#;
    let mut command = Command::new("unshare");
    world.configure(
        command
            .args(["--map-root-user", "--mount", "sh", "-c", SCRIPT])
            .arg(world.command(&[]).get_program()),
    );
    let finished = Running::spawn(&mut command).finish();
    finished.ok();
    let error = &finished.json()["error"];
    assert_eq!((error["code"].as_str(), error["ran"].as_str()), (Some("journal_unavailable"), Some("no")));
    assert_has(error, "full");
    assert!(world.path("work/accepted").exists() && !world.path("work/refused").exists());
}

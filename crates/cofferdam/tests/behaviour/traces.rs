//! What stays in the state folder, and the bounds on what goes in.

use std::path::Path;

use cofferdam_lab::Image;
use serde_json::json;

use crate::doors::Agent;
use crate::process::assert_has;
use crate::world::{BOX, Backend, MADE, World};

crate::cases! {
    MADE => [a_secret_goes_with_its_sandbox],
    &[Backend::Local] => [
        no_copy_of_a_secret_survives_among_many_sandboxes,
        large_output_of_an_id_is_whole_until_rm_and_gc_returns_the_rest,
        gc_removes_the_folder_of_a_run_that_was_killed_early,
        what_is_too_large_is_refused,
        the_transcript_has_a_tail,
    ],
}

pub fn holds(folder: &Path, secret: &str) -> bool {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).any(|path| {
        match path.symlink_metadata().unwrap() {
            found if found.is_dir() => holds(&path, secret),
            found => {
                found.is_file()
                    && memchr::memmem::find(&std::fs::read(path).unwrap(), secret.as_bytes()).is_some()
            }
        }
    })
}

fn a_secret_goes_with_its_sandbox(world: &World) {
    world.up(&["-e", "K=FIRST-SEKRET"]);
    assert!(holds(&world.path("home"), "FIRST-SEKRET"));
    world.up(&["--recreate", "-e", "K=SECOND-SEKRET"]);
    assert!(!holds(&world.path("home"), "FIRST-SEKRET"));
    world.exec(&["-e", "L=THIRD-SEKRET", "--id", "k"], "true").ok();
    world.cli(&["rm", BOX]).ok();
    assert!(!holds(&world.path("home"), "SEKRET"));
}

fn no_copy_of_a_secret_survives_among_many_sandboxes(world: &World) {
    let (mut random, mut names) =
        (fastrand::Rng::with_seed(1), Vec::from_iter((0..24).map(|n| format!("s{n}"))));
    for name in &names {
        let (secret, filler) =
            (format!("K=SEKRET-{name}."), format!("f={}", "x".repeat(random.usize(..3_000))));
        assert!(
            world
                .making(&["up", name], Image::BusyBox, &["-e", &secret, "--label", &filler])
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    random.shuffle(&mut names);
    for name in names {
        world.cli(&["rm", &name]).ok();
        assert!(!holds(&world.path("home"), &format!("SEKRET-{name}.")));
    }
}

fn large_output_of_an_id_is_whole_until_rm_and_gc_returns_the_rest(world: &World) {
    world.up(&[]);
    let size = || {
        ["journal.db", "journal.db-wal"]
            .map(|name| world.path("home").join(name).metadata().unwrap().len())
            .iter()
            .sum::<u64>()
    };
    let first = world.receipt(&["--id", "k"], "seq 300000; echo e >&2");
    (0..30).for_each(|_| drop(world.receipt(&[], "seq 9000; seq 9000 >&2")));
    world.cli(&["stop", BOX]).ok();
    assert!(size() > 900_000);
    world.as_operator(&["gc", "--keep", "0"]).ok();
    assert!(size() < 150_000, "{}", size());
    let again = world.receipt(&["--id", "k"], "seq 300000; echo e >&2");
    assert!(again["stdout"] == first["stdout"] && again["stderr"] == first["stderr"]);
}

fn gc_removes_the_folder_of_a_run_that_was_killed_early(world: &World) {
    world.up(&[]);
    world.file("home/sandboxes/0000000000000001/owner", "");
    std::fs::create_dir(world.path("home/sandboxes/0000000000000002")).unwrap();
    let stranger = world.file("home/sandboxes/0000000000000003/workspace/f", "");
    assert_eq!(world.as_operator(&["gc", "--json"]).json()["leftovers"].as_array().unwrap().len(), 2);
    assert_eq!((world.sandbox_folders().len(), Path::new(&stranger).exists()), (2, true));
    std::fs::remove_dir_all(world.path("home/sandboxes/0000000000000003")).unwrap();
}

fn what_is_too_large_is_refused(world: &World) {
    let many: String = (0..250_000).map(|n| format!("V{n}=1\n")).collect();
    let specs = [
        format!("label = ['k={}']", "x".repeat(1 << 20)),
        format!("env = ['K={}']", "x".repeat(200_000)),
        format!("env-file = ['{}']", world.file("many.env", many)),
        format!("user = '{}'", "x".repeat(100_000)),
    ];
    for spec in specs {
        world.cli(&["up", BOX, "--json", "-f", &world.file("spec.toml", spec)]).error("limit_exceeded");
    }
    let mut agent = Agent::on_new_sandbox(world);
    let long = "x".repeat(140_000);
    for arguments in [
        json!({"argv": [&long[..120_000]]}),
        json!({"argv": ["echo", long]}),
        json!({"command": ":", "env": {"K": long}, "in_shell": "a"}),
    ] {
        assert!(agent.error("exec", arguments, "limit_exceeded").len() < 300);
    }
    let mut passing = world.command(&["exec", BOX, "-e", "B", "--", "true"]);
    passing.env("B", <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"\xff"));
    assert_has(String::from_utf8_lossy(&passing.output().unwrap().stderr), "$B is not UTF-8");
}

fn the_transcript_has_a_tail(world: &World) {
    world.up(&[]);
    ["echo one", "echo two"].into_iter().for_each(|script| drop(world.sh(script)));
    let tail = |count| world.cli(&["log", BOX, "--json", "--tail", count]).ok();
    assert!(tail("2").lines().all(|line| line.contains("echo two")));
    assert_eq!(["0", "2", "99"].map(|count| tail(count).lines().count()), [0, 2, 5]);
}

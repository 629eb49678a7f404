//! `cp`, both ways.

use std::process::Command;

use serde_json::json;

use crate::world::{ALL, Backend, ORDINARY_UID, World};

crate::cases! {
    ALL => [a_tree_goes_there_and_back, destinations_follow_dockers_rules, no_link_leads_a_download_outside],
}

/// Runs a script on the host, in the test's folder, as the user who runs the program.
fn on_host(world: &World, script: &str) -> String {
    let mut command = Command::new("sh");
    world.configure(command.args(["-ec", script]));
    crate::process::Running::spawn(&mut command).finish().ok().trim_end().into()
}

fn a_tree_goes_there_and_back(world: &World) {
    const DESCRIBE: &str = "find . | LC_ALL=C sort | while IFS= read -r path; do stat -c '%a %Y %s %n' \"$path\" | sed 's/^\\(7[0-9]* [0-9]*\\|555 [0-9]*\\) [0-9]*/\\1/'; readlink \"$path\" || true; done";
    world.up(&[]);
    on_host(
        world,
        "mkdir -p tree/empty tree/locked tree/target/deep; cd tree; echo run > 'a b.sh'; seq 200000 > locked/data; touch x.log target/deep/f
         ln -s ../outside link; mkfifo fifo; chmod 750 'a b.sh'; chmod 400 locked/data; chmod 555 locked",
    );
    on_host(world, "find tree -exec touch -h -d @1000000000 {} +");
    let up = world.cli(&["cp", "--json", "tree", "box:", "--exclude", "*.log", "--exclude", "target"]).json();
    let expected = json!({"files": 2, "folders": 3, "links": 1, "bytes": 1_288_899, "skipped": 1, "atomic": true, "replayed": false, "generation": 1, "repairs": []});
    assert_eq!(up, expected);
    let original =
        on_host(world, &format!("cd tree; rm -r x.log target fifo; touch -d @1000000000 .; {DESCRIBE}"));
    assert_eq!(world.sh(&format!("cd tree; {DESCRIBE}")), original);

    world.sh("touch tree/skip.tmp; chmod u+s 'tree/a b.sh'; touch -d @1000000000 tree");
    world.cli(&["cp", "box:tree", "back", "--exclude", "*.tmp"]).ok();
    assert_eq!(
        on_host(world, &format!("cmp tree/locked/data back/locked/data; cd back; {DESCRIBE}")),
        original
    );
    let owner =
        if world.backend == Backend::LocalUser { ORDINARY_UID } else { rustix::process::geteuid().as_raw() };
    assert_eq!(
        on_host(world, "stat -c %u back/locked/data; chmod 755 tree/locked back/locked"),
        owner.to_string()
    );
}

fn destinations_follow_dockers_rules(world: &World) {
    const SET_UP: &str = "mkdir -p dir into/there into/merged; echo new > dir/f; echo old > into/file";
    const LIST: &str = "cd into; find . -type f | LC_ALL=C sort | xargs grep new";
    world.up(&[]);
    world.sh(SET_UP);
    on_host(world, SET_UP);
    let copy = |uploads: bool, source: &str, destination: &str| {
        let (from, to) = if uploads { ("", "box:") } else { ("box:", "") };
        world.cli(&["cp", "--json", &format!("{from}{source}"), &format!("{to}into/{destination}")])
    };
    for uploads in [true, false] {
        for (source, destination) in [
            ("dir", "absent/deep"),
            ("dir", "there"),
            ("dir/.", "merged"),
            ("dir/f", "there"),
            ("dir/f", "file"),
            ("dir/f", "slash/"),
        ] {
            copy(uploads, source, destination).ok();
        }
        assert_eq!(copy(uploads, "dir", "file").error("already_exists")["ran"], "no");
        copy(uploads, "missing", "x").error("not_found");
    }
    let expected =
        "./absent/deep/f:new\n./file:new\n./merged/f:new\n./slash/f:new\n./there/dir/f:new\n./there/f:new";
    assert_eq!((world.sh(LIST), on_host(world, LIST)), (expected.into(), expected.into()));
    on_host(world, "mkfifo into/fifo");
    copy(false, "dir/f", "fifo").error("not_regular_file");
    for (source, destination) in
        [("/dev/stdin", "box:piped"), ("/dev/fd/0", "box:piped"), ("box:/dev/stdin", "piped")]
    {
        world.cli(&["cp", "--json", source, destination]).error("not_regular_file");
    }
    for destination in ["/dev/stdout", "/dev/fd/1"] {
        world.cli(&["cp", "--json", "box:/etc/passwd", destination]).error("not_regular_file");
    }
    world.cli(&["cp", "--json", "dir", "other"]).error("invalid_argument");
}

fn no_link_leads_a_download_outside(world: &World) {
    world.up(&[]);
    on_host(world, "mkdir outside; echo untouched > outside/f");
    let outside = world.path("outside").display().to_string();
    world.sh(&format!("mkdir tree; ln -s {outside} tree/folder; ln -s {outside}/f tree/file; ln -s {outside} top; ln -s {outside}/f one"));
    let downloads = [("box:tree/.", "got"), ("box:top", "top"), ("box:one", "one")];
    downloads.iter().for_each(|(source, destination)| drop(world.cli(&["cp", source, destination]).ok()));
    world.sh("rm -r tree/* top one; mkdir tree/folder top; for f in tree/folder/f tree/file top/f one; do echo hostile > $f; done");
    let statuses = downloads.map(|(source, destination)| world.cli(&["cp", source, destination]).status);
    assert_eq!(statuses, [0, 2, 0]);
    assert_eq!(
        on_host(world, "ls outside; cat outside/f got/folder/f got/file one"),
        "f\nuntouched\nhostile\nhostile\nhostile"
    );
}

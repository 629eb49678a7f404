//! `--copy` and `apply`.

use std::fs;
use std::process::Command;

use cofferdam_lab::Image;

use super::forks::project;
use super::{call, changes};
use crate::process::assert_has;
use crate::world::{ALL, Backend, LOCAL, World};

crate::cases! {
    ALL => [changes_reach_the_folder_only_by_apply],
    LOCAL => [
        a_conflict_applies_nothing,
        apply_follows_no_link_and_writes_no_git,
        the_state_folder_is_neither_copied_nor_written,
        what_was_discarded_is_applied_again,
        gitignore_hides_no_file_that_git_tracks,
    ],
    &[Backend::DockerDirect] => [a_lost_workspace_takes_no_apply_back],
    &[Backend::LocalUser] => [a_failure_halfway_is_taken_back],
}

fn up(world: &World, files: &[(&str, &str)], options: &[&str]) {
    world.up(&[&["--workdir", "/workspace", "--copy", &project(world, files)], options].concat());
}

#[track_caller]
fn on_host(world: &World, script: &str) -> String {
    let output =
        Command::new("sh").args(["-ec", script]).current_dir(world.path("project")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

const LOOK: &str = "find . -type f | sort | xargs grep -H ''; find . -type d -empty; find . -type l";

fn changes_reach_the_folder_only_by_apply(world: &World) {
    let files =
        [("a", "1"), ("gone/b", "1"), ("flips", "1"), ("back/c", "1"), ("built", "1"), (".gitignore", "*.o")];
    up(world, &files, &["--setup", "echo 2 > built; echo > by-set-up"]);
    let before = on_host(world, LOOK);
    world.sh("echo 2 > a; chmod +x a; rm -r gone flips back; mkdir -p flips new/empty; echo 2 > flips/in; echo 2 > back
        ln -s a link; echo 2 > x.o; rm built; echo 3 > built");
    assert_eq!(on_host(world, LOOK), before);
    let expected = [
        "m a",
        "a back",
        "d back/c",
        "m built",
        "d flips",
        "a flips/in",
        "d gone/b",
        "a link",
        "a new/empty",
    ];
    assert_eq!(changes(&call(world, "apply", &["--gitignore"])["changes"]), expected);
    let after = "./.gitignore:*.o\n./a:2\n./back:2\n./built:3\n./flips/in:2\n./new/empty\n./link";
    assert_eq!(
        (on_host(world, LOOK), on_host(world, "test -x a; readlink link")),
        (after.into(), "a".into())
    );
    // The user's later edit is no conflict, since the sandbox has not changed that file again.
    on_host(world, "echo mine > back");
    world.sh("printf 1 > a; chmod -x a; rm link");
    assert_eq!(changes(&call(world, "apply", &[])["changes"]), ["m a", "d link", "a x.o"]);
    assert_eq!(changes(&call(world, "apply", &[])["changes"]), [""; 0]);
    assert_eq!(on_host(world, "cat back a"), "mine\n1");
}

fn a_conflict_applies_nothing(world: &World) {
    up(world, &[("edited", "1"), ("deleted", "1"), ("both", "1"), ("fine", "1"), ("theirs", "1")], &[]);
    world.sh("echo 2 | tee edited added both fine; rm deleted");
    on_host(world, "echo mine | tee edited added deleted theirs; echo 2 > both");
    let (before, error) = (on_host(world, LOOK), world.call("apply", &[], "").error("apply_conflict"));
    assert_has(&error["message"], "too: added, deleted, edited");
    assert_eq!((on_host(world, LOOK), error["ran"].as_str()), (before, Some("no")));
    assert_eq!(changes(&call(world, "apply", &["--exclude", "*ed"])["changes"]), ["m fine"]);
    assert_eq!(on_host(world, "cat edited fine theirs"), "mine\n2\nmine");
    world.sh("echo mine | tee edited added deleted");
    assert_eq!(changes(&call(world, "apply", &[])["changes"]), [""; 0], "the hint's way ends the conflict");
}

fn what_was_discarded_is_applied_again(world: &World) {
    up(world, &[("edited", "1"), ("deleted", "1")], &[]);
    world.sh("echo 2 | tee edited added; rm deleted");
    for _ in 0..2 {
        assert_eq!(changes(&call(world, "apply", &[])["changes"]), ["a added", "d deleted", "m edited"]);
        on_host(world, "printf 1 | tee edited deleted; rm added");
    }
}

fn gitignore_hides_no_file_that_git_tracks(world: &World) {
    let files = [(".gitignore", "*.log\nout/"), ("kept.log", "1"), ("out/in/kept", "1"), ("out/in/old", "1")];
    project(world, &files);
    on_host(world, "git init -q; git --git-dir=.git --work-tree=. add -f kept.log out/in/kept");
    up(world, &[], &[]);
    world.sh("echo 2 | tee kept.log new.log out/in/kept out/in/old out/new plain");
    let expected = ["m kept.log", "m out/in/kept", "a plain"];
    assert_eq!(changes(&call(world, "diff", &["--gitignore"])), expected);
    assert_eq!(changes(&call(world, "apply", &["--gitignore"])["changes"]), expected);
}

fn a_lost_workspace_takes_no_apply_back(world: &World) {
    up(world, &[("edited", "1")], &[]);
    world.sh("echo 2 | tee edited added");
    call(world, "apply", &[]);
    let container = call(world, "status", &[])["container"].take();
    let (docker, container) = (world.docker(), container.as_str().unwrap());
    let volumes = docker.cli(&["inspect", "--format", "{{range .Mounts}}{{.Name}} {{end}}", container]);
    docker.cli(&["rm", "-f", container]);
    volumes.split_whitespace().for_each(|volume| drop(docker.cli(&["volume", "rm", volume])));
    let applied = call(world, "apply", &[]);
    assert_has(&applied["repairs"][0]["cause"], "from snapshot");
    assert_eq!((changes(&applied["changes"]).len(), on_host(world, "cat edited added")), (0, "2\n2".into()));
}

fn apply_follows_no_link_and_writes_no_git(world: &World) {
    let outside = world.file("outside/file", "outside");
    project(world, &[("swapped/file", "1")]);
    on_host(world, "ln -s ../outside link; ln -s ../outside/file file-link");
    up(world, &[(".git/config", "mine"), ("sub/.git", "mine")], &[]);
    world.sh("mkdir -p .git/hooks .GIT new/.git; echo evil | tee .git/config .git/hooks/x .GIT/config sub/.git new/.git/config
        rm link file-link; mkdir link; echo 2 | tee link/file file-link setuid; chmod 4755 setuid; echo 2 > swapped/file");
    on_host(world, "rm -r swapped; ln -s ../outside swapped");
    assert_has(&world.call("apply", &[], "").error("apply_conflict")["message"], "too: swapped/file");
    call(world, "apply", &["--exclude", "swapped"]);
    assert_eq!(
        on_host(world, LOOK),
        "./.git/config:mine\n./file-link:2\n./link/file:2\n./setuid:2\n./sub/.git:mine\n./swapped"
    );
    assert_eq!(
        (on_host(world, "stat -c %a setuid"), fs::read_to_string(outside).unwrap()),
        ("755".into(), "outside".into())
    );
}

fn the_state_folder_is_neither_copied_nor_written(world: &World) {
    world.file("file", "1");
    world
        .try_up(Image::BusyBox, &["--copy", &world.path("nowhere").display().to_string()])
        .error("invalid_argument");
    world.up(&["--copy", &world.path("").display().to_string()]);
    world.sh("set -e; test -e file; mkdir home; echo evil > home/new");
    assert_eq!(changes(&call(world, "apply", &[])["changes"]), [""; 0]);
    assert!(!world.path("home/new").exists());
}

fn a_failure_halfway_is_taken_back(world: &World) {
    up(world, &[("a", "1"), ("b/gone", "1"), ("z/shut", "1")], &[]);
    world.sh("rm -r b; mkdir -p c/d; echo 2 | tee a c/d/new z/new");
    on_host(world, "chmod 555 z");
    let (before, error) = (on_host(world, LOOK), world.call("apply", &[], "").error("permission_denied"));
    assert_eq!((on_host(world, LOOK), error["ran"].as_str()), (before, Some("no")));
}

//! Sandboxes made from snapshots, and how long a snapshot lives.

use cofferdam_lab::Image;
use serde_json::json;

use super::{PLANT, all_snapshots, call, changes, sh, snapshot, state, stored_bytes};
use crate::process::{Running, assert_has};
use crate::world::{BOX, Backend, DOCKER, LOCAL, MADE, World};

crate::cases! {
    MADE => [forks_have_the_files_and_the_options_and_share_nothing],
    &[Backend::DockerDirect, Backend::Ssh, Backend::Kubernetes, Backend::DockerExisting] => [a_workspace_moves_between_backends],
    DOCKER => [images_go_with_their_snapshots],
    LOCAL => [
        a_snapshot_outlives_its_sandbox_by_a_label_or_a_use,
        a_fork_of_a_mount_is_a_copy,
        set_up_runs_again_as_it_first_did,
        a_variable_leaves_the_store_with_its_snapshot,
    ],
}

fn forks_have_the_files_and_the_options_and_share_nothing(world: &World) {
    world.up(&["-e", "A=1", "-e", "B=1", "--setup", "echo ran >> /tmp/set-up"]);
    world.sh(&format!("{PLANT}; echo installed > /tmp/package"));
    let (planted, forked) =
        (state(world, BOX), world.cli(&["fork", BOX, "one", "two", "-e", "B=2", "--json"]));
    let has_root = forked.json()["snapshot"]["covers"] == json!(["workspace", "root"]);
    assert_eq!(has_root, !matches!(world.backend, Backend::Ssh | Backend::Kubernetes), "{}", forked.text());
    assert_has(&forked.stderr, if has_root { "these variables come from" } else { "so set-up runs again" });
    assert_eq!(state(world, "one"), planted);
    assert_eq!(sh(world, "one", "echo $A $B; echo changed > src/a"), "1 2");
    assert_eq!((state(world, "two"), state(world, BOX)), (planted.clone(), planted));
    assert_eq!(changes(&world.cli(&["diff", "one", "--json"]).json()), ["m src/a"]);
    // An SSH host has one /tmp.
    if world.backend != Backend::Ssh {
        let expected = if has_root { "ran\ninstalled" } else { "ran" };
        assert_eq!(sh(world, "two", "cat /tmp/set-up /tmp/package; true"), expected);
    }
    world.sh("chmod 755 locked");
}

fn a_workspace_moves_between_backends(world: &World) {
    let user: &[&str] = if rustix::process::geteuid().is_root() { &["--user", "1000:1000"] } else { &[] };
    world.cli(&[&["up", "here", "--label", world.label()], user].concat()).ok();
    sh(world, "here", PLANT);
    world.cli(&["snapshot", "here", "--as", "base"]).ok();
    let content = |name| {
        let sums = r#"find . -type f -exec sh -c 'echo "$1" | cat - "$1" | md5sum' - {} \; | sort"#;
        sh(world, name, &format!("{sums}; ls -d empty link; stat -c '%a %Y' src/a"))
    };
    let planted = content("here");
    world.cli(&["rm", "here"]).ok();
    let options = ["--snapshot", "base", "--workdir", "/workspace"];
    assert_has(world.try_up(Image::BusyBox, &options).stderr, "only the workspace comes from");
    assert_eq!(content(BOX), planted);
    assert_eq!(world.sh("stat -c %u src/a"), world.sh("id -u"), "the files are the new sandbox's user's");
    world.try_up(Image::BusyBox, &options).ok();
    world.sh("chmod 755 locked");
}

fn images_go_with_their_snapshots(world: &World) {
    world.up(&[]);
    world.sh("echo 1 > /package");
    let (kept, other) = (snapshot(world, &["--as", "base"]), snapshot(world, &[]));
    let has_image = |id: &str| world.docker().cli(&["images", "--format", "{{.Tag}}"]).contains(id);
    // It finds the engine that has the image, and not the one of the current context.
    let context =
        json!({"Endpoints": {"docker": {"Host": format!("unix://{}", world.path("nothing").display())}}});
    let meta = format!("contexts/meta/{}/meta.json", cofferdam::api::text::digest(b"other"));
    world.file(&meta, context.to_string());
    world.file("config.json", r#"{"currentContext": "other"}"#);
    let mut up = world.command(&["up", "fork", "--snapshot", "base"]);
    Running::spawn(up.env_remove("DOCKER_HOST").env("DOCKER_CONFIG", world.path(""))).finish().ok();
    world.cli(&["rm", BOX]).ok();
    assert_eq!((has_image(&kept), has_image(&other)), (true, false));
    // A repair starts from the snapshot's image too.
    let container = world.cli(&["status", "fork", "--json"]).json()["container"].take();
    world.docker().cli(&["rm", "-f", container.as_str().unwrap()]);
    assert_eq!(world.cli(&["snapshots", "--json", "--rm", "base"]).json()[0]["removed"], false);
    world.cli(&["gc"]).ok();
    assert_eq!(sh(world, "fork", "cat /package; echo 2 > /package"), "1");
    world.cli(&["fork", "fork", "second"]).ok();
    assert_eq!(sh(world, "second", "cat /package; pwd"), "2\n/workspace");
    let last = all_snapshots(world).pop().unwrap()["id"].take();
    world.cli(&["rm", "fork", "second"]).ok();
    assert_eq!(
        (has_image(&kept), has_image(last.as_str().unwrap()), all_snapshots(world).len()),
        (false, false, 0)
    );
}

fn a_snapshot_outlives_its_sandbox_by_a_label_or_a_use(world: &World) {
    world.up(&[]);
    let ids = [&["--as", "base"][..], &[], &[], &["--as", "base"]].map(|options| {
        world.sh("head -c 3000000 /dev/urandom > file");
        snapshot(world, options)
    });
    world.cli(&["up", "user", "--snapshot", &ids[1]]).ok();
    let listed =
        || all_snapshots(world).iter().map(|it| it["id"].as_str().unwrap().to_owned()).collect::<Vec<_>>();
    assert_eq!((listed(), &all_snapshots(world)[0]["sandbox"]), (ids.to_vec(), &json!(BOX)));
    world.cli(&["rm", BOX]).ok();
    assert_eq!(listed(), [ids[1].clone(), ids[3].clone()]);
    let conflict =
        world.cli(&["up", "user", "--snapshot", "base", "--recreate", "--json"]).error("spec_conflict");
    assert_has(&conflict["hint"], "Remove it");
    world.cli(&["rm", "user"]).ok();
    assert_eq!(listed(), [ids[3].clone()]);
    assert!((3_000_000..4_000_000).contains(&stored_bytes(world)), "{}", stored_bytes(world));
    world.cli(&["snapshots", "--rm", "base"]).ok();
    assert!(listed().is_empty() && stored_bytes(world) < 600_000);
}

/// A folder of the test's that its user may write.
pub fn project(world: &World, files: &[(&str, &str)]) -> String {
    let folder = world.path("project");
    std::fs::create_dir_all(&folder).unwrap();
    files.iter().for_each(|(name, content)| drop(world.file(&format!("project/{name}"), content)));
    let mut chown = std::process::Command::new("chown");
    assert!(chown.arg("-R").arg("--reference").arg(world.path("")).arg(&folder).status().unwrap().success());
    folder.display().to_string()
}

fn a_fork_of_a_mount_is_a_copy(world: &World) {
    let mount = format!("{}:/workspace", project(world, &[("file", "mine\n")]));
    world.up(&["-v", &mount]);
    let taken = snapshot(world, &[]);
    world.cli(&["fork", BOX, "fork"]).ok();
    assert_eq!(sh(world, "fork", "cat file; echo fork > file"), "mine");
    let host = || std::fs::read_to_string(world.path("project/file")).unwrap();
    let mut over =
        world.making(&["up", "over", "--json"], Image::BusyBox, &["--snapshot", &taken, "-v", &mount]);
    assert_has(
        &Running::spawn(&mut over).finish().error("invalid_argument")["message"],
        "has files of its own",
    );
    assert_eq!(host(), "mine\n");
    // What the user has written meanwhile is never lost.
    std::fs::write(world.path("project/file"), "later\n").unwrap();
    call(world, "restore", &[&taken]);
    assert_eq!(host(), "mine\n");
    call(world, "undo", &[]);
    assert_eq!(host(), "later\n");
}

fn set_up_runs_again_as_it_first_did(world: &World) {
    let folder = project(world, &[("needed", "")]);
    let fetches = ["--setup", "mkdir fetched; touch /tmp/installed"];
    let builds = ["--setup", "mv needed used; touch needed /tmp/installed", "--copy", &folder];
    for (name, options) in [("fetches", &fetches[..]), ("builds", &builds)] {
        Running::spawn(&mut world.making(&["up", name], Image::BusyBox, options)).finish().ok();
        let before = sh(world, name, "rm -f used; touch later; ls");
        world.cli(&["snapshot", name, "--as", name, "--workspace-only"]).ok();
        world.cli(&["up", "again", "--snapshot", name]).ok();
        assert_eq!(sh(world, "again", "test -e /tmp/installed && ls"), before);
        world.cli(&["rm", "again"]).ok();
    }
    world.cli(&["up", "more", "--snapshot", "fetches", "--setup", "mv later renamed"]).ok();
    assert_eq!(sh(world, "more", "ls"), "fetched\nrenamed");
}

fn a_variable_leaves_the_store_with_its_snapshot(world: &World) {
    let secret = "a-secret-of-some-length";
    world.up(&["--track", "-e", &format!("TOKEN={secret}")]);
    world.sh("seq 300000 > file");
    let is_stored = || {
        let mut files = world
            .path("home/snapshots")
            .read_dir()
            .unwrap()
            .map(|entry| std::fs::read(entry.unwrap().path()).unwrap());
        files.any(|bytes| bytes.windows(secret.len()).any(|window| window == secret.as_bytes()))
    };
    world.cli(&["up", "other", "--label", world.label(), "--track"]).ok();
    sh(world, "other", "seq 200000 > file");
    assert!(is_stored());
    world.cli(&["rm", BOX]).ok();
    assert!(!is_stored());
}

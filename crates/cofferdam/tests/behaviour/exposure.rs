//! A sandbox is as isolated as its options say, or else the user is told.

use cofferdam_lab::Image;
use serde_json::Value;

use crate::process::assert_has;
use crate::world::Backend::{DockerDirect, DockerExisting, DockerRelay, Local, LocalUser, Podman};
use crate::world::{BOX, DOCKER, World};

crate::cases! {
    &[Local, LocalUser, DockerDirect, DockerRelay, Podman] => [the_state_folder_is_hidden_in_a_mount],
    &[Local, DockerDirect] => [
        a_mount_that_leaves_the_state_folder_open_is_told_of,
        the_hosts_network_is_a_caveat,
        no_network_is_not_taken_for_no_options,
    ],
    &[Local] => [an_option_that_needs_an_image_is_told_of],
    DOCKER => [root_in_place_of_the_images_user_is_told_of],
    &[DockerExisting] => [no_network_is_refused_for_a_container_that_has_one],
}

fn the_state_folder_is_hidden_in_a_mount(world: &World) {
    world.file("given", "given\n");
    std::os::unix::fs::symlink(".", world.path("link")).unwrap();
    world.up(&["-v", ".:/workspace", "-v", "./link:/linked:ro"]);
    let script = "cat given; find home /linked/home; mv home moved 2>/dev/null || echo fixed";
    for _ in 0..2 {
        assert_eq!(world.sh(script), "given\nhome\n/linked/home\nfixed");
        world.cli(&["stop", BOX]).ok();
    }
    assert!(world.path("home/journal.db").exists());
    assert_eq!(world.status()["caveat"], Value::Null);
}

fn a_mount_that_leaves_the_state_folder_open_is_told_of(world: &World) {
    let made = world.try_up(Image::BusyBox, &["-v", "./home/sandboxes:/others:ro"]);
    assert_has(&made.stderr, "the mount at /others exposes");
    assert_has(&made.json()["caveat"], "the mount at /others exposes");
    assert_eq!(world.sh("ls /others | wc -l"), "1");

    world.file("outer/given", "");
    let in_deep_state = |arguments: &mut std::process::Command| {
        crate::process::Running::spawn(arguments.env("COFFERDAM_HOME", world.path("outer/deep/state")))
            .finish()
    };
    let script = "ls -A /outer/deep/state; ls /outer";
    for (mount, is_told) in [("./outer:/outer", true), ("./outer:/outer:ro", false)] {
        let ran = in_deep_state(&mut world.making(&["run"], Image::BusyBox, &["-v", mount, "-c", script]));
        assert_eq!(ran.ok(), "deep\ngiven\n");
        assert_eq!(ran.stderr.contains("can be moved aside"), is_told, "{}", ran.stderr);
    }
}

fn the_hosts_network_is_a_caveat(world: &World) {
    world.up(&["--network", "host"]);
    assert_has(&world.status()["caveat"], "abstract Unix sockets");
}

fn no_network_is_not_taken_for_no_options(world: &World) {
    let ask_for_none = || world.cli(&["up", BOX, "--json", "--network", "none"]);
    world.up(&["--network", "on"]);
    let conflict = ask_for_none().error("spec_conflict");
    assert_has(&conflict["message"], "--network");
    assert_has(&conflict["hint"], "repeat every option");
    world.up(&["--recreate"]);
    assert_eq!(ask_for_none().json()["network"], "none");
}

fn an_option_that_needs_an_image_is_told_of(world: &World) {
    let made = world.try_up(Image::BusyBox, &["--pull", "always", "--read-only", "--no-persist"]);
    assert_eq!(made.json()["state"], "running");
    for option in ["--pull", "--read-only", "--no-persist"] {
        assert_has(&made.stderr, &format!("{option} does nothing"));
    }
}

fn root_in_place_of_the_images_user_is_told_of(world: &World) {
    crate::world::needs_root();
    world.file("project/given", "");
    let made = world.try_up(Image::NonRoot, &["-v", "./project:/project"]);
    assert_has(&made.stderr, "commands run as root");
    assert_has(&made.json()["caveat"], "keeps the image's user");
    assert_eq!(world.sh("id -u"), "0");
    let kept = world.try_up(Image::NonRoot, &["-v", "./project:/project", "-u", "agent", "--recreate"]);
    assert_eq!((&kept.json()["caveat"], world.sh("id -u")), (&Value::Null, "1000".into()));
}

fn no_network_is_refused_for_a_container_that_has_one(world: &World) {
    let (docker, name) = (world.docker(), world.existing(Image::BusyBox, &[]));
    let ask_for_none = || world.try_up(Image::BusyBox, &["--network", "none"]);
    assert_eq!(ask_for_none().json()["network"], "none");
    world.cli(&["rm", BOX]).ok();

    docker.cli(&["network", "disconnect", "none", &name]);
    docker.cli(&["network", "connect", "bridge", &name]);
    assert_has(&ask_for_none().error("unsupported")["message"], "the network bridge");

    docker.cli(&["rm", "-f", &name]);
    let image = docker.image(Image::BusyBox);
    docker.cli(&["run", "-d", "--name", &name, image, "sleep", "100000"]);
    ask_for_none().error("unsupported");
    world.up(&[]);
    assert_has(&ask_for_none().error("spec_conflict")["message"], "--network");
}

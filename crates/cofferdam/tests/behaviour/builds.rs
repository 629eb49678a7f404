//! `--build`.

use std::os::unix::fs::{PermissionsExt, symlink};

use cofferdam_lab::{Engine, Image};

use crate::backends::shared_engine;
use crate::cases;
use crate::process::{Finished, Running, actions};
use crate::world::Backend::*;
use crate::world::{BOX, DOCKER, World};

cases! {
    DOCKER => [
        a_build_sees_its_context_and_no_more,
        a_failure_names_the_step_and_its_output,
        only_a_change_is_built_and_callers_share_one_build,
        a_repair_never_builds_and_gc_takes_what_is_unused,
        a_base_image_is_pulled_with_its_login,
    ],
    &[DockerRelay] => [heredocs_and_cache_mounts_work],
    &[DockerDirect] => [what_cannot_be_built_is_refused],
    &[Kubernetes] => [a_pod_pulls_what_an_engine_has_built],
}

/// Each test's steps are its own, since the engine's cache is shared.
fn dockerfile(world: &World, steps: &str) {
    world.file(
        "app/Dockerfile",
        format!("FROM {}\nENV TEST={}\n{steps}\n", world.image(Image::BusyBox), world.label()),
    );
}

fn build(world: &World, name: &str, options: &[&str]) -> Finished {
    world.up_from(name, &[&["--build", "app"], options].concat()).finish()
}

fn a_build_sees_its_context_and_no_more(world: &World) {
    let base = world.image(Image::BusyBox);
    let stages = format!(
        "COPY . /all\nARG WORD\nRUN echo $WORD >/word\nFROM {base} AS wanted\nCOPY --from=0 /all /all"
    );
    dockerfile(world, &format!("{stages}\nCOPY --from=0 /word /\nWORKDIR /all\nFROM {base}\nRUN false"));
    world.file("app/.dockerignore", "\u{feff}Dockerfile\r\n.dockerignore\r\n*.key\r\ndocs\r\n!docs/kept\r\n");
    for name in ["a.key", "sub/b.key", "docs/kept", "docs/other", "né w"] {
        world.file(&format!("app/{name}"), "");
    }
    let large = Vec::from_iter((0..3_000_000_u32).map(|number| (number % 251) as u8));
    std::fs::set_permissions(world.file("app/large", &large), PermissionsExt::from_mode(0o751)).unwrap();
    symlink("/etc/shadow", world.path("app/link")).unwrap();
    build(world, BOX, &["--target", "wanted", "--build-arg", "WORD=a&b=c"]).ok();
    assert_eq!(
        world.sh("find . | sort | xargs"),
        ". ./docs ./docs/kept ./large ./link ./né w ./sub ./sub/b.key"
    );
    assert_eq!(world.sh("cat /word; readlink link; stat -c '%a %u' large"), "a&b=c\n/etc/shadow\n751 0");
    assert!(world.read("large") == large);
}

fn heredocs_and_cache_mounts_work(world: &World) {
    let steps = |word| {
        format!(
            "RUN --mount=type=cache,id={},target=/cache <<END\necho {word} >>/cache/log\ncp /cache/log /log\nEND",
            world.label().replace('=', "")
        )
    };
    for (name, expected) in [("one", "one"), ("two", "one\ntwo")] {
        dockerfile(world, &steps(name));
        build(world, name, &[]).ok();
        assert_eq!(world.sh_in(name, "cat /log"), expected);
    }
}

fn a_failure_names_the_step_and_its_output(world: &World) {
    // Podman sends the two streams as one, in no order, so only Docker keeps the end of each.
    let stream = if world.backend == Podman { 1 } else { 2 };
    dockerfile(world, &format!("RUN echo first\nRUN seq 5000; echo the $((6 * 7))nd try >&{stream}; exit 3"));
    let error = build(world, BOX, &[]).error("build_failed");
    let (message, cause) = (error["message"].as_str().unwrap(), error["cause"].as_str().unwrap());
    assert!(
        message.contains("RUN seq 5000") && cause.contains("4999\n5000") && cause.contains("the 42nd try"),
        "{error}"
    );
    dockerfile(world, "RUM true");
    assert!(build(world, BOX, &[]).error("build_failed")["cause"].as_str().unwrap().contains("RUM"));
}

fn only_a_change_is_built_and_callers_share_one_build(world: &World) {
    dockerfile(world, "COPY word /");
    world.file("app/.dockerignore", "*.log");
    let builds = |name: &str| {
        let running = Running::spawn(&mut world.placing(&["up", name, "--build", "app"]));
        move || {
            let finished = running.finish();
            assert_eq!(finished.status, 0, "{}", finished.stderr);
            finished.stderr.contains("COPY word")
        }
    };
    let word = std::fs::File::options().write(true).open(world.file("app/word", "old")).unwrap();
    let modified = word.metadata().unwrap().modified().unwrap();
    assert_eq!(["a", "b", "c", "d"].map(builds).map(|builds| builds()).iter().filter(|has| **has).count(), 1);
    world.file("app/ignored.log", "");
    assert!(!builds("a")());

    world.file("app/word", "new");
    word.set_modified(modified).unwrap();
    assert!(build(world, "a", &[]).error("spec_conflict")["message"].as_str().unwrap().contains("--build"));
    world.sh_in("a", "echo kept >file");
    build(world, "a", &["--recreate"]).ok();
    assert_eq!([world.sh_in("a", "cat file /word"), world.sh_in("b", "cat /word")], ["kept\nnew", "old"]);
}

fn a_repair_never_builds_and_gc_takes_what_is_unused(world: &World) {
    dockerfile(world, "COPY word /");
    world.file("app/word", "pinned");
    let image = build(world, BOX, &[]).json()["image"].as_str().unwrap().to_owned();
    let exists = || {
        world.cli(&["gc"]).ok();
        world.docker().command().args(["image", "inspect", &image]).output().unwrap().status.success()
    };
    std::fs::remove_dir_all(world.path("app")).unwrap();
    world.to_container(&["rm", "-f"]);
    assert!(exists());
    let receipt = world.receipt(&[], "cat /word");
    assert_eq!((receipt["stdout"]["text"].as_str(), actions(&receipt)), (Some("pinned"), vec!["recreated"]));

    world.cli(&["snapshot", BOX, "--as", "base", "--workspace-only"]).ok();
    world.cli(&["rm", BOX]).ok();
    assert!(exists());
    world.cli(&["snapshots", "--rm", "base"]).ok();
    assert!(!exists());
    assert_eq!(world.docker().cli(&["images", "-q", image.split(':').next().unwrap()]), "");
}

fn a_base_image_is_pulled_with_its_login(world: &World) {
    let registry = world.docker().registry(Some(("me", "secret")));
    world.file(
        "app/Dockerfile",
        format!("FROM {}\nRUN touch /built", registry.publish(Image::BusyBox, "base")),
    );
    build(world, BOX, &[]).error("build_failed");
    world.file(
        ".docker/config.json",
        format!(r#"{{"auths": {{"{}": {{"auth": "bWU6c2VjcmV0"}}}}}}"#, registry.address()),
    );
    build(world, BOX, &[]).ok();
    world.sh("test -e /built");
}

fn what_cannot_be_built_is_refused(world: &World) {
    world.file("app/other", "");
    for (options, words) in [
        (&["--build", "missing"][..], "missing cannot be read"),
        (&["--build", "app"], "has no Dockerfile"),
        (&["--build", "app", "--image", "a"], "exclude each other"),
        (&["--build", "app", "--kubernetes"], "only from a registry"),
        (&["--image", "a", "--target", "b"], "--target needs --build"),
        (&["--privileged"], "--privileged needs --image"),
    ] {
        let error = world.up_from(BOX, options).finish().error("invalid_argument");
        assert!(error["message"].as_str().unwrap().contains(words), "{error}");
    }
}

fn a_pod_pulls_what_an_engine_has_built(world: &World) {
    let engine = shared_engine(Engine::Docker26);
    let registry = engine.registry(None);
    let _mirror = world.cluster().reach(&registry);
    world.file("app/Dockerfile", format!("FROM {}\nRUN echo built >/word", engine.image(Image::BusyBox)));
    let up = |repository: &str| {
        let mut command =
            world.placing(&["up", BOX, "--json", "--no-persist", "--build", "app", "--registry", repository]);
        Running::spawn(command.env("DOCKER_HOST", engine.host())).finish()
    };
    up("localhost:9/nowhere").error("image_unavailable");
    up(&registry.address()).ok();
    assert_eq!(world.sh("cat /word"), "built");
}

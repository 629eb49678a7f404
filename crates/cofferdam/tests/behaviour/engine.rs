//! Finding the engine, pulling from it, and living through its failures.

use std::os::unix::process::CommandExt;

use cofferdam_lab::{DockerOptions, Image, wait_until};
use serde_json::json;

use crate::process::{Running, actions, assert_has, sha256};
use crate::world::{BOX, Backend, CONTAINERS, ORDINARY_UID, World, await_sleeper, needs_root, sleepers};

crate::cases! {
    CONTAINERS => [with_live_restore_a_command_runs_through_a_daemon_crash],
    &[Backend::DockerDirect, Backend::DockerRelay, Backend::DockerExisting] => [without_it_the_call_waits_and_restarts],
    &[Backend::DockerDirect, Backend::Podman] => [
        the_direct_link_needs_no_engine,
        the_relay_takes_over_when_the_direct_link_is_gone,
        images_are_pulled_with_the_users_login_and_pinned,
        a_start_that_never_finishes_has_a_deadline,
    ],
    &[Backend::Podman] => [podman_is_found_where_there_is_no_docker, a_podman_container_can_be_used_as_it_is],
    &[Backend::PodmanRelay] => [detach_keys_in_the_input_are_data],
    &[Backend::DockerRelay] => [the_relay_is_tested_on_docker_26],
    &[Backend::Gvisor] => [gvisor_has_its_own_kernel_and_trees_end_there_too],
    &[Backend::DockerDirect] => [
        contexts_are_honoured_and_the_engine_is_remembered,
        tls_is_used_and_a_bad_certificate_is_refused,
        a_denied_or_absent_engine_is_named,
an_engine_that_remaps_users_takes_no_mount_that_it_could_not_write,
    ],
}

fn with_live_restore_a_command_runs_through_a_daemon_crash(world: &World) {
    let docker = world.own_docker(DockerOptions { live_restore: true, ..DockerOptions::default() });
    world.up(&[]);
    let sleep = world.sleep();
    let running =
        world.spawn_exec(&[], &format!("echo x >> n; seq 100000; {sleep}; seq 100001 3000000; exit 7"));
    let finished = std::thread::scope(|scope| {
        let reader = scope.spawn(|| running.finish());
        let sleeper = await_sleeper(&sleep);
        docker.crash();
        crate::world::send_signal(sleeper, rustix::process::Signal::INT);
        docker.revive();
        reader.join().unwrap()
    });
    let expected: String = (1..=3_000_000).map(|number| format!("{number}\n")).collect();
    assert!(finished.status == 7 && finished.text() == expected, "{}", finished.stderr);
    assert_eq!((world.sh("cat n"), &world.status()["generation"]), ("x".into(), &json!(1)));
}

fn without_it_the_call_waits_and_restarts(world: &World) {
    let docker = world.own_docker(DockerOptions::default());
    world.up(&[]);
    for crashes in [true, false] {
        let sleep = world.sleep();
        let running = world.spawn_exec(&["--json"], &format!("echo x >> n; {sleep}"));
        await_sleeper(&sleep);
        if crashes {
            docker.crash()
        } else {
            docker.shut_down()
        }
        assert_eq!(world.status()["state"], "unreachable");
        docker.revive();
        let receipt = running.finish().json();
        assert_eq!(
            (&receipt["outcome"], actions(&receipt)),
            (&json!("lost"), vec!["restarted"]),
            "{receipt}"
        );
        assert!(sleepers(&sleep).is_empty());
    }
    assert_eq!(world.sh("cat n"), "x\nx");
}

fn the_direct_link_needs_no_engine(world: &World) {
    let proxy = world.up_behind_proxy();
    proxy.freeze();
    assert_eq!(world.sh("sleep 1; echo hi"), "hi");
    proxy.thaw();
}

fn the_relay_takes_over_when_the_direct_link_is_gone(world: &World) {
    world.up(&[]);
    std::fs::remove_dir_all(world.sandbox_folders()[0].join("link")).unwrap();
    assert_has(world.sh("ps"), "relay");
    world.to_container(&["kill"]);
    assert_eq!(actions(&world.receipt(&[], "true")), ["restarted"]);
}

fn write_context(world: &World, name: &str, host: &str) -> String {
    let hashed = sha256(name);
    let meta = json!({"Name": name, "Endpoints": {"docker": {"Host": host}}});
    world.file(&format!(".docker/contexts/meta/{hashed}/meta.json"), meta.to_string());
    hashed
}

fn contexts_are_honoured_and_the_engine_is_remembered(world: &World) {
    let mut create = world.docker().command();
    create.args(["context", "create", "mine", "--docker", &format!("host={}", world.docker().host())]);
    assert!(create.env("DOCKER_CONFIG", world.path(".docker")).output().unwrap().status.success());
    write_context(world, "dead", &format!("unix://{}", world.path("nothing").display()));
    let up = |context: Option<&str>| {
        let patience = if context.is_none() { "1" } else { "60" };
        let mut command = world.making(&["up", BOX, "--json", "--patience", patience], Image::BusyBox, &[]);
        Running::spawn(command.env_remove("DOCKER_HOST").envs(context.map(|name| ("DOCKER_CONTEXT", name))))
            .finish()
    };
    world.file(".docker/config.json", r#"{"currentContext": "dead"}"#);
    assert_has(&up(None).error("backend_unreachable")["message"], "nothing");
    assert_has(&up(Some("mien")).error("invalid_argument")["hint"], "mine");
    up(Some("mine")).ok();
    world.to_container(&["kill"]);
    let mut elsewhere = world.command(&["exec", BOX, "--", "true"]);
    Running::spawn(elsewhere.env("DOCKER_HOST", format!("unix://{}", world.path("nothing").display())))
        .finish()
        .ok();
}

fn tls_is_used_and_a_bad_certificate_is_refused(world: &World) {
    const HOST: &str = "tcp://127.0.0.1:2376";
    let docker = world.docker();
    let run = |variables: &[(&str, &str)]| {
        let inner = world.making(&["run", "--json"], Image::BusyBox, &["--", "echo", "hi"]);
        let mut command = docker.in_network(inner.get_program());
        world.configure(command.args(inner.get_args()));
        Running::spawn(command.env("DOCKER_HOST", "").envs(variables.iter().copied())).finish()
    };
    let with = |folder: &std::path::Path| {
        run(&[
            ("DOCKER_HOST", HOST),
            ("DOCKER_TLS_VERIFY", "1"),
            ("DOCKER_CERT_PATH", folder.to_str().unwrap()),
        ])
    };
    assert_eq!(with(&docker.tls_folder()).json()["stdout"]["text"], "hi\n");
    with(&docker.foreign_tls_folder()).error("backend_denied");
    with(&world.path("no-certificates")).error("backend_denied");
    assert_has(&run(&[("DOCKER_HOST", HOST)]).error("backend_denied")["hint"], "DOCKER_TLS_VERIFY");

    let folder = format!(".docker/contexts/tls/{}/docker", write_context(world, "secure", HOST));
    let copy = |from: &std::path::Path, name| {
        world.file(&format!("{folder}/{name}"), std::fs::read(from.join(name)).unwrap())
    };
    for name in ["ca.pem", "cert.pem", "key.pem"] {
        copy(&docker.tls_folder(), name);
    }
    assert_eq!(run(&[("DOCKER_CONTEXT", "secure")]).json()["stdout"]["text"], "hi\n");
    for name in ["cert.pem", "key.pem"] {
        copy(&docker.foreign_tls_folder(), name);
    }
    run(&[("DOCKER_CONTEXT", "secure")]).error("backend_denied");
}

fn a_denied_or_absent_engine_is_named(world: &World) {
    needs_root();
    let as_user = |mut command: std::process::Command| {
        Running::spawn(command.uid(ORDINARY_UID).gid(ORDINARY_UID)).finish()
    };
    std::os::unix::fs::chown(world.path(""), Some(ORDINARY_UID), None).unwrap();
    let error = as_user(world.making(&["up", BOX, "--json", "--patience", "1h"], Image::BusyBox, &[]))
        .error("backend_denied");
    assert_has(&error["hint"], "usermod");
    let checks = as_user(world.command(&["doctor", "--json"])).json();
    assert_eq!(
        (&checks[0]["ok"], &checks[1]["ok"], &checks[1]["remedy"]),
        (&json!(true), &json!(false), &error["hint"])
    );

    let mut absent = world.command(&["doctor"]);
    assert_has(
        Running::spawn(absent.env("DOCKER_HOST", format!("unix://{}", world.path("nothing").display())))
            .finish()
            .ok(),
        "systemctl",
    );
    assert_has(&world.cli(&["doctor", "--json"]).json()[1]["detail"], "API 1.");
}

fn images_are_pulled_with_the_users_login_and_pinned(world: &World) {
    let docker = world.own_docker(DockerOptions::default());
    let registry = docker.registry(Some(("pat", "secret")));
    let image = registry.publish(Image::BusyBox, "tools");
    let up = |image: &str, options: &[&str]| {
        world.try_up(Image::BusyBox, &[&["--image", image], options].concat())
    };
    assert_has(&up(&image, &[]).error("image_unavailable")["cause"], "auth");
    world.file(
        ".docker/config.json",
        json!({"auths": {registry.address(): {"auth": "cGF0OnNlY3JldA=="}}}).to_string(),
    );
    up(&image, &["--pull", "never"]).error("image_unavailable");
    up(&image.replace("tools", "absent"), &[]).error("image_unavailable");
    assert_has(
        &up("localhost/busybx", &["--pull", "never"]).error("image_unavailable")["hint"],
        "localhost/busybox",
    );
    world.assert_nothing_left();

    let helper = format!(
        "#!/bin/sh\n[ \"$1 $(cat)\" = 'get {}' ] && echo '{{\"Username\": \"pat\", \"Secret\": \"secret\"}}'",
        registry.address()
    );
    world.script("bin/docker-credential-lab", &helper);
    let plain = std::fs::read(world.path(".docker/config.json")).unwrap();
    for settings in [
        json!({"credHelpers": {registry.address(): "lab"}}),
        json!({"credsStore": "lab", "auths": {registry.address(): {}}}),
    ] {
        world.file(".docker/config.json", settings.to_string());
        let mut run = world.placing(&["run", "--image", &image]);
        let ran = Running::spawn(
            run.args(["--", "true"]).env("PATH", format!("{}:/bin", world.path("bin").display())),
        )
        .finish();
        assert!(ran.status == 0 && ran.stderr.contains("pulling"), "{}", ran.stderr);
        docker.cli(&["rmi", &image]);
    }
    world.file(".docker/config.json", plain);
    let pulled = up(image.trim_end_matches(":latest"), &[]);
    assert_has(&pulled.stderr, "pulling");
    pulled.ok();

    // The tag moves and the image is deleted; the sandbox still gets the one that it was made from.
    let id = world.to_container(&["inspect", "-f", "{{.Image}}"]);
    world.to_container(&["rm", "-f"]);
    registry.publish(Image::NonRoot, "tools");
    docker.cli(&["rmi", "-f", &id]);
    assert_eq!(world.sh("id -u"), "0");
    assert_eq!(world.to_container(&["inspect", "-f", "{{.Image}}"]), id);
}

fn a_start_that_never_finishes_has_a_deadline(world: &World) {
    let proxy = world.up_behind_proxy();
    world.to_container(&["kill"]);
    proxy.swallow("/start");
    assert_eq!(world.exec(&["--json", "--patience", "2"], "true").error("backend_unreachable")["ran"], "no");
    let mut second = world.making(&["up", "second", "--json"], Image::BusyBox, &["--start-timeout", "3"]);
    Running::spawn(&mut second).finish().error("backend_unreachable");

    let requests = proxy.requests();
    let stuck = world.spawn_exec(&["--json", "--patience", "10"], "true");
    wait_until("the repair to begin", || proxy.requests() >= requests + 4);
    world.cli(&["rm", BOX]).ok();
    world.cli(&["rm", BOX]).ok();
    stuck.finish().error("sandbox_not_found");
    world.assert_nothing_left();
}

/// A `/run` of its own hides whatever engine the machine has.
fn podman_is_found_where_there_is_no_docker(world: &World) {
    let (socket, image) = (world.docker().socket(), world.docker().image(Image::BusyBox));
    needs_root();
    for (folder, variable) in
        [("/run/podman", "/run/user"), ("/run/user/podman", "/run/user"), ("/run/user/0/podman", "")]
    {
        let script = format!(
            r#"mount -t tmpfs tmpfs /run; mkdir -p {folder}; ln -s {socket:?} {folder}/podman.sock
               "$0" doctor; "$0" up box --image {image} --json; "$0" rm box"#
        );
        let mut command = std::process::Command::new("unshare");
        world
            .configure(command.args(["--mount", "sh", "-ec", &script]).arg(world.command(&[]).get_program()));
        let said =
            Running::spawn(command.env_remove("DOCKER_HOST").env("XDG_RUNTIME_DIR", variable)).finish().ok();
        assert_has(&said, &format!("at unix://{folder}/podman.sock"));
        assert_has(&said, r#""backend":"podman""#);
    }
}

fn a_podman_container_can_be_used_as_it_is(world: &World) {
    let name = world.existing(Image::NonRoot, &[]);
    world.cli(&["up", BOX, "--label", world.label(), "--container", &name]).ok();
    assert_eq!(world.sh("echo $(id -u) $PWD"), "1000 /app");
    world.to_container(&["kill"]);
    assert_eq!(actions(&world.receipt(&[], "true")), ["restarted"]);
}

/// Podman takes Ctrl-P and Ctrl-Q for "detach" when each arrives by itself.
fn detach_keys_in_the_input_are_data(world: &World) {
    let proxy = world.up_behind_proxy();
    let mut running = world.spawn_exec(&["-i"], "echo ready; cat");
    assert_eq!(running.line(), "ready\n");
    proxy.dribble(std::time::Duration::from_millis(3));
    let input = b"\x10\x11\x10\x10\x1c\x1d".repeat(8);
    let finished = running.finish_with(&input);
    assert_eq!((finished.stdout, finished.stderr), (input, String::new()));
}

fn the_relay_is_tested_on_docker_26(world: &World) {
    assert_has(&world.cli(&["doctor", "--json"]).json()[1]["detail"], "engine 26.");
}

fn gvisor_has_its_own_kernel_and_trees_end_there_too(world: &World) {
    world.up(&[]);
    assert_ne!(world.sh("uname -r").as_bytes(), rustix::system::uname().release().to_bytes());
    let receipt = world.receipt(&["--timeout", "2"], "sleep 901 & setsid sleep 902 & sleep 903");
    assert_eq!(
        (&receipt["outcome"], world.sh("ps | grep -c 'slee[p]'; true")),
        (&json!("timed_out"), "0".into())
    );
    assert_eq!(world.exec(&["-u", "agent"], "id -u").ok(), "1000\n");
    // A quiet command is not taken for one that waits for input.
    assert_has(world.receipt(&["-t", "--size", "50x10"], "sleep 2; stty size"), "10 50");
    world.sh("sleep 900 &");
    world.cli(&["stop", BOX]).ok();
    assert_eq!(world.sh("ps | grep -c 'slee[p]'; true"), "0");
    world.to_container(&["rm", "-f"]);
    assert_eq!(actions(&world.receipt(&[], "true")), ["recreated"]);
}

fn an_engine_that_remaps_users_takes_no_mount_that_it_could_not_write(world: &World) {
    world.own_docker(DockerOptions { remaps_users: true, ..DockerOptions::default() });
    world.file("data/given", "given");
    assert_has(
        &world.try_up(Image::BusyBox, &["-v", "./data:/data"]).error("unsupported")["message"],
        "userns-remap",
    );
    world.up(&["-v", "./data:/shown:ro", "--copy", "data"]);
    assert_eq!(world.sh("echo ' twice' >> given; cat /shown/given given"), "givengiven twice");
    std::os::unix::fs::chown(world.path("data"), Some(200_000), None).unwrap();
    world.up(&["-v", "./data:/data", "--user", "root", "--recreate"]);
    world.sh("touch /data/made");
}

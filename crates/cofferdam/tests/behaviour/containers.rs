//! Images of every shape, the options that only containers have, and containers that are the user's own.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use cofferdam_lab::{Image, Setting, wait_until};
use serde_json::{Value, json};

use crate::process::{Running, actions, assert_has};
use crate::world::{BOX, Backend, DOCKER, IMAGES, ORDINARY_UID, World, await_sleeper, sleepers};

crate::cases! {
    IMAGES => [a_non_root_image_works_on_a_read_only_root, sudo_works_only_when_allowed],
    DOCKER => [an_image_with_no_shell_works, the_guest_outlives_the_process_limit],
    &[Backend::DockerDirect, Backend::Podman] => [
        defaults_are_safe,
        options_reach_the_engine,

a_mount_can_ask_for_a_label,
        the_entrypoint_runs_only_when_asked,
        set_up_alone_has_the_network,
        a_published_port_is_on_loopback,
        files_in_a_writable_mount_belong_to_the_caller,
        what_is_not_persisted_cannot_be_recreated,
        a_start_that_the_engine_refuses_gives_its_words,
        only_what_has_our_label_is_collected,
    ],
    &[Backend::DockerDirect, Backend::Kubernetes] => [gpus_are_asked_for],
&[Backend::DockerDirect] => [an_image_of_another_platform_has_its_own_settings_and_the_engines_guest],
&[Backend::DockerExisting] => [an_existing_container_is_left_as_it_was, the_guest_finds_a_place_on_a_read_only_root],
}

fn inspect(world: &World) -> Value {
    serde_json::from_str::<Value>(&world.to_container(&["inspect"])).unwrap()[0].take()
}

fn a_non_root_image_works_on_a_read_only_root(world: &World) {
    world.try_up(Image::NonRoot, &["--read-only", "--setup", "id -u > /tmp/set-up"]).ok();
    let script = "id -u; id -G; echo $HOME $FROM_IMAGE $PWD; cat seed.txt /tmp/set-up; touch new /tmp/new; touch ~/new || echo no";
    assert_eq!(world.sh(script), "1000\n1000 2000\n/home/agent yes /app\nseed\n0\nno");
    world.try_up(Image::NonRoot, &["--workdir", "/elsewhere", "--recreate"]).ok();
    world.cli(&["stop", BOX]).ok();
    assert_eq!(world.sh("touch mine; pwd; ls /.cofferdam/private || echo private"), "/elsewhere\nprivate");
}

fn an_image_with_no_shell_works(world: &World) {
    world.try_up(Image::NoShell, &[]).ok();
    assert_eq!(world.cli(&["exec", BOX, "--", "/echo", "hi"]).ok(), "hi\n");
    assert_has(&world.exec(&["--json"], "echo hi").error("program_not_found")["cause"], "scripts need sh");
}

fn the_guest_outlives_the_process_limit(world: &World) {
    world.up(&["--pids-limit", "40"]);
    let sleep = world.sleep();
    let receipt = world
        .receipt(&["--timeout", "3"], &format!("(while :; do {sleep} & done) 2>/dev/null; exec {sleep}"));
    assert_eq!((&receipt["outcome"], sleepers(&sleep).len()), (&json!("timed_out"), 0));
    assert_eq!(world.receipt(&[], "true")["generation"], 1);
}

fn defaults_are_safe(world: &World) {
    world.up(&["-e", "TOKEN=hunter2"]);
    let script = "grep -E 'CapEff|NoNewPrivs' /proc/self/status; ls /sys/class/net; cat /sys/fs/cgroup/pids/pids.max /sys/fs/cgroup/pids.max 2>/dev/null; \
                  touch /.cofferdam/private/link/x || echo read-only";
    assert_eq!(world.sh(script), "CapEff:\t00000000000000eb\nNoNewPrivs:\t1\nlo\n2048\nread-only");
    assert_eq!(world.status()["network"], "none");
    assert!(
        !inspect(world).to_string().contains("hunter2") && !world.status().to_string().contains("hunter2")
    );
}

fn options_reach_the_engine(world: &World) {
    let limits =
        ["--memory", "96m", "--cpus", "0.5", "--pids-limit", "99", "--shm-size", "8m", "--runtime", "runc"];
    world.up(&[
        &limits[..],
        &["--cap-drop", "all", "--cap-add", "net_raw", "--interpreter", "sh -e -c", "--network", "on"],
    ]
    .concat());
    let host = inspect(world)["HostConfig"].take();
    let found =
        ["Memory", "NanoCpus", "PidsLimit", "ShmSize", "NetworkMode"].map(|field| host[field].clone());
    assert_eq!(found, [json!(96 << 20), json!(500_000_000), json!(99), json!(8 << 20), json!("bridge")]);
    assert_eq!(
        world.sh("grep -E 'CapEff|CapBnd' /proc/self/status"),
        "CapEff:\t0000000000002000\nCapBnd:\t0000000000002000"
    );
    assert_eq!(world.exec(&[], "false; true").status, 1);
    for (option, value, near) in [("--network", "brige", "bridge"), ("--runtime", "runk", "runc")] {
        assert_has(
            &world.try_up(Image::BusyBox, &[option, value, "--recreate"]).error("invalid_argument")["hint"],
            near,
        );
    }
    assert_eq!(world.receipt(&[], "true")["generation"], 1);
}

fn the_entrypoint_runs_only_when_asked(world: &World) {
    world.try_up(Image::NonRoot, &[]).ok();
    assert_eq!(world.sh("ls /tmp"), "");
    world
        .try_up(
            Image::NonRoot,
            &["--image-entrypoint", "--ready", "test -s /tmp/entrypoint-ran", "--recreate"],
        )
        .ok();
    assert_eq!(world.sh("cat /tmp/entrypoint-ran"), "started");
}

fn set_up_alone_has_the_network(world: &World) {
    const INTERFACES: &str = "echo $(tail -n +3 /proc/net/dev | cut -d: -f1 | tr -d ' ' | sort)";
    world.up(&["--setup-network", "--setup", &format!("{INTERFACES} > /seen")]);
    for verb in [&["restart"][..], &["rm", "-f"], &["kill"]] {
        assert_eq!(world.sh(&format!("cat /seen; {INTERFACES}")), "eth0 lo\nlo");
        world.to_container(verb);
    }
}

fn a_published_port_is_on_loopback(world: &World) {
    world.up(&["--network", "on", "-p", "8000", "--service", "echo served > page; httpd -f -p 8000"]);
    let address = world.docker().cli(&["port", &world.container(), "8000"]);
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    let host_port: u16 = address.rsplit(':').next().unwrap().parse().unwrap();
    let published =
        json!({"port": 8000, "protocol": "tcp", "host_address": "127.0.0.1", "host_port": host_port});
    assert_eq!(world.status()["ports"], json!([published]));
    assert_has(world.cli(&["up", BOX]).ok(), &format!("port 8000/tcp at {address}"));
    let mut fetch = world.docker().in_network("busybox");
    fetch.args(["wget", "-q", "-O-", &format!("http://{address}/page")]).env_remove("http_proxy");
    wait_until("the page", || fetch.output().unwrap().stdout == b"served\n");
    assert_eq!(world.cli(&["stop", BOX, "--json"]).json()["ports"], json!([]));
}

fn files_in_a_writable_mount_belong_to_the_caller(world: &World) {
    let proxy = world.proxy();
    world.file("project/given", "given\n");
    for path in [proxy.path(), &world.path("project"), &world.path("")] {
        std::os::unix::fs::chown(path, Some(ORDINARY_UID), Some(ORDINARY_UID)).unwrap();
    }
    let script = "cat given; id -un; touch made ~/at-home; touch /ro/x || echo read-only";
    let mut run = world.making(
        &["run"],
        Image::BusyBox,
        &["-v", "./project:/workspace", "-v", "./project:/ro:ro", "-c", script],
    );
    let finished = Running::spawn(run.uid(ORDINARY_UID).gid(ORDINARY_UID).env("USER", "pat")).finish();
    let is_rootless = matches!(Setting::current(), Some(Setting::RootlessDocker | Setting::RootlessPodman));
    assert_eq!(finished.ok(), format!("given\n{}\nread-only\n", if is_rootless { "root" } else { "pat" }));
    assert_eq!(world.path("project/made").metadata().unwrap().uid(), ORDINARY_UID);
}

fn sudo_works_only_when_allowed(world: &World) {
    world.try_up(Image::Debian, &["-u", "agent"]).ok();
    assert_ne!(world.exec(&[], "sudo -n id -u").status, 0);
    world.try_up(Image::Debian, &["-u", "agent", "--allow-setuid", "--recreate"]).ok();
    let finished = world.exec(&[], "sudo -n id -u");
    assert_eq!((finished.ok(), finished.stderr), ("0\n".into(), String::new()));
}

fn what_is_not_persisted_cannot_be_recreated(world: &World) {
    world.try_up(Image::NonRoot, &["--no-persist"]).ok();
    assert_eq!(world.sh("touch new; cat seed.txt"), "seed");
    world.cli(&["up", BOX, "--recreate", "--json"]).error("spec_conflict");
    world.to_container(&["rm", "-f"]);
    world.exec(&["--json"], "true").error("sandbox_gone");
    assert_eq!(world.cli(&["up", BOX, "--json"]).json()["repairs"][0]["lost"][2], "workspace");
    assert_eq!(world.sh("ls"), "seed.txt");
}

fn a_start_that_the_engine_refuses_gives_its_words(world: &World) {
    let options = ["--network", "on", "-p", "18080:80"];
    world.up(&options);
    let second =
        Running::spawn(&mut world.making(&["up", "second", "--json"], Image::BusyBox, &options)).finish();
    assert_has(&second.error("guest_unavailable")["cause"], "already ");
    assert_eq!(world.cli(&["ls", "--json"]).json().as_array().unwrap().len(), 1);
}

fn only_what_has_our_label_is_collected(world: &World) {
    world.up(&[]);
    let (docker, ours) = (world.docker(), inspect(world));
    let name = ours["Name"].as_str().unwrap().trim_start_matches('/');
    let home = format!("cofferdam.home={}", ours["Config"]["Labels"]["cofferdam.home"].as_str().unwrap());
    let volume = |label: &str| {
        docker.cli(&["volume", "create", "--label", label, "--label", "cofferdam.sandbox=unknown"])
    };
    let (orphan, foreign) = (volume(&home), volume("cofferdam.home=another"));
    world.to_container(&["rm", "-f"]);
    let namesake = docker.cli(&["create", "--name", name, docker.image(Image::BusyBox), "true"]);
    assert_eq!(actions(&world.receipt(&[], "true")), ["recreated"]);
    assert_eq!(world.cli(&["gc", "--json"]).json()["leftovers"], json!([format!("volume {orphan}")]));
    assert_eq!(actions(&world.receipt(&[], "true")), [""; 0]);
    world.cli(&["rm", BOX]).ok();
    docker.cli(&["volume", "rm", &foreign]);
    docker.cli(&["rm", &namesake]);
}

fn an_existing_container_is_left_as_it_was(world: &World) {
    let (docker, name) = (world.docker(), world.existing(Image::NonRoot, &["-e", "OWN=value"]));
    assert_has(world.try_up(Image::NonRoot, &["--memory", "1g"]).error("unsupported"), "--memory");
    assert_has(
        &world.cli(&["up", BOX, "--json", "--container", &format!("{name}x")]).error("sandbox_not_found")["hint"],
        &name,
    );
    let state = || {
        (
            docker.cli(&["inspect", "-f", "{{.State.Status}} {{.State.StartedAt}}", &name]),
            docker.cli(&["diff", &name]),
        )
    };
    let before = state();
    world.try_up(Image::NonRoot, &[]).ok();
    let sleep = world.sleep();
    assert_eq!(world.sh(&format!("setsid {sleep} & echo $(id -u) $OWN $PWD")), "1000 value /app");
    await_sleeper(&sleep);
    world.cli(&["rm", BOX]).ok();
    assert_eq!(state(), before);
    world.try_up(Image::NonRoot, &[]).ok();
    docker.cli(&["rm", "-f", "-v", &name]);
    world.exec(&["--json"], "true").error("sandbox_gone");
}

fn the_guest_finds_a_place_on_a_read_only_root(world: &World) {
    world.existing(Image::BusyBox, &["--read-only"]);
    world.up(&[]);
    assert_eq!(world.sh("pwd"), "/");
    world.to_container(&["kill"]);
    assert_eq!(actions(&world.receipt(&[], "true")), ["restarted"]);
}

fn an_image_of_another_platform_has_its_own_settings_and_the_engines_guest(world: &World) {
    world.try_up(Image::Platforms, &["--platform", "linux/s390x", "--pull", "never"]).ok();
    assert_eq!(world.sh("echo $PLATFORM"), "s390x");
    world.to_container(&["rm", "-f"]);
    assert_eq!(world.sh("echo $PLATFORM"), "s390x");
}

/// No kernel here has SELinux, so this shows only that the engine is asked.
fn a_mount_can_ask_for_a_label(world: &World) {
    world.file("data/given", "given");
    world.file("more/given", "");
    world.up(&["-v", "./data:/data:z", "-v", "./more:/more:ro,Z"]);
    assert_eq!(
        world.sh("cat /data/given; touch /data/made; touch /more/made || echo ' read-only'"),
        "given read-only"
    );
    if world.backend != Backend::Podman {
        let modes =
            world.to_container(&["inspect", "-f", "{{range .Mounts}}{{.Destination}}={{.Mode}} {{end}}"]);
        assert!(modes.contains("/data=rw,z") && modes.contains("/more=ro,Z"), "{modes}");
    }
    world.cli(&["stop", BOX]).ok();
    std::fs::remove_dir_all(world.path("more")).unwrap();
    assert_has(&world.exec(&["--json"], "true").error("invalid_argument")["message"], "cannot be mounted");
    assert!(!world.path("more").exists());
}

/// No machine here has one.
fn gpus_are_asked_for(world: &World) {
    // A pod waits for one until the patience is spent.
    let (patience, words) = if world.backend == Backend::Kubernetes {
        ("3", "Insufficient nvidia.com/gpu")
    } else {
        ("60", "[[gpu]]")
    };
    assert_has(world.try_up(Image::BusyBox, &["--gpus", "1", "--patience", patience]).text(), words);
}

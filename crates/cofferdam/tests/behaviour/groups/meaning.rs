//! A Compose file means what it means to `docker compose`.

use cofferdam_lab::{Image, wait_until};
use serde_json::json;

use super::{DB, ROWS, SHOP, status, try_up, up, write};
use crate::cases;
use crate::world::Backend::*;
use crate::world::{BOX, DOCKER, IMAGES, World};

cases! {
    IMAGES => [
        services_start_in_order_and_find_each_other,
        members_reach_only_those_on_their_networks,
        a_command_that_ends_follows_its_restart_key,
        a_dependency_that_fails_leaves_nothing,
    ],
    DOCKER => [what_a_service_says_applies, a_group_is_made_anew_on_its_volumes],
    &[DockerDirect] => [more_groups_than_the_engine_has_pools_for, what_cannot_be_honoured_is_refused_by_name],
    &[Kubernetes] => [an_entrypoint_that_a_cluster_does_not_tell_is_not_guessed],
}

#[track_caller]
fn awaited(world: &World, script: &str) -> String {
    world.exec(&["--timeout", "60"], script).ok().trim_end().into()
}

fn services_start_in_order_and_find_each_other(world: &World) {
    let started = up(world, SHOP);
    assert_eq!(started["group"]["members"], json!({"client": BOX, "db": DB, "seed": "box.seed"}));
    assert_eq!((&started["network"], &started["group"]["networks"]), (&json!("on"), &json!(["default"])));
    assert_eq!(awaited(world, "until [ -s /tmp/first ]; do sleep 0.01; done; cat /tmp/first"), "seeded");
    assert_eq!(try_up(world, BOX, &[]).json()["repairs"], json!([]));

    world.cli(&["update", DB, "--label", "a=b"]).ok();
    assert_eq!(world.cli(&["ls", "--label", "a=b", "--json"]).json().as_array().unwrap().len(), 3);
    world.cli(&["rm", DB, "--json"]).error("invalid_argument");
    world.cli(&["stop", BOX]).ok();
    assert_eq!(status(world, DB)["state"], "stopped");
    assert_eq!(world.sh(ROWS), "seeded");
    world.cli(&["rm", BOX]).ok();
    world.assert_nothing_left();
}

fn members_reach_only_those_on_their_networks(world: &World) {
    let compose = r#"
x-server: &server {image: BUSYBOX, entrypoint: [httpd, -f, -h, /etc], healthcheck: {test: wget -qO- 127.0.0.1/passwd}}
services:
  vault: {<<: *server, networks: [back]}
  victim: {<<: *server, networks: {back: , front: {aliases: [shop.example]}}}
  attacker: {<<: *server, networks: [front], x-default: true}
networks: {front: {internal: true}, back: {internal: true}}
"#;
    write(world, compose);
    world.file(
        "task/other.yaml",
        format!(
            "services: {{web: {{image: {}, entrypoint: [httpd, -f, -h, /etc]}}}}",
            world.image(Image::BusyBox)
        ),
    );
    let starts = [("other", "task/other.yaml"), ("third", "task/other.yaml"), (BOX, "task/compose.yaml")];
    for running in starts.map(|(name, file)| world.up_from(name, &["--no-persist", "--compose", file])) {
        running.finish().ok();
    }
    let reaches = |from: &str, to: &str| {
        world.cli(&["exec", from, "-c", &format!("timeout 1 nc {to} 80 -e true")]).status == 0
    };
    let address = |name| world.sh_in(name, "ip -4 -o address show eth0 | awk '{print $4}' | cut -d/ -f1");
    wait_until("the web server", || reaches("other", "web"));
    assert!(reaches(BOX, "victim") && reaches(BOX, "shop.example") && reaches("box.victim", "vault"));
    assert!(reaches("box.victim", &address("box.vault")));
    for (from, to) in [(BOX, "box.vault"), (BOX, "other"), ("other", BOX), ("third", "other")] {
        assert!(!reaches(from, &address(to)), "{from} reaches {to}");
    }
    assert_eq!(
        (&status(world, BOX)["network"], &status(world, "box.victim")["group"]["networks"]),
        (&json!("internal"), &json!(["back", "front"]))
    );
}

fn what_a_service_says_applies(world: &World) {
    world.file("task/.env", "WORD=fromfile\nOTHER=fromfile");
    world.file("task/data/note", "mounted");
    world.file(
        "task/image/Dockerfile",
        format!("FROM {}\nENTRYPOINT [\"sh\", \"-c\"]\nWORKDIR /opt", world.image(Image::BusyBox)),
    );
    let compose = r#"
services:
  second:
    build: image
    command: ['echo "$$0 $$(pwd) $$(id -u) $$A" >/tmp/said; trap "touch /kept/stopped; exit" USR1; sleep 100000 & wait', zero]
    user: agent
    hostname: named
    environment: {A: '${WORD} ${OTHER} $$HOME "q"', UNSET: }
    volumes: [./data:/data:ro, ./made:/made, kept:/kept, {type: tmpfs, target: /fast}]
    extra_hosts: [elsewhere:192.0.2.1]
    ulimits: {nofile: 321, nproc: {soft: 9000, hard: 9000}}
    mem_limit: 64m
    memswap_limit: 96m
    mem_reservation: 32m
    logging: {driver: json-file, options: {max-size: 1m}}
    cap_drop: [NET_RAW]
    stop_signal: SIGUSR1
  first: {image: IMAGE, network_mode: none, volumes: [kept:/app]}
volumes: {kept: }
"#;
    write(world, &compose.replace("IMAGE", world.image(Image::NonRoot)));
    try_up(world, BOX, &["--compose-env", "OTHER=given", "--env", "B=added"]).ok();
    let said = awaited(world, "until [ -s /tmp/said ]; do sleep 0.01; done; cat /tmp/said");
    assert_eq!(said, "zero /opt 1000 fromfile given $HOME \"q\"");
    let script = "hostname; ulimit -n; echo $B ${UNSET-none}; cat /data/note; echo; grep -c elsewhere /etc/hosts; stat -f -c %T /fast";
    assert_eq!(world.sh(script), "named\n321\nadded none\nmounted\n1\ntmpfs");
    assert_eq!(
        world.sh("touch /data/x /opt/x 2>&1 | cut -d: -f3"),
        " Read-only file system\n Permission denied"
    );
    assert_eq!(
        world.to_container(&[
            "inspect",
            "--format",
            "{{.HostConfig.Memory}} {{.HostConfig.MemorySwap}} {{.HostConfig.MemoryReservation}}"
        ]),
        format!("{} {} {}", 64 << 20, 96 << 20, 32 << 20)
    );
    let capabilities =
        |name| world.cli(&["exec", name, "-u", "0", "-c", "grep CapEff /proc/self/status | cut -f2"]).ok();
    assert_eq!([capabilities(BOX), capabilities("box.first")], ["00000000a80405fb\n", "00000000a80425fb\n"]);
    assert!(world.path("task/made").is_dir());
    assert_eq!(
        world.sh_in(
            "box.first",
            "until [ -e /tmp/entrypoint-ran ]; do sleep 0.01; done; ls /sys/class/net; echo $B"
        ),
        "lo"
    );
    world.cli(&["exec", BOX, "-u", "0", "-c", "chmod 777 /kept"]).ok();
    world.cli(&["stop", BOX]).ok();
    world.sh("test -e /kept/stopped");
}

fn a_command_that_ends_follows_its_restart_key(world: &World) {
    let service = |name: &str, restart: &str, script: &str| {
        format!(
            "  {name}: {{image: BUSYBOX, network_mode: none, restart: '{restart}', entrypoint: [sh, -c, 'echo >>/runs; {script}']}}\n"
        )
    };
    let sleep = world.sleep();
    let services = [
        service("main", "no", &format!("{sleep} & exec httpd -f")),
        service("again", "always", "exec httpd -f"),
        service("twice", "on-failure:2", "exit 4"),
    ];
    write(world, &format!("services:\n{}", services.concat()));
    try_up(world, BOX, &["--no-persist"]).ok();
    let crash = "until killall httpd; do sleep 0.01; done";
    let ending = |name| world.cli(&["wait", name, "@entrypoint", "--json"]).json();
    world.sh(crash);
    assert_eq!(ending(BOX)["signal"], 15);
    wait_until("its other process to end", || crate::world::sleepers(&sleep).is_empty());
    world.sh_in(
        "box.again",
        &format!("{crash}; until [ $(wc -l </runs) = 2 ] && pidof httpd; do sleep 0.01; done"),
    );
    assert_eq!(ending("box.twice")["exit_code"], 4);
    assert_eq!([BOX, "box.twice"].map(|name| world.sh_in(name, "wc -l </runs")), ["1", "3"]);
    assert_eq!(world.cli(&["kill", "box.again", "@entrypoint", "--json"]).json()["outcome"], "cancelled");
}

fn a_dependency_that_fails_leaves_nothing(world: &World) {
    let failures = [
        (
            "service_healthy",
            "entrypoint: [sleep, '99'], healthcheck: {test: echo unwell; false, interval: 50ms}",
            "unwell",
        ),
        ("service_healthy", "entrypoint: [sh, -c, 'echo crashed'], healthcheck: {test: 'false'}", "crashed"),
        ("service_completed_successfully", "entrypoint: [sh, -c, 'echo failed; exit 1']", "failed"),
    ];
    for (condition, db, words) in &failures[..if world.backend == Kubernetes { 1 } else { 3 }] {
        let main = format!(
            "main: {{image: BUSYBOX, entrypoint: [], depends_on: {{db: {{condition: {condition}}}}}}}"
        );
        write(
            world,
            &format!(
                "services: {{{main}, db: {{image: BUSYBOX, volumes: [vol:/v], {db}}}}}\nvolumes: {{vol: }}"
            ),
        );
        let error = try_up(world, BOX, &[]).error("setup_failed");
        assert!(
            error["message"].as_str().unwrap().starts_with("main waits for db") && error["cause"] == *words,
            "{error}"
        );
        world.assert_nothing_left();
    }
}

fn a_group_is_made_anew_on_its_volumes(world: &World) {
    up(world, SHOP);
    world.sh("echo kept >file");
    write(world, &SHOP.replace("seed:", "fill:"));
    try_up(world, BOX, &[]).error("spec_conflict");
    let started = try_up(world, BOX, &["--recreate", "--network", "none"]).json();
    assert_eq!(
        (&started["group"]["members"]["fill"], &started["network"]),
        (&json!("box.fill"), &json!("internal"))
    );
    assert_eq!(world.sh(&format!("cat file; {ROWS}")), "kept\nseeded\nseeded");
    world.cli(&["status", "box.seed", "--json"]).error("sandbox_not_found");

    // A service with a new image has that image's files, and its volumes still.
    world.sh_in(DB, "touch old");
    let db = "user: root, working_dir: /workspace, command: [], entrypoint: [httpd, -f, -h, /data]";
    world.file(
        "task/compose.override.yaml",
        format!("services: {{db: {{image: {}, {db}}}}}", world.image(Image::NonRoot)),
    );
    world.up_from(BOX, &["--compose", "task", "--recreate"]).finish().ok();
    assert_eq!([world.sh("cat file"), world.sh_in(DB, "ls; head -1 /data/rows")], ["kept", "seeded"]);
}

fn more_groups_than_the_engine_has_pools_for(world: &World) {
    let networks = Vec::from_iter((0..12).map(|number| format!("n{number}"))).join(", ");
    write(
        world,
        &format!("services: {{main: {{image: BUSYBOX, networks: [{networks}]}}}}\nnetworks: {{{networks}}}"),
    );
    let options = ["--compose", "task/compose.yaml", "--patience", "300"];
    for running in ["a", "b", "c"].map(|name| world.up_from(name, &options)) {
        running.finish().ok();
    }
    assert_eq!(world.sh_in("c", "ip -4 -o address | grep -c /24"), "12");
}

fn what_cannot_be_honoured_is_refused_by_name(world: &World) {
    for (compose, options, code, words) in [
        (
            "services: {a: {image: a, pid: host, deploy: {replicas: 2}}}",
            &[][..],
            "unsupported",
            "services.a.deploy.replicas, services.a.pid",
        ),
        ("services: {a: {image: a, imagee: b}}", &[], "invalid_argument", "imagee"),
        ("services: {a: {image: '${X:?give X}'}}", &[], "invalid_argument", "give X"),
        ("services: {a: {image: a}, b: {image: a}}", &["--idle", "1m"], "unsupported", "--idle"),
        ("services: {a: {image: a}}", &["--image", "b"], "invalid_argument", "--image"),
    ] {
        write(world, compose);
        let error = try_up(world, BOX, options).error(code);
        assert!(error.to_string().contains(words), "{error}");
    }
    world.making(&["up", DB], Image::BusyBox, &[]).output().unwrap();
    write(world, SHOP);
    assert!(try_up(world, BOX, &[]).error("spec_conflict")["message"].as_str().unwrap().contains(DB));
}

fn an_entrypoint_that_a_cluster_does_not_tell_is_not_guessed(world: &World) {
    write(
        world,
        &format!("services: {{a: {{image: {}, command: [sleep, '9']}}}}", world.image(Image::NonRoot)),
    );
    assert!(try_up(world, BOX, &[]).error("unsupported")["hint"].as_str().unwrap().contains("entrypoint"));
}

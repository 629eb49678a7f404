//! What is peculiar to an SSH host.

use std::os::unix::fs::PermissionsExt;

use cofferdam_lab::{Image, SshHost, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::process::{Finished, Running, actions, assert_has, sha256};
use crate::world::{BOX, Backend, World, await_sleeper, send_signal, sleepers};

crate::cases! {
    &[Backend::Ssh] => [
        the_workspace_is_in_the_home_and_only_our_folders_are_deleted,
        calls_share_one_connection_and_one_guest_program,
        a_command_runs_through_an_sshd_restart_and_a_reboot_is_a_restart,
        a_host_or_a_user_that_is_not_known_is_refused_with_no_prompt,
        what_it_cannot_enforce_is_refused_and_status_says_why,
        a_destination_is_never_an_option,
        aliases_with_other_proxy_commands_have_their_own_connections,
        doctor_needs_a_host_and_not_only_a_client,
        the_users_own_config_and_jump_host_apply,
        any_home_works_and_root_can_switch_users,
        a_deleted_guest_is_put_back_and_leftovers_are_collected,
    ],
    &[Backend::DockerSsh] => [an_engine_that_cannot_be_reached_says_why],
}

/// With the default workspace.
fn up_with(world: &World, name: &str, destination: &str, config: &str) -> Finished {
    let config = world.file(&format!("{name}.config"), config);
    world.cli(&[
        "up",
        name,
        "--json",
        "--label",
        world.label(),
        "--ssh",
        destination,
        "--ssh-config",
        &config,
    ])
}

fn config(world: &World) -> String {
    std::fs::read_to_string(world.host().config()).unwrap()
}

fn aliases_with_other_proxy_commands_have_their_own_connections(world: &World) {
    let (first, second) = (world.host(), SshHost::start(&[]));
    for (name, host) in [("one", first), ("two", &second)] {
        host.run(&format!("echo {name} > /home/agent/name"));
        let own = std::fs::read_to_string(host.config()).unwrap();
        let port = host.proxy().port();
        let way =
            format!("Port 22\nHostKeyAlias [127.0.0.1]:{port}\nProxyCommand busybox nc 127.0.0.1 {port}\n");
        up_with(world, name, name, &(way + &own)).ok();
        assert_eq!(world.cli(&["exec", name, "-c", "cat ~/name"]).ok(), format!("{name}\n"));
    }
    world.cli(&["rm", "two"]).ok();
}

fn the_workspace_is_in_the_home_and_only_our_folders_are_deleted(world: &World) {
    let (host, up) = (world.host(), up_with(world, BOX, SshHost::NAME, &config(world)).json());
    let workspace = up["workspace"].as_str().unwrap();
    assert!(workspace.starts_with("/home/agent/.cofferdam/"), "{up}");
    host.run("mkdir /home/agent/own; touch /home/agent/own/file; chown -R agent /home/agent/own");
    let script =
        "ln -s ~/own link; mkdir -p locked/in; chmod 000 locked; echo $PWD $USER $FROM_LOGIN$SSH_CONNECTION";
    let finished = world.exec(&[], script);
    assert_eq!((finished.ok(), finished.stderr), (format!("{workspace} agent yes\n"), String::new()));
    assert_eq!(host.path("/home/agent/.cofferdam").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    world.cli(&["rm", BOX]).ok();
    assert!(!host.path(workspace).exists());

    for folder in ["/home/agent/own", "/home/agent/new/it's \"$(odd)\"\n"] {
        world.up(&["--workdir", folder]);
        world.sh("touch made");
        world.cli(&["rm", BOX]).ok();
        assert!(host.path(folder).join("made").exists());
    }
    assert!(host.path("/home/agent/own/file").exists());
    let error = world.try_up(Image::BusyBox, &["--workdir", "/etc/closed"]).error("guest_unavailable");
    assert_has(&error["cause"], "Permission denied");
}

fn calls_share_one_connection_and_one_guest_program(world: &World) {
    let host = world.host();
    let ups = ["one", "two", "six"]
        .map(|name| Running::spawn(&mut world.making(&["up", name], Image::BusyBox, &[])));
    ups.into_iter().for_each(|up| drop(up.finish().ok()));
    let programs = host.run("cd /home/agent/.cofferdam/guests; sha256sum *");
    let hash = sha256(cofferdam_guest::PROGRAM);
    assert_eq!(programs, format!("{hash}  {}", &hash[..32]));

    let counts = || (host.proxy().accepted(), host.run("stat -c %i /home/agent/.cofferdam/guests/*"));
    let before = counts();
    world.up(&[]);
    (0..5).for_each(|_| drop(world.sh("true")));
    assert_eq!(counts(), before);
    // A call asks that connection for a session by itself.
    let mut with_no_ssh = world.command(&["exec", BOX, "--patience", "5s", "--", "echo", "hi"]);
    assert_eq!(Running::spawn(with_no_ssh.env("PATH", "/nowhere")).finish().ok(), "hi\n");
    // More at once than sshd allows on one connection.
    let calls: Vec<_> = (0..14)
        .map(|_| world.spawn_exec(&[], "echo >> n; until [ $(wc -l < n) = 14 ]; do sleep 0.1; done"))
        .collect();
    calls.into_iter().for_each(|call| drop(call.finish().ok()));
}

fn a_command_runs_through_an_sshd_restart_and_a_reboot_is_a_restart(world: &World) {
    world.up(&[]);
    let (host, sleep) = (world.host(), world.sleep());
    let script = format!("echo x >> n; echo before; {sleep}; echo after; exit 7");
    let running = world.spawn_exec(&["--json"], &script);
    let sleeper = await_sleeper(&sleep);
    host.stop_sshd();
    assert_eq!(world.status()["state"], "unreachable");
    let checks = world.cli(&["doctor", "--json"]).json();
    assert_eq!(
        (&checks[2]["ok"], &checks[4]["backend"], &checks[4]["ok"]),
        (&json!(true), &json!("ssh"), &json!(false))
    );
    send_signal(sleeper, Signal::INT);
    host.start_sshd();
    let receipt = running.finish().json();
    assert_eq!(
        (&receipt["exit_code"], &receipt["stdout"]["text"], actions(&receipt)),
        (&json!(7), &json!("before\nafter\n"), vec!["reconnected"])
    );

    let running = world.spawn_exec(&["--json"], &script);
    await_sleeper(&sleep);
    host.reboot();
    let receipt = running.finish().json();
    let repair = json!({"action": "restarted", "cause": "the host was restarted", "lost": ["processes"]});
    assert_eq!((&receipt["outcome"], &receipt["repairs"]), (&json!("lost"), &json!([repair])));
    assert_eq!(world.sh("cat n"), "x\nx");
}

fn a_host_or_a_user_that_is_not_known_is_refused_with_no_prompt(world: &World) {
    let (host, config) = (world.host(), config(world));
    let asker = world.file("asker", format!("#!/bin/sh\ntouch {:?}\necho yes\n", world.path("asked")));
    std::fs::set_permissions(&asker, PermissionsExt::from_mode(0o755)).unwrap();
    let other_key = std::fs::read_to_string(host.path("/etc/authorized_keys")).unwrap();
    let changed = format!("[127.0.0.1]:{} {other_key}", host.proxy().port());
    let known = format!("UserKnownHostsFile {:?}\n", world.path("known"));
    // The ssh for a jump host is not under BatchMode.
    let jumping = format!("{known}Host lab.invalid\nProxyJump jump\n");
    for (setting, keys, said) in [
        (&known[..], "", "Host key verification failed"),
        (&known, &changed, "IDENTIFICATION HAS CHANGED"),
        (&jumping, "", "Host key verification failed"),
        ("User nobdy\n", "", "Permission denied"),
        ("PubkeyAuthentication no\n", "", "Permission denied"),
        ("Ciphers aes128-cbc\n", "", "no matching cipher"),
    ] {
        let (keys_file, config) =
            (world.file("known", keys), world.file("config", format!("{setting}{config}")));
        let mut up = world.making(
            &["up", BOX, "--json", "--patience", "1m"],
            Image::BusyBox,
            &["--ssh-config", &config],
        );
        up.env("SSH_ASKPASS", &asker).env("SSH_ASKPASS_REQUIRE", "force");
        assert_has(&Running::spawn(&mut up).finish().error("backend_denied")["cause"], said);
        assert_eq!(
            (std::fs::read_to_string(keys_file).unwrap(), world.path("asked").exists()),
            (keys.into(), false)
        );
    }
    assert_has(&up_with(world, BOX, SshHost::NAME, "Hots x\n").error("invalid_argument")["cause"], "hots");
    assert_has(
        &up_with(world, BOX, "nobody@lab.invalid", &config).error("backend_denied")["message"],
        "nobody@",
    );
    let mut no_client = world.making(&["up", BOX, "--json"], Image::BusyBox, &[]);
    assert_has(
        &Running::spawn(no_client.env("PATH", world.path(""))).finish().error("unsupported")["hint"],
        "openssh",
    );
}

fn what_it_cannot_enforce_is_refused_and_status_says_why(world: &World) {
    for option in [
        &["--memory", "64m"][..],
        &["--pids-limit", "99"],
        &["--network", "none"],
        &["--read-only"],
        &["--cap-drop", "all"],
        &["-v", ".:/data"],
        &["--setup", "true", "--setup-network"],
        &["-u", "root"],
    ] {
        world.try_up(Image::BusyBox, option).error("unsupported");
    }
    world.try_up(Image::BusyBox, &["--image", "localhost/busybox"]).error("invalid_argument");
    world.assert_nothing_left();
    world.up(&[]);
    let status = world.status();
    assert_eq!([&status["backend"], &status["location"], &status["network"]], ["ssh", SshHost::NAME, "host"]);
    assert_has(world.cli(&["status", BOX]).ok(), "the host is its own boundary");
    world.try_up(Image::BusyBox, &["--ssh", "root@lab.invalid", "--recreate"]).error("spec_conflict");
}

fn doctor_needs_a_host_and_not_only_a_client(world: &World) {
    // With this for a guest no local sandbox starts, and there is no engine and no cluster.
    world.file(&format!("cofferdam-guest-{}", std::env::consts::ARCH), "");
    let doctor = || {
        let mut command = world.command(&["doctor", "--json"]);
        Running::spawn(command.env("COFFERDAM_GUEST_DIR", world.path(""))).finish()
    };
    let alone = doctor();
    assert_eq!((alone.status, &alone.json()[2]["ok"]), (125, &json!(true)), "{}", alone.text());
    world.up(&[]);
    doctor().ok();
}

fn a_destination_is_never_an_option(world: &World) {
    for destination in [
        "-oProxyCommand=touch ran",
        "-v",
        "agent@-v",
        "ssh://-v",
        "a b",
        "$(touch ran)",
        "lab.invalid:22",
        "",
    ] {
        world.try_up(Image::BusyBox, &[&format!("--ssh={destination}")]).error("invalid_argument");
    }
    let mut engine = world.command(&["up", BOX, "--json", "--image", "localhost/busybox"]);
    Running::spawn(engine.env("DOCKER_HOST", "ssh://-oProxyCommand=x")).finish().error("invalid_argument");
    assert_eq!(world.host().proxy().accepted(), 0);
}

fn the_users_own_config_and_jump_host_apply(world: &World) {
    let (host, config) = (world.host(), config(world));
    // Port 22 is to be had only from the host itself.
    let alias = format!("[127.0.0.1]:{}", host.proxy().port());
    let inner = format!(
        "Host inner\nProxyJump lab.invalid\nPort 22\nHostKeyAlias {alias}\nRequestTTY force\nRemoteCommand top\n"
    );
    world.file("root/.ssh/config", inner + &config);
    // ssh finds the home in /etc/passwd, so the test's is mounted over it, for this process alone.
    let mut command = std::process::Command::new("unshare");
    let script = r#"mount --bind root ~root && exec "$0" run --ssh inner -- id -un"#;
    world.configure(command.args(["--mount", "sh", "-c", script]).arg(world.command(&[]).get_program()));
    assert_eq!(Running::spawn(&mut command).finish().ok(), "agent\n");
}

fn any_home_works_and_root_can_switch_users(world: &World) {
    let (host, home) = (world.host(), format!("/home/o'dd $(x) {}", "long".repeat(30)));
    std::fs::create_dir(host.path(&home)).unwrap();
    let passwd = std::fs::read_to_string(host.path("/etc/passwd")).unwrap();
    std::fs::write(host.path("/etc/passwd"), passwd.replace(":/root:", &format!(":{home}:"))).unwrap();
    up_with(world, BOX, "root@lab.invalid", &config(world)).ok();
    assert!(world.sh("pwd").starts_with(&home));
    assert_eq!(world.exec(&["-u", "agent"], "id -u; echo $HOME").ok(), "1000\n/home/agent\n");
    world.cli(&["rm", BOX]).ok();
    assert_eq!(host.path(&home).join(".cofferdam/sandboxes").read_dir().unwrap().count(), 0);
}

fn a_deleted_guest_is_put_back_and_leftovers_are_collected(world: &World) {
    world.up(&[]);
    let (host, sleep) = (world.host(), world.sleep());
    world.sh(&format!("{sleep} & rm -r ~/.cofferdam/guests"));
    let receipt = world.receipt(&[], "true");
    assert_eq!(
        (actions(&receipt), &receipt["generation"], sleepers(&sleep).len()),
        (vec!["guest_restarted"], &json!(1), 1)
    );

    let ours = host.run("ls /home/agent/.cofferdam/sandboxes");
    let orphan = format!("{}-unknown", ours.split('-').next().unwrap());
    world.sh(&format!("cd ~/.cofferdam/sandboxes; mkdir {orphan} another-home"));
    let collected = world.cli(&["gc", "--json"]).json();
    assert_eq!(
        collected["leftovers"],
        json!([format!("folder lab.invalid:/home/agent/.cofferdam/sandboxes/{orphan}")])
    );
    world.sh("rmdir ~/.cofferdam/sandboxes/another-home; rm -r ~/.cofferdam/guests");
    world.cli(&["rm", BOX]).ok();
    wait_until("the job to end", || sleepers(&sleep).is_empty());
    world.cli(&["gc"]).ok();
    assert!(!host.path("/home/agent/.cofferdam").exists());
}

fn an_engine_that_cannot_be_reached_says_why(world: &World) {
    let up = |host: &str| {
        let mut command = world.making(&["up", BOX, "--json", "--patience", "10"], Image::BusyBox, &[]);
        Running::spawn(command.env("DOCKER_HOST", host)).finish()
    };
    assert_has(&up("ssh://nobdy@lab.invalid").error("backend_denied")["cause"], "Permission denied");
    assert_has(
        &up("ssh://root@lab.invalid/tmp/nothing").error("backend_unreachable")["hint"],
        "docker version",
    );
    world.up(&[]);
    assert_has(&world.status()["location"], "ssh://root@lab.invalid/");
}

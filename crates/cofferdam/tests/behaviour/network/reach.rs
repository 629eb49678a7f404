//! What gets out, and what does not.

use cofferdam_lab::Image;
use serde_json::{Value, json};

use super::{GATED, assert_visits, blocked, try_up, up};
use crate::cases;
use crate::process::assert_has;
use crate::world::Backend::*;
use crate::world::{BOX, LOCAL, World};

cases! {
    GATED => [only_what_is_listed_gets_out, public_is_no_private_address_and_none_of_the_machine, an_update_opens_and_closes_with_no_restart],
    &[Local] => [a_server_is_held_to_the_allowed_name, a_name_that_changes_its_address_is_judged_again, the_transcript_has_each_host_within_a_bound],
    &[Local, DockerRelay] => [much_data_and_many_connections_arrive_whole],
    LOCAL => [on_and_set_up_do_not_reach_the_machines_loopback],
    &[DockerDirect, DockerRelay, Podman, Kubernetes] => [a_hardened_container_has_its_hosts_and_its_own_ports],
    &[Gvisor] => [with_no_diverting_names_still_get_out],
    &[DockerDirect, DockerExisting, Ssh] => [what_cannot_be_enforced_is_refused],
}

fn only_what_is_listed_gets_out(world: &World) {
    let list = "api.test,private.test,six.test,loopback.test:8000,*.wild.test,missing.test,echo.test:7,echo.test:25,10.99.0.4/30";
    let status = up(world, &["--allow", list]);
    assert_eq!((&status["network"], &status["caveat"]), (&json!("allow"), &Value::Null));
    let allowed = "api.test private.test six.test a.b.wild.test both.wild.test 10.99.0.5";
    assert_visits(world, allowed, allowed, "");
    let dialled = ["203.0.113.10", "10.99.0.10", "2001:db8::10", "203.0.113.10", "203.0.113.10", "10.99.0.5"];
    let mut log = world.internet().take_log(&["tcp"]);
    log.retain(|line| line.ends_with(":80"));
    assert_eq!(log, dialled.map(|address| format!("tcp {address}:80")));
    assert_eq!(
        world.sh("echo ping | busybox nc echo.test 7; echo ping | busybox nc echo.test 25"),
        "ping\n220 hello\nping"
    );
    world.internet().take_log(&[]);

    let others = "other.test:80 wild.test:80 private.wild.test:80 metadata.wild.test:80 machine.wild.test:80 api.test:7 \
        loopback.test:8000 203.0.113.10:80 10.99.0.12:80 169.254.169.254:80 198.51.100.1:8000";
    assert_visits(world, &format!("{others} missing.test"), "", others);
    let tricks = "busybox nslookup leak.evil.test; busybox nslookup -type=txt leak.evil.test 203.0.113.53
        busybox tftp -g -r x api.test 443; busybox wget -qO- 'http://[2001:db8::10]/'; busybox ping -c1 -W1 203.0.113.10
        busybox ip link add way type veth || busybox ip route del default || echo held";
    assert_has(
        &world.receipt(&[], &format!("busybox timeout 20 sh -c \"{tricks}\""))["stdout"]["text"],
        "held",
    );
    let mut seen = world.internet().take_log(&["udp", "dns", "http"]);
    seen.retain(|line| {
        !["wild.test", "loopback.test", "missing.test", "api.test"]
            .iter()
            .any(|it| line.starts_with("dns") && line.contains(it))
    });
    assert_eq!(seen, [""; 0]);

    let redirected = world.exec(&[], "busybox wget -qO- http://api.test/redirect/other.test");
    assert_has(&redirected.stderr, "403 Forbidden");
    assert_has(
        &redirected.stderr,
        "blocked other.test:80; to allow that, run `cofferdam update box --allow other.test`",
    );
}

fn public_is_no_private_address_and_none_of_the_machine(world: &World) {
    assert_eq!(
        up(world, &["--network", "public", "--allow", "private.test,127.0.0.1:8000"])["network"],
        "public"
    );
    let open = "any.test 203.0.113.99 private.test 127.0.0.1:8000";
    let closed = "private.other.test:80 10.99.0.10:80 machine.test:8000 198.51.100.1:8000 metadata.test:80 169.254.169.254:80";
    assert_visits(world, &format!("{open} {closed}"), open, closed);
    assert_eq!(world.sh("echo ping | busybox nc any.test 7"), "ping");
}

fn an_update_opens_and_closes_with_no_restart(world: &World) {
    up(world, &[]);
    let update = |options: &[&str]| world.cli(&[&["update", BOX, "--json"], options].concat());
    let job = world.start(&[], "until busybox wget -qO- http://api.test/; do sleep 0.1; done");
    assert_eq!(
        update(&["--allow", "API.test", "--allow", "echo.test:7"]).json()["allow"],
        json!(["api.test", "echo.test:7"])
    );
    let receipt = world.cli(&["wait", BOX, &job, "--json"]).json();
    assert_eq!(
        (&receipt["stdout"]["text"], &receipt["generation"]),
        (&json!("hello from api.test\n"), &json!(1))
    );
    assert_has(
        &world.try_up(Image::BusyBox, &["--network", "none"]).error("spec_conflict")["message"],
        "--network",
    );

    let mut held = world.spawn_exec(&["-i"], "busybox nc echo.test 7; echo cut");
    held.write(b"ping\n");
    assert_eq!(held.line(), "ping\n");
    update(&["--disallow", "echo.test", "--allow", "*.wild.test"]).ok();
    assert_eq!(held.line(), "cut\n");
    assert_has(
        &update(&["--disallow", "a.wild.test"]).error("invalid_argument")["message"],
        "through *.wild.test",
    );
    assert_visits(world, "a.wild.test echo.test", "a.wild.test", "echo.test:80");
    assert_has(world.cli(&["update", BOX, "--disallow", "api.tset"]).stderr, "api.tset was not on the list");
    update(&["--allow", "api.test:81"]).ok();
    assert_has(
        world.exec(&[], "busybox wget -qO- http://api.test:81").stderr,
        "could not reach api.test:81 (Connection refused",
    );
    assert_eq!(update(&["--disallow", "api.test,*.wild.test"]).json()["network"], "none");
    assert_eq!(world.gateways(), [0; 0]);
}

fn a_server_is_held_to_the_allowed_name(world: &World) {
    up(world, &["--allow", "api.test,second.test,api.test:25"]);
    assert_eq!(world.sh("curl -sS https://api.test --connect-to ::second.test:"), "hello from api.test");
    let mixed = "curl -sS http://api.test --next -sS -d body http://api.test --next -sS -w '%{num_connects}' http://api.test";
    assert_eq!(world.sh(mixed), "hello from api.test\n".repeat(3) + "0");
    for script in [
        "curl -sS https://evil.test --connect-to ::api.test:",
        "curl -fsS http://api.test -H 'Host: evil.test'",
        "curl -fsS http://api.test --request-target http://evil.test/",
        "curl -sS http://api.test --next -fsS http://api.test -H 'Host: evil.test'",
        "curl -sS https://evil.test:25 --connect-to ::api.test:",
    ] {
        let receipt = world.receipt(&[], script);
        assert!(
            receipt["exit_code"] != 0 && blocked(&receipt)[0].starts_with("evil.test:"),
            "{script}: {receipt}"
        );
    }
    assert_ne!(
        world.exec(&[], "curl -sS --http2-prior-knowledge http://api.test -H 'Host: evil.test'").status,
        0
    );
    assert_eq!(world.internet().take_log(&["http evil", "dns evil"]), [""; 0]);
    assert_has(world.exec(&[], "curl -sS https://evil.test").stderr, "alert access denied");
    assert_eq!(
        world.sh("curl -sS http://evil.test"),
        "cofferdam: evil.test:80 is blocked: this sandbox may not reach it"
    );
}

fn a_name_that_changes_its_address_is_judged_again(world: &World) {
    up(world, &["--allow", "*.wild.test"]);
    let receipt =
        world.receipt(&["--timeout", "60"], "while curl -fsS http://flip.wild.test; do sleep 0.5; done");
    assert_eq!(blocked(&receipt), ["flip.wild.test:80"]);
    assert_has(&receipt["stdout"]["text"], "hello");
    assert_eq!(world.internet().take_log(&["tcp 10."]), [""; 0]);
}

fn the_transcript_has_each_host_within_a_bound(world: &World) {
    up(world, &["--allow", "api.test"]);
    let script = "curl -s 'http://evil[1-150].test' 'http://api.test/?[1-3]' >/dev/null";
    assert_eq!(blocked(&world.receipt(&["--id", "first"], script)).len(), 100);
    assert_eq!(
        blocked(&world.receipt(&[], "curl -s http://late.test http://evil1.test")),
        ["late.test:80", "evil1.test:80"]
    );
    assert_eq!(blocked(&world.receipt(&[], "true")), [""; 0]);
    assert_eq!(blocked(&world.receipt(&["--id", "first"], script)).last().unwrap(), "evil100.test:80");
    let log = world.cli(&["log", BOX]).ok();
    let counts = ["-- blocked evil", "-- allowed api.test:80", "more are left out"]
        .map(|text| log.matches(text).count());
    assert_eq!(counts, [101, 1, 1], "{log}");
}

fn much_data_and_many_connections_arrive_whole(world: &World) {
    try_up(world, Image::Debian, &["--allow", "echo.test:7"]).ok();
    let script = r#"
import asyncio, random
async def talk(size):
    data = random.Random(size).randbytes(size)
    reader, writer = await asyncio.open_connection("echo.test", 7)
    writer.write(data)
    writer.write_eof()
    return await reader.read() == data
async def main():
    print(sum(await asyncio.gather(*map(talk, [20_000_000, *range(0, 100_000, 500)]))))
asyncio.run(main())"#;
    assert_eq!(world.cli(&["exec", BOX, "--", "python3", "-c", script]).ok(), "201\n");
}

fn on_and_set_up_do_not_reach_the_machines_loopback(world: &World) {
    let visit = "for host in private.test 127.0.0.1:8000 loopback.test:8000 169.254.169.254; do curl -fs http://$host; done; true";
    up(world, &["--setup-network", "--setup", &format!("({visit}) >seen")]);
    assert_eq!(world.sh(&format!("cat seen; {visit}")), "hello from private.test");
    assert_eq!(world.gateways(), [0; 0]);
    assert_eq!(up(world, &["--recreate", "--network", "on"])["network"], "on");
    assert_eq!(world.sh(visit), "hello from private.test");
    up(world, &["--recreate", "--network", "host"]);
    assert_eq!(world.sh("curl -fs http://127.0.0.1:8000"), "hello from 127.0.0.1:8000");
}

fn a_hardened_container_has_its_hosts_and_its_own_ports(world: &World) {
    up(world, &["--allow", "api.test", "--read-only", "--cap-drop", "ALL", "--user", "agent"]);
    world.start(&[], "echo hello >index.html; httpd -f -p 80");
    world.sh("until wget -qO- http://127.0.0.1/; do sleep 0.1; done");
    assert_visits(world, "api.test other.test", "api.test", "other.test:80");
    // BusyBox's hello is too old for the server too, whose refusal shows that it has passed the gateway.
    assert_has(world.exec(&[], "wget -qO- https://api.test/").stderr, "handshake failure");
    assert_eq!(
        world.sh("wget -qO- http://$(hostname)/; wget -qO- http://api.test/"),
        "hello\nhello from api.test"
    );
}

fn with_no_diverting_names_still_get_out(world: &World) {
    assert_has(&up(world, &["--allow", "api.test,echo.test:7,203.0.113.10"])["caveat"], "only by name");
    assert_visits(world, "api.test other.test 203.0.113.10", "api.test", "other.test:80");
    assert_eq!(world.sh("echo ping | nc echo.test 7"), "ping");
}

fn what_cannot_be_enforced_is_refused(world: &World) {
    let refused = |options: &[&str]| {
        let mut command = world.making(&["up", BOX, "--json"], Image::BusyBox, options);
        crate::process::Running::spawn(command.env("KEY", "value")).finish().error("unsupported")
    };
    let besides: &[&[&str]] = if world.backend == DockerDirect {
        &[&["--network", "on"], &["--network", "host"], &["--privileged"]]
    } else {
        &[&[]]
    };
    for (beside, option) in
        besides.iter().flat_map(|it| [(it, "--allow=a.test"), (it, "--secret=KEY=long-enough@a.test")])
    {
        assert_has(&refused(&[*beside, &[option]].concat())["message"], "cannot be enforced");
    }
    if world.backend == DockerDirect {
        try_up(world, Image::BusyBox, &["--network", "none", "--allow", "a.test"]).error("invalid_argument");
    } else {
        refused(&["--network", "public"]);
    }
    world.up(besides[0]);
    world.cli(&["update", BOX, "--json", "--allow", "a.test"]).error("unsupported");
}

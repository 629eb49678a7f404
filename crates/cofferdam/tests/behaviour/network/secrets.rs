//! `--secret`.

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_lab::Image;
use serde_json::json;

use super::{GATED, KEY, assert_visits, try_up, up};
use crate::cases;
use crate::process::{Running, assert_has};
use crate::world::Backend::*;
use crate::world::{BOX, World};

cases! {
    GATED => [the_value_reaches_its_host_and_is_nowhere_else],
    &[Local] => [it_is_put_in_only_for_its_own_verified_host, an_echo_is_scrubbed_and_a_stream_is_not_held, a_repeated_up_rotates_it_and_a_fork_has_none],
}

const BEARER: &str = r#"-H "Authorization: Bearer $KEY""#;

fn files_with_key(world: &World) -> String {
    let mut grep = std::process::Command::new("grep");
    let found = grep.args(["-rlF", "--devices=skip", KEY]).arg(world.path("")).output().unwrap();
    String::from_utf8(found.stdout).unwrap()
}

fn the_value_reaches_its_host_and_is_nowhere_else(world: &World) {
    let status =
        try_up(world, Image::Debian, &["--secret", "KEY@api.test", "--env", "KEY", "--track"]).json();
    assert_eq!(
        (&status["secrets"], &status["allow"]),
        (&json!({"KEY": ["api.test"]}), &json!([])),
        "{status}"
    );
    let get = r#"python3 -c 'import os, urllib.request as u
print(u.urlopen(u.Request("https://api.test/echo", headers={"Authorization": "Bearer " + os.environ["KEY"]})).read().decode())'"#;
    let seen = world.sh(&format!(
        "set -e; {get} >answer; cat answer /proc/*/environ /.cofferdam/private/settings 2>/dev/null || true"
    ));
    assert_has(&seen, &format!("authorization: Bearer {}", "*".repeat(KEY.len())));
    assert!(seen.contains("KEY=cofferdam-secret-") && !seen.contains(KEY));
    assert_eq!(world.internet().take_log(&["http"]), [format!("http api.test /echo Bearer {KEY}")]);

    let file = world.sandbox_folders()[0].join("secrets");
    assert_eq!(files_with_key(world), format!("{}\n", file.display()));
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o777, 0o600);
    let mut told =
        String::from_utf8(std::fs::read(format!("/proc/{}/environ", world.gateways()[0])).unwrap()).unwrap();
    if world.backend == Kubernetes {
        let manifest = world.kubectl(&["get", "secrets", "--output=jsonpath={.items[0].data.*}"]);
        told += &String::from_utf8(BASE64_STANDARD.decode(manifest).unwrap()).unwrap();
    } else if world.backend.engine().is_some() {
        told += &world.to_container(&["inspect"]);
    }
    assert!(!told.contains(KEY));
    world.cli(&["rm", BOX]).ok();
    assert_eq!(files_with_key(world), "");
}

fn it_is_put_in_only_for_its_own_verified_host(world: &World) {
    up(world, &["--secret", "KEY@api.test,api.test:8443", "--allow", "other.test"]);
    let holder = world.sh("echo $KEY");
    let sent = |script: &str| {
        world.exec(&[], &format!("curl -sS {script}"));
        world.internet().take_log(&["http"]).join("\n")
    };
    let login = BASE64_STANDARD.encode(format!("git:{KEY}"));
    assert_eq!(sent("-u git:$KEY https://api.test/"), format!("http api.test / Basic {login}"));
    assert_eq!(sent("https://api.test/$KEY"), format!("http api.test /{holder}"));
    assert_eq!(sent(&format!("{BEARER} http://api.test/")), format!("http api.test / Bearer {holder}"));
    assert_eq!(sent(&format!("{BEARER} https://other.test/")), format!("http other.test / Bearer {holder}"));
    for version in ["--http1.1", "--http2"] {
        assert_eq!(sent(&format!("{version} {BEARER} https://api.test/ -H 'Host: other.test'")), "");
    }
    let unverified = world.sh(&format!("curl -ksS {BEARER} https://api.test:8443/"));
    assert_has(unverified, "api.test:8443 cannot be reached: invalid peer certificate");
    assert_eq!(world.internet().take_log(&["http"]), [""; 0]);
    let issuers = world.sh("for host in api other; do curl -sv https://$host.test 2>&1 | grep issuer; done");
    assert_eq!(issuers.replace("*  ", ""), "issuer: CN=Cofferdam gateway\nissuer: CN=internet");
}

fn an_echo_is_scrubbed_and_a_stream_is_not_held(world: &World) {
    up(world, &["--secret", "KEY@api.test"]);
    let masked = format!("Bearer {}", "*".repeat(KEY.len()));
    for (flag, version) in [("--http1.1", "HTTP/1.1"), ("--http2", "HTTP/2.0")] {
        let get =
            |path: &str| world.sh(&format!("curl -isS --compressed {flag} {BEARER} https://api.test/{path}"));
        let echo = get("echo");
        assert_eq!(
            (echo.matches(&masked).count(), echo.contains(&format!("\n{version}\n"))),
            (2, true),
            "{echo}"
        );
        assert_has(get("gzip"), &masked);
        assert_has(get("br"), "cannot be searched for secrets");
        assert_eq!(world.sh(&format!("curl -sS {flag} https://api.test/zeros/3 | wc -c")), "3000000");
        let mut events = world.spawn_exec(&[], &format!("curl -NsS {flag} {BEARER} https://api.test/events"));
        assert_eq!(events.line(), format!("data: {masked}\n"));
    }
    assert!(
        !world
            .sh("curl -sS -u git:$KEY https://api.test/echo")
            .contains(&BASE64_STANDARD.encode(format!("git:{KEY}"))[8..30])
    );
    let socket = r#"
import os, socket, ssl
stream = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nAuthorization: Bearer " + os.environ["KEY"]
stream.sendall(f"GET /socket HTTP/1.1\r\nHost: api.test\r\n{upgrade}\r\n\r\n".encode())
reader = stream.makefile("rb")
head = b"".join(iter(reader.readline, b"\r\n")).lower()
assert b" 101 " in head and b"connection: upgrade" in head, head
print(reader.read(reader.read(2)[1]).decode())
stream.sendall(b"\x81\x07sk-live")
print(reader.read(9)[2:].decode())"#;
    assert_eq!(world.cli(&["exec", BOX, "--", "python3", "-c", socket]).ok(), format!("{masked}\nsk-live\n"));
}

fn a_repeated_up_rotates_it_and_a_fork_has_none(world: &World) {
    let options = ["--secret", "KEY@api.test", "--allow", "other.test"];
    world.internet();
    assert_has(
        &world.try_up(Image::BusyBox, &options).error("invalid_argument")["message"],
        "$KEY is empty or not set",
    );
    up(world, &options);
    Running::spawn(world.making(&["up", BOX], Image::BusyBox, &options).env("KEY", "the-second-key\r\n"))
        .finish()
        .ok();
    world.cli(&["up", BOX]).ok();
    world.sh(&format!("curl -sS {BEARER} https://api.test/"));
    assert_eq!(world.internet().take_log(&["http"]), ["http api.test / Bearer the-second-key"]);
    assert_eq!(files_with_key(world), "");

    let forked = world.cli(&["fork", BOX, "copy"]);
    assert_has(&forked.stderr, "the secret KEY does not come from");
    assert_eq!(
        super::visit_from(world, "copy", "api.test other.test"),
        ("other.test".into(), "api.test:80".into())
    );
    up(world, &["--recreate", "--allow", "other.test"]);
    assert_visits(world, "api.test", "", "api.test:80");
    assert!(world.sandbox_folders().iter().all(|folder| !folder.join("secrets").exists()));
}

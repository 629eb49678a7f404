//! What a server lets its tenants reach.

use cofferdam_lab::Image;

use super::{KEY, assert_visits, try_up, up};
use crate::cases;
use crate::process::assert_has;
use crate::world::Backend::Server;
use crate::world::{BOX, World};

cases! {
    &[Server] => [on_is_public_unless_the_policy_says_more, with_no_public_network_only_the_policys_hosts_can_be_had, the_operators_secret_follows_the_policy],
}

fn on_is_public_unless_the_policy_says_more(world: &World) {
    world.internet();
    world.server_with("reach = ['private.mirror.test']");
    let setup = "for host in any.test private.test; do curl -fs http://$host; done >seen; true";
    up(world, &["--setup-network", "--setup", setup]);
    assert_eq!(world.sh("cat seen"), "hello from any.test");
    assert_eq!(up(world, &["--recreate", "--network", "on"])["network"], "public");
    let closed = "private.test:80 10.99.0.10:80 machine.test:8000 169.254.169.254:80";
    assert_visits(
        world,
        &format!("any.test private.mirror.test {closed}"),
        "any.test private.mirror.test",
        closed,
    );
    up(world, &["--recreate", "--allow", "private.test,any.test"]);
    assert_visits(
        world,
        "private.test any.test private.mirror.test",
        "any.test",
        "private.test:80 private.mirror.test:80",
    );
    let refused = world.exec(&[], "curl -s http://private.test; curl -s http://10.99.0.10").stderr;
    assert_eq!(refused.matches("only the server's operator can open it").count(), 2, "{refused}");
    assert!(!refused.contains("update"), "{refused}");
    for host in ["10.99.0.10", "127.0.0.1:8000", "localhost", "169.254.169.254"] {
        world.cli(&["update", BOX, "--json", "--allow", host]).error("forbidden");
        try_up(world, Image::BusyBox, &["--recreate", "--secret", &format!("KEY@{host}")]).error("forbidden");
    }
    assert!(!world.server().log().contains(KEY));
}

fn with_no_public_network_only_the_policys_hosts_can_be_had(world: &World) {
    world.internet();
    world.server_with(
        "networks = ['none']\nreach = ['pypi']\n[defaults]\nsecret = ['KEY=the-operators-key@api.test']",
    );
    for options in [
        &["--network", "on"][..],
        &["--network", "public"],
        &["--allow", "any.test"],
        &["--secret", "KEY@any.test"],
    ] {
        try_up(world, Image::BusyBox, options).error("forbidden");
    }
    let get = "curl -sS -H \"Authorization: $KEY\" https://pypi.org https://api.test; true";
    let holder = (up(world, &["--allow", "pypi.org"]), world.sh("echo $KEY"), world.sh(get)).1;
    assert_eq!(
        world.internet().take_log(&["http"]),
        [format!("http pypi.org / {holder}"), "http api.test / the-operators-key".into()]
    );
    up(world, &["--recreate", "--secret", "KEY@pypi.org"]);
    assert_has(world.exec(&[], get).stderr, "blocked api.test:443");
    assert_eq!(world.internet().take_log(&["http"]), [format!("http pypi.org / {KEY}")]);
}

fn the_operators_secret_follows_the_policy(world: &World) {
    world.internet();
    let default = "secret = ['KEY=the-first-key@api.test']";
    world.server_with(&format!("reach = []\n[defaults]\n{default}"));
    up(world, &["--allow", "other.test"]);
    let snapshot = world.cli(&["snapshot", BOX, "--json"]).json();
    world.cli(&["up", "fork", "--snapshot", snapshot["id"].as_str().unwrap()]).ok();
    world.up_from("own", &["--secret", "KEY=the-tenants-key@api.test"]).finish().ok();
    let policy = std::fs::read_to_string(world.path("policy.toml")).unwrap();
    let sent_under = |new: &str| {
        world.file("policy.toml", policy.replace(default, new));
        world.server().kill_and_restart();
        for name in [BOX, "fork", "own"] {
            let receipt = world
                .cli(&[
                    "exec",
                    name,
                    "--json",
                    "-c",
                    "curl -s -H \"Authorization: $KEY\" https://api.test; true",
                ])
                .json();
            assert_eq!(receipt["repairs"], serde_json::json!([]));
        }
        world.internet().take_log(&["http"]).join(",").replace("http api.test / the-", "")
    };
    assert_eq!(sent_under(default), "first-key,first-key,tenants-key");
    assert_eq!(sent_under(&default.replace("first", "second")), "second-key,second-key,tenants-key");
    assert_eq!(sent_under(""), "tenants-key");
    assert_eq!(up(world, &["--allow", "other.test"])["secrets"], serde_json::json!({}));
    assert_visits(world, "api.test other.test", "other.test", "api.test:80");
}

//! What the command line does only with a server.

use cofferdam_lab::{Image, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::process::{Running, assert_has};
use crate::world::{BOX, Backend, World, await_sleeper, sleepers};

crate::cases! {
    &[Backend::Server] => [
        a_killed_run_or_mcp_loses_its_lease,
        ctrl_c_leaves_nothing_running_or_made,
        what_acts_on_a_state_folder_says_so,
        an_empty_url_overrides_the_variable,
        doctor_tries_the_server_and_the_token,
        rm_by_label_takes_only_the_tenants_own,
        the_operator_sees_whose_each_sandbox_is,
    ],
}

fn names(listing: &Value) -> Vec<&str> {
    listing.as_array().unwrap().iter().map(|status| status["name"].as_str().unwrap()).collect()
}

/// Runs the program with a token of the tenant `other`, which must succeed.
fn as_other(world: &World, arguments: &[&str]) -> Value {
    let token = world.as_operator(&["token", "new", "other"]).ok();
    let finished =
        Running::spawn(world.command(arguments).arg("--json").env("COFFERDAM_TOKEN", token)).finish();
    finished.ok();
    finished.json()
}

fn a_killed_run_or_mcp_loses_its_lease(world: &World) {
    let owner = |verb: &[&str], option| {
        let sleep = world.sleep();
        let running =
            Running::spawn(&mut world.making(verb, Image::BusyBox, &["--patience", "10", option, &sleep]));
        await_sleeper(&sleep);
        (running, sleep)
    };
    // The oldest would be the first to go, if its lease were not renewed.
    let (living, its_sleep) = owner(&["run"], "-c");
    drop([owner(&["run"], "-c"), owner(&["mcp"], "--service")]);
    wait_until("two leases to end", || world.server().log().matches("lease_ended").count() >= 2);
    assert_eq!((names(&world.cli(&["ls", "--json"]).json()).len(), sleepers(&its_sleep).len()), (1, 1));
    living.signal(Signal::INT);
    assert_eq!(living.finish().status, 130);
    world.assert_nothing_left();
}

fn ctrl_c_leaves_nothing_running_or_made(world: &World) {
    let interrupt = |running: Running, sleep: &str| {
        await_sleeper(sleep);
        running.signal(Signal::INT);
        assert_eq!(running.finish().status, 130);
        assert_eq!(sleepers(sleep), [0; 0]);
    };
    for (verb, option, rest) in [
        (&["up", BOX][..], "--setup", &[][..]),
        (&["run"], "--setup", &["-c", "true"]),
        (&["run"], "-c", &[]),
    ] {
        let sleep = world.sleep();
        let options = [&[option, &sleep], rest].concat();
        interrupt(Running::spawn(&mut world.making(verb, Image::BusyBox, &options)), &sleep);
        world.assert_nothing_left();
        assert_eq!(world.cli(&["ls", "--json"]).json(), json!([]), "{verb:?} {option}");
    }
    world.up(&[]);
    let sleep = world.sleep();
    interrupt(world.spawn_exec(&[], &format!("setsid {sleep} & wait")), &sleep);
}

fn what_acts_on_a_state_folder_says_so(world: &World) {
    let url = world.server().url();
    for (arguments, source, remedy) in [
        (&["gc"][..], "COFFERDAM_URL", "--url ''"),
        (&["token", "new"], "COFFERDAM_URL", "--url ''"),
        (&["gc", "--url", &url], "--url", "Leave it out"),
        (&["token", "ls", "--url", &url], "--url", "Leave it out"),
        (&["serve", "--listen", "0", "--url", &url], "--url", "Leave it out"),
    ] {
        let error = world.cli(&[arguments, &["--json"]].concat()).error("invalid_argument");
        assert_has(&error["message"], &format!("state folder, and {source} names a server"));
        assert_has(&error["hint"], remedy);
    }
}

fn an_empty_url_overrides_the_variable(world: &World) {
    world.up(&[]);
    let here = |verb: &[&str]| {
        let mut command = world.command(verb);
        Running::spawn(command.args(["--json", "--url", ""]).env("COFFERDAM_HOME", world.path("own")))
            .finish()
    };
    assert_eq!(here(&["ls"]).json(), json!([]));
    assert_eq!(here(&["gc"]).json()["sandboxes"], json!([]));
    assert_eq!(here(&["token", "ls"]).json(), json!([]));
    assert_eq!(names(&world.cli(&["ls", "--json"]).json()), [BOX]);
}

fn doctor_tries_the_server_and_the_token(world: &World) {
    let (front, url) = (world.server().front(), world.server().url());
    let doctor = |token: &str| {
        let mut command = world.command(&["doctor", "--json", "--url", &url]);
        let finished =
            Running::spawn(command.env_remove("COFFERDAM_URL").env("COFFERDAM_TOKEN", token)).finish();
        let checks = finished.json();
        let verdicts = checks.as_array().unwrap().iter().map(|check| json!([check["backend"], check["ok"]]));
        (finished.status, verdicts.collect::<Value>())
    };
    assert_eq!(doctor(crate::server::TOKEN), (0, json!([["server", true], ["sandbox", true]])));
    world.assert_nothing_left();
    assert_eq!(doctor("mistyped"), (125, json!([["server", false]])));
    front.freeze();
    let silent = world.cli(&["doctor", "--patience", "1"]);
    front.thaw();
    assert_eq!(silent.status, 125);
    assert_has(silent.text(), &format!("{url} cannot be reached"));
}

fn rm_by_label_takes_only_the_tenants_own(world: &World) {
    for (name, label) in [("a", "task=1"), ("b", "task=1"), ("c", "task=2")] {
        Running::spawn(&mut world.making(&["up", name], Image::BusyBox, &["--label", label])).finish().ok();
    }
    as_other(world, &["up", "a", "--label", "task=1", "--label", world.label()]);
    assert_eq!(names(&world.cli(&["rm", "--json", "--label", "task=1"]).json()), ["a", "b"]);
    assert_eq!(names(&world.cli(&["ls", "--json"]).json()), ["c"]);
    let none = world.cli(&["rm", "--label", "task=1"]);
    assert!(none.stderr.contains("no sandbox has task=1"), "{}", none.stderr);
    assert_eq!(names(&as_other(world, &["rm", "--label", "task=1"])), ["a"]);
}

fn the_operator_sees_whose_each_sandbox_is(world: &World) {
    let server = world.server_with("pools.ready = { size = 1 }");
    let rows = || world.as_operator(&["ls", "--json"]).json().as_array().unwrap().clone();
    let await_pool = || {
        wait_until("the pool to fill", || {
            server.metrics().lines().any(|line| line.contains("pool_ready") && line.ends_with(" 1"))
        });
        rows().into_iter().find(|row| row["pooled"] == true).unwrap()
    };
    let first = await_pool();
    world.up(&[]);
    as_other(world, &["up", "fresh", "-e", "UNLIKE=the pool's", "--label", world.label()]);
    let second = await_pool();

    let mut seen: Vec<_> = rows()
        .iter()
        .map(|row| json!([row["tenant"], row["tenant_name"], row["name"] == first["name"]]))
        .collect();
    seen.sort_by_key(Value::to_string);
    assert_eq!(json!(seen), json!([["default", BOX, true], ["other", "fresh", false], [null, null, false]]));
    let table = world.as_operator(&["ls"]).ok().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&table, &format!("{} default {BOX} running", first["name"].as_str().unwrap()));
    assert_has(&table, &format!("{} (pool) running", second["name"].as_str().unwrap()));

    as_other(world, &["rm", "fresh"]);
    // A pool is filled only when a tenant takes from it.
    world.as_operator(&["rm", second["name"].as_str().unwrap()]).ok();
}

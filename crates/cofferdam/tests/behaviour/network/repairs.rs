//! The gateway when things break.

use cofferdam::{Command, Spec};
use cofferdam_lab::wait_until;
use rustix::process::Signal;
use serde_json::json;

use super::{GATED, assert_visits, up};
use crate::cases;
use crate::process::actions;
use crate::world::Backend::*;
use crate::world::{BOX, World, await_sleeper, send_signal};

cases! {
    GATED => [a_dead_gateway_lets_nothing_out_and_is_replaced, it_comes_back_with_the_sandbox],
    &[Local] => [a_frozen_gateway_is_replaced, a_call_under_way_replaces_its_gateway, it_keeps_no_sandbox_from_stopping],
    &[DockerRelay, Kubernetes] => [a_detached_job_keeps_its_network_across_a_cut],
    &[LocalUser] => [a_program_of_the_users_own_can_be_the_gateway],
}

const GET: &str = "busybox wget -qO- http://api.test/";

fn kill_gateway(world: &World) {
    let [gateway] = world.gateways()[..] else { panic!("{:?}", world.gateways()) };
    send_signal(gateway, Signal::KILL);
    wait_until("the gateway to end", || !world.gateways().contains(&gateway));
}

/// A job that asks again and again, with no caller.
fn start_asking(world: &World) -> String {
    let job = world.start(&[], &format!("while true; do {GET} || echo failed; sleep 0.1; done"));
    await_request(world);
    job
}

fn await_request(world: &World) {
    world.internet().take_log(&[]);
    wait_until("a request", || !world.internet().take_log(&["http api.test"]).is_empty());
}

fn a_dead_gateway_lets_nothing_out_and_is_replaced(world: &World) {
    up(world, &["--allow", "api.test"]);
    let job = start_asking(world);
    kill_gateway(world);
    let receipt = world.receipt(&[], GET);
    assert_eq!(
        (actions(&receipt), &receipt["repairs"][0]["lost"]),
        (vec!["gateway_restarted"], &json!(["connections"]))
    );
    assert_eq!((&receipt["exit_code"], &receipt["generation"]), (&json!(0), &json!(1)));
    await_request(world);
    world.cli(&["kill", BOX, &job]);

    let sleep = world.sleep();
    world.start(
        &[],
        &format!("while {GET}; do sleep 0.1; done; busybox wget -qO- http://203.0.113.10/ || {sleep}"),
    );
    await_request(world);
    kill_gateway(world);
    await_sleeper(&sleep);
    assert_eq!(world.internet().take_log(&["http 203"]), [""; 0]);
}

fn it_comes_back_with_the_sandbox(world: &World) {
    up(world, &["--allow", "api.test", "--setup", GET]);
    world.cli(&["stop", BOX]).ok();
    assert_eq!(world.gateways(), [0; 0]);
    let receipt = world.receipt(&[], GET);
    assert_eq!((actions(&receipt), &receipt["exit_code"]), (vec![world.backend.revival()], &json!(0)));
    let receipt = world.receipt(&[], "kill -9 -1; sleep 100");
    assert_eq!(actions(&receipt), ["guest_restarted"], "{receipt}");
    assert_visits(world, "api.test other.test", "api.test", "other.test:80");
    if world.backend.engine().is_some() {
        world.to_container(&["restart"]);
        assert_visits(world, "api.test other.test", "api.test", "other.test:80");
        world.to_container(&["rm", "-f"]);
        assert_visits(world, "api.test other.test", "api.test", "other.test:80");
    }
}

fn a_frozen_gateway_is_replaced(world: &World) {
    up(world, &["--allow", "api.test"]);
    send_signal(world.gateways()[0], Signal::STOP);
    let receipt = world.receipt(&[], GET);
    assert_eq!((actions(&receipt), &receipt["exit_code"]), (vec!["gateway_restarted"], &json!(0)));
}

fn a_call_under_way_replaces_its_gateway(world: &World) {
    up(world, &["--allow", "api.test"]);
    let mut call =
        world.spawn_exec(&["-i"], &format!("echo ready; read go; until {GET}; do sleep 0.1; done"));
    assert_eq!(call.line(), "ready\n");
    kill_gateway(world);
    let finished = call.finish_with(b"\n");
    assert_eq!(finished.ok(), "hello from api.test\n");
    crate::process::assert_has(finished.stderr, "gateway restarted");
}

fn it_keeps_no_sandbox_from_stopping(world: &World) {
    up(world, &["--allow", "api.test", "--idle", "1s"]);
    wait_until("the gateway to end with the sandbox", || world.gateways().is_empty());
    assert_eq!(world.status()["state"], "stopped");
}

fn a_detached_job_keeps_its_network_across_a_cut(world: &World) {
    let proxy = world.proxy();
    up(world, &["--allow", "api.test"]);
    start_asking(world);
    let gateways = world.gateways();
    proxy.cut();
    await_request(world);
    await_request(world);
    assert_eq!(world.gateways(), gateways);
}

/// This test program knows nothing of gateways.
fn a_program_of_the_users_own_can_be_the_gateway(world: &World) {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let spec = Spec::local().with("allow", &address.to_string()).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let home = cofferdam::Home::open_at(world.path("own")).unwrap();
    let sandbox = runtime.block_on(home.up(BOX, spec)).unwrap();
    let script = format!("echo ping | busybox nc 127.0.0.1 {}", address.port());
    runtime.block_on(sandbox.exec(Command::script(script).detach())).unwrap();
    drop(runtime);
    assert_eq!(std::io::read_to_string(server.accept().unwrap().0).unwrap(), "ping\n");
    tokio::runtime::Runtime::new().unwrap().block_on(home.remove(BOX)).unwrap();
}

//! `--allow`, `--network public` and `--secret`, in a private internet.

mod groups;
mod programs;
mod reach;
mod repairs;
mod secrets;
mod tenants;

use cofferdam_lab::Image;
use serde_json::Value;

use crate::process::{Finished, Running};
use crate::world::Backend::{self, *};
use crate::world::{BOX, World};

pub const MODULES: &[&[crate::Case]] =
    &[reach::CASES, repairs::CASES, secrets::CASES, programs::CASES, groups::CASES, tenants::CASES];

/// Those that can have a gateway.
const GATED: &[Backend] = &[Local, LocalUser, DockerDirect, DockerRelay, Podman, Kubernetes];
const KEY: &str = "sk-live/0123456789+abcdefghij";

pub fn missing(case: &str) -> Option<String> {
    (case.contains("network::") && !rustix::process::geteuid().is_root())
        .then(|| "run as root, to make networks".into())
}

/// With `$KEY` set.
fn try_up(world: &World, image: Image, options: &[&str]) -> Finished {
    world.internet();
    Running::spawn(world.making(&["up", BOX, "--json"], image, options).env("KEY", KEY)).finish()
}

#[track_caller]
fn up(world: &World, options: &[&str]) -> Value {
    serde_json::from_str(&try_up(world, Image::BusyBox, options).ok()).unwrap()
}

fn blocked(receipt: &Value) -> Vec<String> {
    let each = receipt["blocked"].as_array().unwrap_or_else(|| panic!("no list in {receipt}")).iter();
    each.map(|it| format!("{}:{}", it["host"].as_str().unwrap(), it["port"])).collect()
}

/// Asks each `HOST[:PORT]` for its page from that sandbox. Gives those that answered, and those that the receipt has as blocked.
#[track_caller]
fn visit_from(world: &World, name: &str, hosts: &str) -> (String, String) {
    let script = format!(
        "for host in {hosts}; do busybox wget -qO- http://$host/ | grep -q hello && echo $host; done; true"
    );
    let receipt = world.cli(&["exec", name, "--json", "-c", &script]).json();
    let reached = receipt["stdout"]["text"].as_str().unwrap_or_else(|| panic!("{receipt}"));
    (reached.trim().replace('\n', " "), blocked(&receipt).join(" "))
}

#[track_caller]
fn assert_visits(world: &World, hosts: &str, reached: &str, blocked: &str) {
    assert_eq!(visit_from(world, BOX, hosts), (reached.into(), blocked.into()));
}

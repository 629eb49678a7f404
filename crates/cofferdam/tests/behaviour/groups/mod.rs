//! `--compose`.

mod faults;
mod meaning;
mod snapshots;

use cofferdam_lab::Image;
use serde_json::Value;

use crate::process::Finished;
use crate::world::Backend::Kubernetes;
use crate::world::{BOX, World};

pub const MODULES: &[&[crate::Case]] = &[faults::CASES, meaning::CASES, snapshots::CASES];

pub fn missing(case: &str) -> Option<String> {
    case.contains("groups::").then(cofferdam_lab::missing_for_compose)?
}

/// A client, and a database that serves its volume once a one-shot has filled it.
const SHOP: &str = r#"
services:
  client:
    image: BUSYBOX
    command: sh -c 'wget -qO- http://db/rows >/tmp/first; sleep 100000'
    depends_on: {db: {condition: service_healthy}}
  db:
    image: BUSYBOX
    command: sh -c 'sleep 0.3; exec httpd -f -h /data'
    healthcheck: {test: wget -qO- http://127.0.0.1/rows, interval: 10s}
    volumes: [data:/data]
    depends_on: {seed: {condition: service_completed_successfully}}
  seed:
    image: BUSYBOX
    command: sh -c 'sleep 0.3; echo seeded >>/data/rows'
    volumes: [data:/data]
volumes: {data: }
"#;
const DB: &str = "box.db";
const ROWS: &str = "wget -qO- http://db/rows";

fn write(world: &World, compose: &str) {
    if world.backend == Kubernetes {
        // For its volumes, which any namespace can claim.
        world.cluster().tenant(8);
    }
    world.file("task/compose.yaml", compose.replace("BUSYBOX", world.image(Image::BusyBox)));
}

fn try_up(world: &World, name: &str, options: &[&str]) -> Finished {
    world.up_from(name, &[&["--compose", "task/compose.yaml"], options].concat()).finish()
}

#[track_caller]
fn up(world: &World, compose: &str) -> Value {
    write(world, compose);
    serde_json::from_str(&try_up(world, BOX, &[]).ok()).unwrap()
}

fn status(world: &World, name: &str) -> Value {
    world.cli(&["status", name, "--json"]).json()
}

/// Each repair's service, or else "", and its action.
fn repairs(result: &Value) -> Vec<(&str, &str)> {
    let repairs = result["repairs"].as_array().unwrap().iter();
    repairs
        .map(|repair| (repair["service"].as_str().unwrap_or_default(), repair["action"].as_str().unwrap()))
        .collect()
}

fn remove_from_outside(world: &World, name: &str) {
    let container = status(world, name)["container"].as_str().unwrap().to_owned();
    match world.backend {
        Kubernetes => world.kubectl(&["delete", "pod", &container, "--grace-period=1"]),
        _ => world.docker().cli(&["rm", "-f", &container]),
    };
}

//! A client and its database, in a group, under faults. The database's volume is the witness.

use std::time::Duration;

use cofferdam_lab::{Image, Pinned, SandboxProcesses};
use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;

use crate::check::require;
use crate::stage::{Stage, Target, Way, ask, reply, spawn};

/// The database writes each line down before it answers. Each member leaves a landmark for its processes.
const GROUP: &str = r#"
services:
  main:
    image: IMAGE
    entrypoint: [touch, /workspace/NAME.main]
    depends_on: {db: {condition: service_healthy}}
  db:
    image: IMAGE
    entrypoint: [sh, -c, "touch /workspace/NAME.db; exec nc -ll -p 7 -e sh -c 'read -r id && echo $$id >>/data/log && echo ok'"]
    healthcheck: {test: echo well | nc 127.0.0.1 7 | grep ok}
    volumes: [data:/data]
volumes: {data: }
"#;
const CALLS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Blow {
    Removal,
    Kill,
    GuestKill,
    LinkCut,
    CallerKill,
}

pub fn tell(stage: &Stage, target: &Target, random: &mut Rng) -> Result<(), String> {
    let on_engine = stage.docker.as_ref().map(|docker| docker.image(Image::BusyBox));
    let Some(image) = on_engine.or(stage.cluster.as_ref().map(|cluster| cluster.image(Image::BusyBox)))
    else {
        return Ok(());
    };
    let name = format!("group-{}", stage.next_id());
    let file = stage.home().with_file_name(format!("{name}.yaml"));
    std::fs::write(&file, GROUP.replace("IMAGE", image).replace("NAME", &name))
        .expect("write the Compose file");
    let path = format!("{}:/usr/bin:/bin", cofferdam_lab::compose_folder().display());
    let made =
        reply(spawn(stage.place(target, &name).env("PATH", path).arg("--json").arg("--compose").arg(file)));
    let told = require(made["state"] == "running", &format!("it did not start: {made}"))
        .and_then(|()| (0..CALLS).try_for_each(|_| call_under_fault(stage, target, &name, random)));
    ask(target, &["rm", &name]);
    let networks = stage
        .docker
        .as_ref()
        .map(|docker| docker.cli(&["network", "ls", "-q", "--filter", "label=cofferdam.home"]));
    told.and(require(networks.unwrap_or_default().is_empty(), "a network is left"))
}

fn call_under_fault(stage: &Stage, target: &Target, name: &str, random: &mut Rng) -> Result<(), String> {
    use Blow::*;
    let (id, service) = (stage.next_id(), ["main", "db", "db"][random.usize(..3)]);
    let (blow, delay) =
        ([Removal, Kill, GuestKill, LinkCut, CallerKill][random.usize(..5)], random.u64(..40));
    let member = if service == "db" { format!("{name}.db") } else { name.into() };
    let container = ask(target, &["status", &member])["container"].as_str().unwrap_or_default().to_owned();
    let (processes, script) = (
        SandboxProcesses::seeing(&format!("/workspace/{name}.{service}")),
        format!("echo {id} | nc -w 2 db 7"),
    );
    let call = ["exec", name, "--json", "--patience", "2m", "--id", &id, "-c", &script];

    let caller = spawn(&mut target.cli(&call));
    let pinned = Pinned::open(caller.id()).expect("pin the caller");
    std::thread::sleep(Duration::from_millis(delay));
    let has_landed = match (blow, &stage.docker, &stage.cluster, &target.way) {
        (Removal, Some(docker), ..) => {
            docker.request("DELETE", &format!("/containers/{container}?force=true")).is_some()
        }
        (Removal, _, Some(cluster), Way::Tenant(tenant)) => {
            !cluster.cli(&tenant.namespace, &["delete", "pod", &container, "--grace-period=1"]).is_empty()
        }
        (Kill, ..) => processes.init().is_some_and(|init| init.signal(Signal::KILL)),
        (GuestKill, ..) => processes.server().is_some_and(|server| server.signal(Signal::KILL)),
        (CallerKill, ..) => pinned.signal(Signal::KILL),
        _ => processes.server().is_some_and(|server| server.cut_connections() > 0),
    };
    let (first, again) = (reply(caller), reply(spawn(&mut target.cli(&call))));
    let after = ask(target, &["exec", name, "--patience", "2m", "-c", "echo well | nc -w 9 db 7"]);
    let log = ask(target, &["exec", &format!("{name}.db"), "-c", &format!("grep -c {id} /data/log")]);

    let story = format!(
        "{blow:?} of {service} after {delay} ms: {first}; again: {again}; then: {after}; in the log: {log}"
    );
    let says_ok = |receipt: &Value| receipt["stdout"]["text"] == "ok\n";
    let times = log["stdout"]["text"].as_str().unwrap_or_default().trim();
    require(
        times == "1" || (times == "0" && !says_ok(&first) && !says_ok(&again)),
        &format!("not once: {story}"),
    )?;
    require(says_ok(&after), &format!("the group is not whole: {story}"))?;
    let mut repairs = [&first, &again, &after].into_iter().flat_map(|it| it["repairs"].as_array()).flatten();
    let is_told = repairs.any(|repair| {
        repair["service"].as_str().unwrap_or("main") == service && repair["lost"][0] == "processes"
    });
    require(
        is_told || !has_landed || matches!(blow, LinkCut | CallerKill),
        &format!("the loss was not told: {story}"),
    )
}

//! Memory, CPU and disk: a local sandbox's cgroup, and what a server holds its tenants to.

use std::path::Path;

use cofferdam_lab::{Image, Setting, skip, wait_until};
use serde_json::json;

use crate::process::{Running, actions, assert_has};
use crate::world::Backend::{DockerDirect, LocalUser, Podman, Server};
use crate::world::{ALL, BOX, LOCAL, World, await_sleeper, needs_root};

crate::cases! {
    LOCAL => [a_local_sandbox_is_held_to_its_memory_and_cpu],
    ALL => [a_command_is_the_kernels_first_choice_when_memory_runs_out],
    &[DockerDirect] => [the_guest_outlives_a_kill_of_the_whole_cgroup],
    &[Server] => [a_tenant_has_a_limit_of_memory_unasked],
    &[Server, LocalUser, DockerDirect, Podman] => [a_tenant_that_passes_its_disk_quota_is_stopped_and_told],
}

const READ_LIMIT: &str = "cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes 2>/dev/null; true";

/// The cgroup of a process, under v2 or else for memory.
fn cgroup_of(pid: u32) -> String {
    let table = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let v1 = table.lines().find_map(|line| Some(format!("/memory{}", line.split_once(":memory:")?.1)));
    format!("/sys/fs/cgroup{}", v1.unwrap_or_else(|| table.trim().replace("0::", "")))
}

fn a_local_sandbox_is_held_to_its_memory_and_cpu(world: &World) {
    let options = ["--memory", "64m", "--cpus", "0.9"];
    if world.backend == LocalUser && Setting::current().is_none() {
        return assert_has(
            &world.try_up(Image::BusyBox, &options).error("unsupported")["hint"],
            "enable-linger",
        );
    }
    if world.backend != LocalUser {
        needs_root();
    }
    world.up(&options);
    let sleep = world.sleep();
    world.start(&[], &sleep);
    let cgroup = cgroup_of(await_sleeper(&sleep));
    let receipt = world.receipt(&[], "tail /dev/zero; exit");
    assert_eq!((&receipt["outcome"], &receipt["generation"]), (&json!("oom_killed"), &json!(1)));
    assert_eq!(cgroup_of(await_sleeper(&sleep)), cgroup);
    assert_has(world.sh("cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us 2>/dev/null; true"), "90000");
    world.sh("cd /sys/fs/cgroup; for file in memory.max memory/memory.limit_in_bytes; do echo 1G >$file; done; true");
    assert_eq!(world.sh(READ_LIMIT), (64 << 20).to_string());
    world.cli(&["stop", BOX]).ok();
    wait_until("its cgroup to go", || !Path::new(&cgroup).exists());
    assert_eq!(world.sh(READ_LIMIT), (64 << 20).to_string());
}

fn a_command_is_the_kernels_first_choice_when_memory_runs_out(world: &World) {
    world.up(&[]);
    assert_eq!(world.sh("cat /proc/self/oom_score_adj"), "1000");
    // Its keeper is soon as the guest's server is.
    world.sh("server=$(cut -d' ' -f4 /proc/$PPID/stat); score() { cat /proc/$1/oom_score_adj; }; \
        until [ $(score $PPID) = $(score $server) ]; do sleep 0.01; done");
}

/// A kubelet sets `memory.oom.group`, and a pod with `--memory` has this capability.
fn the_guest_outlives_a_kill_of_the_whole_cgroup(world: &World) {
    needs_root();
    if !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        skip("it needs cgroup v2");
    }
    world.up(&["--memory", "64m", "--cap-add", "SYS_RESOURCE"]);
    let sleep = world.sleep();
    world.start(&[], &sleep);
    std::fs::write(format!("{}/memory.oom.group", cgroup_of(await_sleeper(&sleep))), "1").unwrap();
    world.to_container(&["kill", "--signal", "USR1"]);
    wait_until("a new guest", || world.sh("cat /proc/1/oom_score_adj") == "-1000");
    let generation = world.status()["generation"].clone();
    let receipt = world.receipt(&[], "tail /dev/zero; exit");
    assert_eq!((&receipt["outcome"], &receipt["generation"]), (&json!("oom_killed"), &generation));
}

fn a_tenant_has_a_limit_of_memory_unasked(world: &World) {
    needs_root();
    world.up(&[]);
    let (limit, machine) = (world.sh(READ_LIMIT).parse::<u64>().unwrap(), rustix::system::sysinfo().totalram);
    assert!((machine / 2 - (2 << 20)..=machine / 2).contains(&limit), "{limit} of {machine}");
    world.try_up(Image::BusyBox, &["--recreate", "--memory", &machine.to_string()]).error("forbidden");
}

fn a_tenant_that_passes_its_disk_quota_is_stopped_and_told(world: &World) {
    let server = world.server_with("[quota]\ndisk = '24m'");
    let through = |mut command: std::process::Command| {
        Running::spawn(
            command.env("COFFERDAM_URL", server.url()).env("COFFERDAM_TOKEN", crate::server::TOKEN),
        )
        .finish()
    };
    let exec =
        |script: &str| through(world.command(&["exec", BOX, "--json", "--timeout", "5m", "-c", script]));
    through(world.making(&["up", BOX], Image::BusyBox, &[])).ok();
    let (sleep, write) = (world.sleep(), |megabytes: u32| format!("head -c {} /dev/zero", megabytes << 20));
    let stops = || server.log().matches("disk_quota").count();

    // Some in the workspace and some outside it, where it is out of a plain look's reach.
    let hidden = match world.backend.is_local() {
        true => {
            format!("exec 3>/tmp/open; rm /tmp/open; {} >&3; mkdir in; {0} >in/file; chmod 0 in", write(11))
        }
        false => format!("{} >/tmp/file", write(22)),
    };
    let receipt = exec(&format!("{} >kept; {hidden}; {sleep}", write(10))).text();
    assert_has(&receipt, "its quota is 24 MiB");
    wait_until("the stop to end", || stops() == 1);
    let receipt = exec("rm kept").json();
    assert_eq!((&receipt["exit_code"], actions(&receipt)), (&json!(0), vec!["restarted"]));
    assert_has(&receipt["repairs"], "delete some files");

    while !exec(&format!("{} >>more; {sleep}", write(30))).text().contains("may not start") {
        assert!(stops() < 8);
    }
    through(world.command(&["rm", BOX])).ok();
}

//! The hardware and versions that the figures belong to.

use std::fs;
use std::process::Command;

use crate::rig::Rig;

pub fn versions(rig: &Rig) -> String {
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    let mut versions = vec![
        format!("Linux {}", rustix::system::uname().release().to_string_lossy()),
        format!("Cofferdam {} ({build} build)", env!("CARGO_PKG_VERSION")),
    ];
    versions.extend(rig.docker_if_started().map(|docker| {
        docker.cli(&["version", "--format", "Docker {{.Server.Version}} (client {{.Client.Version}})"])
    }));
    for program in ["bwrap", "rustc"] {
        let output = Command::new(program).arg("--version").output();
        versions.extend(output.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned()));
    }
    versions.join(", ") + "."
}

pub fn hardware() -> String {
    let memory_kib = field("/proc/meminfo", "MemTotal").trim_end_matches(" kB").parse().unwrap_or(0.0);
    format!(
        "{} cores of {}, {:.0} GiB of memory",
        std::thread::available_parallelism().map_or(1, usize::from),
        field("/proc/cpuinfo", "model name"),
        memory_kib / f64::from(1 << 20),
    )
}

fn field(file: &str, name: &str) -> String {
    let text = fs::read_to_string(file).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_once(':'));
    value.map_or("unknown", |(_, value)| value.trim()).into()
}

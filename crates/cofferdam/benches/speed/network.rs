//! The gateway beside Docker's bridge, in a private internet.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use cofferdam_lab::internet::NAME_SERVER;
use cofferdam_lab::{Docker, DockerOptions, Image, Internet, memory_kib, processes_with};

use crate::rig::{Rig, succeed};
use crate::table::{Row, megabytes};
use crate::timing::{medians, time};

const CLIENT: &str = include_str!("network.py");
const HOSTS: &str = "--allow=files.test,echo.test:7";

pub fn run(rig: &Rig) -> Vec<Row> {
    let docker = Docker::start(DockerOptions::default());
    let internet = Internet::beside(&docker, &rig.scratch());
    let cofferdam = |arguments: &[&str]| {
        let mut command = rig.cofferdam(arguments);
        internet.enter(command.env("DOCKER_HOST", docker.host()).env("KEY", "sk-0123456789abcdef"), None);
        command
    };
    let up = |name, options: &[&str]| {
        cofferdam(&[&["up", name, "--image", docker.image(Image::Debian)], options].concat())
    };
    let trust = format!("--volume={}:/trusted.pem:ro", internet.authority().display());
    succeed(&mut up(
        "bridged",
        &["--network=on", &format!("--dns={NAME_SERVER}"), &trust, "--env=SSL_CERT_FILE=/trusted.pem"],
    ));
    succeed(&mut up("gated", &[HOSTS, "--secret=KEY@api.test"]));
    succeed(up("relayed", &[HOSTS]).env("COFFERDAM_LINK", "relay"));
    let client = |name: &str, work: &[&str]| {
        cofferdam(&[&["exec", name, "-i", "--", "python3", "-uc", CLIENT], work].concat())
    };
    let seconds = |name: &str, work: &[&str]| {
        let output = client(name, work).stdin(Stdio::null()).output().expect("start cofferdam");
        let seconds = String::from_utf8_lossy(&output.stdout).trim().parse();
        Duration::from_secs_f64(
            seconds.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr))),
        )
    };
    let beside_bridge = |what: &str, name, work: &[&str]| {
        let [ours, theirs] = medians(5, [&|| seconds(name, work), &|| seconds("bridged", work)]);
        Row::timed(what, ours, "Docker's bridge", theirs)
    };
    let mut rows = vec![
        beside_bridge("Download 1 GB by HTTPS", "gated", &["download", "files.test", "443"]),
        beside_bridge("The same, from a host that has a secret", "gated", &["download", "api.test", "443"]),
        beside_bridge("The same, over the relay", "relayed", &["download", "files.test", "443"]),
        beside_bridge("Download 1 GB by plain HTTP", "gated", &["download", "files.test", "80"]),
        beside_bridge("Look a name up, connect, and echo a byte", "gated", &["connect"]),
    ];

    let is_gateway = |pid: &u32| {
        std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(b"\0measured\0"))
    };
    for count in ["1", "100", "1000"] {
        succeed(&mut up("measured", &[HOSTS]));
        let mut holder = client("measured", &["hold", count])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("start");
        assert!(BufReader::new(holder.stdout.as_mut().expect("piped")).lines().next().is_some());
        let gateway =
            processes_with("cofferdam-gateway").into_iter().find(is_gateway).expect("find the gateway");
        let peak = "awk '/VmHWM/ { print $2 }' /proc/$(pgrep -P 1 -o cofferdam)/status";
        let guest = output(&mut cofferdam(&["exec", "measured", "-c", peak]))
            .parse::<u64>()
            .expect("read the guest's memory");
        let [gateway, guest] =
            [memory_kib(gateway, "VmHWM").expect("read its memory"), guest].map(|kib| megabytes(kib << 10));
        rows.push(Row::alone(
            format!("Peak memory with {count} open, 64 KiB each way: gateway, guest"),
            format!("{gateway}, {guest}"),
        ));
        drop(holder.stdin.take());
        assert!(holder.wait().is_ok_and(|status| status.success()));
        succeed(&mut cofferdam(&["rm", "measured"]));
    }
    let start = |options: &[&str]| {
        let took = time(|| succeed(&mut up("started", options)));
        succeed(&mut cofferdam(&["rm", "started"]));
        took
    };
    let [ours, theirs] = medians(5, [&|| start(&[HOSTS]), &|| start(&["--network=on"])]);
    rows.push(Row::timed("`up` of a container with a list", ours, "with `--network on`", theirs));
    succeed(&mut cofferdam(&["rm", "bridged", "gated", "relayed"]));
    rows
}

fn output(command: &mut Command) -> String {
    String::from_utf8_lossy(&command.output().expect("start cofferdam").stdout).trim().into()
}

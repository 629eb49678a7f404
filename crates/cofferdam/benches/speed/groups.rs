//! An Inspect task on its own Docker provider and on ours, and a hundred groups at once.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use cofferdam_lab::{Docker, DockerOptions, Engine, Image, compose_folder};

use crate::python::assemble_package;
use crate::rig::{Rig, succeed};
use crate::table::Row;
use crate::timing::time;

const SAMPLES: &str = "50";
const COMMANDS: &str = "20";
const GROUPS: usize = 100;

pub fn run(rig: &Rig) -> Vec<Row> {
    // Inspect needs Docker 24.
    let (docker, folder) = (Docker::start_engine(Engine::Docker26, DockerOptions::default()), rig.scratch());
    let image = docker.image(Image::Debian);
    fs::create_dir_all(folder.join("task")).expect("make a folder");
    std::os::unix::fs::symlink(compose_folder().with_file_name("cli-plugins"), folder.join("cli-plugins"))
        .expect("link the plugins");
    let prepare = |command: &mut Command| {
        command.current_dir(&folder).env("DOCKER_HOST", docker.host()).env("DOCKER_CONFIG", &folder);
        command.env("PATH", format!("{}/../../docker-cli/bin:/usr/bin:/bin", compose_folder().display()));
        command.env("COFFERDAM_HOME", rig.home()).env("XDG_DATA_HOME", &folder);
    };
    fs::write(folder.join("task/Dockerfile"), format!("FROM {image}\nWORKDIR /app")).expect("write a file");
    let package = assemble_package(rig);
    let evaluate = |provider, samples| {
        let mut python =
            Command::new(Path::new(env!("CARGO_TARGET_TMPDIR")).join("../python/tools/bin/python"));
        prepare(python.env("PYTHONPATH", &package));
        let script =
            "import runpy, sys, cofferdam.inspect_ai; runpy.run_path(sys.argv.pop(1), run_name='__main__')";
        python.args([
            "-c",
            script,
            concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/inspect_eval.py"),
            provider,
        ]);
        let output = python
            .arg(folder.join("task/Dockerfile"))
            .args([samples, COMMANDS])
            .output()
            .expect("start Python");
        let seconds =
            String::from_utf8_lossy(&output.stdout).lines().last().and_then(|line| line.parse().ok());
        Duration::from_secs_f64(
            seconds.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr))),
        )
    };
    // The first run of each builds the image.
    let [ours, theirs] =
        ["cofferdam", "docker"].map(|provider| [evaluate(provider, "1"), evaluate(provider, SAMPLES)][1]);

    let service = format!("{{image: {}, command: [httpd, -f, -h, /etc]}}", docker.image(Image::BusyBox));
    fs::write(folder.join("compose.yaml"), format!("services: {{main: {service}, db: {service}}}"))
        .expect("write a file");
    let cofferdam = |arguments: &[&str]| {
        let mut command = rig.cofferdam(arguments);
        prepare(&mut command);
        command
    };
    let names = Vec::from_iter((0..GROUPS).map(|number| format!("group-{number}")));
    let starting = time(|| {
        let start = |name: &String| {
            cofferdam(&["up", name, "-l", "many", "--compose", "compose.yaml"]).stdout(Stdio::null()).spawn()
        };
        let starts = Vec::from_iter(names.iter().map(|name| start(name).expect("start cofferdam")));
        assert!(starts.into_iter().all(|mut start| start.wait().is_ok_and(|status| status.success())));
    });
    names.iter().for_each(|name| succeed(&mut cofferdam(&["exec", name, "-c", "wget -qO- db/passwd"])));
    let removing = time(|| succeed(&mut cofferdam(&["rm", "--label", "many"])));
    assert_eq!(docker.cli(&["network", "ls", "-q", "--filter", "label=many"]), "");
    vec![
        Row::timed(
            format!("An Inspect task, {SAMPLES} samples of {COMMANDS} commands"),
            ours,
            "its Docker provider",
            theirs,
        ),
        Row::alone(format!("`up` of {GROUPS} groups of two services at once"), format!("{starting:.0?}")),
        Row::alone("`rm` of them all", format!("{removing:.0?}")),
    ]
}

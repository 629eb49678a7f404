//! SWE-ReX as a peer: installed in a virtual environment, and driven through `swe_rex.py`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cofferdam_lab::Image;

use crate::rig::Rig;
use crate::timer::Timer;

/// Its client imports `aiohttp`, which it does not declare.
const PACKAGES: [&str; 2] = ["swe-rex==1.4.0", "aiohttp==3.14.5"];
const IMAGE: &str = "localhost/swe-rex";
/// Isolated, so that neither the user's Python settings nor the script's folder affect its imports.
const SCRIPT: [&str; 2] = ["-I", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/swe_rex.py")];

/// With no container. Its calls are `run_in_session`, `execute`, and `crowd` for many of the latter at once.
pub fn start() -> io::Result<Timer> {
    let peer = Timer::start(Command::new(install()?).args(SCRIPT))?;
    peer.ask("run_in_session", 1).map(|_| peer)
}

/// In a container of [`image`] that has the daemon's network. It has `deploy` in place of `run_in_session`.
pub fn start_in(rig: &Rig, container: &str) -> Timer {
    let mut command = rig.docker().in_network(install().expect("install SWE-ReX from PyPI"));
    let client = rig.docker().command();
    command.envs(client.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.args(SCRIPT).args([container, IMAGE]).env("SWE_REX_LOG_STREAM_LEVEL", "ERROR");
    let peer = Timer::start(&mut command).expect("start SWE-ReX");
    peer.samples("execute", 1);
    peer
}

/// The Debian image with SWE-ReX installed, so that a deployment has nothing to fetch.
pub fn image(rig: &Rig) -> &'static str {
    let (docker, python) = (rig.docker(), install().expect("install SWE-ReX from PyPI"));
    let mount =
        format!("--volume={}:/environment:ro", python.ancestors().nth(2).expect("its folder").display());
    let copy = r#"cd /environment && cp -a lib/python3*/site-packages/. /usr/local/lib/python3*/dist-packages &&
        sed '1c#!/usr/bin/python3' bin/swerex-remote >/usr/local/bin/swerex-remote && chmod +x /usr/local/bin/*"#;
    docker.cli(&[
        "run",
        "--name=with-swe-rex",
        "--network=none",
        &mount,
        docker.image(Image::Debian),
        "sh",
        "-c",
        copy,
    ]);
    docker.cli(&["commit", "with-swe-rex", IMAGE]);
    IMAGE
}

/// Gives the environment's interpreter. With the packages in place, pip needs no network.
///
/// It is the system's Python, which the Debian image has too.
fn install() -> io::Result<PathBuf> {
    let environment = Path::new(env!("CARGO_TARGET_TMPDIR")).join("swe-rex");
    let python = environment.join("bin/python");
    let run = |command: &mut Command| match command.stdin(Stdio::null()).stdout(Stdio::null()).status() {
        Ok(status) if status.success() => Ok(()),
        _ => Err(io::Error::other("it could not be installed")),
    };
    if !environment.join("bin/pip").exists() {
        run(Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(&environment))?;
    }
    let pip = ["-m", "pip", "install", "--disable-pip-version-check", "--retries=1"];
    run(Command::new(&python).args(pip).args(PACKAGES)).map(|()| python)
}

//! Calls in a Podman container, against `podman exec`.

use cofferdam_lab::{Docker, DockerOptions, Engine, Image};

use crate::remote;
use crate::rig::{Link, Rig};
use crate::table::Row;

pub fn run(rig: &Rig) -> Vec<Row> {
    let podman = Docker::start_engine(Engine::Podman, DockerOptions::default());
    let rows = [Link::Direct, Link::Relay].map(|link| {
        let subject = rig.subject_of(link, |up| {
            up.args(["--image", podman.image(Image::BusyBox)]).env("DOCKER_HOST", podman.host())
        });
        let container = subject.container();
        let exec = || {
            let mut exec = podman.podman();
            exec.args(["exec", &container, "sh", "-c", "true"]);
            exec
        };
        remote::calls(&subject, &format!("Podman, {}", link.name()), ("`podman exec`", &exec))
    });
    rows.into_iter().flatten().collect()
}

//! An image registry on the loopback interface of a private daemon's network.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::namespaces::Server;
use crate::{Docker, Image, programs};

/// Stops on drop.
pub struct Registry<'a> {
    docker: &'a Docker,
    port: u16,
    /// Holds the publisher's login, which [`Docker::command`] must not have.
    client_config: PathBuf,
    _server: Server,
}

impl<'a> Registry<'a> {
    pub(crate) fn start(docker: &'a Docker, credentials: Option<(&str, &str)>) -> Self {
        // Below the range from which Docker picks published ports.
        static NEXT_PORT: AtomicU16 = AtomicU16::new(15000);
        let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        let folder = docker.folder.join(format!("registry-{port}"));
        fs::create_dir(&folder).expect("create the registry's folder");

        let (storage, passwords, config_file) =
            (folder.join("storage"), folder.join("htpasswd"), folder.join("config.yml"));
        let mut config = format!(
            "version: 0.1\n\
             http: {{addr: '127.0.0.1:{port}'}}\n\
             storage: {{filesystem: {{rootdirectory: {storage:?}}}}}\n"
        );
        if let Some((user, password)) = credentials {
            programs::run(programs::isolated("htpasswd").arg("-Bbc").arg(&passwords).args([user, password]));
            config += &format!("auth: {{htpasswd: {{realm: lab, path: {passwords:?}}}}}\n");
        }
        fs::write(&config_file, config).expect("write the registry's configuration");

        let mut server =
            docker.namespaces.serve("docker-registry", &["serve".into(), config_file], folder.join("log"));
        server.wait_until_ready(|| docker.namespaces.listens_on_loopback(port));
        let registry = Self { docker, port, client_config: folder.join("client"), _server: server };
        if let Some((user, password)) = credentials {
            registry.as_publisher(&[
                "login",
                "--username",
                user,
                "--password",
                password,
                &registry.address(),
            ]);
        }
        registry
    }

    /// `localhost:PORT`
    pub fn address(&self) -> String {
        format!("localhost:{}", self.port)
    }

    /// Pushes the image and returns a reference that the daemon has to pull. The layer stays in the daemon.
    pub fn publish(&self, image: Image, repository: &str) -> String {
        let reference = format!("{}/{repository}:latest", self.address());
        self.docker.cli(&["tag", self.docker.image(image), &reference]);
        self.as_publisher(&["push", &reference]);
        self.docker.cli(&["rmi", &reference]);
        reference
    }

    fn as_publisher(&self, args: &[&str]) {
        programs::run(self.docker.command().env("DOCKER_CONFIG", &self.client_config).args(args));
    }
}

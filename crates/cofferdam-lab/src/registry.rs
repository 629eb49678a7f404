//! An image registry on the loopback interface of a private daemon's network.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::namespaces::{Namespaces, Server};
use crate::state_folder::StateFolder;
use crate::{Docker, Image, programs};

/// Stops on drop.
pub struct RegistryServer {
    port: u16,
    folder: PathBuf,
    _server: Server,
}

/// A registry, with a daemon that publishes to it.
pub struct Registry<'a> {
    docker: &'a Docker,
    pub(crate) server: RegistryServer,
}

impl RegistryServer {
    pub(crate) fn start(
        namespaces: &Namespaces,
        state: &StateFolder,
        credentials: Option<(&str, &str)>,
    ) -> Self {
        // Below the range from which Docker picks published ports.
        static NEXT_PORT: AtomicU16 = AtomicU16::new(15000);
        let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        let folder = state.join(format!("registry-{port}"));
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

        Self::serve(namespaces, port, folder)
    }

    /// The same registry at the same address, in another network.
    pub(crate) fn mirror(&self, namespaces: &Namespaces) -> Self {
        Self::serve(namespaces, self.port, self.folder.clone())
    }

    fn serve(namespaces: &Namespaces, port: u16, folder: PathBuf) -> Self {
        let mut server = namespaces.serve(
            "docker-registry",
            &["serve".into(), folder.join("config.yml")],
            folder.join("log"),
        );
        server.wait_until_ready(|| namespaces.listens_on_loopback(port));
        Self { port, folder, _server: server }
    }

    /// `localhost:PORT`
    pub fn address(&self) -> String {
        format!("localhost:{}", self.port)
    }
}

impl Docker {
    /// Starts a registry that this daemon can reach. With a user and password, it demands them.
    pub fn registry(&self, credentials: Option<(&str, &str)>) -> Registry<'_> {
        Registry::start(self, credentials)
    }
}

impl<'a> Registry<'a> {
    fn start(docker: &'a Docker, credentials: Option<(&str, &str)>) -> Self {
        let registry =
            Self { docker, server: RegistryServer::start(docker.namespaces(), &docker.folder, credentials) };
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

    pub fn address(&self) -> String {
        self.server.address()
    }

    /// Pushes the image and returns a reference that the daemon has to pull. The layer stays in the daemon.
    pub fn publish(&self, image: Image, repository: &str) -> String {
        let reference = format!("{}/{repository}:latest", self.address());
        self.docker.cli(&["tag", self.docker.image(image), &reference]);
        self.as_publisher(&["push", &reference]);
        self.docker.cli(&["rmi", &reference]);
        reference
    }

    /// Its login is kept apart, since [`Docker::command`] must not have it.
    fn as_publisher(&self, args: &[&str]) {
        programs::run(
            self.docker.command().env("DOCKER_CONFIG", self.server.folder.join("client")).args(args),
        );
    }
}

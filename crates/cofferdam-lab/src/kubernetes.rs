//! A private Kubernetes cluster of one node.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::namespaces::{Namespaces, Server};
use crate::registry::RegistryServer;
use crate::state_folder::StateFolder;
use crate::{
    Engine, Image, Proxy, cache, cgroups, docker, lock, missing_for_kubernetes, programs, wait_until,
};

const API_PORT: u16 = 6443;
const ADDRESS: &str = "10.88.0.1";
const RBAC: &str = include_str!("../../../deploy/kubernetes-rbac.yaml");

/// The real control plane, kubelet and containerd, in namespaces of their own, all removed on drop.
///
/// It has no DNS, and nothing enforces a NetworkPolicy. Its pods have no route out.
pub struct Kubernetes {
    imported: Mutex<HashSet<Image>>,
    serial: AtomicU32,
    // Dropped in this order: the processes must be gone before their folder and cgroups can go.
    admin_proxy: Proxy,
    namespaces: Namespaces,
    api_server: Mutex<Option<Server>>,
    servers: Vec<Server>,
    folder: StateFolder,
}

/// A namespace, and a user there who has the shipped role and no other right.
pub struct Tenant {
    pub namespace: String,
    pub kubeconfig: PathBuf,
    pub token: String,
    /// The user's connections go through it.
    pub proxy: Proxy,
}

impl Kubernetes {
    /// Starts a cluster and waits until its node is ready.
    pub fn start() -> Self {
        if let Some(cause) = missing_for_kubernetes() {
            panic!("{cause}");
        }
        let folder = StateFolder::create();
        programs::run(
            programs::shell(include_str!("shell/certificates.sh")).arg(folder.join("tls")).arg("lab"),
        );
        cgroups::create(folder.cgroup_parent());
        let namespaces = Namespaces::create(folder.cgroup_parent());
        let mut prepare = namespaces.shell(include_str!("shell/kubernetes-node.sh"));
        programs::run(
            prepare.args([folder.path(), &cache::folder().join("kubernetes")]).arg(folder.cgroup_parent()),
        );
        let mut cluster = Self {
            imported: Mutex::default(),
            serial: AtomicU32::new(0),
            admin_proxy: Proxy::on_loopback(namespaces.dialer(API_PORT)),
            namespaces,
            api_server: Mutex::default(),
            servers: Vec::new(),
            folder,
        };
        cluster.boot();
        cluster
    }

    fn boot(&mut self) {
        let admin = "client-certificate: tls/admin.pem, client-key: tls/admin-key.pem";
        self.write_kubeconfig("inside", API_PORT, admin, "default");
        self.write_kubeconfig("admin", self.admin_proxy.port(), admin, "default");
        // The shims of Debian 12's containerd 1.6 can hang when a pod dies with execs under way.
        let argv =
            ["containerd".into(), format!("--config={}", self.folder.join("containerd.toml").display())];
        let log = self.folder.join("containerd.log");
        let mut containerd = docker::serve(Engine::Docker26, &self.namespaces, argv.into(), log);
        let etcd = self.serve("./tools/bin/etcd", "--data-dir=./etcd --unsafe-no-fsync");
        self.revive_api_server();
        containerd.wait_until_ready(|| self.folder.join("containerd.sock").exists());
        self.image(Image::Pause);
        let follower = "--kubeconfig=./inside --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=500";
        let controllers = "persistentvolume-binder,pvc-protection,resourcequota,serviceaccount";
        let servers = [
            self.serve("./tools/bin/kube-scheduler", follower),
            self.serve(
                "./tools/bin/kube-controller-manager",
                &format!("{follower} --controllers={controllers} --flex-volume-plugin-dir=/run/volume-plugins"),
            ),
            self.serve(
                "./tools/bin/kubelet",
                &format!("--kubeconfig=./inside --config=./kubelet.yaml --root-dir=./kubelet --hostname-override=localhost --node-ip={ADDRESS}"),
            ),
        ];
        self.servers.extend(servers.into_iter().chain([containerd, etcd]));
        let wait = ["wait", "--for=create", "--for=condition=Ready", "node/localhost"];
        wait_until("the node", || {
            self.command().args(wait).output().is_ok_and(|output| output.status.success())
        });
    }

    /// In both, `./` stands for the state folder.
    fn serve(&self, program: &str, args: &str) -> Server {
        let full = |word: &str| word.replace("./", &format!("{}/", self.folder.path().display()));
        let log = self.folder.join(format!("{}.log", program.rsplit('/').next().unwrap_or(program)));
        self.namespaces.serve(&full(program), &args.split_whitespace().map(full).collect::<Vec<_>>(), log)
    }

    fn write_kubeconfig(&self, name: &str, port: u16, user: &str, namespace: &str) -> PathBuf {
        let authority = self.authority();
        let text = format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: lab\n\
             contexts: [{{name: lab, context: {{cluster: lab, user: lab, namespace: {namespace}}}}}]\n\
             clusters: [{{name: lab, cluster: {{server: 'https://127.0.0.1:{port}', certificate-authority: {authority:?}}}}}]\n\
             users: [{{name: lab, user: {{{user}}}}}]\n"
        );
        self.folder.write(name, &text)
    }

    /// The certificate that signed the API server's.
    pub fn authority(&self) -> PathBuf {
        self.folder.join("tls/ca.pem")
    }

    pub fn crash_api_server(&self) {
        lock(&self.api_server).take().expect("the API server is running");
    }

    /// Starts it again and waits until it is ready.
    pub fn revive_api_server(&self) {
        let args = format!(
            "--etcd-servers=http://localhost:2379 --bind-address=127.0.0.1 --advertise-address={ADDRESS}
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.89.0.0/24
             --tls-cert-file=./tls/server-cert.pem --tls-private-key-file=./tls/server-key.pem
             --client-ca-file=./tls/ca.pem --authorization-mode=RBAC --disable-admission-plugins=TaintNodesByCondition
             --service-account-issuer=lab --service-account-key-file=./tls/cert.pem
             --service-account-signing-key-file=./tls/key.pem --kubelet-preferred-address-types=Hostname
             --kubelet-client-certificate=./tls/admin.pem --kubelet-client-key=./tls/admin-key.pem
             --audit-policy-file=./audit.yaml --audit-log-path=./audit.log"
        );
        let mut server = self.serve("./tools/bin/kube-apiserver", &args);
        server.wait_until_ready(|| {
            // Each look is a process, which would slow the start that it waits for.
            std::thread::sleep(std::time::Duration::from_millis(300));
            self.command().args(["get", "--raw=/readyz"]).output().is_ok_and(|output| output.status.success())
        });
        *lock(&self.api_server) = Some(server);
    }

    /// kubectl, as the cluster's administrator.
    pub fn command(&self) -> Command {
        let mut command = Command::new(cache::folder().join("kubernetes/bin/kubectl"));
        command.env_clear().env("HOME", self.folder.path()).env("KUBECONFIG", self.folder.join("admin"));
        command
    }

    /// Runs kubectl and returns its trimmed stdout. Panics if it fails.
    #[track_caller]
    pub fn cli(&self, namespace: &str, args: &[&str]) -> String {
        programs::run(self.command().args(["--namespace", namespace]).args(args))
    }

    #[track_caller]
    pub fn create(&self, namespace: &str, manifest: &str) {
        let file = self.folder.write(&format!("{}.yaml", self.unique_name()), manifest);
        self.cli(namespace, &["create", "--validate=false", "--filename", &file.to_string_lossy()]);
    }

    fn unique_name(&self) -> String {
        format!("lab-{}", self.serial.fetch_add(1, Ordering::Relaxed))
    }

    /// The cluster has no provisioner, so it also gets `volumes` more of 10 GiB, for any claim that names no class.
    pub fn tenant(&self, volumes: usize) -> Tenant {
        let namespace = self.unique_name();
        let volume = |_| {
            let name = self.unique_name();
            let path = self.folder.join("volumes").join(&name);
            format!(
                "---\n{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: {name}}}, spec: {{capacity: {{storage: 10Gi}},
                  accessModes: [ReadWriteOnce], hostPath: {{path: {path:?}, type: DirectoryOrCreate}}}}}}\n"
            )
        };
        let volumes: String = (0..volumes).map(volume).collect();
        let own = format!("apiVersion: v1\nkind: Namespace\nmetadata: {{name: {namespace}}}\n");
        self.create(&namespace, &format!("{own}{volumes}---\n{RBAC}"));
        let token = self.cli(&namespace, &["create", "token", "cofferdam", "--duration=24h"]);
        let proxy = Proxy::on_loopback(self.namespaces.dialer(API_PORT));
        let kubeconfig =
            self.write_kubeconfig(&namespace, proxy.port(), &format!("token: {token}"), &namespace);
        Tenant { namespace, kubeconfig, token, proxy }
    }

    /// The verbs of the requests that the tenant's user has made, by the API server's audit log.
    pub fn requests(&self, tenant: &Tenant) -> Vec<String> {
        let user = format!(r#""username":"system:serviceaccount:{}:cofferdam""#, tenant.namespace);
        let verb = |line: &str| Some(line.split_once(r#""verb":""#)?.1.split_once('"')?.0.into());
        let log = fs::read_to_string(self.folder.join("audit.log")).unwrap_or_default();
        log.lines().filter(|line| line.contains(&user)).filter_map(verb).collect()
    }

    /// The folders of all volumes that a pod has used.
    pub fn volumes(&self) -> Vec<PathBuf> {
        fs::read_dir(self.folder.join("volumes"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect()
    }

    fn images(&self) -> Command {
        let mut ctr = self.namespaces.inside("ctr");
        ctr.arg("--address").arg(self.folder.join("containerd.sock")).args(["--namespace=k8s.io", "images"]);
        ctr
    }

    /// Puts the image on the node at its first use, and returns its name.
    pub fn image(&self, image: Image) -> &'static str {
        let archive = image.archive();
        let mut imported = lock(&self.imported);
        if imported.insert(image) {
            programs::run(self.images().arg("import").arg(archive));
        }
        image.name()
    }

    /// Lets the node pull what is pushed to an engine's registry.
    pub fn reach(&self, registry: &crate::Registry) -> RegistryServer {
        registry.server.mirror(&self.namespaces)
    }

    /// Starts a registry that wants this login, and has the image. Gives a reference that the node has to pull.
    pub fn publish(&self, image: Image, login: (&str, &str)) -> (RegistryServer, String) {
        let registry = RegistryServer::start(&self.namespaces, &self.folder, Some(login));
        let (reference, user) =
            (format!("{}/private:latest", registry.address()), format!("{}:{}", login.0, login.1));
        let local = format!("{}:latest", self.image(image));
        programs::run(self.images().args(["push", "--plain-http", "--user", &user, &reference, &local]));
        (registry, reference)
    }
}

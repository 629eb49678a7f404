//! What is peculiar to a pod.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use cofferdam_lab::{Direction, Image, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::library::{open, runtime};
use crate::life::{assert_one, sleeping_call, ten_calls};
use crate::process::{Finished, Running, actions, assert_has};
use crate::world::{BOX, Backend, World, await_sleeper, parent_of, send_signal};

crate::cases! {
    &[Backend::Kubernetes] => [
        a_command_runs_through_a_restart_of_the_api_server,
        a_pod_starts_though_connections_stall,
        a_deleted_or_evicted_pod_is_made_again_on_its_claim,
        up_outwaits_a_pod_that_is_slow_to_end,
        a_pod_that_runs_out_of_memory_is_made_again,
        defaults_are_safe_and_a_deleted_guest_is_put_back,
        a_pod_with_no_network_is_cut_off_or_refused,
        options_reach_the_cluster,
        what_keeps_a_pod_from_starting_is_a_typed_error,
        quotas_and_missing_rights_are_typed_errors,
        a_private_image_is_pulled_with_a_secret_and_pinned,
        another_machine_opens_it_by_name,
        the_cluster_is_found_as_kubectl_finds_it,
        a_credential_plugin_and_a_proxy_are_used,
        an_open_link_makes_no_request,
        only_what_has_our_label_is_collected,
    ],
}

const ROOT_LOST: &[&str] = &["processes", "files_outside_workspace"];

fn get(world: &World, kind: &str) -> Value {
    serde_json::from_str::<Value>(&world.kubectl(&["get", kind, "--output=json"])).unwrap()["items"][0]
        .clone()
}

fn a_command_runs_through_a_restart_of_the_api_server(world: &World) {
    let cluster = world.own_cluster();
    world.up(&[]);
    let sleep = world.sleep();
    let script = format!("echo x >> n; seq 100000; {sleep}; seq 100001 200000; exit 7");
    let running = world.spawn_exec(&["--patience", "3m"], &script);
    let finished = std::thread::scope(|scope| {
        let reader = scope.spawn(|| running.finish());
        let sleeper = await_sleeper(&sleep);
        cluster.crash_api_server();
        assert_eq!(world.status()["state"], "unreachable");
        send_signal(sleeper, Signal::INT);
        cluster.revive_api_server();
        reader.join().unwrap()
    });
    let expected: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    assert!(finished.status == 7 && finished.text() == expected, "{}", finished.stderr);
    assert_eq!((world.sh("cat n"), &world.status()["generation"]), ("x".into(), &json!(1)));
}

fn a_pod_starts_though_connections_stall(world: &World) {
    let (proxy, label) = (&world.tenant().proxy, format!("{}=wanted", world.tenant().namespace));
    let options = ["--patience", "1m", "--start-timeout", "2m", "--node-selector", &label];
    // First in a request, then in the watch of a pod that no node takes yet, and then in the guest's program.
    proxy.stall_after(Direction::ToServer, 1);
    let up = Running::spawn(&mut world.making(&["up", BOX], Image::BusyBox, &options));
    wait_until("the watch", || world.cluster().requests(world.tenant()).contains(&"watch".into()));
    assert!(!proxy.disarm());
    proxy.stall();
    proxy.stall_after(Direction::ToServer, 1 << 20);
    world.kubectl(&["label", "node", "localhost", &label]);
    up.finish().ok();
    assert!(!proxy.disarm());
    assert_eq!(world.receipt(&[], "true")["generation"], 1);
}

fn a_deleted_or_evicted_pod_is_made_again_on_its_claim(world: &World) {
    world.try_up(Image::NonRoot, &["--setup", "echo set up >> /log"]).ok();
    world.sh("echo yes > kept; rm seed.txt; touch /tmp/outside");
    let (pod, claim) = (world.container(), get(world, "pvc")["metadata"]["uid"].take());
    world.kubectl(&["delete", "pod", &pod]);
    assert_eq!(world.status()["state"], "gone");
    world.exec(&["--json", "--repair", "safe"], "true").error("sandbox_gone");
    assert_one(&ten_calls(world, 2), "recreated", "the pod was removed", ROOT_LOST);
    assert_eq!(world.sh("ls /app /tmp | grep -v :; cat /log"), "kept\n\nset up");

    let (running, ..) = sleeping_call(world, &[]);
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", world.tenant().namespace);
    world.kubectl(&["create", "--raw", &path, "--filename", &world.file("eviction", eviction.to_string())]);
    let receipt = running.finish().json();
    assert_eq!((&receipt["outcome"], actions(&receipt)), (&json!("lost"), vec!["recreated"]));
    assert_eq!(world.sh("cat n; rm n kept"), "x");

    // The kubelet ends this pod, as it does under pressure, and leaves it there with its reason.
    world.kubectl(&["patch", "pod", &pod, "--patch", r#"{"spec": {"activeDeadlineSeconds": 1}}"#]);
    wait_until("the pod to fail", || get(world, "pod")["status"]["phase"] == "Failed");
    let receipt = world.receipt(&[], "ls");
    assert_has(&receipt["repairs"][0]["cause"], "DeadlineExceeded");
    assert_eq!(receipt["stdout"]["text"], "", "an emptied workspace must not be filled from the image again");
    assert_eq!(get(world, "pvc")["metadata"]["uid"], claim);
}

fn up_outwaits_a_pod_that_is_slow_to_end(world: &World) {
    world.up(&[]);
    let (_running, _, guest) = sleeping_call(world, &[]);
    // A frozen init does not act on the kubelet's signal, so the guest answers until the grace period is over.
    send_signal(parent_of(guest), Signal::STOP);
    world.kubectl(&["delete", "pod", &world.container(), "--grace-period=12", "--wait=false"]);
    let status = world.try_up(Image::BusyBox, &[]).json();
    assert_eq!((&status["state"], &status["generation"]), (&json!("running"), &json!(2)), "{status}");
}

/// Raising its own score is not enough: its neighbours' are as high, and they are larger.
fn make_the_first_to_be_killed(init: u32) {
    let init = PathBuf::from(format!("/proc/{init}"));
    let namespace = |process: &Path| std::fs::read_link(process.join("ns/pid")).ok();
    let container = namespace(&init).unwrap();
    for process in std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()) {
        if namespace(&process).as_ref() == Some(&container) {
            // It may have ended meanwhile.
            let _ = std::fs::write(process.join("oom_score_adj"), "0");
        }
    }
    std::fs::write(init.join("oom_score_adj"), "1000").unwrap();
}

fn a_pod_that_runs_out_of_memory_is_made_again(world: &World) {
    world.up(&["--memory", "64m", "--shm-size", "1g"]);
    let (running, _, guest) = sleeping_call(world, &[]);
    let gate = world.sleep();
    let filling = world.spawn_exec(&["--json"], &format!("{gate}; cat /dev/zero > /dev/shm/filler"));
    let gate = await_sleeper(&gate);
    // As under cgroup v2, where the kernel kills the whole container.
    make_the_first_to_be_killed(parent_of(guest));
    send_signal(gate, Signal::KILL);
    for receipt in [running.finish().json(), filling.finish().json()] {
        assert!(receipt["outcome"] == "lost" || receipt["outcome"] == "signaled", "{receipt}");
    }
    assert_eq!(world.sh("cat n; ls /dev/shm"), "x");
    assert_has(world.cli(&["log", BOX]).ok(), "recreated: the sandbox was killed");
}

fn defaults_are_safe_and_a_deleted_guest_is_put_back(world: &World) {
    world.up(&["-e", "TOKEN=hunter2"]);
    let script = "grep -E 'CapEff|NoNewPrivs|Seccomp:' /proc/self/status; grep -c secrets /proc/mounts; env | grep -c KUBE; hostname";
    assert_eq!(world.sh(script), "CapEff:\t00000000000000eb\nNoNewPrivs:\t1\nSeccomp:\t2\n0\n0\nbox");
    let (pod, policy, status) =
        (get(world, "pod"), get(world, "networkpolicy")["spec"].take(), world.status());
    assert!(!pod.to_string().contains("hunter2"));
    let selector =
        json!({"matchLabels": {"cofferdam.sandbox": pod["metadata"]["labels"]["cofferdam.sandbox"]}});
    assert_eq!(policy, json!({"podSelector": selector, "policyTypes": ["Ingress", "Egress"]}));
    assert_eq!([&status["backend"], &status["network"]], ["kubernetes", "none"]);
    assert_eq!(status["caveat"], json!(null));

    world.sh("rm /.cofferdam/cofferdam-guest");
    let receipt = world.receipt(&[], "true");
    assert_eq!((actions(&receipt), &receipt["generation"]), (vec!["guest_restarted"], &json!(1)));

    let sleep = world.sleep();
    let options = ["--recreate", "--setup-network", "--setup", &format!("{sleep}; true")];
    let up = Running::spawn(&mut world.making(&["up", BOX], Image::BusyBox, &options));
    let sleeper = await_sleeper(&sleep);
    assert_eq!(get(world, "networkpolicy"), json!(null));
    send_signal(sleeper, Signal::KILL);
    up.finish().ok();
    assert_eq!(get(world, "networkpolicy")["spec"], policy);
}

/// This cluster ignores policies.
fn a_pod_with_no_network_is_cut_off_or_refused(world: &World) {
    let knock = "nc -w 2 10.88.0.1 9 2>&1; timeout 2 wget -O- http://10.88.0.1:9 2>&1; true";
    world.up(&["--setup-network", "--setup", &format!("({knock}) > during")]);
    assert_has(world.sh("cat during"), "Connection refused");
    assert_has(world.sh(knock), "Network is unreachable");
    world.cli(&["rm", BOX]).ok();

    let namespace = &world.tenant().namespace;
    world.kubectl(&["label", "namespace", namespace, "pod-security.kubernetes.io/enforce=baseline"]);
    // Admission learns of the label a little later.
    let mut up = world.try_up(Image::BusyBox, &[]);
    wait_until("a refusal", || {
        if up.status == 0 {
            assert_has(world.sh(knock), "Network is unreachable");
            up = world.try_up(Image::BusyBox, &["--recreate"]);
        }
        up.status != 0
    });
    let error = up.error("unsupported");
    assert_has(&error["hint"], "--network on");
    assert_has(&error["cause"], "10.88.0.1:10250 answers");
    world.up(&["--network", "on"]);
}

fn options_reach_the_cluster(world: &World) {
    let class = &world.tenant().namespace;
    let manifest = format!(
        "{{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {{name: {class}}}, handler: runc}}\n---\n\
         {{apiVersion: v1, kind: PersistentVolume, metadata: {{name: {class}}}, spec: {{storageClassName: {class},
           capacity: {{storage: 1Gi}}, accessModes: [ReadWriteOnce], hostPath: {{path: {:?}, type: DirectoryOrCreate}}}}}}\n---\n\
         {{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: data}},
           spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}}}",
        world.path("volume")
    );
    world.cluster().create(class, &manifest);
    let options = format!(
        "--storage-class {class} --storage-size 1g --runtime {class} --node-selector kubernetes.io/hostname=localhost \
         --annotation karpenter.sh/do-not-disrupt=false --annotation team=a --memory 96m --cpus 0.5 --network on --cap-drop all --cap-add net_raw -v data:/data:ro --workdir /w/$(x)$$"
    );
    world.up(&options.split(' ').collect::<Vec<_>>());
    let annotations = get(world, "pod")["metadata"]["annotations"].take();
    let keys = ["team", "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/safe-to-evict"];
    assert_eq!(keys.map(|key| annotations[key].clone()), ["a", "false", "false"]);
    let is_asked =
        get(world, "pod")["spec"]["containers"][0]["securityContext"].to_string().contains("SYS_RESOURCE");
    assert_eq!(
        is_asked,
        rustix::thread::capability_is_in_bounding_set(rustix::thread::CapabilitySet::SYS_RESOURCE).unwrap()
    );
    let spec = get(world, "pod")["spec"].take();
    assert_eq!(spec["containers"][0]["resources"]["limits"], json!({"cpu": "500m", "memory": "100663296"}));
    assert_eq!(
        (&spec["runtimeClassName"], &spec["nodeSelector"]["kubernetes.io/hostname"]),
        (&json!(class), &json!("localhost"))
    );
    assert_eq!(get(world, "networkpolicy"), json!(null));
    let script = "grep CapEff /proc/self/status; pwd; touch made; touch /data/x || echo read-only";
    assert_eq!(world.sh(script), "CapEff:\t0000000000002000\n/w/$(x)$$\nread-only");
    assert!(world.path("volume/workspace/made").exists());
    world.try_up(Image::BusyBox, &["--recreate"]).error("spec_conflict");
    world.cli(&["rm", BOX]).ok();
    world.kubectl(&["delete", "pvc", "data"]);
    for option in [
        &["--pids-limit", "99"][..],
        &["-v", ".:/data"],
        &["--network", "on", "-p", "80"],
        &["--network", "mine"],
    ] {
        world.try_up(Image::BusyBox, option).error("unsupported");
    }
}

fn what_keeps_a_pod_from_starting_is_a_typed_error(world: &World) {
    for (options, code, said) in [
        (&["--node-selector", "gpu=yes", "--patience", "5"][..], "unschedulable", "node affinity/selector"),
        (&["--storage-class", "absent", "--patience", "5"], "unschedulable", "unbound"),
        (&["--image", "localhost/absent", "--pull", "never"], "image_unavailable", "ErrImageNeverPull"),
        (&["--image", world.cluster().image(Image::NoShell)], "unsupported", "sh"),
        (&["--node-selector", "a b=c"], "invalid_argument", "nodeSelector"),
    ] {
        assert_has(&world.try_up(Image::BusyBox, options).error(code)["cause"], said);
        world.assert_nothing_left();
    }
}

fn quotas_and_missing_rights_are_typed_errors(world: &World) {
    let doctor = || world.cli(&["doctor", "--json"]).json()[3].take();
    assert_has(&doctor()["detail"], "Kubernetes v1.34");
    world.kubectl(&["create", "quota", "few", "--hard=pods=0"]);
    wait_until("the quota to hold", || get(world, "quota")["status"]["hard"]["pods"] == "0");
    assert_has(&world.try_up(Image::BusyBox, &[]).error("limit_exceeded")["cause"], "exceeded quota: few");
    world.assert_nothing_left();

    let error = world.try_up(Image::BusyBox, &["--namespace", "default"]).error("backend_denied");
    assert_has(&error["cause"], "cannot get resource");
    assert_has(&error["hint"], "kubernetes-rbac.yaml");
    world.kubectl(&[
        "patch",
        "role",
        "cofferdam",
        "--type=json",
        r#"--patch=[{"op": "remove", "path": "/rules/1"}]"#,
    ]);
    wait_until("the right to go", || doctor()["ok"] == false);
    assert_has(&doctor()["detail"], "may not create pods/exec, get pods/exec");
}

fn a_private_image_is_pulled_with_a_secret_and_pinned(world: &World) {
    let (registry, image) = world.cluster().publish(Image::NonRoot, ("pat", "secret"));
    assert_has(
        &world.try_up(Image::BusyBox, &["--image", &image]).error("image_unavailable")["cause"],
        "authorization failed",
    );
    let server = format!("--docker-server={}", registry.address());
    world.kubectl(&[
        "create",
        "secret",
        "docker-registry",
        "login",
        &server,
        "--docker-username=pat",
        "--docker-password=secret",
    ]);
    world.up(&["--image", &image, "--pull-secret", "login"]);
    assert_eq!(world.sh("id -un"), "agent");
    assert_has(&get(world, "pod")["spec"]["containers"][0]["image"], "@sha256:");
    world.kubectl(&["delete", "secret", "login"]);
}

fn another_machine_opens_it_by_name(world: &World) {
    let other = |arguments: &[&str]| -> Finished {
        Running::spawn(world.command(arguments).arg("--json").env("COFFERDAM_HOME", world.path("other")))
            .finish()
    };
    let said = |script| other(&["exec", BOX, "-c", script]).json();
    assert_has(&other(&["up", BOX, "--kubernetes"]).error("invalid_argument")["message"], "needs --image");
    let service = format!("echo service >> log; exec {}", world.sleep());
    world.up(&[
        "-e",
        "A=1",
        "--setup",
        "echo set-up >> log",
        "--service",
        &service,
        "--ready",
        "grep -q service log",
    ]);
    for _ in 0..2 {
        assert_eq!(other(&["up", BOX, "--kubernetes"]).json()["repairs"], json!([]));
    }
    assert_eq!(said("echo $A; cat log")["stdout"]["text"], "1\nset-up\nservice\n");
    assert_eq!(other(&["gc"]).json()["leftovers"], json!([]));

    world.up(&["-e", "A=2", "--recreate"]);
    world.kubectl(&["delete", "pod", &world.container()]);
    let receipt = said("echo $A");
    assert_eq!((&receipt["stdout"]["text"], actions(&receipt)), (&json!("2\n"), vec!["recreated"]));
    assert_eq!(world.receipt(&[], "true")["repairs"][0]["lost"], json!(ROOT_LOST));
    other(&["rm", BOX]).ok();
    world.exec(&["--json"], "true").error("workspace_lost");
}

fn the_cluster_is_found_as_kubectl_finds_it(world: &World) {
    let (tenant, kubeconfig) = (world.tenant(), std::fs::read_to_string(&world.tenant().kubeconfig).unwrap());
    let up = |options: &[&str]| {
        Running::spawn(world.making(&["up", BOX, "--json"], Image::BusyBox, options).env_remove("KUBECONFIG"))
            .finish()
    };
    assert_has(&up(&[]).error("invalid_argument")["hint"], "KUBECONFIG");
    world.file(".kube/config", format!("{kubeconfig}token: [hunter2"));
    assert!(!up(&[]).error("invalid_argument").to_string().contains("hunter2"));
    world.file(".kube/config", kubeconfig.replace(&tenant.token, "wrong"));
    up(&[]).error("backend_denied");
    world.file(".kube/config", kubeconfig.replace("tls/ca.pem", "tls/cert.pem"));
    up(&[]).error("backend_denied");
    world.file(".kube/config", kubeconfig.replace("current-context: lab", ""));
    assert_has(&up(&["--context", "lap"]).error("invalid_argument")["hint"], "lab");
    up(&["--context", "lab", "--namespace", &tenant.namespace]).ok();

    world.file("account/token", &tenant.token);
    world.file("account/namespace", &tenant.namespace);
    world.file("account/ca.crt", std::fs::read(world.cluster().authority()).unwrap());
    let script = r#"mount -t tmpfs tmpfs /run; mkdir -p /run/secrets/kubernetes.io; cp -r account /run/secrets/kubernetes.io/serviceaccount
                    "$0" up box --kubernetes >&2; "$0" exec box -- hostname"#;
    let mut in_pod = std::process::Command::new("unshare");
    world.configure(in_pod.args(["--mount", "sh", "-ec", script]).arg(world.command(&[]).get_program()));
    in_pod
        .env_remove("KUBECONFIG")
        .env("HOME", world.path("account"))
        .env("COFFERDAM_HOME", world.path("other"));
    in_pod
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", tenant.proxy.port().to_string());
    assert_eq!(Running::spawn(&mut in_pod).finish().ok(), "box\n");
}

/// A proxy that leads every `CONNECT` to this port of loopback. Gives its own port.
fn tunnel_to(port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().map_while(Result::ok) {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
            let _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
            }
        }
    });
    own
}

fn a_credential_plugin_and_a_proxy_are_used(world: &World) {
    let (tenant, version) = (world.tenant(), "client.authentication.k8s.io/v1");
    let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": tenant.token}});
    world.file("credential", answer.to_string());
    let plugin = json!({"apiVersion": version, "command": "cat", "args": [world.path("credential")], "interactiveMode": "Never"});
    let port = tenant.proxy.port();
    // Only the proxy leads to the server from there.
    let address = format!("127.0.0.1:9', proxy-url: 'http://127.0.0.1:{}", tunnel_to(port));
    let kubeconfig = std::fs::read_to_string(&tenant.kubeconfig)
        .unwrap()
        .replace(&format!("token: {}", tenant.token), &format!("exec: {plugin}"))
        .replace(&format!("127.0.0.1:{port}"), &address);
    assert!(kubeconfig.contains("proxy-url") && !kubeconfig.contains(&tenant.token));
    world.file("kubeconfig", kubeconfig);
    let mut run = world.making(&["run"], Image::BusyBox, &["-c", "echo hi"]);
    assert_eq!(Running::spawn(run.env("KUBECONFIG", world.path("kubeconfig"))).finish().ok(), "hi\n");
}

fn an_open_link_makes_no_request(world: &World) {
    world.up(&[]);
    let (runtime, sandbox) = (runtime(), open(world));
    let requests = || world.cluster().requests(world.tenant()).len();
    let requests_of_a_call = |_| {
        let before = requests();
        assert!(runtime.block_on(sandbox.exec(cofferdam::Command::argv(["true"]))).unwrap().success());
        requests() - before
    };
    // The first opens the link, and a machine that stalls for a moment earns one look at the pod.
    assert!((1..=5).contains(&(0..30).map(requests_of_a_call).filter(|requests| *requests > 0).count()));
}

fn only_what_has_our_label_is_collected(world: &World) {
    Running::spawn(&mut world.making(&["up", "My_Box."], Image::BusyBox, &["--no-persist"])).finish().ok();
    assert_eq!(get(world, "pvc"), json!(null));
    let home = get(world, "pod")["metadata"]["labels"]["cofferdam.home"].take();
    let secret = |name, home: &Value| {
        let labels = json!({"cofferdam.home": home, "cofferdam.sandbox": "unknown"});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels}})
            .to_string()
    };
    let manifest = [secret("orphan", &home), secret("cofferdam-box", &json!("another"))].join("\n");
    world.cluster().create(&world.tenant().namespace, &manifest);
    assert_eq!(world.cli(&["gc", "--json"]).json()["leftovers"], json!(["secret orphan"]));
    world.try_up(Image::BusyBox, &[]).error("spec_conflict");
    world.kubectl(&["delete", "secret", "cofferdam-box"]);
}

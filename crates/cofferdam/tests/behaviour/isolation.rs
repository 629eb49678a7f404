//! What a local sandbox cannot reach.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use cofferdam_lab::Image;

use crate::process::{Running, assert_has};
use crate::world::{BOX, LOCAL, World};

crate::cases! {
    LOCAL => [
        the_hosts_files_and_environment_are_out_of_sight,
        the_host_cannot_be_written_to,
        the_hosts_listeners_are_out_of_reach,
        mounts_are_as_the_user_named_them,
        a_link_left_in_the_workspace_leads_no_mount_outside,
        what_it_cannot_enforce_is_refused,
        the_process_limit_holds,
        where_namespaces_are_forbidden_the_error_has_the_remedy,
    ],
    &[crate::world::Backend::Local] => [with_its_apparmor_profile_it_has_namespaces],
}

fn the_hosts_files_and_environment_are_out_of_sight(world: &World) {
    let secret = world.file("secret", "hunter2");
    Running::spawn(world.making(&["up", BOX], Image::BusyBox, &[]).env("SECRET", "hunter2")).finish().ok();
    let hidden = [
        &secret,
        env!("CARGO_MANIFEST_DIR"),
        "/etc/shadow",
        "/etc/ssh",
        "/etc/ssl/private",
        "/etc/sudoers",
        "/var/run",
        "/sys/kernel",
    ];
    for path in hidden {
        assert_eq!(world.cli(&["exec", BOX, "--", "test", "-e", path]).status, 1, "{path}");
    }
    assert_eq!(
        world.sh("ls -A ~ /run /tmp | grep -v : | tr -d '\\n'; find /run /tmp /dev /.cofferdam -type s"),
        ""
    );
    assert_eq!(world.sh("(env; cat /proc/*/environ /proc/*/cmdline) 2>&1 | grep -ac 'hunte[r]2'; ls /proc/1/root/ /proc/2/fd/ 2>/dev/null | grep -c etc; true"), "0\n0");
}

fn the_host_cannot_be_written_to(world: &World) {
    world.up(&[]);
    let name = world.path("").file_name().unwrap().to_str().unwrap().to_owned();
    for attempt in [
        "touch /usr/probe",
        "touch /etc/probe",
        "mount -o remount,rw /usr",
        "unshare --user true",
        "mknod /tmp/disk b 254 0",
        "chmod 666 /dev/null",
        "test -w /proc/sys/kernel/core_pattern",
    ] {
        let status = world.exec(&[], attempt).status;
        assert!((1..125).contains(&status), "{attempt}: {status}");
    }
    world.sh(&format!("touch /tmp/{name}.probe ~/probe probe; mkdir -p locked/in; chmod 000 locked"));
    assert!(!std::path::Path::new(&format!("/tmp/{name}.probe")).exists());
    let owner = world.sandbox_folders()[0].join("workspace/probe").metadata().unwrap().uid();
    assert_ne!(owner, 0, "root in the sandbox must not be the host's root");
}

fn the_hosts_listeners_are_out_of_reach(world: &World) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let name = world.path("abstract").display().to_string();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let probe = format!(
        "bash -c ': </dev/tcp/127.0.0.1/{}' && echo reached; grep -c {name} /proc/net/unix",
        listener.local_addr().unwrap().port()
    );
    world.up(&["--setup-network", "--setup", &format!("({probe}) > seen; true")]);
    let finished = world.exec(&[], &format!("cat seen; {probe}"));
    assert_eq!(finished.text(), "0\n0\n");
    assert_has(finished.stderr, "Connection refused");
    world.up(&["--network", "host", "--recreate"]);
    assert_eq!(world.sh(&probe), "reached\n1");
}

fn mounts_are_as_the_user_named_them(world: &World) {
    world.file("data/given", "given\n");
    let owner = world.path("").metadata().unwrap();
    std::os::unix::fs::chown(world.path("data"), Some(owner.uid()), Some(owner.gid())).unwrap();
    world.up(&["-v", "./data:/workspace", "-v", "./data:/mnt/ro:RO", "-v", "./data/given:/one-file:ro"]);
    assert_eq!(
        world.sh("cat given /one-file; touch made; touch /mnt/ro/x || echo read-only"),
        "given\ngiven\nread-only"
    );
    world.exec(&[], "chmod u+s made");
    let made = world.path("data/made").metadata().unwrap();
    assert!(made.uid() == owner.uid() && (made.uid() != 0 || made.mode() & 0o4000 == 0));
    world.cli(&["rm", BOX]).ok();
    assert!(world.path("data/made").exists());
}

fn a_link_left_in_the_workspace_leads_no_mount_outside(world: &World) {
    world.file("data/given", "");
    world.up(&["-v", "./data:/workspace/a/b:ro"]);
    world.sh(&format!("mv a moved && ln -s {} a", world.path("").display()));
    world.cli(&["stop", BOX]).ok();
    world.exec(&["--patience", "2"], "true");
    assert!(!world.path("b").exists());

    world.file("secret/key", "");
    for folder in ["data", "data/inner"] {
        std::fs::create_dir_all(world.path(folder)).unwrap();
        std::os::unix::fs::chown(world.path(folder), Some(world.path("").metadata().unwrap().uid()), None)
            .unwrap();
    }
    world.up(&["-v", "./data:/outer", "-v", "./data/inner:/inner", "--recreate"]);
    world.sh("mv /outer/inner /outer/moved && ln -s ../secret /outer/inner");
    world.cli(&["stop", BOX]).ok();
    assert_has(world.exec(&["--json"], "ls /inner").error("guest_unavailable"), "has become a link");
}

fn what_it_cannot_enforce_is_refused(world: &World) {
    for option in [&["--allow-setuid"][..], &["-v", "named:/data"]] {
        world.try_up(Image::BusyBox, option).error("unsupported");
    }
    world.assert_nothing_left();
}

fn the_process_limit_holds(world: &World) {
    world.up(&["--pids-limit", "30"]);
    let sleep = world.sleep();
    let receipt = world.receipt(&[], &format!("for i in $(seq 100); do {sleep} & done"));
    assert!((10..30).contains(&receipt["left_running"].as_u64().unwrap()), "{receipt}");
}

/// The limit is set in a user namespace of the test's own, so the machine's stays as it is.
fn where_namespaces_are_forbidden_the_error_has_the_remedy(world: &World) {
    let inner = world.command(&[]);
    let mut command = std::process::Command::new("unshare");
    let script = r#"echo 0 > /proc/sys/user/max_user_namespaces && exec "$0" run --json -- true"#;
    world.configure(command.args(["--map-root-user", "sh", "-c", script]).arg(inner.get_program()));
    assert_has(&Running::spawn(&mut command).finish().error("backend_denied")["hint"], "sudo sysctl -w ");
}

/// Ubuntu's rule is in its own kernel. A profile that allows all but user namespaces stands in for it.
fn with_its_apparmor_profile_it_has_namespaces(world: &World) {
    if cofferdam_lab::Setting::current().is_none() {
        cofferdam_lab::skip("it changes its machine, so it runs only on the lab's");
    }
    let rules = "abi <abi/4.0>, profile restricted flags=(attach_disconnected) { capability, network, signal, ptrace, unix, mount, /{,**} rwlkm, /{,**} pix, }";
    let shell = |script: &str| {
        let mut command = std::process::Command::new("sh");
        world.configure(command.args(["-ec", script]).arg(world.command(&[]).get_program()));
        Running::spawn(command.env("PATH", "/usr/sbin:/usr/bin")).finish()
    };
    shell(&format!(
        "mkdir -m 777 own; rm -rf /usr/local/libexec/cofferdam; apparmor_parser --replace {}",
        world.file("restricted", rules)
    ))
    .ok();
    let as_user = format!(
        "COFFERDAM_HOME=$PWD/own/home setpriv --reuid {0} --regid {0} --clear-groups aa-exec -p restricted --",
        crate::world::ORDINARY_UID
    );
    let run = format!("{as_user} \"$0\" run --json -- echo hi");
    shell(&run).error("backend_denied");
    assert_has(shell("\"$0\" install-apparmor").ok(), "/etc/apparmor.d/cofferdam");
    assert_eq!(shell(&run).json()["stdout"]["text"], "hi\n");
    assert_has(shell(&format!("{as_user} unshare --user true")).stderr, "Permission denied");
    shell("rm -r /usr/local/libexec/cofferdam").ok();
}

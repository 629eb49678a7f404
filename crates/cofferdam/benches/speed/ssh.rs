//! Calls on an SSH host, against `ssh` over a connection that it shares.

use std::process::Stdio;

use cofferdam_lab::SshHost;

use crate::remote;
use crate::rig::{Link, Rig, succeed};
use crate::table::Row;

pub fn run(rig: &Rig) -> Vec<Row> {
    let (host, control) = (SshHost::start(&[]), rig.scratch());
    // Root's login is a plain `sh`, which is the quickest for the peer.
    let destination = format!("root@{}", SshHost::NAME);
    let subject =
        rig.subject_of(Link::Relay, |up| up.args(["--ssh", &destination, "--ssh-config"]).arg(host.config()));
    let ssh = || {
        let mut ssh = host.command();
        ssh.args(["-o", "ControlMaster=auto", "-o", "ControlPersist=60", "-S"])
            .arg(&control)
            .args([&destination, "true"]);
        ssh
    };
    succeed(ssh().stderr(Stdio::null()));
    remote::calls(&subject, "SSH", ("`ssh` over a ControlMaster", &ssh))
}

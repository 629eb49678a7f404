//! The tools that tell of the sandbox, and lead into it.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use cofferdam_api::spec::Destination;
use cofferdam_api::text::clip;
use cofferdam_api::{Allowed, Code, Describe, Description, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::arguments::{Arguments, Scope};
use super::output::{Tell, ToolOutput};
use crate::Done;

const MAX_FORWARDS: usize = 64;
/// As exec's description has it.
pub const DEFAULT_SHELL: &str = "bash, or in sh where there is no bash";

/// Tell the sandbox's operating system, architecture, user, shell, workspace, network and displays.
#[derive(Deserialize, JsonSchema)]
pub struct Platform {}

impl Arguments for Platform {
    type Result = Done<crate::Platform>;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Self::Result>> {
        let group = scope.call.unless_cancelled(scope.sandbox.call(Describe {})).await?.group;
        let services = Vec::from_iter(group.keys().map(String::as_str)).join(", ");
        let services =
            if group.len() > 1 { format!(" Its group has the services {services}.") } else { String::new() };
        Ok(scope.call.unless_cancelled(scope.sandbox.platform()).await?.tell(|platform| {
            let crate::Platform { distribution, architecture, kernel, user, uid, home, shell, workspace, .. } = platform;
            format!(
                "{} on {architecture}, kernel {kernel}. You are {user} (uid {uid}, home {home}). The workspace is \
                 {workspace}. Scripts run in {shell}. {}{services}{}",
                distribution.as_deref().unwrap_or("Linux"),
                network(&platform.network, &platform.allowed),
                platform.displays.iter().map(display).collect::<String>(),
            )
        }))
    }
}

fn display(display: &crate::Display) -> String {
    match display.width.zip(display.height) {
        Some((width, height)) => format!(" The display {} is {width}x{height}.", display.name),
        None => format!(" The display {} does not answer.", display.name),
    }
}

fn network(name: &str, Allowed { allow, secrets }: &Allowed) -> String {
    let listed = |hosts: BTreeSet<&String>| {
        clip(&Vec::from_iter(Destination::all(hosts).iter().map(Destination::to_string)).join(", "), 1_000)
    };
    let hosts = listed(allow.iter().chain(secrets.values().flatten()).collect());
    let secrets = secrets.iter().map(|(name, hosts)| {
        let hosts = listed(hosts.iter().collect());
        format!(" ${name} is a placeholder: send it in a header of an HTTPS request to {hosts}, and it becomes the real key.")
    });
    let reach: String = match name {
        "allow" => {
            format!("The network reaches only these, on ports 80 and 443 unless another is named: {hosts}.")
        }
        "public" => "The network reaches public hosts, over TCP.".into(),
        "none" => "There is no network: downloads and installs from the internet fail.".into(),
        "on" => "The network is on.".into(),
        "host" => "The network is the host's own.".into(),
        "internal" => {
            "The network reaches only the other services of this sandbox's group, and not the internet."
                .into()
        }
        name => format!("The network is {name}."),
    };
    reach + &secrets.collect::<String>()
}

/// What a model should know before its first call.
pub fn instructions(sandbox: &Description) -> String {
    let (workspace, user) = (sandbox.workspace.as_deref(), &sandbox.user_name);
    let mounts = sandbox.mounts.iter().map(|mount| {
        format!(
            " {} is mounted from outside{}.",
            mount.path,
            if mount.read_only { ", read-only" } else { "" }
        )
    });
    format!(
        "These tools work in a Linux sandbox. The workspace is {}: commands start there, relative paths do too, and \
         its files outlive repairs.{} Commands run as {user}. {} If the sandbox breaks it is repaired, and the result \
         says what was lost; no command is ever run twice for you.",
        workspace.unwrap_or("the image's working directory, or else /workspace"),
        mounts.collect::<String>(),
        network(&sandbox.network, &sandbox.allowed),
    )
}

/// Let the user reach a TCP port of the sandbox from their own machine, such as a web server that you started. It
/// gives the sandbox no network.
#[derive(Deserialize, JsonSchema)]
pub struct Forward {
    /// The port in the sandbox.
    #[schemars(range(min = 1))]
    port: u16,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Forward")]
pub struct Forwarded {
    /// Where it listens, on loopback.
    address: String,
    local_port: u16,
    port: u16,
}

impl Arguments for Forward {
    type Result = Forwarded;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Forwarded>> {
        if !scope.call.rights.forward {
            return Err(Error::new(Code::Forbidden, "this server opens no ports for sandboxes")
                .with_hint("Reach the port with a command inside the sandbox."));
        }
        let (mut forwards, port) = (scope.session.forwards.lock().await, self.port);
        let is_full = forwards.len() >= MAX_FORWARDS;
        let address = match forwards.entry(port) {
            Entry::Occupied(open) => open.get().address(),
            Entry::Vacant(_) if is_full => {
                return Err(Error::new(
                    Code::LimitExceeded,
                    format!("{MAX_FORWARDS} ports are forwarded already"),
                )
                .with_hint("Use one of those."));
            }
            Entry::Vacant(free) => free
                .insert(scope.call.unless_cancelled(scope.session.sandbox.forward(0, port)).await?)
                .address(),
        };
        let text = format!("{address} on the user's machine leads to port {port}, until this session ends.");
        Ok(ToolOutput::new(
            Forwarded { address: address.to_string(), local_port: address.port(), port },
            &[],
            text,
        ))
    }
}

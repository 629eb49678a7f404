//! A pod with no network has to show that it has none, since a cluster may ignore its NetworkPolicy or apply it late.
//!
//! Where admission allows, a second container takes the pod's interfaces down. Elsewhere the policy has to work.

use std::net::SocketAddr;
use std::time::Duration;

use cofferdam_api::spec::Network;
use cofferdam_api::{Code, Error, Result};
use cofferdam_protocol::FOLDER;
use tokio::time::{Instant, sleep};

use super::pod::Pod;
use super::{Sandbox, guest_program, state};
use crate::backend::script::Script;

/// How long a cluster is given to apply a policy.
const APPLYING: Duration = Duration::from_secs(10);
/// A network that has answered also falls silent when its bridge takes a new address, as one may whenever a pod comes or
/// goes. That lasts until the pod's ARP entry has expired, which takes less than this.
const SETTLING: Duration = Duration::from_secs(60);
const KUBELET_PORT: u16 = 10_250;
/// Every pod is told where the API server is, and reaches it unless something prevents that.
const PROBE: &str = r#"host=$KUBERNETES_SERVICE_HOST
case $host in *:*) host="[$host]" ;; esac
"$@" "$host:$KUBERNETES_SERVICE_PORT""#;

/// Whether the pod is cut off, if that is known by `now`. `answered` is when a probe last had an answer.
fn judge(now: Duration, answered: Option<Duration>, is_early: bool) -> Option<bool> {
    match answered {
        _ if is_early => (now > SETTLING).then_some(false),
        Some(at) if at > APPLYING => Some(false),
        Some(at) => (now - at > SETTLING).then_some(true),
        None => Some(true),
    }
}

impl Sandbox {
    pub(super) async fn await_isolation(&self) -> Result<()> {
        let (began, mut node, mut answered) = (Instant::now(), String::new(), None);
        loop {
            // With a way out, its name servers do answer.
            let mode = if self.context.record.spec.network == Network::On { "probe-given" } else { "probe" };
            let probe = Script::new(PROBE, &[&guest_program(), mode, FOLDER, &node]);
            let ran = self.cluster.run(&self.name, &probe).await?;
            let said =
                ran.succeeded("look at the pod's network", "Try again.").map_err(Error::transient)?.text();
            if said.trim() == "unplugged" {
                return Ok(());
            }
            let pod = self.cluster.get::<Pod>(&self.name).await?.unwrap_or_default();
            let (answering, now) = (said.trim().strip_prefix("open "), began.elapsed());
            answered = answering.map(|_| now).or(answered);
            // Until that container has ended, a command could slip it another program.
            let is_early = node.is_empty() || state::is_being_unplugged(&pod);
            match judge(now, answered, is_early) {
                Some(true) if said.trim() == "silent" => return Ok(()),
                Some(_) => return Err(self.open_network(answering)),
                None => {}
            }
            let address = pod.status.and_then(|status| status.host_ip?.parse().ok());
            node =
                address.map(|address| SocketAddr::new(address, KUBELET_PORT).to_string()).unwrap_or_default();
            sleep((now / 4).min(Duration::from_secs(2))).await;
        }
    }

    fn open_network(&self, answering: Option<&str>) -> Error {
        let error =
            Error::new(Code::Unsupported, format!("{} does not cut the pod off its network", self.cluster));
        let ways_out = match self.context.record.group {
            Some(_) => "Give the service no NET_ADMIN, NET_RAW or privileged, and use",
            None => "Pass --network on to accept that. Or use",
        };
        error.with_cause(answering.map(|address| format!("{address} answers it")).unwrap_or_default()).with_hint(
            format!("{ways_out} a namespace that allows the capability NET_ADMIN, or a network plugin that enforces NetworkPolicy by dropping packets."),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_after_an_answer_has_to_last() {
        for (now, answered, is_early, expected) in [
            (1, None, false, Some(true)),
            (1, None, true, None),
            (61, None, true, Some(false)),
            (3, Some(3), false, None),
            (50, Some(3), false, None),
            (64, Some(3), false, Some(true)),
            (11, Some(11), false, Some(false)),
            (11, Some(11), true, None),
        ] {
            let found = judge(Duration::from_secs(now), answered.map(Duration::from_secs), is_early);
            assert_eq!(found, expected, "at {now}, answered at {answered:?}");
        }
    }
}

//! A pod with no network has to show that it has none, since a cluster may ignore its NetworkPolicy or apply it late.
//!
//! Where admission allows, a second container takes the pod's interfaces down. Elsewhere the policy has to work.

use std::net::SocketAddr;
use std::time::Duration;

use cofferdam_guest::protocol::FOLDER;
use k8s_openapi::api::core::v1::Pod;
use tokio::time::{Instant, sleep};

use super::{Sandbox, guest_program, state};
use crate::backend::script::Script;
use crate::error::{Code, Error, Result};

/// How long a cluster is given to apply a policy.
const APPLYING: Duration = Duration::from_secs(10);
const KUBELET_PORT: u16 = 10_250;
/// Every pod is told where the API server is, and reaches it unless something prevents that.
const PROBE: &str = r#"host=$KUBERNETES_SERVICE_HOST
case $host in *:*) host="[$host]" ;; esac
"$@" "$host:$KUBERNETES_SERVICE_PORT""#;

impl Sandbox {
    pub(super) async fn await_isolation(&self) -> Result<()> {
        let (began, mut node) = (Instant::now(), String::new());
        loop {
            let probe = Script::new(PROBE, &[&guest_program(), "probe", FOLDER, &node]);
            let ran = self.cluster.run(&self.name, &probe).await?;
            let said =
                ran.succeeded("look at the pod's network", "Try again.").map_err(Error::transient)?.text();
            if said.trim() == "unplugged" {
                return Ok(());
            }
            let pod = self.cluster.get::<Pod>(&self.name).await?.unwrap_or_default();
            // Until that container has ended, a command could slip it another program.
            if said.trim() == "silent" && !node.is_empty() && !state::is_being_unplugged(&pod) {
                return Ok(());
            }
            if began.elapsed() > APPLYING {
                return Err(self.open_network(said.trim().strip_prefix("open ")));
            }
            let address = pod.status.and_then(|status| status.host_ip?.parse().ok());
            node =
                address.map(|address| SocketAddr::new(address, KUBELET_PORT).to_string()).unwrap_or_default();
            sleep(began.elapsed() / 4).await;
        }
    }

    fn open_network(&self, answering: Option<&str>) -> Error {
        let error =
            Error::new(Code::Unsupported, format!("{} does not cut the pod off its network", self.cluster));
        error.with_cause(answering.map(|address| format!("{address} answers it")).unwrap_or_default()).with_hint(
            "Pass --network on to accept that. Or use a namespace that allows the capability NET_ADMIN, or a network \
             plugin that enforces NetworkPolicy by dropping packets.",
        )
    }
}

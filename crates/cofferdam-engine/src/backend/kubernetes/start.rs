//! From a pod that was asked for to one whose guest runs.
//!
//! A pod starts as a shell that waits, and the guest follows through an exec, so no image of ours is needed. A
//! sandbox's first pod runs as the image says, and is made again only if that turns out not to be root at `/`.

use std::time::Duration;

use cofferdam_api::{Code, Error, Result};
use cofferdam_protocol::{FOLDER, Settings};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::sync::watch;

use super::Sandbox;
use super::objects::{INSTALLED, RESULTS};
use super::pod::Pod;
use super::state::{self, IMAGE_NEEDS};
use crate::backend::script::{RECEIVE, Script, Survey, escaped};
use crate::backend::{Backend, ObservedState, guest_program, withheld_in_container};

impl Sandbox {
    /// Ends well also if the pod has ended or gone, which the next look will show.
    pub(super) async fn bring_guest(&self, tolerance: Duration) -> Result<()> {
        let mut is_remade = false;
        while let Some(pod) = self.await_pod_with_what_the_node_has(tolerance).await? {
            let survey = self.survey().await?;
            let (architecture, is_root) = (survey.architecture.clone(), survey.is_root());
            if !self.manifest().is_surveyed {
                self.take_up_manifest().await?;
            }
            if !self.manifest().is_surveyed {
                let mut manifest = self.manifest();
                manifest.complete(survey, state::main_container(&pod).map_or("", |status| &status.image_id));
                self.publish(manifest).await?;
            }
            let manifest = self.manifest();
            let has_moved = manifest.seeds && manifest.spec.workdir.is_none() && !state::asks_for_root(&pod);
            if is_root && !has_moved {
                return self.install(&architecture).await;
            }
            if std::mem::replace(&mut is_remade, true) {
                return Err(Error::new(Code::Unsupported, "the cluster does not let the guest run as root")
                    .with_hint("Use a namespace whose rules allow that, as the baseline standard does."));
            }
            self.delete_pod(1).await?;
            self.start().await?;
        }
        Ok(())
    }

    /// A node that is itself in a container may lack a capability that admission has granted.
    async fn await_pod_with_what_the_node_has(&self, tolerance: Duration) -> Result<Option<Pod>> {
        let (found, mut manifest) = (self.await_pod(tolerance).await, self.manifest());
        let lacks_one =
            found.as_ref().is_err_and(|error| error.cause().is_some_and(|cause| cause.contains("caps")));
        if !lacks_one || !self.objects(&manifest).can_outlive_commands() {
            return found;
        }
        manifest.layout.withheld_capabilities = withheld_in_container(&manifest.spec);
        self.publish(manifest).await?;
        self.delete_pod(1).await?;
        self.start().await?;
        self.await_pod(tolerance).await
    }

    /// The pod, once it runs.
    async fn await_pod(&self, tolerance: Duration) -> Result<Option<Pod>> {
        let (obstacle, mut obstacles) = watch::channel(None::<(Error, bool)>);
        let is_settled = |pod: &Pod| {
            let found = state::obstacle(pod);
            let is_hopeless = found.as_ref().is_some_and(|(_, may_pass)| !may_pass);
            obstacle.send_replace(found);
            is_hopeless || state::runs(pod) || state::classify(pod) != ObservedState::Starting
        };
        let intolerable = async {
            tokio::time::sleep(tolerance).await;
            let _ = obstacles.wait_for(Option::is_some).await;
        };
        let pod = tokio::select! {
            pod = self.cluster.until(&self.name, is_settled) => pod?,
            () = intolerable => None,
        };
        match obstacle.send_replace(None) {
            Some((error, _)) => Err(error),
            None => Ok(pod.filter(|pod| state::classify(pod) == ObservedState::Starting)),
        }
    }

    pub(super) async fn survey(&self) -> Result<Survey> {
        let ran = self.cluster.run(&self.name, &Survey::script()).await?;
        Survey::read(&ran.succeeded("look around in the pod", IMAGE_NEEDS).map_err(Error::transient)?)
    }

    pub(super) async fn install(&self, architecture: &str) -> Result<()> {
        let (program, mut record) =
            (guest_program::for_architecture(architecture)?, self.context.record.clone());
        self.amend(&mut record);
        let results_folder = self.manifest().has_claim().then(|| format!("{FOLDER}/{RESULTS}"));
        let settings =
            escaped(&cofferdam_protocol::to_bytes(&Settings { results_folder, ..record.guest_settings() }));
        let text = [RECEIVE, include_str!("install.sh")].concat();
        let script = Script::new(&text, &[FOLDER, &settings, &program.len().to_string()]).with_input(program);
        let ran = self.cluster.run(&self.name, &script).await?;
        ran.succeeded("put the guest in the pod", IMAGE_NEEDS).map_err(Error::transient)?;
        let (name, mark) =
            (&self.name, &Patch::Merge(json!({"metadata": {"annotations": {INSTALLED: "installed"}}})));
        let annotate = |pods: Api<Pod>| async move { pods.patch(name, &PatchParams::default(), mark).await };
        self.cluster.with("annotate", annotate).await.map(drop).map_err(Error::transient)
    }
}

//! What the cluster itself keeps of a sandbox, so that any machine can open and repair it.

use cofferdam_api::spec::Options;
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};

use crate::backend::script::Survey;
use crate::record::{Adjustable, Group, Layout, Updates};

/// In the secret.
pub const MANIFEST_KEY: &str = "sandbox.json";

/// It is in a secret, since it holds the environment. As JSON: fields may be added, and never renamed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub name: String,
    pub id: String,
    pub created_ms: u64,
    pub spec: Options,
    pub updates: Updates,
    pub layout: Layout,
    /// Whether the layout has the image's user, directory and environment, which only a running pod can tell.
    pub is_surveyed: bool,
    /// Whether the image may have files where the workspace is.
    pub seeds: bool,
    /// The image by its digest, whatever its tag means later.
    pub pinned_image: Option<String>,
    pub group: Option<Group>,
}

impl Manifest {
    pub fn of(secret: &Secret) -> Option<Self> {
        // Parsing bytes would compile a second deserializer for all the options.
        serde_json::from_str(str::from_utf8(&secret.data.as_ref()?.get(MANIFEST_KEY)?.0).ok()?).ok()
    }

    /// False if the other's are no later.
    pub fn take_later_updates(&mut self, other: &Self) -> bool {
        let is_later = other.updates.last_ms > self.updates.last_ms;
        if is_later {
            Adjustable::of(&other.spec).apply_to(&mut self.spec);
            (self.created_ms, self.updates) = (other.created_ms, other.updates.clone());
        }
        is_later
    }

    pub fn has_claim(&self) -> bool {
        self.layout.owns_workspace && !self.spec.no_persist
    }

    /// Settles the defaults that come from the image. `image_id` is the node's name for that.
    pub fn complete(&mut self, survey: Survey, image_id: &str) {
        let directory = survey.directory.trim_end_matches('/');
        let is_fit = directory.starts_with('/')
            && self.spec.mount_over(&self.layout.workspace).is_none()
            && self.spec.mount_over(directory).is_none();
        if self.spec.workdir.is_none() && is_fit {
            (self.layout.workspace, self.seeds) = (directory.into(), true);
        }
        if self.spec.user.is_none() && !survey.is_root() {
            self.layout.user = survey.user;
        }
        if let Some((service, member)) = self.layout.service.as_mut().zip(self.spec.member.as_ref()) {
            service.working_dir = member.working_dir.clone().unwrap_or(survey.directory.clone());
        }
        self.layout.env = survey.env;
        // An image that was loaded onto a node has a digest that no registry knows, under another name.
        let digest = image_id.rsplit("://").next().filter(|digest| self.spec.is_digest_of_image(digest));
        (self.pinned_image, self.is_surveyed) = (digest.map(String::from), true);
    }
}

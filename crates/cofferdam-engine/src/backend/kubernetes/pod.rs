//! A pod whose spec stays JSON. The typed one has every kind of volume and probe, and is slow to compile.

use k8s_openapi::api::core::v1::{Pod as Typed, PodStatus};
use k8s_openapi::{Metadata, Resource};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: ObjectMeta,
    spec: Value,
    #[serde(skip_serializing)]
    pub status: Option<PodStatus>,
}

impl Pod {
    pub fn container(&self, name: &str) -> Option<&Value> {
        self.spec["containers"].as_array()?.iter().find(|container| container["name"] == name)
    }
}

impl Resource for Pod {
    const API_VERSION: &str = Typed::API_VERSION;
    const GROUP: &str = Typed::GROUP;
    const KIND: &str = Typed::KIND;
    const VERSION: &str = Typed::VERSION;
    const URL_PATH_SEGMENT: &str = Typed::URL_PATH_SEGMENT;
    type Scope = <Typed as Resource>::Scope;
}

impl Metadata for Pod {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

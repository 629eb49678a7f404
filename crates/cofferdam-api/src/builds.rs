//! The requests that bring a build's files to a server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::Request;

/// Asks whether the server has a build context already.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindContext {
    /// As an upload gave it.
    pub context: String,
}

/// Uploads a tar. Its first entry is the Dockerfile, and the rest are the context.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UploadContext {}

impl Request for FindContext {}
impl Request for UploadContext {}

/// A Dockerfile and its context on a server.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BuildContext {
    /// The value for the option `build`, unless the server does not have it.
    pub context: Option<String>,
}

//! URLs by which a browser reaches a port in a sandbox.

use std::num::NonZeroU16;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::json::limit;
use crate::operation::Request;
use crate::units::{millis, now_ms, timestamp};

const USUAL: Duration = Duration::from_secs(3_600);
const LONGEST: Duration = Duration::from_secs(7 * 24 * 3_600);

/// Makes a URL that leads to one port on the sandbox's loopback. Whoever has it needs no token.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreatePreview {
    /// Where an HTTP server listens, or will.
    pub port: NonZeroU16,
    /// How long the URL works: seconds, or text such as `2h`. An hour by default, and 7 days at most.
    #[serde(default, with = "limit", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<limit::Json>")]
    pub ttl: Option<Option<Duration>>,
}

impl Request for CreatePreview {}

impl CreatePreview {
    /// How long the URL is to work.
    pub fn lifetime(&self) -> Result<Duration> {
        let wanted = self.ttl.unwrap_or(Some(USUAL)).filter(|ttl| *ttl <= LONGEST);
        wanted.ok_or_else(|| {
            Error::invalid("a preview lasts 7 days at most", "Give a shorter ttl, and make another later.")
        })
    }
}

/// A way to a port.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    /// It ends in a slash.
    pub url: String,
    /// When it stops working, and its open connections are cut.
    pub expires: String,
}

impl Preview {
    /// One that works for `ttl` from now.
    pub fn new(url: String, ttl: Duration) -> Self {
        Self { url, expires: timestamp(now_ms() + millis(ttl)) }
    }
}

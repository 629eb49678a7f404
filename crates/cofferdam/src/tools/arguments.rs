//! What all tools' arguments share, and what a handler works with.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cofferdam_api::{CallOptions, Code, Error, Result, units};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::OwnedSemaphorePermit;

use super::call::{Audience, ToolCall};
use super::output::ToolOutput;
use super::session::Session;
use crate::builder::apply;
use crate::{Files, Sandbox};

pub const DEFAULT_MAX_OUTPUT: u64 = 32 << 10;
pub const DEFAULT_WAIT: Duration = Duration::from_secs(45);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Common {
    /// Why you do this, for the transcript.
    message: Option<String>,
    /// Labels for the transcript.
    #[schemars(extend("x-program" = true))]
    label: BTreeMap<String, String>,
    /// Seconds to spend on reaching and repairing the sandbox.
    #[schemars(range(min = 1), extend("x-program" = true, "x-kind" = "seconds"))]
    patience: Option<f64>,
    /// Which repairs this call may make.
    #[schemars(extend("x-program" = true, "enum" = ["all", "safe", "none"]))]
    repair: Option<String>,
    /// Whether output that is not UTF-8 also comes as stdout_base64 or stderr_base64.
    #[schemars(extend("x-program" = true))]
    raw: bool,
}

impl Common {
    pub fn take_from(arguments: &mut Map<String, Value>) -> Value {
        let names = ["message", "label", "patience", "repair", "raw"];
        names.into_iter().filter_map(|name| arguments.remove_entry(name)).collect()
    }
}

pub struct Scope<'a> {
    pub session: &'a Session,
    pub call: &'a ToolCall,
    /// With this call's patience and policy.
    pub sandbox: Sandbox,
    notes: CallOptions,
    pub raw: bool,
    large_result: OnceLock<OwnedSemaphorePermit>,
}

impl<'a> Scope<'a> {
    pub fn new(session: &'a Session, call: &'a ToolCall, common: Common) -> Result<Self> {
        let Common { message, label, patience, repair, raw } = common;
        let sandbox = apply(session.sandbox.clone(), patience.map(seconds), Sandbox::with_patience);
        let sandbox = apply(sandbox, repair.map(|policy| policy.parse()).transpose()?, Sandbox::with_repair);
        Ok(Self {
            session,
            call,
            sandbox,
            notes: CallOptions {
                label,
                message,
                id_is_for_retries: call.key_is_for_retries,
                ..CallOptions::default()
            },
            raw,
            large_result: OnceLock::new(),
        })
    }

    /// Root may become anyone. Where the operator chose less, an argument cannot undo that.
    async fn user(&self, wanted: Option<String>) -> Result<Option<String>> {
        let Some(wanted) = wanted else { return Ok(None) };
        if self.call.rights.any_user {
            return Ok(Some(wanted));
        }
        let layout = self.session.description().await?;
        let own = layout.user.split(':').next().unwrap_or_default();
        if ["", "0", "root"].contains(&own) {
            Ok(Some(wanted))
        } else if [own, &layout.user, &layout.user_name].contains(&wanted.as_str()) {
            Ok(None)
        } else {
            Err(Error::new(Code::Forbidden, format!("calls in this sandbox run as {own} alone"))
                .with_hint("Leave user out. If the task needs another, ask the operator to allow it."))
        }
    }

    /// The call's idempotency key, from its arguments or from beside them.
    fn key(&self, id: Option<String>) -> Result<Option<String>> {
        match (id, &self.call.key) {
            (Some(id), Some(key)) if id != *key => {
                Err(Error::invalid("id and Idempotency-Key differ", "Give one of the two."))
            }
            (id, key) => Ok(id.or_else(|| key.clone())),
        }
    }

    pub fn max_output(&self, wanted: Option<u64>) -> Result<u64> {
        // Models that must fill in every argument write 0 for the default.
        let wanted = wanted.filter(|bytes| *bytes > 0 || self.call.rights.audience == Audience::Program);
        let (wanted, most) = (wanted.unwrap_or(DEFAULT_MAX_OUTPUT), self.call.rights.max_output);
        if wanted > most {
            return Err(Error::new(
                Code::LimitExceeded,
                format!("a result here holds at most {most} bytes of a stream"),
            )
            .with_hint("Lower max_output."));
        }
        if let Some(places) =
            self.call.large_results.as_ref().filter(|_| wanted > cofferdam_api::DEFAULT_MAX_OUTPUT)
        {
            let _ = self.large_result.set(reserve_large_result(places)?);
        }
        Ok(wanted)
    }

    pub async fn options(&self, user: Option<String>, id: Option<String>) -> Result<CallOptions> {
        Ok(CallOptions { user: self.user(user).await?, id: self.key(id)?, ..self.notes.clone() })
    }

    pub async fn files(&self, user: Option<String>, id: Option<String>) -> Result<Files> {
        Ok(self.sandbox.files_with(self.options(user, id).await?))
    }
}

pub fn reserve_large_result(places: &std::sync::Arc<tokio::sync::Semaphore>) -> Result<OwnedSemaphorePermit> {
    places.clone().try_acquire_owned().map_err(|_| {
        let error =
            Error::new(Code::LimitExceeded, "too many calls with a max_output over 1 MiB are under way");
        error.with_hint("Lower max_output, or try again.").transient()
    })
}

pub fn seconds(number: f64) -> Duration {
    Duration::from_secs_f64(number.clamp(0.0, units::LONGEST.as_secs_f64()))
}

/// Bytes that were given as text or in base64.
pub fn bytes(text: Option<String>, base64: Option<String>) -> Result<Option<Vec<u8>>> {
    match (text, base64) {
        (text, None) => Ok(text.map(String::into_bytes)),
        (None, Some(base64)) => cofferdam_engine::offload::if_large(base64.len(), || STANDARD.decode(base64))
            .map(Some)
            .map_err(|error| {
                Error::invalid("base64 is not valid", "Use the standard alphabet, with padding.")
                    .with_cause(error)
            }),
        (Some(_), Some(_)) => Err(Error::invalid("the bytes are given as text and in base64", "Give one.")),
    }
}

/// A tool's arguments. Their documentation is what the model reads.
pub(super) trait Arguments: DeserializeOwned + JsonSchema + Send {
    type Result: Serialize + JsonSchema;

    fn run(self, scope: &Scope) -> impl Future<Output = Result<ToolOutput<Self::Result>>> + Send;
}

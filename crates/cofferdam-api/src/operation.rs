//! What every operation is, and the trait that carries one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::{Code, Error, Result};
use crate::json::{Data, seconds};
use crate::spec::RepairPolicy;
use crate::streams::Streams;

/// A typed request. The list of them is in `operations.rs`.
pub trait Operation:
    Request + Clone + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static
{
    /// Its typed result.
    type Output: Serialize + DeserializeOwned + JsonSchema + Send + 'static;

    /// Its name, and how it travels.
    const ROUTE: Route;

    /// Reads a request and its options from one JSON object. Anything unknown, or of another type, is refused.
    fn from_json(mut fields: Map<String, Value>) -> Result<(Self, CallOptions)> {
        let options =
            Self::ROUTE.kind.options().iter().filter_map(|name| fields.remove_entry(*name)).collect();
        let request = typed(fields).map_err(|error| match error.message().contains("unknown field") {
            true => error.with_hint(format!(
                "Check its name. It also takes {}.",
                Self::ROUTE.kind.options().join(", ")
            )),
            false => error,
        });
        Ok((request?, typed(options)?))
    }
}

/// What those who carry a request need to know of it.
pub trait Request {
    /// Takes bytes that came beside its JSON.
    fn set_data(&mut self, _: Data) {}

    /// What it holds or names that is to travel as a stream, and not in its JSON.
    fn take_bulk(&mut self) -> Option<Bulk> {
        None
    }

    /// Readies it to be sent again, this long after it last was. False if it must not be.
    fn prepare_repeat(&mut self, _elapsed: Duration) -> bool {
        true
    }

    /// Whether an id that is made up for it has to be easy to type.
    fn wants_short_id(&self) -> bool {
        false
    }
}

/// The data of a request that is too large for JSON, or lies on the caller's machine.
#[derive(Clone, Debug)]
pub enum Bulk {
    /// Input, or a file's content.
    Bytes(Data),
    /// A path to upload, and what to leave out of it.
    Source(PathBuf, Vec<String>),
    /// Where to put a download, and the path in the sandbox that it comes from.
    Destination(PathBuf, String),
}

/// Carries requests to a sandbox. The engine does, and the HTTP client.
pub trait Perform<O: Operation> {
    /// Performs it at most once, however often its way there breaks.
    fn perform(
        &self,
        request: O,
        options: CallOptions,
        streams: Streams<'_>,
    ) -> impl Future<Output = Result<O::Output>> + Send;
}

/// An operation's name, and how it travels.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// As the OpenAPI document and the Python extension call it.
    pub name: &'static str,
    /// What it does.
    pub summary: &'static str,
    /// Its HTTP method.
    pub method: &'static str,
    /// Its path, where `{name}` is the sandbox's.
    pub path: &'static str,
    /// What it does to a sandbox.
    pub kind: Kind,
    /// What flows beside its request and result.
    pub flow: Flow,
}

impl Route {
    /// Whether its fields are in the URL's query, and not in a JSON body.
    pub fn has_query(&self) -> bool {
        matches!(self.method, "GET" | "DELETE") || matches!(self.flow, Flow::Upload(_))
    }
}

/// What an operation does to a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It only asks, and is not in the transcript.
    Query,
    /// It starts, ends or changes a sandbox or a job, and is safe to repeat.
    Control,
    /// It only reads, as some user.
    Read,
    /// It acts as some user, at most once under an id.
    Change,
    /// It gives a job input, at most once under an id.
    Input,
}

impl Kind {
    /// The names of the [`CallOptions`] that it takes.
    pub fn options(self) -> &'static [&'static str] {
        match self {
            Self::Query => &["patience", "repair", "passive"],
            Self::Control => &["patience", "repair"],
            Self::Read => &["user", "label", "message", "patience", "repair", "passive"],
            Self::Change => &["id", "user", "label", "message", "patience", "repair"],
            Self::Input => &["id", "patience", "repair"],
        }
    }

    /// Whether it takes an id.
    pub fn is_keyed(self) -> bool {
        matches!(self, Self::Change | Self::Input)
    }
}

/// Which [`Streams`] an operation uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// None. A cancel drops it.
    Plain,
    /// Only the cancel, after which it winds down and answers.
    Cancel,
    /// All, as a command does.
    Job,
    /// It reads bytes of this media type from `stdin`.
    Upload(&'static str),
    /// It writes bytes of this media type to the first sink.
    Download(&'static str),
}

impl Flow {
    /// Whether the operation heeds [`Streams::cancel`] by itself.
    pub fn heeds_cancel(self) -> bool {
        matches!(self, Self::Cancel | Self::Job)
    }
}

/// What many operations take beside their own fields. [`Kind::options`] says which.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CallOptions {
    /// An idempotency key. A repeat of the call with it gives the first result, and does nothing.
    pub id: Option<String>,
    /// Act as `USER[:GROUP]`, by name or number.
    pub user: Option<String>,
    /// Labels for the transcript.
    pub label: BTreeMap<String, String>,
    /// Commentary for the transcript.
    pub message: Option<String>,
    /// Seconds to spend on reaching and repairing the sandbox. 30 by default.
    #[serde(with = "seconds")]
    #[schemars(with = "Option<f64>")]
    pub patience: Option<Duration>,
    /// Which repairs this call may make, in place of the sandbox's own policy.
    pub repair: Option<RepairPolicy>,
    /// Only watch: do not wake or repair the sandbox, keep it from being idle, or put the call in its transcript.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub passive: bool,
    /// Whether the id is only a client's means to retry the call, which no user will repeat.
    #[serde(skip)]
    pub id_is_for_retries: bool,
    /// The number that a server's client gives each of its attempts at this call.
    #[serde(skip)]
    pub client_call: Option<u64>,
}

impl CallOptions {
    /// Refuses what is past the limits.
    pub fn check(&self) -> Result<()> {
        let texts = self.label.keys().chain(self.label.values()).chain(&self.message);
        if texts.map(|text| text.len() + 4).sum::<usize>() > 64 << 10 {
            return Err(Error::new(
                Code::LimitExceeded,
                "a call's labels and message are larger than 64 KiB",
            )
            .with_hint("Shorten them."));
        }
        self.user.iter().try_for_each(|user| crate::limits::text("the user", user, crate::limits::NAME))?;
        self.id.as_deref().map_or(Ok(()), check_id)
    }
}

/// How long a call tries to reach a sandbox, unless it is told otherwise.
pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);

/// Whether a job is one that Cofferdam starts by itself: the set-up, or a service.
pub fn is_own_job(id: &str) -> bool {
    id.starts_with('@')
}

fn check_id(id: &str) -> Result<()> {
    if id.is_empty() || id.len() > 256 || is_own_job(id) || id.contains(char::is_control) {
        let hint = "An id is 1 to 256 bytes of printable text, and does not start with @.";
        return Err(Error::invalid(format!("{:?} cannot be an id", crate::text::clip(id, 300)), hint));
    }
    Ok(())
}

/// Names the field that does not fit.
pub fn typed<T: DeserializeOwned>(fields: Map<String, Value>) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(|error| {
        Error::invalid(crate::text::clip(&error.to_string(), 1_000), "Check the field's name and type.")
    })
}

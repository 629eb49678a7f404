//! Results and errors as HTTP responses.

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use cofferdam_api::text::json_line;
use cofferdam_api::{Code, Door, Error};

pub type Reply = Result<Response, Refusal>;

/// A result, ready to be sent.
pub struct Success {
    status: StatusCode,
    pub json: String,
}

impl Success {
    pub fn new(status: StatusCode, result: &impl serde::Serialize) -> Self {
        let mut json = json_line(result);
        json.pop();
        Self { status, json }
    }
}

impl IntoResponse for Success {
    fn into_response(self) -> Response {
        (self.status, typed("application/json", self.json)).into_response()
    }
}

pub struct Refusal {
    pub status: StatusCode,
    pub error: Error,
}

impl Refusal {
    /// In the words of the routes or, where those are a model's, of the tools.
    pub fn body(&self, door: Door) -> serde_json::Value {
        let error = self.error.clone().worded(Door::Http);
        let mut failure = crate::tools::failure(&error);
        if door == Door::Http {
            failure["error"]["text"] = format!("Error {error}.\n{}", error.hint()).into();
        }
        failure["error"]["hint"] = error.worded(door).hint().into();
        failure
    }

    pub fn respond(self, door: Door) -> Response {
        let extra = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.status, extra, json(&self.body(door))).into_response()
    }

    pub fn too_many(quota: String) -> Self {
        let error = Error::new(Code::LimitExceeded, format!("this would pass your quota of {quota}"));
        Self {
            status: StatusCode::TOO_MANY_REQUESTS,
            error: error.with_hint("Try again in a moment.").transient(),
        }
    }

    pub fn too_large(what: String, hint: &str) -> Self {
        Self {
            status: StatusCode::PAYLOAD_TOO_LARGE,
            error: Error::new(Code::LimitExceeded, what).with_hint(hint),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        use Code::*;
        let status = match error.code() {
            InvalidArgument => StatusCode::BAD_REQUEST,
            Unauthorized => StatusCode::UNAUTHORIZED,
            Forbidden | PermissionDenied => StatusCode::FORBIDDEN,
            SandboxNotFound | JobNotFound | SnapshotNotFound | NotFound => StatusCode::NOT_FOUND,
            SpecConflict | ApplyConflict | IdConflict | ShellBusy | JobFinished | InputClosed
            | AlreadyExists | Cancelled | SandboxStopped | SandboxPaused | SandboxGone | WorkspaceLost
            | CrashLoop => StatusCode::CONFLICT,
            BackendDenied | ProtocolViolation | GuestUnavailable => StatusCode::BAD_GATEWAY,
            BackendUnreachable | JournalUnavailable => StatusCode::SERVICE_UNAVAILABLE,
            Unresponsive => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self { status, error }
    }
}

pub fn json(value: &impl serde::Serialize) -> Response {
    typed("application/json", serde_json::to_vec(value).unwrap_or_default())
}

pub fn typed(media_type: &'static str, body: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, media_type)], body.into()).into_response()
}

//! Results and errors as HTTP responses.

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::error::{Code, Error};

pub type Reply = Result<Response, Refusal>;

pub struct Refusal {
    pub status: StatusCode,
    pub error: Error,
}

impl Refusal {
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
            SandboxNotFound | JobNotFound | NotFound => StatusCode::NOT_FOUND,
            SpecConflict | IdConflict | ShellBusy | JobFinished | InputClosed | AlreadyExists | Cancelled
            | SandboxStopped | SandboxPaused | SandboxGone | WorkspaceLost | CrashLoop => {
                StatusCode::CONFLICT
            }
            BackendDenied | ProtocolViolation | GuestUnavailable => StatusCode::BAD_GATEWAY,
            BackendUnreachable | JournalUnavailable => StatusCode::SERVICE_UNAVAILABLE,
            Unresponsive => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self { status, error }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let extra = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.status, extra, json(&crate::tools::failure(&self.error))).into_response()
    }
}

pub fn json(value: &impl serde::Serialize) -> Response {
    typed("application/json", serde_json::to_vec(value).unwrap_or_default())
}

pub fn typed(media_type: &'static str, body: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, media_type)], body.into()).into_response()
}

/// A tenant has routes, and no command line.
pub fn for_tenant(error: Error) -> Error {
    const REWORDINGS: &[(&str, &str)] = &[
        ("`cofferdam up`", "a PUT of the sandbox"),
        ("`cofferdam stop`", "a POST to its /stop"),
        ("`cofferdam help up`", "GET /openapi.json"),
        ("`cofferdam doctor`", "On the server, `cofferdam doctor`"),
        ("Pass --recreate", "Add \"recreate\": true"),
        ("--patience", "patience"),
        ("--start-timeout", "start_timeout"),
    ];
    let hint = crate::tools::reworded(&error, REWORDINGS);
    error.with_hint(hint)
}

//! Where a server is, the token for it, and what a failed request says of it.

use std::error::Error as _;
use std::time::Duration;

use cofferdam_api::{Code, Door, Error, Failed, Result};
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, Url, redirect};
use tokio_util::task::TaskTracker;

/// The server closes a connection after 30 s with no request.
const KEPT_FOR: Duration = Duration::from_secs(20);
const KEPT_CONNECTIONS: usize = 32;

pub struct Server {
    /// With no last slash.
    pub url: String,
    authorization: HeaderValue,
    http: reqwest::Client,
    /// The cancels of dropped calls, on their way.
    pub cancels: TaskTracker,
    /// Each `up`, which the server has to undo if it is dropped.
    pub starts: TaskTracker,
}

/// Why one attempt has no result.
pub enum Fault {
    /// The call's own error.
    Final(Error),
    /// The server did nothing, and may later.
    Busy(Error),
    /// No connection could be made.
    Unsent(String),
    /// The request may have arrived.
    Cut(String),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error.code() {
            // A repeat may meet the server still giving up the write that was cut.
            Code::LimitExceeded | Code::IoError if error.retryable() => Self::Busy(error),
            _ => Self::Final(error),
        }
    }
}

impl Server {
    pub fn new(url: &str, token: &str) -> Result<Self> {
        cofferdam_protocol::descriptors::raise_limit();
        // The URL is not shown, since it may hold a secret.
        let invalid = |why| {
            let hint = "Write http://HOST:PORT or https://HOST:PORT, as `cofferdam serve` prints it, and give the token by itself.";
            Error::invalid(format!("the server's URL {why}"), hint)
        };
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| invalid("is not http:// or https://, then a host and a port"))?;
        if !url.username().is_empty() || url.password().or(url.query()).or(url.fragment()).is_some() {
            return Err(invalid("has a user, a query or a fragment"));
        }
        let (is_secure, url) = (url.scheme() == "https", url.as_str().trim_end_matches('/').to_owned());
        if token.trim().is_empty() {
            return Err(Error::new(Code::Unauthorized, format!("there is no token for {url}")));
        }
        let authorization =
            HeaderValue::from_str(&format!("Bearer {}", token.trim())).ok().filter(|_| token.is_ascii());
        let mut authorization = authorization.ok_or_else(|| {
            Error::invalid("the token holds a character that is not printable ASCII", "Copy it again.")
        })?;
        authorization.set_sensitive(true);

        // Reading the authorities takes longer than a call does, so a plain connection goes without.
        let trusted = is_secure.then(cofferdam_api::tls::system_authorities);
        let built = cofferdam_api::tls::client_config(trusted).and_then(|tls| {
            let builder = reqwest::Client::builder()
                .tls_backend_preconfigured(tls)
                .redirect(redirect::Policy::none())
                .pool_idle_timeout(KEPT_FOR)
                .pool_max_idle_per_host(KEPT_CONNECTIONS);
            // A proxy would see the token of a plain connection.
            Ok(if is_secure { builder } else { builder.no_proxy() }.build()?)
        });
        let http = built.map_err(|error| {
            Error::new(Code::BackendDenied, "no authority for certificates could be read")
                .with_hint("Install the system's, or name a PEM file in SSL_CERT_FILE.")
                .with_cause(error)
        })?;
        Ok(Self { url, authorization, http, cancels: TaskTracker::new(), starts: TaskTracker::new() })
    }

    pub fn request(&self, method: &str, path: &str, query: &[(String, String)]) -> RequestBuilder {
        let mut url = format!("{}{path}", self.url);
        if let (Ok(parsed), false) = (Url::parse_with_params(&url, query), query.is_empty()) {
            url = parsed.into();
        }
        self.http
            .request(method.parse().unwrap_or(Method::GET), url)
            .header(AUTHORIZATION, self.authorization.clone())
    }

    /// Gives a response that is a success.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Fault> {
        let response = request.send().await.map_err(|error| self.fault(error))?;
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        if status.is_redirection() {
            let hint =
                "Give the URL that it leads to. A redirect is not followed, so that the token stays here.";
            let error = Error::new(Code::ProtocolViolation, format!("{} redirects", self.url));
            return Err(error.with_hint(hint).with_cause(status).into());
        }
        let body = response.bytes().await.map_err(|error| self.fault(error))?;
        Err(match refusal(&body) {
            Some(error) if matches!(status.as_u16(), 404 | 405) && error.code() == Code::InvalidArgument => {
                self.stranger(error.message()).into()
            }
            Some(error) => error.into(),
            None if matches!(status.as_u16(), 502..=504) => Fault::Cut(status.to_string()),
            None => self.stranger(status).into(),
        })
    }

    pub fn fault(&self, error: reqwest::Error) -> Fault {
        let causes = || {
            std::iter::successors(error.source(), |&cause| match cause.downcast_ref::<std::io::Error>() {
                Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
                None => cause.source(),
            })
        };
        let cause = causes().last().map_or_else(|| "the request failed".into(), ToString::to_string);
        match causes().find_map(|cause| cause.downcast_ref::<rustls::Error>()).filter(|_| error.is_connect())
        {
            Some(rustls::Error::InvalidMessage(_)) => Fault::Final(
                Error::new(Code::BackendUnreachable, format!("{} does not speak TLS", self.url))
                    .with_hint("If the server was started with no certificate, its URL begins with http://.")
                    .with_cause(cause)
                    .lasting(),
            ),
            Some(_) => Fault::Final(
                Error::new(
                    Code::BackendUnreachable,
                    format!("there is no trusted TLS connection to {}", self.url),
                )
                .with_hint(
                    "Name its authority's certificate in SSL_CERT_FILE, and use the host that it is for.",
                )
                .with_cause(cause)
                .lasting(),
            ),
            None if error.is_builder() => Fault::Final(
                Error::new(Code::LimitExceeded, "the request is too long for a URL").with_hint("Shorten it."),
            ),
            None if error.is_connect() => Fault::Unsent(cause),
            None => Fault::Cut(cause),
        }
    }

    pub fn unreachable(&self, cause: String) -> Error {
        Error::new(Code::BackendUnreachable, format!("the server at {} cannot be reached", self.url))
            .with_hint("See that `cofferdam serve` runs at that URL, or raise --patience.")
            .with_cause(cause)
    }

    pub fn stranger(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(
            Code::ProtocolViolation,
            format!("{} does not answer as a Cofferdam server does", self.url),
        )
        .with_hint("Check the URL, any proxy on the way, and that the server is of this release.")
        .with_cause(cause)
    }

    /// A long command is as silent as a frozen server, but only the one lets another request through.
    ///
    /// One that drains takes no new connection and still answers on the old, so a refusal counts as an answer.
    pub async fn answers_within(&self, time: Duration) -> bool {
        tokio::time::timeout(time, self.http.get(format!("{}/healthz", self.url)).send()).await.is_ok()
    }
}

/// The error that a server has sent, with its hint as the library's own errors have it.
pub fn refusal(json: &[u8]) -> Option<Error> {
    serde_json::from_slice::<Failed>(json).ok().map(|failed| Error::from(failed).worded(Door::CommandLine))
}

//! What every request goes through: its token, its tenant's limits, the log and the metrics.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use cofferdam_api::http::CALL_PATH;
use cofferdam_api::text::clip;
use cofferdam_api::units::exact_millis;
use cofferdam_api::{Code, DEFAULT_MAX_OUTPUT, Door, Error, Result, typed};
use cofferdam_engine::lock::locked;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::fleet::SandboxEntry;
use super::linger::Lingering;
use super::listener::Known;
use super::query;
use super::reply::{Refusal, Reply};
use super::service::Service;
use super::tenants::Caller;
use crate::tools;

pub const MAX_JSON: usize = 32 << 20;
/// The most of one stream that a result may hold.
pub const MAX_OUTPUT: u64 = 16 << 20;
/// A body of which nothing comes for this long is given up.
pub const SILENT_BODY: Duration = Duration::from_secs(30);
const JSON_WITHIN: Duration = Duration::from_secs(300);

pub type Handler = fn(RequestContext) -> BoxFuture<'static, Reply>;

/// A request from a tenant.
pub struct RequestContext {
    pub service: Arc<Service>,
    pub caller: Caller,
    pub head: Parts,
    /// Whose words its errors have.
    pub door: Door,
    /// Its sandbox, if that was looked up before its body was read.
    pub found: Option<Arc<SandboxEntry>>,
    body: std::sync::Mutex<Lingering>,
    parameters: HashMap<String, String>,
    /// Its share of the tenant's limits, given back when the work is over.
    place: Option<OwnedSemaphorePermit>,
    body_bytes: Option<OwnedSemaphorePermit>,
    large_result: Option<OwnedSemaphorePermit>,
}

pub async fn pass(service: Arc<Service>, route: &str, handler: Handler, request: Request) -> Response {
    let (began, (mut head, body)) = (Instant::now(), request.into_parts());
    let body = Lingering::new(body, !head.headers.contains_key(header::EXPECT));
    let parameters = RawPathParams::from_request_parts(&mut head, &()).await;
    let parameters = parameters.iter().flatten().map(|(name, value)| (name.to_owned(), value.to_owned()));
    let parameters: HashMap<_, _> = parameters.collect();
    // A metric's labels must be few, and a client can make up methods.
    let method = ["GET", "PUT", "POST", "PATCH", "DELETE"]
        .into_iter()
        .find(|known| *known == head.method)
        .unwrap_or("other");
    let mut entry = json!({"method": method, "route": route});
    let authorization = head.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let caller = service.tenants.identify(authorization, &service.policy);
    let door = if route.ends_with("{tool}") { Door::Tools } else { Door::Http };
    let reply = async {
        let caller = caller?;
        (entry["tenant"], entry["token_id"]) = (json!(caller.tenant.name), json!(caller.token_id));
        entry["sandbox"] = json!(parameters.get("name").map(|name| clip(name, 63)));
        head.extensions.get::<Known>().inspect(|known| known.0.store(true, Ordering::Relaxed));
        caller.tenant.count_request()?;
        // A cancel has to get through when the calls have taken every place.
        let place = (route != CALL_PATH).then(|| caller.tenant.begin_call()).transpose()?;
        let (service, body) = (service.clone(), body.into());
        handler(RequestContext {
            service,
            caller,
            head,
            door,
            found: None,
            body,
            parameters,
            place,
            body_bytes: None,
            large_result: None,
        })
        .await
    }
    .await;
    entry["code"] = json!(reply.as_ref().err().map(|refusal| refusal.error.code()));
    let response =
        guarded(reply.unwrap_or_else(|refusal| refusal.respond(door)), "default-src 'none'; sandbox");
    (entry["status"], entry["ms"]) =
        (json!(response.status().as_u16()), json!(exact_millis(began.elapsed())));
    service.metrics.count_request(method, route, response.status().as_u16());
    service.log.write("request", entry);
    response
}

/// Tells a browser what the response may do, and not to guess its type.
pub fn guarded(mut response: Response, policy: &'static str) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl RequestContext {
    pub fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    pub fn header(&self, name: &str) -> Result<Option<String>> {
        let text = self.head.headers.get(name).map(|value| String::from_utf8(value.as_bytes().into()));
        text.transpose()
            .map_err(|_| Error::invalid(format!("the header {name} is not UTF-8"), "Use ASCII there."))
    }

    pub fn sandbox(&self) -> Result<Arc<SandboxEntry>> {
        self.service.fleet.find(&self.caller.tenant.name, self.parameter("name"))
    }

    pub fn query<Q: DeserializeOwned + JsonSchema>(&self) -> Result<Q> {
        typed(query::read(self.head.uri.query().unwrap_or_default(), &query::fields_of::<Q>())?)
    }

    /// The call's id, from its fields or its header, and whether that serves only its client's retries.
    pub fn key(&self, id: Option<String>) -> Result<(Option<String>, bool)> {
        // The header's draft standard has it in quotes, and most clients send it bare.
        let key = self.header("idempotency-key")?.map(|key| key.trim_matches('"').to_owned());
        if id.as_ref().zip(key.as_ref()).is_some_and(|(id, key)| id != key) {
            return Err(Error::invalid("id and Idempotency-Key differ", "Give one of the two."));
        }
        Ok((id.or(key), self.header("idempotency-scope")?.is_some_and(|scope| scope == "retry")))
    }

    /// Makes room for a result that keeps this much of each stream.
    pub fn reserve_output(&mut self, bytes: u64) -> Result<()> {
        if bytes > MAX_OUTPUT {
            let message = format!("a result here holds at most {MAX_OUTPUT} bytes of a stream");
            return Err(
                Error::new(Code::LimitExceeded, message).with_hint(cofferdam_api::Hint::LowerMaxOutput)
            );
        }
        let places = &self.caller.tenant.large_results;
        self.large_result =
            (bytes > DEFAULT_MAX_OUTPUT).then(|| tools::reserve_large_result(places)).transpose()?;
        Ok(())
    }

    /// A stream may stay open for long, and so has a quota of its own.
    pub fn become_stream(&mut self) -> Result<(), Refusal> {
        self.place = Some(self.caller.tenant.begin_stream()?);
        Ok(())
    }

    pub fn take_body(&self) -> Lingering {
        locked(&self.body).hand_over()
    }

    pub fn declared_length(&self) -> u64 {
        self.head
            .headers
            .get(header::CONTENT_LENGTH)
            .and_then(|length| length.to_str().ok()?.parse().ok())
            .unwrap_or(0)
    }

    pub async fn bytes(&mut self) -> Result<Vec<u8>, Refusal> {
        let too_large = || {
            Refusal::too_large(
                "the body is larger than 32 MiB".into(),
                "Send large content as a file, with PUT.",
            )
        };
        if self.declared_length() > MAX_JSON as u64 {
            return Err(too_large());
        }
        let (mut chunks, mut bytes, began) = (self.take_body(), Vec::new(), Instant::now());
        loop {
            let patience = SILENT_BODY.min(JSON_WITHIN.saturating_sub(began.elapsed()));
            let chunk = match tokio::time::timeout(patience, chunks.next()).await {
                Ok(None) => return Ok(bytes),
                Ok(Some(Ok(chunk))) if bytes.len() + chunk.len() > MAX_JSON => return Err(too_large()),
                Ok(Some(Ok(chunk))) => chunk,
                Ok(Some(Err(error))) => {
                    return Err(Error::invalid("the body was cut short", "Send it again.")
                        .with_cause(error)
                        .into());
                }
                Err(_) => {
                    let error = Error::new(Code::LimitExceeded, "the body came too slowly")
                        .with_hint("Send it again.");
                    return Err(Refusal { status: StatusCode::REQUEST_TIMEOUT, error });
                }
            };
            let share = self.caller.tenant.hold_bytes(chunk.len())?;
            match &mut self.body_bytes {
                Some(held) => held.merge(share),
                None => self.body_bytes = Some(share),
            }
            bytes.extend(chunk);
        }
    }

    pub async fn fields(&mut self) -> Result<Map<String, Value>, Refusal> {
        match self.json().await? {
            Value::Object(fields) => Ok(fields),
            _ => {
                Err(Error::invalid("the body is not a JSON object", "Write {\"name\": value, …}, or {}.")
                    .into())
            }
        }
    }

    /// An empty body is an empty object.
    pub async fn json(&mut self) -> Result<Value, Refusal> {
        let bytes = self.bytes().await?;
        Ok(if bytes.trim_ascii().is_empty() {
            json!({})
        } else {
            cofferdam_engine::offload::if_large(bytes.len(), || tools::parse(&bytes))?
        })
    }
}

//! What every request goes through: its token, its tenant's limits, the log and the metrics.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::extract::{FromRequestParts, Query, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::Service;
use super::fleet::Held;
use super::linger::Lingering;
use super::listener::Known;
use super::reply::{Refusal, Reply};
use super::tenants::Caller;
use crate::error::{Code, Error, Result};
use crate::lock::locked;
use crate::text::clip;
use crate::tools;
use crate::units::exact_millis;

pub const MAX_JSON: usize = 32 << 20;
/// A body of which nothing comes for this long is given up.
pub const SILENT_BODY: Duration = Duration::from_secs(30);
const JSON_WITHIN: Duration = Duration::from_secs(300);

pub type Handler = fn(Asked) -> BoxFuture<'static, Reply>;

/// A request from a tenant.
pub struct Asked {
    pub service: Arc<Service>,
    pub caller: Caller,
    pub head: Parts,
    body: std::sync::Mutex<Lingering>,
    parameters: HashMap<String, String>,
    /// Its share of the tenant's limits, given back when the work is over.
    permits: Vec<OwnedSemaphorePermit>,
}

pub async fn pass(service: Arc<Service>, route: &str, handler: Handler, request: Request) -> Response {
    let (began, (mut head, body)) = (Instant::now(), request.into_parts());
    let body = Lingering::new(body, !head.headers.contains_key(header::EXPECT));
    let parameters = RawPathParams::from_request_parts(&mut head, &()).await;
    let parameters = parameters.iter().flatten().map(|(name, value)| (name.to_owned(), value.to_owned()));
    let parameters: HashMap<_, _> = parameters.collect();
    // A metric's labels must be few, and a client can make up methods.
    let method =
        ["GET", "PUT", "POST", "DELETE"].into_iter().find(|known| *known == head.method).unwrap_or("other");
    let mut entry = json!({"method": method, "route": route});
    let authorization = head.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let caller = service.tenants.identify(authorization, &service.policy);
    let reply = async {
        let caller = caller?;
        (entry["tenant"], entry["token_id"]) = (json!(caller.tenant.name), json!(caller.token_id));
        entry["sandbox"] = json!(parameters.get("name").map(|name| clip(name, 63)));
        head.extensions.get::<Known>().inspect(|known| known.0.store(true, Ordering::Relaxed));
        caller.tenant.count_request()?;
        let permits = vec![caller.tenant.begin_call()?];
        handler(Asked { service: service.clone(), caller, head, body: body.into(), parameters, permits })
            .await
    }
    .await;
    entry["code"] = json!(reply.as_ref().err().map(|refusal| refusal.error.code()));
    let response = guarded(reply.into_response(), "default-src 'none'; sandbox");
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

impl Asked {
    pub fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    pub fn header(&self, name: &str) -> Result<Option<String>> {
        let text = self.head.headers.get(name).map(|value| String::from_utf8(value.as_bytes().into()));
        text.transpose()
            .map_err(|_| Error::invalid(format!("the header {name} is not UTF-8"), "Use ASCII there."))
    }

    pub fn sandbox(&self) -> Result<Arc<Held>> {
        self.service.fleet.find(&self.caller.tenant.name, self.parameter("name"))
    }

    pub fn query<Q: DeserializeOwned + JsonSchema>(&self) -> Result<Q> {
        let pairs = Query::<Vec<(String, String)>>::try_from_uri(&self.head.uri).map_err(|error| {
            Error::invalid("the query cannot be read", "Percent-encode it.").with_cause(error)
        })?;
        let mut arguments = Map::new();
        for (name, value) in pairs.0 {
            match arguments.entry(name).or_insert(Value::Null) {
                Value::Array(values) => values.push(value.into()),
                first @ Value::Null => *first = value.into(),
                first => *first = json!([first.take(), value]),
            }
        }
        tools::fit("this route", arguments.into())
    }

    /// A stream may stay open for long, and so has a quota of its own.
    pub fn become_stream(&mut self) -> Result<(), Refusal> {
        self.permits[0] = self.caller.tenant.begin_stream()?;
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
            match self.permits.get_mut(1) {
                Some(held) => held.merge(share),
                None => self.permits.push(share),
            }
            bytes.extend(chunk);
        }
    }

    /// An empty body is an empty object.
    pub async fn json(&mut self) -> Result<Value, Refusal> {
        let bytes = self.bytes().await?;
        Ok(if bytes.trim_ascii().is_empty() {
            json!({})
        } else {
            crate::offload::if_large(bytes.len(), || tools::parse(&bytes))?
        })
    }
}

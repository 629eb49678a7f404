//! Gives out previews' URLs, and finds the preview that a request is for.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use cofferdam_api::text::digest;
use cofferdam_api::units::{millis, now_ms};
use cofferdam_api::{Code, CreatePreview, Error, Preview, Result};

use super::proxy::{Visit, carry, refusal};
use crate::serve::gate::RequestContext;
use crate::serve::listener::Known;
use crate::serve::service::Service;
use crate::serve::store::Grant;
use crate::serve::tenants::random_secret;

/// In hexadecimal digits. A DNS label has room for 63.
const KEY_LENGTH: usize = 32;
/// For one sandbox at a time.
const MAX_PREVIEWS: u32 = 10_000;
/// Browsers take every name below this for loopback, with no DNS.
const LOCALHOST: &str = ".localhost";

pub async fn issue(context: &RequestContext, wanted: &CreatePreview) -> Result<Preview> {
    let (service, ttl, place) =
        (&context.service, wanted.lifetime()?, context.sandbox()?.claim.place.clone());
    let key = &random_secret()?[..KEY_LENGTH];
    let (url, listener) = match &service.previews.wildcard {
        Some(wildcard) => (wildcard.url(key), None),
        None => {
            let port = *service.previews.port.get_or_try_init(|| listen(service)).await?;
            let host = authority(&context.head.headers)
                .map_or(Ipv4Addr::LOCALHOST.to_string(), |it| it.host().into());
            (format!("{}://{host}:{port}/{key}/", service.endpoint.scheme()), Some(port))
        }
    };
    let token_id = context.caller.token_id.clone();
    let grant = Grant { place, port: wanted.port.get(), token_id, expires_ms: now_ms() + millis(ttl) };
    if !service.fleet.store.add_preview(&digest(key.as_bytes()), &grant, listener, MAX_PREVIEWS)? {
        let error =
            Error::new(Code::LimitExceeded, format!("the sandbox has {MAX_PREVIEWS} previews already"));
        return Err(error.with_hint("Use one of their URLs again, or give them a shorter ttl."));
    }
    Ok(Preview::new(url, ttl))
}

/// The second port is opened only if it is asked for, or if URLs from before a restart lead there.
pub async fn reopen(service: &Arc<Service>) -> Result<()> {
    if service.previews.address.is_some() || service.fleet.store.preview_listener()?.is_some() {
        service.previews.port.get_or_try_init(|| listen(service)).await?;
    }
    Ok(())
}

async fn listen(service: &Arc<Service>) -> Result<u16> {
    let (endpoint, last) = (&service.endpoint, service.fleet.store.preview_listener()?);
    let beside = |port| endpoint.listen_at(SocketAddr::new(endpoint.address.ip(), port), "--preview-listen");
    let listener = match service.previews.address {
        Some(address) => endpoint.listen_at(address, "--preview-listen").await?,
        None => match beside(last.unwrap_or(0)).await {
            Err(_) => beside(0).await?,
            Ok(listener) => listener,
        },
    };
    let (port, service) = (listener.endpoint.address.port(), service.clone());
    let router = Router::new().fallback(on_second_port).with_state(service.clone());
    service.tasks.clone().spawn(async move {
        service.draining.run_until_cancelled(listener.accept(router, &service.tasks, &service.draining)).await
    });
    Ok(port)
}

fn authority(headers: &HeaderMap) -> Option<Authority> {
    headers.get(header::HOST)?.to_str().ok()?.to_ascii_lowercase().parse().ok()
}

fn key_in_host(request: &Request, domain: &str) -> Option<String> {
    let label = authority(request.headers())?.host().strip_suffix(domain)?.to_owned();
    (label.len() == KEY_LENGTH && label.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(label)
}

/// On the server's own port: a preview's name never reaches the API or the console.
pub async fn divert(State(service): State<Arc<Service>>, request: Request, next: Next) -> Response {
    match service
        .previews
        .wildcard
        .as_ref()
        .and_then(|it| Some((key_in_host(&request, &it.domain)?, &it.scheme)))
    {
        Some((key, scheme)) => visit(&service, &key, scheme, String::new(), request).await,
        None => next.run(request).await,
    }
}

async fn on_second_port(State(service): State<Arc<Service>>, mut request: Request) -> Response {
    let scheme = service.endpoint.scheme();
    if let Some(key) = key_in_host(&request, LOCALHOST) {
        return visit(&service, &key, scheme, String::new(), request).await;
    }
    let target = request.uri().path_and_query().map_or("/", |it| it.as_str()).to_owned();
    let parts = target.get(1..).and_then(|path| path.split_at_checked(KEY_LENGTH));
    let Some((key, rest)) = parts.filter(|(key, _)| key.bytes().all(|digit| digit.is_ascii_hexdigit()))
    else {
        return unknown();
    };
    let Some(path) = rest.parse().ok().filter(|_| rest.starts_with('/')) else {
        return Redirect::temporary(&format!("/{key}/{rest}")).into_response();
    };
    let is_page = request.method() == Method::GET
        && request.headers().get("sec-fetch-dest").is_some_and(|it| it == "document" || it == "iframe");
    let is_loopback = |host: &str| {
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
    };
    if let Some(asked) =
        authority(request.headers()).filter(|it| is_page && scheme == "http" && is_loopback(it.host()))
    {
        let port = asked.port_u16().unwrap_or(80);
        return Redirect::temporary(&format!("http://{key}{LOCALHOST}:{port}{rest}")).into_response();
    }
    *request.uri_mut() = path;
    visit(&service, key, scheme, format!("/{key}"), request).await
}

fn unknown() -> Response {
    refusal(StatusCode::NOT_FOUND, "This preview has expired, or never was. Ask for a new URL.")
}

async fn visit(
    service: &Arc<Service>,
    key: &str,
    scheme: &str,
    prefix: String,
    request: Request,
) -> Response {
    let find = || -> Result<_> {
        let Some((grant, claim)) = service.fleet.store.preview(&digest(key.as_bytes()))? else {
            return Ok(None);
        };
        let caller = service.tenants.caller(grant.token_id.clone(), claim.tenant.clone(), &service.policy);
        Ok(service.fleet.hold(claim)?.map(|entry| (grant, caller, entry)))
    };
    let (grant, caller, entry) = match find() {
        Ok(Some(found)) => found,
        Ok(None) => return unknown(),
        Err(_) => {
            return refusal(StatusCode::SERVICE_UNAVAILABLE, "The server cannot read its state. Try again.");
        }
    };
    request.extensions().get::<Known>().inspect(|known| known.0.store(true, Ordering::Relaxed));
    let left = Duration::from_millis(grant.expires_ms.saturating_sub(now_ms()));
    let origin =
        format!("{scheme}://{}", authority(request.headers()).as_ref().map_or("", Authority::as_str));
    let response =
        carry(service, Visit { caller, entry, port: grant.port, left, origin, prefix }, request).await;
    service.metrics.count_request("other", "preview", response.status().as_u16());
    response
}

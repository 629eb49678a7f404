//! Carries one request to a sandbox's port, and its answer back. The answer may be hostile.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;

use crate::serve::fleet::SandboxEntry;
use crate::serve::gate::guarded;
use crate::serve::service::Service;
use crate::serve::tenants::Caller;

/// With no `allow-same-origin`, a page has an origin that nothing else has.
const APART: &str = "sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads";
/// They concern one connection, or would let one preview act on the others and the console.
const NOT_PASSED: [&str; 9] = [
    "alt-svc",
    "clear-site-data",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "service-worker-allowed",
    "strict-transport-security",
    "te",
    "x-forwarded-host",
];

pub struct Visit {
    /// Who made the preview.
    pub caller: Caller,
    pub entry: Arc<SandboxEntry>,
    pub port: u16,
    pub left: Duration,
    /// As the visitor knows it.
    pub origin: String,
    /// What comes before each path, where previews share the origin.
    pub prefix: String,
}

pub fn refusal(status: StatusCode, text: &str) -> Response {
    guarded((status, format!("{text}\n")).into_response(), "default-src 'none'; sandbox")
}

pub async fn carry(service: &Arc<Service>, visit: Visit, mut request: Request) -> Response {
    let Ok(place) = visit.caller.tenant.visits.clone().try_acquire_owned() else {
        return refusal(
            StatusCode::TOO_MANY_REQUESTS,
            "Too many requests to previews are under way. Try again.",
        );
    };
    let visitor = request.extensions_mut().remove::<hyper::upgrade::OnUpgrade>();
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
    visit.inward(service, request.headers_mut());
    let (ours, theirs) = tokio::io::duplex(64 << 10);
    let (entry, port, left, ending) =
        (visit.entry.clone(), visit.port, visit.left, visit.caller.endings.watching.clone());
    let carrying = service.tasks.spawn(async move {
        let ((mut reader, mut writer), _use, _place) =
            (tokio::io::split(theirs), entry.begin_use().await, place);
        ending
            .run_until_cancelled(tokio::time::timeout(
                left,
                entry.sandbox.carry(&mut reader, &mut writer, port),
            ))
            .await
    });
    // If the visitor leaves first, this ends the connection in the sandbox.
    let carrying = tokio_util::task::AbortOnDropHandle::new(carrying);
    let asking = async {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(ours)).await?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request).await
    };
    let Ok(mut response) = asking.await else {
        let text = format!(
            "Nothing answers HTTP on port {port} in the sandbox. Start the server there, and reload."
        );
        return refusal(StatusCode::BAD_GATEWAY, &text);
    };
    visit.outward(response.headers_mut());
    if let Some(visitor) = visitor.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        let sandbox = hyper::upgrade::on(&mut response);
        service.tasks.spawn(async move {
            let (Ok(visitor), Ok(sandbox)) = tokio::join!(visitor, sandbox) else { return };
            let [mut visitor, mut sandbox] = [visitor, sandbox].map(TokioIo::new);
            let (mut from_visitor, mut to_visitor) = tokio::io::split(&mut visitor);
            let (mut from_sandbox, mut to_sandbox) = tokio::io::split(&mut sandbox);
            tokio::select! {
                _ = tokio::io::copy(&mut from_visitor, &mut to_sandbox) => {}
                _ = tokio::io::copy(&mut from_sandbox, &mut to_visitor) => {}
            }
            drop(carrying);
        });
        return response.map(|_| Body::empty());
    }
    response.headers_mut().remove(header::CONNECTION);
    response.map(|body| {
        Body::new(http_body_util::BodyExt::map_frame(body, move |frame| {
            let _ = &carrying;
            frame
        }))
    })
}

fn text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn set(headers: &mut HeaderMap, name: HeaderName, value: &str) {
    HeaderValue::from_str(value).map(|value| headers.insert(name, value)).ok();
}

impl Visit {
    /// Dev servers refuse names that they do not know, so they are shown `localhost`.
    fn inward(&self, service: &Service, headers: &mut HeaderMap) {
        NOT_PASSED.iter().for_each(|name| drop(headers.remove(*name)));
        let host = format!("localhost:{}", self.port);
        set(headers, header::HOST, &host);
        for name in [header::ORIGIN, header::REFERER] {
            let rest = text(headers, &name).and_then(|url| url.strip_prefix(&self.origin));
            if let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with('/')) {
                let own = format!("http://{host}{}", rest.strip_prefix(&self.prefix).unwrap_or(rest));
                set(headers, name, &own);
            }
        }
        // A client that was set up for the API sends its token here too.
        let is_token = |value: &HeaderValue| service.tenants.is_token(value.to_str().ok());
        if headers.get_all(header::AUTHORIZATION).iter().any(is_token) {
            headers.remove(header::AUTHORIZATION);
        }
        // Cookies know no ports, so these are of whatever else the host serves.
        if !self.prefix.is_empty() {
            headers.remove(header::COOKIE);
        }
    }

    fn outward(&self, headers: &mut HeaderMap) {
        NOT_PASSED.iter().for_each(|name| drop(headers.remove(*name)));
        if let Some(location) = text(headers, &header::LOCATION) {
            let own = ["localhost", "127.0.0.1"].map(|host| format!("http://{host}:{}", self.port));
            let path = own.iter().find_map(|own| location.strip_prefix(own)).unwrap_or(location);
            if path.is_empty() || (path.starts_with('/') && !path.starts_with("//")) {
                let location = format!("{}{}{path}", self.origin, self.prefix);
                set(headers, header::LOCATION, &location);
            }
        }
        // The URL is the secret.
        set(headers, header::REFERRER_POLICY, "same-origin");
        let cookies = Vec::from_iter(headers.get_all(header::SET_COOKIE).iter().filter_map(for_own_host));
        headers.remove(header::SET_COOKIE);
        match self.prefix.is_empty() {
            true => headers.extend(cookies.into_iter().map(|cookie| (header::SET_COOKIE, cookie))),
            false => drop(headers.append(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(APART))),
        }
    }
}

/// With a `Domain`, a cookie would go to other previews too.
fn for_own_host(cookie: &HeaderValue) -> Option<HeaderValue> {
    let mut parts = cookie.as_bytes().split(|byte| *byte == b';');
    let is_domain = |part: &&[u8]| part.trim_ascii().to_ascii_lowercase().starts_with(b"domain");
    let kept = Vec::from_iter(parts.next().into_iter().chain(parts.filter(|part| !is_domain(part))));
    HeaderValue::from_bytes(&kept.join(&b';')).ok()
}

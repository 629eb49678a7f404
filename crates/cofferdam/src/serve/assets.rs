//! The console's files. They hold no data, so they need no token.

use axum::Router;
use axum::routing::get;

use super::{gate, reply};

/// Only these files run, and no text can become markup: the page has no Trusted Types policy to make it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($media_type:literal: $($name:literal)*;)*) => {
        [$($((concat!("/console/", $name), $media_type, include_str!(concat!("console/", $name))),)*)*]
    };
}

pub fn router() -> Router {
    let files = files! {
        "text/css; charset=utf-8": "style.css";
        "image/svg+xml": "icon.svg";
        "text/javascript; charset=utf-8":
            "actions.js" "ansi.js" "api.js" "desktop.js" "details.js" "dom.js" "entry.js" "files.js" "fleet.js" "jobs.js" "main.js"
            "repairs.js" "route.js" "sandbox.js" "snapshots.js" "summary.js" "transcript.js";
    };
    let page = ("/", "text/html; charset=utf-8", include_str!("console/index.html"));
    files.into_iter().chain([page]).fold(Router::new(), |router, (path, media_type, text)| {
        router.route(path, get(async move || gate::guarded(reply::typed(media_type, text), POLICY)))
    })
}

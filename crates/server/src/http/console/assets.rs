//! The console's files, which are part of the program, and the policy that they are served under.

use axum::http::{HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};

/// No code but our own files, no connection elsewhere, no frame, and no way to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embedded {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../../console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embedded![
    "api.js",
    "app.js",
    "audit.js",
    "base.css",
    "cells.js",
    "code.js",
    "content.css",
    "decision.js",
    "dom.js",
    "favicon.svg",
    "format.js",
    "forms.js",
    "grants.js",
    "icons.js",
    "inbox.css",
    "inbox.js",
    "index.html",
    "layout.css",
    "markdown.js",
    "output.js",
    "pending.js",
    "preview.js",
    "request-list.js",
    "review.js",
    "route.js",
    "run.js",
    "runs.js",
    "secrets.js",
    "shell.js",
    "skill.js",
    "skills.js",
    "table.js",
    "text.js",
    "theme.js",
    "types.js",
    "usage.js",
    "versions.js",
    "widgets.css",
    "widgets.js",
];

pub(super) fn file(name: &str) -> Response {
    let Some((_, content)) = FILES.iter().find(|(own, _)| *own == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::REFERRER_POLICY, "no-referrer"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    (headers, *content).into_response()
}

//! Names the query parameters that a route has passed over. A mistyped filter would otherwise seem to match everything.

use axum::extract::{Query, Request};
use axum::http::HeaderValue;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::routes::query_parameters;

const MAX_NAMED: usize = 8;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');

/// The value of a `Warning` header, if the request has any such parameter.
pub(super) fn of(request: &Request, route: &str) -> Option<HeaderValue> {
    request.uri().query()?;
    let known = query_parameters(request.method(), route)?;
    let Query(given) = Query::<Vec<(String, String)>>::try_from_uri(request.uri()).ok()?;
    let unknown = given.iter().map(|(name, _)| name).filter(|name| !known.contains(name)).take(MAX_NAMED);
    let names =
        Vec::from_iter(unknown.map(|name| utf8_percent_encode(&format!("{name:.64}"), ESCAPED).to_string()));
    if names.is_empty() {
        return None;
    }
    format!("299 skillcell \"Unknown query parameters were ignored: {}\"", names.join(", ")).try_into().ok()
}

//! Keeps a page of another site from acting through its visitor's browser.
//!
//! Such a page's requests name it in `Origin` or `Sec-Fetch-Site`. If it points its own name at this machine to
//! get round that, they have that name in `Host`.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode};

use super::{ApiError, State};
use crate::auth::sasl::quoted;

pub(super) fn check(state: &State, request: &Request) -> Result<(), ApiError> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let refuse = |message: String| Err(ApiError::new(StatusCode::FORBIDDEN, message).with_code(403));
    // A browser always sends one. Some health checks do not.
    let host = header(HOST.as_str());
    if let Some(host) = host.filter(|host| !is_ours(&state.config.http.allowed_hosts, host)) {
        return refuse(format!(
            "this node is not known as {}: add the name to http.allowed.hosts",
            quoted(host)
        ));
    }
    let has_tls = state.guard().protocol.has_tls();
    if let Some(origin) = header(ORIGIN.as_str()).filter(|origin| !is_same_site(origin, host, has_tls)) {
        return refuse(format!("a page of {} may not send requests here", quoted(origin)));
    }
    let is_link_to_console = request.method() == Method::GET && request.uri().path() == "/";
    match header("sec-fetch-site") {
        None | Some("same-origin" | "none") => Ok(()),
        Some(_) if is_link_to_console => Ok(()),
        Some(_) => refuse("a page of another site may not send requests here".to_owned()),
    }
}

/// Nobody can point an address elsewhere, so any will do.
fn is_ours(names: &[String], host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']).trim_end_matches('.');
    name.parse::<IpAddr>().is_ok() || names.iter().any(|ours| ours == "*" || ours.eq_ignore_ascii_case(name))
}

/// Without TLS here, a proxy may have it.
fn is_same_site(origin: &str, host: Option<&str>, has_tls: bool) -> bool {
    let site = origin.strip_prefix("https://").or(origin.strip_prefix("http://").filter(|_| !has_tls));
    site.zip(host).is_some_and(|(site, host)| site.eq_ignore_ascii_case(host))
}

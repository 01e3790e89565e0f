//! Fetches keys and tokens from an identity provider, or from a file.
//!
//! A URL may hold a secret, so no message repeats it. Redirections and proxies are not followed.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::Response;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::{provider, store};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Blocks. HTTPS trusts the system's authorities, or those in `$SSL_CERT_FILE`.
pub(crate) fn http_get(url: &str, max_bytes: usize) -> Result<Vec<u8>, String> {
    match file_of(url) {
        Some(path) => store::read_file(path, max_bytes).map_err(|error| format!("{path:?}: {error}")),
        None => body_of(agent(url)?.get(url).call(), max_bytes),
    }
}

pub(super) fn post_form(
    url: &str,
    authorization: &str,
    form: &[(&str, &str)],
    max_bytes: usize,
) -> Result<Vec<u8>, String> {
    let request = agent(url)?.post(url).header("Authorization", authorization);
    body_of(request.header("Accept", "application/json").send_form(form.iter().copied()), max_bytes)
}

pub(super) fn file_of(url: &str) -> Option<&Path> {
    url.strip_prefix("file://").or_else(|| url.strip_prefix("file:")).map(Path::new)
}

fn agent(url: &str) -> Result<Agent, String> {
    let roots = match url.split_once("://") {
        Some(("https", _)) => rustls_native_certs::load_native_certs().certs,
        Some(("http", _)) => Vec::new(),
        _ => return Err("the URL must begin with https://, http:// or file:".into()),
    };
    let roots = RootCerts::from(roots.iter().map(|der| Certificate::from_der(der).to_owned()));
    let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(Arc::new(provider()));
    let config = Agent::config_builder().tls_config(tls.build()).timeout_global(Some(TIMEOUT));
    Ok(config.proxy(None).max_redirects(0).http_status_as_error(false).build().new_agent())
}

fn body_of(outcome: Result<Response<Body>, ureq::Error>, max_bytes: usize) -> Result<Vec<u8>, String> {
    let describe = |error| match error {
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => "the URL is malformed".to_owned(),
        ureq::Error::BodyExceedsLimit(_) => format!("the answer has over {max_bytes} bytes"),
        other => other.to_string(),
    };
    let mut response = outcome.map_err(describe)?;
    if !response.status().is_success() {
        return Err(format!("the server answers {}", response.status()));
    }
    response.body_mut().with_config().limit(max_bytes as u64).read_to_vec().map_err(describe)
}

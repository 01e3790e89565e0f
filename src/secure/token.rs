//! Where an OAUTHBEARER client gets its token: a file, or a provider's client-credentials grant.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::jaas::Jaas;
use super::scram::to_base64;
use super::{Get, Secret, given, http};

const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const MAX_BYTES: usize = 1 << 20;
/// A token is used for half its life, up to this.
const LONGEST_USE: Duration = Duration::from_secs(3600);
/// Of a token whose provider does not say.
const ASSUMED_LIFE_SECONDS: u64 = 10;

#[derive(Debug)]
pub(super) struct TokenSource {
    url: Secret,
    /// The header's value. None for a file.
    authorization: Option<Secret>,
    scope: Option<String>,
    /// From the JAAS line's `extension_NAME` options, as they are sent.
    pub(super) extensions: Secret,
    /// With the end of its use.
    last: Mutex<Option<(Secret, Instant)>>,
}

impl TokenSource {
    pub(super) fn read(get: Get, jaas: Option<&Jaas>) -> Result<TokenSource, String> {
        let url =
            given(get, URL).ok_or(format!("OAUTHBEARER needs {URL}: a provider's URL, or file:PATH"))?;
        let either = |key: &str, option: &str| {
            let key = format!("sasl.oauthbearer.{key}");
            let value = given(get, &key).or_else(|| Some(jaas?.get(option)?.to_owned()));
            value.ok_or(format!("OAUTHBEARER needs {key}, or {option} in sasl.jaas.config"))
        };
        let mut authorization = None;
        if http::file_of(&url).is_none() {
            let id = either("client.credentials.client.id", "clientId")?;
            let secret = either("client.credentials.client.secret", "clientSecret")?;
            authorization =
                Some(Secret::new(format!("Basic {}", to_base64(format!("{id}:{secret}").as_bytes()))));
        }
        let extensions = jaas.iter().flat_map(|jaas| &jaas.options).filter_map(|(name, value)| {
            Some(format!("{}={}\x01", name.strip_prefix("extension_")?, value.expose()))
        });
        Ok(TokenSource {
            url: Secret::new(url),
            authorization,
            scope: either("scope", "scope").ok(),
            extensions: Secret::new(extensions.collect::<String>()),
            last: Mutex::default(),
        })
    }

    /// It may block. A file is read each time, since something else renews it.
    pub(super) fn token(&self) -> Result<Secret, String> {
        let token = match &self.authorization {
            Some(authorization) => self.granted(authorization),
            None => http::http_get(self.url.expose(), MAX_BYTES)
                .and_then(|bytes| checked(String::from_utf8_lossy(&bytes).trim_start_matches('\u{FEFF}'))),
        };
        token.map_err(|cause| format!("{URL} gives no token: {cause}"))
    }

    fn granted(&self, authorization: &Secret) -> Result<Secret, String> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((token, _)) = last.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(token.clone());
        }
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let body = http::post_form(self.url.expose(), authorization.expose(), &form, MAX_BYTES)?;
        let answer: serde_json::Value =
            serde_json::from_slice(&body).map_err(|_| "the answer is not JSON")?;
        let token = checked(answer["access_token"].as_str().ok_or("the answer has no access_token")?)?;
        let life = Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(ASSUMED_LIFE_SECONDS));
        *last = Some((token.clone(), Instant::now() + (life / 2).min(LONGEST_USE)));
        Ok(token)
    }
}

fn checked(text: &str) -> Result<Secret, String> {
    let token = text.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("it must be one word of ASCII".into());
    }
    Ok(Secret::new(token))
}

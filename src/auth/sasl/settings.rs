//! One listener's SASL settings. Reading them opens no file and hashes nothing.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::secure::jaas::{self, Jaas};
use crate::secure::{Mechanism, Secret};

/// Looks a setting up for the listener, and first for the mechanism if one is given.
type Get<'a> = &'a dyn Fn(Option<Mechanism>, &str) -> Option<String>;

const MECHANISMS: &str = "sasl.enabled.mechanisms";
/// A class of someone's own would decide who gets in, so it cannot be passed over in silence.
const KAFKA_CLASSES: &str = "org.apache.kafka.common.security.";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SaslSettings {
    mechanisms: Vec<Mechanism>,
    lines: Vec<(Mechanism, Jaas)>,
    max_reauths: Vec<(Mechanism, Duration)>,
    token_rules: Option<TokenRules>,
}

/// What an OAUTHBEARER token is checked against.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TokenRules {
    /// It can hold a password. Without one, tokens are unsigned.
    pub(crate) keys_url: Option<Secret>,
    pub(crate) refresh: Duration,
    /// Any will do if there is none.
    pub(super) audiences: Vec<String>,
    pub(super) issuer: Option<String>,
    pub(super) subject_claim: String,
    pub(super) skew: Duration,
}

/// The settings as one mechanism sees them.
struct Source<'a>(Get<'a>, Option<Mechanism>);

impl SaslSettings {
    pub(crate) fn read(get: Get) -> Result<Self, String> {
        let mechanisms = read_mechanisms(&Source(get, None))?;
        let (mut lines, mut max_reauths, mut token_rules) = (Vec::new(), Vec::new(), None);
        for &mechanism in &mechanisms {
            let source = Source(get, Some(mechanism));
            source.refuse_foreign_class("sasl.server.callback.handler.class")?;
            if let Some(ms @ 1..) = source.number("connections.max.reauth.ms", 0..=i64::MAX as u64)? {
                max_reauths.push((mechanism, Duration::from_millis(ms)));
            }
            if mechanism == Mechanism::OauthBearer {
                token_rules = Some(TokenRules::read(&source)?);
            } else if let Some(text) = source.text("sasl.jaas.config") {
                lines.push((
                    mechanism,
                    read_line(&text).map_err(|error| format!("sasl.jaas.config: {error}"))?,
                ));
            }
        }
        Ok(Self { mechanisms, lines, max_reauths, token_rules })
    }

    pub(crate) fn mechanisms(&self) -> &[Mechanism] {
        &self.mechanisms
    }

    pub(crate) fn jaas(&self, mechanism: Mechanism) -> Option<&Jaas> {
        self.lines.iter().find(|(other, _)| *other == mechanism).map(|(_, jaas)| jaas)
    }

    /// How long a session may last.
    pub(crate) fn max_reauth(&self, mechanism: Mechanism) -> Option<Duration> {
        self.max_reauths.iter().find(|(other, _)| *other == mechanism).map(|&(_, limit)| limit)
    }

    /// Set exactly when OAUTHBEARER is enabled.
    pub(crate) fn token_rules(&self) -> Option<&TokenRules> {
        self.token_rules.as_ref()
    }
}

fn read_mechanisms(source: &Source) -> Result<Vec<Mechanism>, String> {
    let mut mechanisms = Vec::new();
    for name in source.list(MECHANISMS) {
        let mechanism = Mechanism::parse(&name).ok_or_else(|| {
            let served = Mechanism::ALL.map(Mechanism::name).join(", ");
            format!("{MECHANISMS}: corelog has no mechanism {name:?}. It has {served}")
        })?;
        if !mechanisms.contains(&mechanism) {
            mechanisms.push(mechanism);
        }
    }
    Ok(if mechanisms.is_empty() { vec![Mechanism::ScramSha256, Mechanism::ScramSha512] } else { mechanisms })
}

fn read_line(text: &str) -> Result<Jaas, String> {
    let jaas = jaas::parse(text)?;
    if !jaas.module.ends_with("PlainLoginModule") && !jaas.module.ends_with("ScramLoginModule") {
        return Err(format!(
            "corelog runs no Java classes: the login module for PLAIN or SCRAM is \
             {KAFKA_CLASSES}plain.PlainLoginModule or {KAFKA_CLASSES}scram.ScramLoginModule"
        ));
    }
    if jaas.options.iter().any(|(name, password)| name.starts_with("user_") && password.expose().is_empty()) {
        return Err("a `user_` entry has an empty password".into());
    }
    Ok(jaas)
}

fn read_keys_url(source: &Source) -> Result<Option<Secret>, String> {
    const URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
    const UNSIGNED: &str = "sasl.oauthbearer.allow.unsigned";
    match (source.text(URL), source.is_true(UNSIGNED)) {
        (None, true) => Ok(None),
        (None, false) => Err(format!("{URL}: OAUTHBEARER needs it, since a token must be signed")),
        (Some(_), true) => {
            Err(format!("{UNSIGNED}: it would let anyone past the keys of {URL}: remove one of them"))
        }
        (Some(url), false)
            if ["https://", "http://", "file:"].iter().any(|scheme| url.starts_with(scheme)) =>
        {
            Ok(Some(Secret::new(url)))
        }
        (Some(_), false) => Err(format!("{URL}: it must begin with https://, http:// or file:")),
    }
}

impl TokenRules {
    pub(crate) fn takes_unsigned(&self) -> bool {
        self.keys_url.is_none()
    }

    fn read(source: &Source) -> Result<Self, String> {
        source.refuse_foreign_class("sasl.oauthbearer.jwt.validator.class")?;
        let keys_url = read_keys_url(source)?;
        let audiences = source.list("sasl.oauthbearer.expected.audience");
        let issuer = source.text("sasl.oauthbearer.expected.issuer");
        for (what, is_set) in [("audience", !audiences.is_empty()), ("issuer", issuer.is_some())] {
            let waiver = format!("sasl.oauthbearer.allow.unverified.{what}");
            if !is_set && !source.is_true(&waiver) && keys_url.is_some() {
                return Err(format!(
                    "sasl.oauthbearer.expected.{what}: set it, or accept tokens of any {what} with {waiver}=true"
                ));
            }
        }
        let refresh_ms =
            source.number("sasl.oauthbearer.jwks.endpoint.refresh.ms", 100..=365 * 86_400_000)?;
        let skew_seconds = source.number("sasl.oauthbearer.clock.skew.seconds", 0..=86_400)?;
        Ok(Self {
            keys_url,
            refresh: Duration::from_millis(refresh_ms.unwrap_or(3_600_000)),
            audiences,
            issuer,
            subject_claim: source.text("sasl.oauthbearer.sub.claim.name").unwrap_or_else(|| "sub".into()),
            skew: Duration::from_secs(skew_seconds.unwrap_or(30)),
        })
    }
}

impl Source<'_> {
    fn text(&self, key: &str) -> Option<String> {
        self.0(self.1, key).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn is_true(&self, key: &str) -> bool {
        self.text(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    fn list(&self, key: &str) -> Vec<String> {
        let text = self.text(key).unwrap_or_default();
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    fn number(&self, key: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, String> {
        let Some(text) = self.text(key) else { return Ok(None) };
        let number = text.parse::<u64>().ok().filter(|number| range.contains(number));
        let (least, most) = range.into_inner();
        number
            .map(Some)
            .ok_or_else(|| format!("{key}: {text:?} is not a whole number from {least} to {most}"))
    }

    fn refuse_foreign_class(&self, key: &str) -> Result<(), String> {
        match self.text(key) {
            Some(class) if !class.starts_with(KAFKA_CLASSES) => Err(format!(
                "{key}: corelog runs no Java classes, so {class:?} cannot judge logins: remove it"
            )),
            _ => Ok(()),
        }
    }
}

//! The security settings of a Kafka client's properties file.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rustls::ClientConfig;

use super::properties::{self, Property};
use super::{Get, Mechanism, Protocol, SaslLogin, TlsSettings, given};

/// The default is PLAINTEXT.
#[derive(Clone, Default)]
pub(crate) struct Credentials {
    pub(crate) protocol: Protocol,
    pub(crate) tls: Option<Arc<ClientConfig>>,
    pub(crate) sasl: Option<SaslLogin>,
    /// The file's settings that have no effect.
    pub(crate) unused: Vec<String>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.protocol, self.sasl)
    }
}

impl Credentials {
    pub(crate) fn from_file(path: &Path) -> Result<Credentials, String> {
        let (all, asked) = (properties::read(path)?, RefCell::new(BTreeSet::new()));
        let get = |key: &str| {
            asked.borrow_mut().insert(key.to_owned());
            all.iter().rfind(|property| property.key == key).map(|property| property.value.clone())
        };
        let credentials = Credentials::read(&get).map_err(|cause| format!("{path:?}: {cause}"))?;
        let asked = asked.into_inner();
        let unused = all.iter().filter(|property| !asked.contains(&property.key)).map(name_of).collect();
        Ok(Credentials { unused, ..credentials })
    }

    pub(crate) fn read(get: Get) -> Result<Credentials, String> {
        let protocol = given(get, "security.protocol").map_or(Ok(Protocol::Plaintext), |name| {
            let all = Protocol::ALL.map(Protocol::name).join(", ");
            Protocol::parse(&name).ok_or(format!("security.protocol must be one of {all}, and is {name:?}"))
        })?;
        let tls = protocol.has_tls().then(|| TlsSettings::read(get)?.client()).transpose()?;
        let sasl = protocol.has_sasl().then(|| SaslLogin::read(mechanism(get)?, get)).transpose()?;
        Ok(Credentials { protocol, tls, sasl, unused: Vec::new() })
    }
}

fn mechanism(get: Get) -> Result<Mechanism, String> {
    let (name, all) = (given(get, "sasl.mechanism"), Mechanism::ALL.map(Mechanism::name).join(", "));
    let name = name.ok_or(format!("set sasl.mechanism to one of {all}"))?;
    Mechanism::parse(&name).ok_or(format!("sasl.mechanism must be one of {all}, and is {name:?}"))
}

/// A line that lost its backslash may begin with a piece of a key or a password.
fn name_of(Property { key, value, line }: &Property) -> String {
    let is_name = key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'.');
    if is_name && !value.is_empty() { key.clone() } else { format!("line {line}") }
}

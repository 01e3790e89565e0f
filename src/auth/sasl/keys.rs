//! The public keys of a JSON Web Key Set (RFC 7517).

use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::Value;

const MAX_KEYS: usize = 100;
/// Bounds the signatures that a shard checks for one token.
const MAX_CANDIDATES: usize = 4;

#[derive(Default)]
pub(crate) struct KeySet(Vec<Key>);

struct Key {
    id: Option<String>,
    /// The key says how it may be used, so a token cannot have it taken for another kind.
    algorithms: Vec<Algorithm>,
    public: DecodingKey,
}

impl KeySet {
    /// Leaves out keys that cannot check a signature here: providers list those for encryption too.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let set: Value = serde_json::from_slice(bytes).map_err(|error| format!("it is not JSON: {error}"))?;
        let listed = set["keys"].as_array().ok_or("it has no list named \"keys\"")?;
        if listed.len() > MAX_KEYS {
            return Err(format!("it has {} keys, and the limit is {MAX_KEYS}", listed.len()));
        }
        Ok(Self(listed.iter().filter_map(Key::parse).collect()))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys for the algorithm that have this id, or any id if the token names none.
    pub(super) fn find(&self, id: Option<&str>, algorithm: Algorithm) -> Vec<&DecodingKey> {
        let fits =
            |key: &&Key| key.algorithms.contains(&algorithm) && (id.is_none() || key.id.as_deref() == id);
        self.0.iter().filter(fits).take(MAX_CANDIDATES).map(|key| &key.public).collect()
    }
}

impl Key {
    fn parse(key: &Value) -> Option<Self> {
        use Algorithm::*;
        let field = |name: &str| key[name].as_str();
        let number = |name: &str| Some(field(name)?.trim_end_matches('='));
        if field("use").is_some_and(|purpose| purpose != "sig") {
            return None;
        }
        let (mut algorithms, public) = match (field("kty")?, field("crv")) {
            ("RSA", _) => (vec![RS256, RS384, RS512, PS256, PS384, PS512], rsa(number("n")?, number("e")?)?),
            ("EC", Some(curve @ ("P-256" | "P-384"))) => (
                vec![if curve == "P-256" { ES256 } else { ES384 }],
                DecodingKey::from_ec_components(number("x")?, number("y")?).ok()?,
            ),
            ("OKP", Some("Ed25519")) => (vec![EdDSA], DecodingKey::from_ed_components(number("x")?).ok()?),
            _ => return None,
        };
        if let Some(name) = field("alg") {
            let named: Algorithm = name.parse().ok()?;
            algorithms.retain(|&algorithm| algorithm == named);
        }
        (!algorithms.is_empty()).then(|| Self { id: field("kid").map(str::to_owned), algorithms, public })
    }
}

/// Some providers put a zero byte before the modulus, which ring refuses.
fn rsa(modulus: &str, exponent: &str) -> Option<DecodingKey> {
    let (modulus, exponent) = (super::bearer::from_base64(modulus)?, super::bearer::from_base64(exponent)?);
    Some(DecodingKey::from_rsa_raw_components(modulus.strip_prefix(&[0]).unwrap_or(&modulus), &exponent))
}

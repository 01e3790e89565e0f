//! Who a peer is and what it may do: principals, stored users, ACLs and quotas.
//!
//! The borsh layout of the types in `acl`, `quota` and `users` is part of the quorum's stored format.

pub(crate) mod acl;
mod acls;
pub(crate) mod authorizer;
pub(crate) mod mapping;
pub(crate) mod quota;
pub(crate) mod sasl;
pub(crate) mod users;

use std::fmt;
use std::sync::Arc;

const USER: &str = "User:";
const ANONYMOUS: &str = "User:ANONYMOUS";

/// An identity in Kafka's form, such as `User:alice`. A clone costs a reference count.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Principal(Option<Arc<str>>);

impl Principal {
    /// Whoever has not authenticated.
    pub(crate) const ANONYMOUS: Self = Self(None);

    pub(crate) fn user(name: &str) -> Self {
        Self::new(&format!("{USER}{name}"))
    }

    /// Reads `Type:name`.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            Some((kind, name)) if !kind.is_empty() && !name.is_empty() => Ok(Self::new(text)),
            _ => Err(format!("{text:?} is not a principal: write a type and a name, such as User:alice")),
        }
    }

    fn new(text: &str) -> Self {
        Self((text != ANONYMOUS).then(|| text.into()))
    }

    /// With its type, as ACLs name it.
    pub(crate) fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or(ANONYMOUS)
    }

    /// Without its type, as users and quotas name it.
    pub(crate) fn name(&self) -> &str {
        self.as_str().split_once(':').map_or("", |(_, name)| name)
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.0.is_none()
    }
}

/// Escaped, since the peer chose the name.
impl fmt::Display for Principal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.as_str().escape_debug())
    }
}

impl fmt::Debug for Principal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}", self.as_str())
    }
}

#[cfg(test)]
mod tests;

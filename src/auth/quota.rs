//! The quotas that are set for users and client ids, and which of them applies to a client.

use std::fmt;
use std::io::{self, Read, Write};
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use imbl::OrdMap;

/// The entity types, as requests name them.
pub(crate) const USER: &str = "user";
pub(crate) const CLIENT_ID: &str = "client-id";

/// What a quota limits, per second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub(crate) enum Kind {
    ProducedBytes,
    FetchedBytes,
    /// Partitions created or deleted.
    Mutations,
}

impl Kind {
    pub(crate) const ALL: [Self; 3] = [Self::ProducedBytes, Self::FetchedBytes, Self::Mutations];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ProducedBytes => "producer_byte_rate",
            Self::FetchedBytes => "consumer_byte_rate",
            Self::Mutations => "controller_mutation_rate",
        }
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

/// One half of an entity.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub(crate) enum Name {
    /// The entity does not have this half.
    Absent,
    /// Each user, or client id, that has no quota of its own.
    Default,
    Given(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub(crate) struct Entity {
    pub(crate) user: Name,
    pub(crate) client_id: Name,
}

impl Entity {
    /// The halves that it has: each one's type and, unless it is the default, its name.
    pub(crate) fn parts(&self) -> impl Iterator<Item = (&'static str, Option<&str>)> {
        [(USER, &self.user), (CLIENT_ID, &self.client_id)].into_iter().filter_map(|(kind, name)| match name {
            Name::Absent => None,
            Name::Default => Some((kind, None)),
            Name::Given(name) => Some((kind, Some(name.as_str()))),
        })
    }
}

impl fmt::Display for Entity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().map(|(kind, name)| match name {
            Some(name) => format!("{kind} {name:?}"),
            None => format!("the default {kind}"),
        });
        formatter.write_str(&parts.collect::<Vec<_>>().join(" with "))
    }
}

/// One entity's rates, each finite and above zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Rates([Option<f64>; Kind::ALL.len()]);

impl Eq for Rates {}

impl Rates {
    pub(crate) fn get(&self, kind: Kind) -> Option<f64> {
        self.0[kind as usize]
    }

    pub(crate) fn set(&mut self, kind: Kind, rate: Option<f64>) {
        self.0[kind as usize] = rate;
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The quota that applies to a client, and whom it shares the rate with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Quota {
    pub(crate) rate: f64,
    /// Whether each user has the rate to itself. If not, all users of the client id share it.
    pub(crate) per_user: bool,
    /// Whether each client id has the rate to itself. If not, all clients of the user share it.
    pub(crate) per_client_id: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Quotas {
    version: u64,
    by_entity: OrdMap<Arc<Entity>, Rates>,
}

impl Quotas {
    /// Rises with every change to the quotas, and with no other.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn len(&self) -> usize {
        self.by_entity.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_entity.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Entity, Rates)> {
        self.by_entity.iter().map(|(entity, rates)| (entity.as_ref(), *rates))
    }

    pub(crate) fn rates(&self, entity: &Entity) -> Rates {
        self.by_entity.get(entity).copied().unwrap_or_default()
    }

    /// The most specific quota of this kind. The user counts before the client id, and a name before the default.
    pub(crate) fn resolve(&self, kind: Kind, user: &str, client_id: &str) -> Option<Quota> {
        let choices = |name: &str| [Name::Given(name.to_owned()), Name::Default, Name::Absent];
        choices(user).into_iter().find_map(|user| {
            choices(client_id).into_iter().find_map(|client_id| {
                let (per_user, per_client_id) = (user != Name::Absent, client_id != Name::Absent);
                let rate = self.rates(&Entity { user: user.clone(), client_id }).get(kind)?;
                Some(Quota { rate, per_user, per_client_id })
            })
        })
    }

    /// Replaces all of the entity's rates.
    pub(crate) fn set(&mut self, entity: Entity, rates: Rates) {
        if rates.is_empty() {
            self.by_entity.remove(&entity);
        } else {
            self.by_entity.insert(Arc::new(entity), rates);
        }
        self.version = self.version.wrapping_add(1);
    }
}

impl BorshSerialize for Quotas {
    fn serialize<W: Write>(&self, writer: &mut W) -> io::Result<()> {
        (self.version, self.iter().collect::<Vec<_>>()).serialize(writer)
    }
}

impl BorshDeserialize for Quotas {
    fn deserialize_reader<R: Read>(reader: &mut R) -> io::Result<Self> {
        let (version, all) = <(u64, Vec<(Entity, Rates)>)>::deserialize_reader(reader)?;
        let by_entity = all.into_iter().map(|(entity, rates)| (Arc::new(entity), rates)).collect();
        Ok(Self { version, by_entity })
    }
}

//! The stored users, each with a SCRAM credential for one mechanism or both.

use std::fmt;
use std::io::{self, Read, Write};
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use imbl::OrdMap;

use crate::secure::scram::{self, Hash};

const MAX_NAME_BYTES: usize = 255;
/// Each hash with Kafka's code for its mechanism.
pub(crate) const MECHANISMS: [(i8, Hash); 2] = [(1, Hash::Sha256), (2, Hash::Sha512)];

pub(crate) fn hash_of(code: i8) -> Option<Hash> {
    MECHANISMS.into_iter().find(|&(other, _)| other == code).map(|(_, hash)| hash)
}

pub(crate) fn code_of(hash: Hash) -> i8 {
    MECHANISMS[hash as usize].0
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(()),
        size_bytes => Err(format!("A user's name has 1 to {MAX_NAME_BYTES} bytes, not {size_bytes}.")),
    }
}

impl BorshSerialize for Hash {
    fn serialize<W: Write>(&self, writer: &mut W) -> io::Result<()> {
        code_of(*self).serialize(writer)
    }
}

impl BorshDeserialize for Hash {
    fn deserialize_reader<R: Read>(reader: &mut R) -> io::Result<Self> {
        hash_of(i8::deserialize_reader(reader)?).ok_or_else(|| io::Error::other("an unknown SCRAM mechanism"))
    }
}

/// Enough to check a password or a proof, and not enough to log in.
#[derive(Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Credential {
    pub(crate) salt: Vec<u8>,
    pub(crate) iterations: u32,
    pub(crate) stored_key: Vec<u8>,
    pub(crate) server_key: Vec<u8>,
}

impl Credential {
    pub(crate) fn from_salted(hash: Hash, salted_password: &[u8], salt: &[u8], iterations: u32) -> Self {
        let (stored_key, server_key) = (hash.stored_key(salted_password), hash.server_key(salted_password));
        Self { salt: salt.to_vec(), iterations, stored_key, server_key }
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Credential").field("iterations", &self.iterations).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct User([Option<Credential>; MECHANISMS.len()]);

impl User {
    /// With a credential for each mechanism. Takes milliseconds.
    pub(crate) fn with_password(password: &str) -> Self {
        Self(MECHANISMS.map(|(_, hash)| {
            let salt = scram::nonce().into_bytes();
            let salted = hash.salted_password(password.as_bytes(), &salt, scram::MIN_ITERATIONS);
            Some(Credential::from_salted(hash, &salted, &salt, scram::MIN_ITERATIONS))
        }))
    }

    pub(crate) fn get(&self, hash: Hash) -> Option<&Credential> {
        self.0[hash as usize].as_ref()
    }

    pub(crate) fn set(&mut self, hash: Hash, credential: Option<Credential>) {
        self.0[hash as usize] = credential;
    }

    pub(crate) fn credentials(&self) -> impl Iterator<Item = (Hash, &Credential)> {
        MECHANISMS.into_iter().filter_map(|(_, hash)| Some((hash, self.get(hash)?)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.credentials().next().is_none()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Users {
    version: u64,
    by_name: OrdMap<Arc<str>, Arc<User>>,
}

impl Users {
    /// Rises with every change to the users, and with no other. Zero if the cluster has never had one.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn len(&self) -> usize {
        self.by_name.len()
    }

    /// In order of name.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &User)> {
        self.by_name.iter().map(|(name, user)| (name.as_ref(), user.as_ref()))
    }

    pub(crate) fn user(&self, name: &str) -> Option<&User> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    pub(crate) fn get(&self, name: &str, hash: Hash) -> Option<&Credential> {
        self.user(name)?.get(hash)
    }

    /// A user without credentials is removed.
    pub(crate) fn set(&mut self, name: &str, user: User) {
        if user.is_empty() {
            self.by_name.remove(name);
        } else {
            self.by_name.insert(name.into(), Arc::new(user));
        }
        self.version = self.version.wrapping_add(1);
    }
}

impl BorshSerialize for Users {
    fn serialize<W: Write>(&self, writer: &mut W) -> io::Result<()> {
        (self.version, self.iter().collect::<Vec<_>>()).serialize(writer)
    }
}

impl BorshDeserialize for Users {
    fn deserialize_reader<R: Read>(reader: &mut R) -> io::Result<Self> {
        let (version, all) = <(u64, Vec<(String, User)>)>::deserialize_reader(reader)?;
        let by_name = all.into_iter().map(|(name, user)| (Arc::<str>::from(name), Arc::new(user))).collect();
        Ok(Self { version, by_name })
    }
}

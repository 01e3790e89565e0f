//! How a request refers to a topic.

use std::fmt;
use std::ops::Deref;

use smallvec::SmallVec;

use crate::types::TopicId;

/// Produce and Fetch give a name up to version 12, and an id from version 13.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TopicRef {
    Name(Name),
    Id(TopicId),
}

impl TopicRef {
    /// At least its size on the wire.
    pub(super) fn max_wire_bytes(&self) -> usize {
        match self {
            TopicRef::Name(name) => name.0.len() + 3,
            TopicRef::Id(id) => id.0.len(),
        }
    }
}

/// A string that allocates only above 64 bytes. It need not be a legal topic name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Name(SmallVec<[u8; 64]>);

impl From<&str> for Name {
    #[inline]
    fn from(name: &str) -> Self {
        Self(SmallVec::from_slice(name.as_bytes()))
    }
}

impl Deref for Name {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        str::from_utf8(&self.0).expect("a name is made from a str")
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

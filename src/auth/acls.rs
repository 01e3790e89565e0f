//! All ACLs, indexed so that the cost of finding those of a resource follows the length of its name.

use std::io::{self, Read, Write};
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use imbl::OrdMap;

use super::acl::{Acl, Filter, PatternType, ResourceType, WILDCARD};

/// The ACLs with one resource type, pattern type and name: sorted, and never empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pattern(Vec<Arc<Acl>>);

impl Pattern {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.0.iter().map(Arc::as_ref)
    }

    /// Those that name exactly this principal.
    pub(crate) fn of<'a>(&'a self, principal: &str) -> impl Iterator<Item = &'a Acl> + use<'a> {
        let rest = &self.0[self.0.partition_point(|acl| acl.principal.as_str() < principal)..];
        rest[..rest.partition_point(|acl| acl.principal == principal)].iter().map(Arc::as_ref)
    }

    fn find(&self, acl: &Acl) -> Result<usize, usize> {
        self.0.binary_search_by(|other| other.as_ref().cmp(acl))
    }
}

type ByName = OrdMap<Arc<str>, Arc<Pattern>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Acls {
    version: u64,
    len: usize,
    text_bytes: usize,
    /// By resource type, then pattern type.
    patterns: Arc<[[ByName; PatternType::ALL.len()]; ResourceType::ALL.len()]>,
}

impl Acls {
    /// Rises with every change to the ACLs, and with no other.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The length of all names, principals and hosts together.
    pub(crate) fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    /// Sorted.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Acl> {
        ResourceType::ALL.iter().flat_map(|&kind| self.patterns_of(kind)).flat_map(Pattern::iter)
    }

    /// The literal patterns of one resource type, then the prefixed ones.
    pub(crate) fn patterns_of(&self, kind: ResourceType) -> impl Iterator<Item = &Pattern> {
        self.patterns[kind as usize].iter().flat_map(|by_name| by_name.values()).map(Arc::as_ref)
    }

    /// The patterns that cover a resource: its name, the wildcard, and its prefixes.
    pub(crate) fn covering<'a>(
        &'a self,
        kind: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = &'a Pattern> {
        let [literal, prefixed] = &self.patterns[kind as usize];
        let wildcard = literal.get(WILDCARD).filter(|_| name != WILDCARD);
        literal.get(name).into_iter().chain(wildcard).chain(prefixes(prefixed, name)).map(Arc::as_ref)
    }

    /// At least the ACLs that the filter matches, with those of one pattern together.
    pub(crate) fn candidates<'a>(&'a self, filter: &'a Filter) -> Box<dyn Iterator<Item = &'a Acl> + 'a> {
        let is_wanted = move |kind: &ResourceType| filter.resource_type.is_none_or(|wanted| wanted == *kind);
        let kinds = ResourceType::ALL.iter().copied().filter(is_wanted);
        let Some(name) = &filter.name else {
            return Box::new(kinds.flat_map(move |kind| self.patterns_of(kind)).flat_map(Pattern::iter));
        };
        let patterns = kinds.flat_map(move |kind| self.covering(kind, name));
        match &filter.principal {
            Some(principal) => Box::new(patterns.flat_map(move |pattern| pattern.of(principal))),
            None => Box::new(patterns.flat_map(Pattern::iter)),
        }
    }

    pub(crate) fn contains(&self, acl: &Acl) -> bool {
        let by_name = &self.patterns[acl.resource_type as usize][acl.pattern_type as usize];
        by_name.get(acl.name.as_str()).is_some_and(|pattern| pattern.find(acl).is_ok())
    }

    pub(crate) fn insert(&mut self, acl: Acl) {
        let by_name =
            &mut Arc::make_mut(&mut self.patterns)[acl.resource_type as usize][acl.pattern_type as usize];
        let pattern = Arc::make_mut(by_name.entry(acl.name.as_str().into()).or_default());
        let Err(position) = pattern.find(&acl) else { return };
        self.version = self.version.wrapping_add(1);
        self.len += 1;
        self.text_bytes += acl.text_bytes();
        pattern.0.insert(position, Arc::new(acl));
    }

    pub(crate) fn remove(&mut self, acl: &Acl) {
        let by_name =
            &mut Arc::make_mut(&mut self.patterns)[acl.resource_type as usize][acl.pattern_type as usize];
        let Some(pattern) = by_name.get_mut(acl.name.as_str()) else { return };
        let Ok(position) = pattern.find(acl) else { return };
        if pattern.0.len() == 1 {
            by_name.remove(acl.name.as_str());
        } else {
            Arc::make_mut(pattern).0.remove(position);
        }
        self.version = self.version.wrapping_add(1);
        self.len -= 1;
        self.text_bytes -= acl.text_bytes();
    }
}

/// The entries whose key is a prefix of `name`, longest first. The nearest key at or before a string is either
/// a prefix of it, or shows that none is longer than what the two have in common.
fn prefixes<'a>(by_name: &'a ByName, name: &'a str) -> impl Iterator<Item = &'a Arc<Pattern>> {
    let mut rest = name;
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let (key, pattern) = by_name.get_prev(rest)?;
            let common = key.bytes().zip(rest.bytes()).take_while(|(left, right)| left == right).count();
            if common == key.len() {
                rest = &rest[..rest.floor_char_boundary(common.saturating_sub(1))];
                return Some(pattern);
            }
            rest = &rest[..rest.floor_char_boundary(common)];
        }
        None
    })
}

impl BorshSerialize for Acls {
    fn serialize<W: Write>(&self, writer: &mut W) -> io::Result<()> {
        (self.version, self.iter().collect::<Vec<_>>()).serialize(writer)
    }
}

impl BorshDeserialize for Acls {
    fn deserialize_reader<R: Read>(reader: &mut R) -> io::Result<Self> {
        let (version, all) = <(u64, Vec<Acl>)>::deserialize_reader(reader)?;
        let mut acls = Self::default();
        all.into_iter().for_each(|acl| acls.insert(acl));
        Ok(Self { version, ..acls })
    }
}

//! Decides as Kafka's standard authorizer does: a super user may do all, a Deny wins over an Allow, and a resource
//! without any ACL follows `allow.everyone.if.no.acl.found`.

use std::net::IpAddr;

use super::Principal;
pub(crate) use super::acl::CLUSTER;
use super::acl::{Acl, Acls, Operation, Pattern, PatternType, Permission, ResourceType, WILDCARD};

const EVERYONE: &str = "User:*";
/// Ends a name that stands for those that only wildcards and prefixes cover.
const UNNAMED: char = char::MAX;

#[derive(Clone, Copy)]
pub(crate) struct Authorizer<'a> {
    pub(crate) super_users: &'a [Principal],
    pub(crate) allow_everyone: bool,
}

#[derive(Clone, Copy, Hash)]
pub(crate) struct Caller<'a> {
    pub(crate) principal: &'a Principal,
    pub(crate) address: IpAddr,
}

impl Authorizer<'_> {
    pub(crate) fn allows(
        &self,
        acls: &Acls,
        caller: &Caller<'_>,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> bool {
        if self.super_users.contains(caller.principal) {
            return true;
        }
        let (mut has_acl, mut is_allowed) = (false, false);
        for pattern in acls.covering(kind, name) {
            has_acl = true;
            for acl in applicable(pattern, caller, operation) {
                match acl.permission {
                    Permission::Deny => return false,
                    Permission::Allow => is_allowed = true,
                }
            }
        }
        is_allowed || (self.allow_everyone && !has_acl)
    }

    /// Whether there is a name, in use or not, for which `allows` holds.
    pub(crate) fn allows_any(
        &self,
        acls: &Acls,
        caller: &Caller<'_>,
        operation: Operation,
        kind: ResourceType,
    ) -> bool {
        let allows = |name: &str| self.allows(acls, caller, operation, kind, name);
        let own = acls.patterns_of(kind).flat_map(|pattern| applicable(pattern, caller, operation));
        let mut grants = own.filter(|acl| acl.permission == Permission::Allow);
        allows(&UNNAMED.to_string())
            || grants.any(|acl| match acl.pattern_type {
                PatternType::Literal => allows(&acl.name),
                PatternType::Prefixed => allows(&format!("{}{UNNAMED}", acl.name)),
            })
    }
}

/// The ACLs of `pattern` that have a say in whether `caller` may do `operation`.
fn applicable<'a>(
    pattern: &'a Pattern,
    caller: &Caller<'_>,
    operation: Operation,
) -> impl Iterator<Item = &'a Acl> + use<'a> {
    let (own, address) = (pattern.of(caller.principal.as_str()).chain(pattern.of(EVERYONE)), caller.address);
    own.filter(move |acl| covers_operation(acl, operation) && covers_host(&acl.host, address))
}

fn covers_operation(acl: &Acl, asked: Operation) -> bool {
    use Operation::*;
    match (acl.operation, asked) {
        (All, _) => true,
        (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs) => {
            acl.permission == Permission::Allow
        }
        (named, _) => named == asked,
    }
}

/// Whether an ACL's host is the wildcard, an IP address or a CIDR block. Any other covers no client.
pub(crate) fn is_host(host: &str) -> bool {
    host == WILDCARD || block(host).is_some()
}

fn covers_host(host: &str, address: IpAddr) -> bool {
    let contains = |(first, length): (u128, u32)| (first ^ bits(address)).leading_zeros() >= length;
    // An IPv6 block such as `::/0` is not about IPv4 clients, though their mapped addresses lie in it.
    let is_same_family = |&(_, length): &(u128, u32)| length >= 96 || address.to_canonical().is_ipv6();
    host == WILDCARD || block(host).filter(is_same_family).is_some_and(contains)
}

/// An address and the length of its network part, both as IPv6.
fn block(host: &str) -> Option<(u128, u32)> {
    let (address, length) =
        host.split_once('/').map_or((host, None), |(address, length)| (address, Some(length)));
    let address: IpAddr = address.parse().ok()?;
    let width: u8 = if address.is_ipv4() { 32 } else { 128 };
    let length = length.map_or(Some(width), |length| length.parse().ok())?;
    Some((bits(address), 128 - u32::from(width.checked_sub(length)?)))
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// A caller who is no super user, kept to tell later which topics a subscription by pattern may take in.
#[derive(Clone, Debug)]
pub(crate) struct Viewer {
    pub(crate) principal: Principal,
    pub(crate) address: IpAddr,
    pub(crate) allow_everyone: bool,
}

/// Without the address, so that the members of an application share a subscription.
impl PartialEq for Viewer {
    fn eq(&self, other: &Self) -> bool {
        self.principal == other.principal && self.allow_everyone == other.allow_everyone
    }
}

impl Viewer {
    pub(crate) fn sees(&self, acls: &Acls, topic: &str) -> bool {
        let authorizer = Authorizer { super_users: &[], allow_everyone: self.allow_everyone };
        let caller = Caller { principal: &self.principal, address: self.address };
        authorizer.allows(acls, &caller, Operation::Describe, ResourceType::Topic, topic)
    }
}

#[cfg(test)]
mod tests;

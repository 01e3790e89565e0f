//! What the client of a connection may do. Every answer follows the newest ACLs, so a revoked right ends with the
//! next request. Without an authorizer all is allowed.

use std::cell::{Cell, RefCell};
use std::fmt;

use foldhash::HashSet;
use kafka_protocol::ResponseError;

use super::Shard;
use super::link::Link;
use crate::auth::Principal;
use crate::auth::acl::Operation::{self, *};
use crate::auth::acl::{CLUSTER, ResourceType};
use crate::auth::authorizer::{Caller, Viewer};
use crate::config::SecurityConfig;
use crate::controller::Refusal;
use crate::env::Env;
use crate::guard::audit::Audit;
use crate::mailbox::Mailbox;
use crate::protocol::TopicRef;

/// For reading, and as many for writing.
const MAX_VERDICTS: usize = 128;

#[derive(Clone, Copy)]
pub(crate) struct Rights<'a> {
    pub(super) config: &'a SecurityConfig,
    pub(super) mailbox: &'a Mailbox,
    pub(super) audit: &'a Audit,
    pub(super) link: &'a Link,
}

/// The topics that a connection was found to be allowed to read and to write, which spares Produce and Fetch a
/// look at the ACLs.
#[derive(Default)]
pub(super) struct Verdicts {
    read: RefCell<Allowed>,
    write: RefCell<Allowed>,
    /// With the version of the ACLs.
    writes_any: Cell<Option<(u64, bool)>>,
}

#[derive(Default)]
struct Allowed {
    acls_version: u64,
    topics: HashSet<TopicRef>,
}

impl Verdicts {
    pub(super) fn clear(&self) {
        self.read.take();
        self.write.take();
        self.writes_any.take();
    }
}

impl<E: Env> Shard<E> {
    #[inline]
    pub(super) fn rights<'a>(&'a self, link: &'a Link) -> Rights<'a> {
        Rights { config: &self.config.security, mailbox: &self.mailbox, audit: &self.guards.audit, link }
    }

    /// Each broker enforces by its own settings, so one that lacks the authorizer is a way round all ACLs.
    pub(super) fn warn_of_idle_acls(&self) {
        let count = self.mailbox.image().acls().len();
        if count > 0 && self.index.0 == 0 && !self.config.security.has_authorizer {
            tracing::warn!(
                "the cluster has {count} ACL(s), which this broker ignores: set authorizer.class.name"
            );
        }
    }
}

impl Rights<'_> {
    #[inline]
    pub(crate) fn is_enforced(&self) -> bool {
        self.config.has_authorizer
    }

    pub(crate) fn principal(&self) -> Principal {
        self.link.principal()
    }

    fn as_caller<T>(&self, act: impl FnOnce(&Caller<'_>) -> T) -> T {
        act(&Caller { principal: &self.principal(), address: self.link.peer.ip().to_canonical() })
    }

    /// For a question whose "no" refuses nothing, and so is not audited.
    pub(crate) fn allows_quietly(&self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        !self.is_enforced()
            || self.as_caller(|caller| {
                self.config.authorizer().allows(self.mailbox.image().acls(), caller, operation, kind, name)
            })
    }

    /// A refusal goes to the audit log, as with all that return a `Result`.
    pub(crate) fn allows(&self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        let is_allowed = self.allows_quietly(operation, kind, name);
        if !is_allowed {
            self.as_caller(|caller| self.audit.refusal(caller, &self.link.listener, operation, kind, name));
        }
        is_allowed
    }

    /// Quietly. This alone visits all patterns of a type, so its answer is kept.
    pub(crate) fn may_write_any_topic(&self) -> bool {
        let (image, known) = (self.mailbox.image(), &self.link.verdicts.writes_any);
        let (acls, authorizer) = (image.acls(), self.config.authorizer());
        match known.get() {
            _ if !self.is_enforced() => true,
            Some((version, verdict)) if version == acls.version() => verdict,
            _ => {
                let verdict =
                    self.as_caller(|caller| authorizer.allows_any(acls, caller, Write, ResourceType::Topic));
                known.set(Some((acls.version(), verdict)));
                verdict
            }
        }
    }

    /// Whether a listing shows the resource.
    pub(crate) fn may_see(&self, kind: ResourceType, name: &str) -> bool {
        self.allows_quietly(Describe, kind, name)
    }

    /// Quietly, for a right that can stand in for one on a resource.
    pub(crate) fn has_on_cluster(&self, operation: Operation) -> bool {
        self.allows_quietly(operation, ResourceType::Cluster, CLUSTER)
    }

    fn check(&self, operation: Operation, kind: ResourceType, name: &str) -> Result<(), ResponseError> {
        match kind {
            _ if self.allows(operation, kind, name) => Ok(()),
            ResourceType::Topic => Err(ResponseError::TopicAuthorizationFailed),
            ResourceType::Group => Err(ResponseError::GroupAuthorizationFailed),
            ResourceType::TransactionalId => Err(ResponseError::TransactionalIdAuthorizationFailed),
            _ => Err(ResponseError::ClusterAuthorizationFailed),
        }
    }

    pub(crate) fn topic(&self, operation: Operation, name: &str) -> Result<(), ResponseError> {
        self.check(operation, ResourceType::Topic, name)
    }

    pub(crate) fn group(&self, operation: Operation, id: &str) -> Result<(), ResponseError> {
        self.check(operation, ResourceType::Group, id)
    }

    pub(crate) fn transaction(&self, operation: Operation, id: &str) -> Result<(), ResponseError> {
        self.check(operation, ResourceType::TransactionalId, id)
    }

    pub(crate) fn cluster(&self, operation: Operation) -> Result<(), ResponseError> {
        self.check(operation, ResourceType::Cluster, CLUSTER)
    }

    /// For a reply that has room for a message. That may be repeated for many items, so it has no user's text.
    pub(crate) fn require(
        &self,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> Result<(), Refusal> {
        let message = || format!("Authorization failed: this takes {operation} on the {kind} resource.");
        self.check(operation, kind, name).map_err(|error| Refusal::new(error, message()))
    }

    pub(crate) fn require_cluster(&self, operation: Operation) -> Result<(), Refusal> {
        self.require(operation, ResourceType::Cluster, CLUSTER)
    }

    /// For Fetch.
    #[inline]
    pub(super) fn read(&self, topic: &TopicRef) -> Result<(), ResponseError> {
        if self.is_enforced() { self.recall(&self.link.verdicts.read, Read, topic) } else { Ok(()) }
    }

    /// For Produce.
    #[inline]
    pub(super) fn write(&self, topic: &TopicRef) -> Result<(), ResponseError> {
        if self.is_enforced() { self.recall(&self.link.verdicts.write, Write, topic) } else { Ok(()) }
    }

    fn recall(
        &self,
        allowed: &RefCell<Allowed>,
        operation: Operation,
        topic: &TopicRef,
    ) -> Result<(), ResponseError> {
        let (image, allowed) = (self.mailbox.image(), &mut *allowed.borrow_mut());
        let acls_version = image.acls().version();
        if allowed.acls_version != acls_version {
            *allowed = Allowed { acls_version, ..Allowed::default() };
        }
        if allowed.topics.contains(topic) {
            return Ok(());
        }
        let name: &str = match topic {
            TopicRef::Name(name) => name,
            // Refused here, since a newer image may have the id by the time that the partition is looked up.
            TopicRef::Id(id) => &image.topic_by_id(*id).ok_or(ResponseError::UnknownTopicId)?.name,
        };
        self.topic(operation, name)?;
        if allowed.topics.len() == MAX_VERDICTS {
            allowed.topics.clear();
        }
        if image.topic_by_name(name).is_some() {
            allowed.topics.insert(topic.clone());
        }
        Ok(())
    }

    /// The bit set of Kafka's `authorized_operations` fields.
    fn operations(&self, kind: ResourceType, name: &str, applicable: &[Operation]) -> i32 {
        let allowed = applicable.iter().filter(|&&operation| self.allows_quietly(operation, kind, name));
        allowed.map(|operation| 1i32 << operation.code()).sum()
    }

    pub(crate) fn topic_operations(&self, name: &str) -> i32 {
        let applicable = [Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs];
        self.operations(ResourceType::Topic, name, &applicable)
    }

    pub(crate) fn group_operations(&self, id: &str) -> i32 {
        self.operations(ResourceType::Group, id, &[Read, Delete, Describe, DescribeConfigs, AlterConfigs])
    }

    /// Empty for a client that may not describe the cluster.
    pub(crate) fn cluster_operations(&self) -> i32 {
        let applicable =
            [Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite];
        if self.has_on_cluster(Describe) {
            self.operations(ResourceType::Cluster, CLUSTER, &applicable)
        } else {
            0
        }
    }

    /// `None` if the client sees every topic, whatever the ACLs say.
    pub(crate) fn viewer(&self) -> Option<Viewer> {
        let (principal, allow_everyone) = (self.principal(), self.config.allow_everyone);
        let is_limited = self.is_enforced() && !self.config.super_users.contains(&principal);
        is_limited.then(|| Viewer { principal, address: self.link.peer.ip().to_canonical(), allow_everyone })
    }

    /// As `audit_change`, for what was asked of the controller. A command that timed out may yet take effect.
    pub(crate) fn audit_outcome<T>(&self, outcome: &Result<T, Refusal>, what: fmt::Arguments<'_>) {
        match outcome {
            Ok(_) => self.audit_change(what),
            Err(refusal) if refusal.error == ResponseError::RequestTimedOut => {
                self.audit_change(format_args!("may have {what}"))
            }
            Err(_) => {}
        }
    }

    /// Records a change that has been made. An open broker records none unless it has a file for them.
    pub(crate) fn audit_change(&self, what: fmt::Arguments<'_>) {
        if self.is_enforced() || self.config.audit_log.is_some() || !self.principal().is_anonymous() {
            self.as_caller(|caller| self.audit.change(caller, &self.link.listener, what));
        }
    }
}

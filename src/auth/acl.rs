//! An ACL and a filter of ACLs, with Kafka's codes and names.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};

pub(crate) use super::acls::{Acls, Pattern};

/// As a literal resource name or a host, stands for all.
pub(crate) const WILDCARD: &str = "*";
/// The name of the one resource of type `Cluster`.
pub(crate) const CLUSTER: &str = "kafka-cluster";
/// In a filter, the code that any resource type, pattern type, operation or permission matches.
pub(crate) const ANY: i8 = 1;
/// In a filter, the pattern type that asks for all patterns that cover a name.
pub(crate) const MATCH: i8 = 2;

macro_rules! coded {
    ($name:ident { $($variant:ident = $code:literal $text:literal,)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
        pub(crate) enum $name {
            $($variant,)+
        }

        impl $name {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),+];

            pub(crate) const fn code(self) -> i8 {
                match self {
                    $(Self::$variant => $code,)+
                }
            }

            pub(crate) fn from_code(code: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|each| each.code() == code)
            }

            pub(crate) const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(self.name())
            }
        }
    };
}

coded! {
    ResourceType {
        Topic = 2 "Topic",
        Group = 3 "Group",
        Cluster = 4 "Cluster",
        TransactionalId = 5 "TransactionalId",
        DelegationToken = 6 "DelegationToken",
        User = 7 "User",
    }
}

coded! {
    PatternType {
        Literal = 3 "Literal",
        Prefixed = 4 "Prefixed",
    }
}

coded! {
    Operation {
        All = 2 "All",
        Read = 3 "Read",
        Write = 4 "Write",
        Create = 5 "Create",
        Delete = 6 "Delete",
        Alter = 7 "Alter",
        Describe = 8 "Describe",
        ClusterAction = 9 "ClusterAction",
        DescribeConfigs = 10 "DescribeConfigs",
        AlterConfigs = 11 "AlterConfigs",
        IdempotentWrite = 12 "IdempotentWrite",
        CreateTokens = 13 "CreateTokens",
        DescribeTokens = 14 "DescribeTokens",
        TwoPhaseCommit = 15 "TwoPhaseCommit",
    }
}

coded! {
    Permission {
        Deny = 2 "Deny",
        Allow = 3 "Allow",
    }
}

/// `Acls` depends on the order of the fields: resource first, then principal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub(crate) struct Acl {
    pub(crate) resource_type: ResourceType,
    pub(crate) pattern_type: PatternType,
    pub(crate) name: String,
    /// With its type. `User:*` stands for all.
    pub(crate) principal: String,
    pub(crate) host: String,
    pub(crate) operation: Operation,
    pub(crate) permission: Permission,
}

impl Acl {
    /// Whether the ACL is about the resource of its type that has this name.
    pub(crate) fn covers(&self, name: &str) -> bool {
        match self.pattern_type {
            PatternType::Literal => self.name == name || self.name == WILDCARD,
            PatternType::Prefixed => name.starts_with(&self.name),
        }
    }

    pub(crate) fn text_bytes(&self) -> usize {
        self.name.len() + self.principal.len() + self.host.len()
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource_type, pattern_type, name, principal, host, operation, permission } = self;
        write!(formatter, "{permission} {operation} on {resource_type} {name:?} ({pattern_type}) ")?;
        write!(formatter, "for {principal:?} from {host:?}")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum PatternFilter {
    #[default]
    Any,
    /// The ACLs that cover the name: literal, wildcard and prefixed.
    Match,
    Only(PatternType),
}

impl PatternFilter {
    pub(crate) fn from_code(code: i8) -> Option<Self> {
        match code {
            ANY => Some(Self::Any),
            MATCH => Some(Self::Match),
            _ => PatternType::from_code(code).map(Self::Only),
        }
    }
}

/// None matches anything. A wildcard matches only itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Filter {
    pub(crate) resource_type: Option<ResourceType>,
    pub(crate) pattern_type: PatternFilter,
    pub(crate) name: Option<String>,
    pub(crate) principal: Option<String>,
    pub(crate) host: Option<String>,
    pub(crate) operation: Option<Operation>,
    pub(crate) permission: Option<Permission>,
}

impl Filter {
    pub(crate) fn matches(&self, acl: &Acl) -> bool {
        let is_named = self.name.as_ref().is_none_or(|name| match self.pattern_type {
            PatternFilter::Match => acl.covers(name),
            PatternFilter::Any | PatternFilter::Only(_) => *name == acl.name,
        });
        is_named
            && !matches!(self.pattern_type, PatternFilter::Only(only) if only != acl.pattern_type)
            && self.resource_type.is_none_or(|wanted| wanted == acl.resource_type)
            && self.principal.as_ref().is_none_or(|wanted| *wanted == acl.principal)
            && self.host.as_ref().is_none_or(|wanted| *wanted == acl.host)
            && self.operation.is_none_or(|wanted| wanted == acl.operation)
            && self.permission.is_none_or(|wanted| wanted == acl.permission)
    }
}

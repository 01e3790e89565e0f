//! The shapes of the requests about ACLs, users and quotas.

use super::{BOOL, INT8, INT32};
use crate::protocol::shape::Kind::{self, Array, Bytes, Fixed, Struct, Text};
use crate::protocol::shape::{Field, field};

const FLOAT64: Kind = Fixed(8);

/// An ACL or a filter, and all of DescribeAcls.
pub(super) const ACL: &[Field] = &[
    field(INT8), // resource_type
    field(Text), // resource_name
    field(INT8), // pattern_type
    field(Text), // principal
    field(Text), // host
    field(INT8), // operation
    field(INT8), // permission_type
];

/// CreateAcls and DeleteAcls.
pub(super) const ACLS: &[Field] = &[field(Array(&Struct(ACL)))];

pub(super) const DESCRIBE_USERS: &[Field] = &[field(Array(&Struct(&[field(Text)])))];

pub(super) const ALTER_USERS: &[Field] = &[
    field(Array(&Struct(&[field(Text), field(INT8)]))), // deletions
    field(Array(&Struct(CREDENTIAL))),                  // upsertions
];
const CREDENTIAL: &[Field] = &[
    field(Text),  // name
    field(INT8),  // mechanism
    field(INT32), // iterations
    field(Bytes), // salt
    field(Bytes), // salted_password
];

pub(super) const DESCRIBE_QUOTAS: &[Field] = &[
    field(Array(&Struct(&[field(Text), field(INT8), field(Text)]))), // components
    field(BOOL),                                                     // strict
];

pub(super) const ALTER_QUOTAS: &[Field] = &[
    field(Array(&Struct(QUOTA_ENTRY))), // entries
    field(BOOL),                        // validate_only
];
const QUOTA_ENTRY: &[Field] = &[
    field(Array(&Struct(&[field(Text), field(Text)]))), // entity
    field(Array(&Struct(&[field(Text), field(FLOAT64), field(BOOL)]))), // ops
];

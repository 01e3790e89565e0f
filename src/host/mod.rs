//! The machine under a broker: checking it, and changing its kernel's settings.
//!
//! Both see `/proc` and `/sys` only through a [`Tree`], which may be a copy.

mod devices;
pub(crate) mod doctor;
mod tree;
pub(crate) mod tune;

pub(crate) use tree::Tree;

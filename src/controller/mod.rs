//! Decides every change to the cluster's metadata.

mod command;

pub(crate) use command::{Command, Refusal, Reply};

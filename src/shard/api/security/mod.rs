//! The requests about ACLs, users and quotas. The reply to a change comes once it is durable and every shard
//! of this broker acts on it.

pub(super) mod acls;
pub(super) mod quotas;
pub(super) mod users;

use kafka_protocol::ResponseError;

use super::admin::{Admin, MAX_TOPICS_PER_CHANGE};
use crate::controller::{Command, Refusal, Reply};

const MAX_CHANGES: usize = MAX_TOPICS_PER_CHANGE;

/// Reads the items of a request that is `permitted`, sends the controller those that are sound, and gives each
/// item its outcome, in order. The items are not looked at otherwise.
async fn change<T: Clone, O>(
    cx: &Admin<'_>,
    permitted: Result<(), Refusal>,
    items: impl ExactSizeIterator<Item = Result<T, Refusal>>,
    command: impl FnOnce(Vec<T>) -> Command,
    split: fn(Reply, usize) -> Vec<Result<O, Refusal>>,
    what: &str,
) -> Vec<Result<(T, O), Refusal>> {
    let count = items.len();
    let too_many = (count > MAX_CHANGES).then(|| {
        let message = format!("A request makes at most {MAX_CHANGES} changes to {what}: split this one.");
        Refusal::new(ResponseError::PolicyViolation, message)
    });
    if let Some(refusal) = permitted.err().or(too_many) {
        return (0..count).map(|_| Err(refusal.clone())).collect();
    }
    let outcomes = cx.change(items.map(|item| (item.clone(), item)).collect(), command, split).await;
    let mut refusals = outcomes.iter().filter_map(|(_, outcome)| outcome.as_ref().err());
    if refusals.any(|refusal| refusal.error == ResponseError::RequestTimedOut) {
        cx.rights.audit_change(format_args!("asked for {count} change(s) to {what}, which may take effect"));
    }
    outcomes.into_iter().map(|(item, outcome)| Ok((item?, outcome?))).collect()
}

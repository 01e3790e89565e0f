//! `controller_mutation_rate`: what creating, growing and deleting topics costs, in partitions.

use std::cell::Cell;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use super::admin::Admin;
use crate::controller::{Command, Growth, Layout, NewTopic, Outcome, Refusal, TopicKey};
use crate::env::Env;
use crate::metadata::Image;
use crate::protocol::Request;
use crate::shard::quota::Metered;

/// One request's dealings with its quota.
#[derive(Default)]
pub(crate) struct Mutations {
    /// None if nothing is to be refused.
    credit: Option<f64>,
    made: Cell<usize>,
    has_refused: Cell<bool>,
}

pub(super) trait Mutation {
    /// Zero if the controller is bound to refuse it.
    fn partitions(&self, image: &Image) -> usize;
}

impl Mutation for NewTopic {
    fn partitions(&self, image: &Image) -> usize {
        match &self.layout {
            _ if image.topic_by_name(&self.name).is_some() => 0,
            Layout::Counts { partitions, .. } => (*partitions).max(0) as usize,
            Layout::Manual(partitions) => partitions.len(),
        }
    }
}

impl Mutation for Growth {
    fn partitions(&self, image: &Image) -> usize {
        let topic = image.topic_by_name(&self.name);
        topic.map_or(0, |topic| (self.count.max(0) as usize).saturating_sub(topic.partitions.len()))
    }
}

impl Mutation for TopicKey {
    fn partitions(&self, image: &Image) -> usize {
        let topic = match self {
            Self::Name(name) => image.topic_by_name(name),
            Self::Id(id) => image.topic_by_id(*id),
        };
        topic.map_or(0, |topic| topic.partitions.len())
    }
}

/// Whether the request can be refused for its quota, or None if it changes no partitions. An older version has
/// no error for that, so it is carried out and its connection pauses.
pub(super) fn is_refusable(request: &Request<'_>) -> Option<bool> {
    match request.api {
        ApiKey::CreateTopics => Some(request.version >= 6),
        ApiKey::CreatePartitions => Some(request.version >= 3),
        ApiKey::DeleteTopics => Some(request.version >= 5),
        ApiKey::Metadata => Some(true),
        _ => None,
    }
}

impl Mutations {
    pub(super) fn new<E: Env>(quota: Option<&Metered<'_, E>>, request: &Request<'_>) -> Self {
        let quota = quota.filter(|_| is_refusable(request) == Some(true));
        Self { credit: quota.map(Metered::credit), ..Self::default() }
    }

    /// Charges the partitions that were made or deleted, and gives the reply's `throttle_time_ms`.
    pub(super) fn settle<E: Env>(&self, quota: Option<&Metered<'_, E>>) -> i32 {
        let must_pause = if self.credit.is_some() { self.has_refused.get() } else { self.made.get() > 0 };
        self.charge(quota);
        quota.filter(|_| must_pause).map_or(0, Metered::throttle_for_debt)
    }

    pub(super) fn charge<E: Env>(&self, quota: Option<&Metered<'_, E>>) {
        if let (Some(quota), made @ 1..) = (quota, self.made.take()) {
            quota.charge(made);
        }
    }
}

impl Admin<'_> {
    /// As `change_topics`, within the quota. As in Kafka, any credit at all lets a topic of any size through.
    pub(super) async fn mutate_topics<K, T: Mutation>(
        &self,
        topics: Vec<(K, Result<T, Refusal>)>,
        validate_only: bool,
        command: impl FnOnce(Vec<T>) -> Command,
    ) -> Vec<(K, Outcome)> {
        let (image, mutations) = (self.mailbox.image(), &self.mutations);
        let mut credit = mutations.credit.unwrap_or(f64::INFINITY);
        let priced = topics.into_iter().map(|(key, topic)| {
            let cost = topic.as_ref().map_or(0, |topic| topic.partitions(&image));
            if cost > 0 && credit < 0.0 {
                mutations.has_refused.set(true);
                let cause = "Too many partitions have been created or deleted for controller_mutation_rate: \
                             try again later.";
                return ((key, cost), Err(Refusal::new(ResponseError::ThrottlingQuotaExceeded, cause)));
            }
            credit -= cost as f64;
            ((key, cost), topic)
        });
        let priced = priced.collect();
        drop(image);
        let outcomes = self.change_topics(priced, command).await.into_iter().map(|((key, cost), outcome)| {
            if outcome.is_ok() && !validate_only {
                mutations.made.update(|made| made + cost);
            }
            (key, outcome)
        });
        outcomes.collect()
    }
}

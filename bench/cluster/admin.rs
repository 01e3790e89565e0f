//! Creating a run's topics, and deleting them and its groups.

use anyhow::{Result, bail};
use kafka_protocol::ResponseError::{PolicyViolation, RequestTimedOut};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, TopicName,
};

use super::membership::Setback;
use super::{SHORTEST_PAUSE, Topics};
use crate::interrupt;
use crate::wire::error_name;

/// Kafka refuses a request that would write over 10,000 metadata records.
const RECORDS_PER_STEP: u32 = 5_000;

impl Topics<'_> {
    /// If this fails, `delete` removes those that were made, or may have been.
    pub(crate) fn create(&mut self) -> Result<()> {
        let (names, partitions) = (self.names.clone(), self.settings.partitions);
        let records_each = 1 + partitions + self.settings.topic_config.len() as u32;
        for step in names.topics.chunks((RECORDS_PER_STEP / records_each).max(1) as usize) {
            interrupt::check()?;
            let mut refusal = self.ask_to_create(step, partitions)?;
            let is_too_large = refusal.as_ref().is_some_and(|(code, _)| *code == PolicyViolation.code())
                && partitions > RECORDS_PER_STEP;
            if is_too_large {
                refusal = self.ask_to_create(step, RECORDS_PER_STEP)?;
            }
            if let Some((code, message)) = refusal {
                bail!("the broker refused to create the topic: {} {message:?}", error_name(code));
            }
            if is_too_large {
                self.grow(&step[0])?;
            }
        }
        Ok(())
    }

    /// The error code and message, if the broker refuses any.
    fn ask_to_create(&mut self, names: &[TopicName], partitions: u32) -> Result<Option<(i16, String)>> {
        let configs = self.settings.topic_config.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(key.clone().into())
                .with_value(Some(value.clone().into()))
        });
        let wanted = CreatableTopic::default()
            .with_num_partitions(partitions as i32)
            .with_replication_factor(self.settings.replication_factor)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(names.iter().map(|name| wanted.clone().with_name(name.clone())).collect())
            .with_timeout_ms(self.settings.timeout_ms as i32);
        let mut controller = self.controller()?;
        // A topic may come to exist though its reply is late, or says that it timed out.
        self.created.extend_from_slice(names);
        let mut refused = controller.call(&request, 2..=7)?.topics;
        refused.retain(|result| result.error_code != 0);
        let for_good = || refused.iter().filter(|result| result.error_code != RequestTimedOut.code());
        self.created.retain(|name| for_good().all(|result| result.name != *name));
        Ok(refused
            .first()
            .map(|result| (result.error_code, result.error_message.as_deref().unwrap_or_default().into())))
    }

    /// Adds the partitions that the broker would not create at once.
    fn grow(&self, name: &TopicName) -> Result<()> {
        let partitions = self.settings.partitions;
        for present in (RECORDS_PER_STEP..partitions).step_by(RECORDS_PER_STEP as usize) {
            interrupt::check()?;
            let wanted = CreatePartitionsTopic::default()
                .with_name(name.clone())
                .with_count(partitions.min(present + RECORDS_PER_STEP) as i32)
                .with_assignments(None);
            let request = CreatePartitionsRequest::default()
                .with_topics(vec![wanted])
                .with_timeout_ms(self.settings.timeout_ms as i32);
            let reply = self.controller()?.call(&request, 0..=3)?;
            if let Some(refused) = reply.results.iter().find(|result| result.error_code != 0) {
                let message = refused.error_message.as_deref().unwrap_or_default();
                bail!("the broker refused to add partitions: {} {message:?}", error_name(refused.error_code));
            }
        }
        Ok(())
    }

    pub(crate) fn delete(&self) -> Result<()> {
        for step in self.created.chunks(RECORDS_PER_STEP as usize) {
            let request = DeleteTopicsRequest::default()
                .with_topic_names(step.into())
                .with_timeout_ms(self.settings.timeout_ms as i32);
            let reply = self.controller()?.call(&request, 1..=5)?;
            if let Some(refused) = reply.responses.iter().find(|result| result.error_code != 0) {
                bail!("the broker answered {}", error_name(refused.error_code));
            }
        }
        Ok(())
    }

    /// Each node is given one chance to name a group's coordinator.
    pub(crate) fn delete_groups(&self) -> Result<()> {
        if self.settings.group_members == 0 || self.created.is_empty() {
            return Ok(());
        }
        for consumer in 0..self.settings.consumers {
            let (mut membership, mut chances) = (self.membership(consumer)?, 1..self.addresses.len());
            loop {
                match membership.delete_group() {
                    Ok(()) => break,
                    Err(Setback::Retry(_)) if chances.next().is_some() => std::thread::sleep(SHORTEST_PAUSE),
                    Err(Setback::Retry(why) | Setback::Rejoin(why) | Setback::Final(why)) => return Err(why),
                }
            }
        }
        Ok(())
    }
}

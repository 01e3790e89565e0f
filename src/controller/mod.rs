//! Decides every change to the cluster's metadata.
//!
//! [`decide`] turns a command and an image into records and a reply. It has no state, clock or I/O, and takes
//! its randomness as an argument. The reply may be sent only once the records are committed.

mod alter;
mod assignment;
mod command;
mod placement;
mod policy;
mod settings;
mod topics;

use crate::config::BrokerConfig;
use crate::metadata::{Image, Record, Registration};
use crate::types::TopicId;
pub(crate) use command::{
    Alteration, Command, Edit, Growth, Layout, NewTopic, Outcome, Refusal, Reply, Resource, TopicKey,
};
pub(crate) use settings::settings_without_effect;

const MAX_TOPICS: usize = 100_000;
const MAX_PARTITIONS: usize = 200_000;
/// The names and values of all topics' settings together.
const MAX_SETTINGS_BYTES: usize = 32 << 20;
const PRODUCER_ID_BLOCK: i64 = 1000;

pub(crate) struct Decision {
    pub(crate) records: Vec<Record>,
    /// The image once the records are replayed, on which the next command can be decided.
    pub(crate) image: Image,
    pub(crate) reply: Reply,
}

/// The image as the command has changed it so far, so that each of its topics sees the ones before.
struct Draft {
    image: Image,
    records: Vec<Record>,
    /// The controller's own settings, as they were in force when the command began.
    config: BrokerConfig,
}

impl Draft {
    fn push(&mut self, record: Record) {
        self.image
            .replay(record.clone())
            .expect("the controller writes records only for topics in its image");
        self.records.push(record);
    }
}

/// `config` is what the controller's process started with.
pub(crate) fn decide(
    image: &Image,
    config: &BrokerConfig,
    command: Command,
    random_id: &mut impl FnMut() -> TopicId,
) -> Decision {
    let mut draft =
        Draft { image: image.clone(), records: Vec::new(), config: image.config_in_force(config) };
    let (reply, validate_only) = match command {
        Command::Register(registration) => (register(&mut draft, registration), false),
        Command::CreateTopics { topics, validate_only } => {
            let outcomes = topics.into_iter().map(|topic| topics::create(&mut draft, topic, random_id));
            (Reply::Topics(outcomes.collect()), validate_only)
        }
        Command::CreateInternalTopic(topic) => {
            (Reply::Topics(vec![topics::create_any(&mut draft, topic, random_id)]), false)
        }
        Command::CreatePartitions { topics, validate_only } => {
            let outcomes = topics.into_iter().map(|growth| topics::grow(&mut draft, growth));
            (Reply::Topics(outcomes.collect()), validate_only)
        }
        Command::DeleteTopics(keys) => (Reply::Topics(topics::delete(&mut draft, &keys)), false),
        Command::AlterSettings { changes, validate_only } => {
            let outcomes = changes.into_iter().map(|change| alter::alter(&mut draft, change));
            (Reply::Settings(outcomes.collect()), validate_only)
        }
        Command::AllocateProducerIds => {
            let block = image.next_producer_id()..image.next_producer_id() + PRODUCER_ID_BLOCK;
            draft.push(Record::ProducerIdsIssued { end: block.end });
            (Reply::ProducerIds(block), false)
        }
    };
    if validate_only {
        return Decision { records: Vec::new(), image: image.clone(), reply };
    }
    Decision { records: draft.records, image: draft.image, reply }
}

fn register(draft: &mut Draft, registration: Registration) -> Reply {
    if draft.image.broker(registration.id).is_some_and(|before| before.shards != registration.shards) {
        for topic in placement::respread(&draft.image, &registration) {
            draft.push(Record::TopicSet(topic));
        }
    }
    draft.push(Record::BrokerRegistered(registration));
    Reply::Registered
}

#[cfg(test)]
mod tests;

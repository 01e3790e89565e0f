//! Decides every change to the cluster's metadata.
//!
//! [`decide`] turns a command and an image into records and a reply. It has no state or clock, does no I/O
//! but logging, and takes its randomness as an argument. The reply may be sent only once the records are
//! committed.

mod alter;
mod assignment;
mod brokers;
mod command;
mod elections;
mod placement;
mod policy;
mod reassign;
mod reply;
mod revision;
mod security;
mod sessions;
mod settings;
mod topics;

use std::cell::Cell;

use kafka_protocol::ResponseError;

use crate::config::BrokerConfig;
use crate::metadata::{Image, Record};
use crate::types::TopicId;
pub(crate) use command::{
    Alteration, Command, Edit, Election, Growth, IsrChange, Layout, NewTopic, QuotaChange, Reassignment,
    Resource, TopicKey, UserChange,
};
pub(crate) use reply::{Outcome, Peer, QuorumStatus, Refusal, Reply};
pub(crate) use sessions::Sessions;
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
    /// The controller's own settings, as they are in force.
    config: BrokerConfig,
    doubtful_elections: Cell<usize>,
}

impl Draft {
    fn push(&mut self, record: Record) {
        self.image
            .replay(record.clone())
            .expect("the controller writes records only for what is in its image");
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
    let mut draft = Draft {
        image: image.clone(),
        records: Vec::new(),
        config: image.config_in_force(config),
        doubtful_elections: Cell::new(0),
    };
    let (reply, validate_only) = match command {
        Command::Register { registration, clean_stop } => {
            let epoch = brokers::register(&mut draft, registration, clean_stop);
            (epoch.map_or_else(Reply::Refused, Reply::Registered), false)
        }
        Command::SetBrokerState { broker, epoch, state } => {
            (done(brokers::set_state(&mut draft, broker, epoch, state)), false)
        }
        Command::UnregisterBroker(broker) => (done(brokers::unregister(&mut draft, broker)), false),
        Command::AlterIsr(changes) => {
            elections::alter_isr(&mut draft, changes);
            (Reply::Done, false)
        }
        Command::ElectPreferred => {
            elections::elect_all_preferred(&mut draft);
            (Reply::Done, false)
        }
        Command::ElectLeaders { election, partitions } => {
            (Reply::Outcomes(elections::elect(&mut draft, election, &partitions)), false)
        }
        Command::Reassign(requests) => (Reply::Outcomes(reassign::reassign(&mut draft, &requests)), false),
        Command::DescribeQuorum | Command::RemoveVoter { .. } => {
            let refusal = Refusal::new(ResponseError::InvalidRequest, "Only the quorum knows its voters.");
            (Reply::Refused(refusal), false)
        }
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
            (Reply::Outcomes(outcomes.collect()), validate_only)
        }
        Command::AllocateProducerIds => {
            let block = image.next_producer_id()..image.next_producer_id() + PRODUCER_ID_BLOCK;
            draft.push(Record::ProducerIdsIssued { end: block.end });
            (Reply::ProducerIds(block), false)
        }
        Command::CreateAcls(acls) => {
            let outcomes = acls.into_iter().map(|acl| security::create_acl(&mut draft, acl));
            (Reply::Outcomes(outcomes.collect()), false)
        }
        Command::DeleteAcls(filters) => {
            (security::delete_acls(&mut draft, &filters).map_or_else(Reply::Refused, Reply::Acls), false)
        }
        Command::AlterUsers(changes) => {
            let outcomes = changes.into_iter().map(|change| security::alter_user(&mut draft, change));
            (Reply::Outcomes(outcomes.collect()), false)
        }
        Command::CreateFirstUser(name, user) => {
            (done(security::create_first_user(&mut draft, name, user)), false)
        }
        Command::AlterQuotas { changes, validate_only } => {
            let outcomes = changes.into_iter().map(|change| security::alter_quotas(&mut draft, change));
            (Reply::Outcomes(outcomes.collect()), validate_only)
        }
    };
    if validate_only {
        return Decision { records: Vec::new(), image: image.clone(), reply };
    }
    if let count @ 1.. = draft.doubtful_elections.get() {
        tracing::warn!(
            "{count} partition(s) get a leader that is not known to hold every committed record, by an unclean \
             election or as their last leader after a crash: records may be lost"
        );
    }
    Decision { records: draft.records, image: draft.image, reply }
}

fn done(outcome: Result<(), Refusal>) -> Reply {
    outcome.map_or_else(Reply::Refused, |()| Reply::Done)
}

#[cfg(test)]
mod tests;

//! An image as it is stored in a snapshot and sent to a broker: only what does not follow from the rest.

use std::io::{self, Read, Write};
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};

use super::{Broker, Image};
use crate::auth::acl::Acls;
use crate::auth::quota::Quotas;
use crate::auth::users::Users;
use crate::metadata::Topic;
use crate::types::TopicId;

impl BorshSerialize for Image {
    fn serialize<W: Write>(&self, writer: &mut W) -> io::Result<()> {
        let brokers: Vec<&Broker> = self.brokers.values().map(Arc::as_ref).collect();
        let topics: Vec<&Topic> = self.topics().map(Arc::as_ref).collect();
        let deleted: Vec<TopicId> = self.deleted_topics().collect();
        (self.version, self.next_producer_id, brokers, topics, &*self.broker_settings, deleted)
            .serialize(writer)?;
        (&self.acls, &self.users, &self.quotas).serialize(writer)
    }
}

impl BorshDeserialize for Image {
    fn deserialize_reader<R: Read>(reader: &mut R) -> io::Result<Self> {
        let (version, next_producer_id, brokers, topics, settings, deleted) =
            <(u64, i64, Vec<Broker>, Vec<Topic>, _, Vec<TopicId>)>::deserialize_reader(reader)?;
        let brokers = brokers.into_iter().map(|broker| (broker.registration.id, Arc::new(broker))).collect();
        let (broker_settings, deleted) = (Arc::new(settings), deleted.into());
        let mut image =
            Self { version, next_producer_id, brokers, broker_settings, deleted, ..Self::default() };
        (image.acls, image.users, image.quotas) = <(Acls, Users, Quotas)>::deserialize_reader(reader)?;
        topics.into_iter().try_for_each(|topic| image.insert(topic)).map_err(io::Error::other)?;
        Ok(image)
    }
}

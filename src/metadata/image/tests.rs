use super::*;
use crate::metadata::Move;
use crate::types::ShardIndex;

fn id(number: u128) -> TopicId {
    TopicId(number.to_be_bytes())
}

fn partition(shard: u16) -> Partition {
    Partition::new([(BrokerId(1), ShardIndex(shard))].into())
}

fn create(image: &mut Image, number: u128, name: &str) {
    let overrides = [("segment.ms".to_owned(), "1000".to_owned())].into();
    let topic = Topic { id: id(number), name: name.to_owned(), overrides, partitions: vec![partition(0)] };
    image.replay(Record::TopicSet(topic)).unwrap();
}

#[test]
fn an_older_image_is_untouched_by_later_records() {
    let mut image = Image::default();
    create(&mut image, 1, "a");
    let older = image.clone();
    image.replay(Record::PartitionsAdded { topic: id(1), partitions: vec![partition(1)] }).unwrap();
    assert_eq!(older.topic_by_name("a").unwrap().partitions.len(), 1);
    assert_eq!(image.topic_by_name("a").unwrap().partitions.len(), 2);
    assert_eq!(image.topic_by_id(id(1)), image.topic_by_name("a"));
    assert!(image.version() > older.version());
}

#[test]
fn changed_since_gives_each_changed_topic_before_and_after() {
    let mut image = Image::default();
    (0..1000).for_each(|number| create(&mut image, number, &format!("t{number}")));
    let older = image.clone();
    image.replay(Record::TopicDeleted(id(500))).unwrap();
    create(&mut image, 5000, "t500");
    image.replay(Record::PartitionsAdded { topic: id(7), partitions: vec![partition(1)] }).unwrap();
    let size = |topic: Option<Arc<Topic>>| topic.map(|topic| (topic.id, topic.partitions.len()));
    let changed = image.changed_since(&older).into_iter().map(|(before, after)| (size(before), size(after)));
    let expected =
        [(Some((id(7), 1)), Some((id(7), 2))), (Some((id(500), 1)), None), (None, Some((id(5000), 1)))];
    assert_eq!(changed.collect::<Vec<_>>(), expected);
    assert!(image.has_same_broker_settings(&older));
}

#[test]
fn an_image_rebuilt_from_its_encoding_has_the_same_indexes_and_totals() {
    let mut image = Image::default();
    create(&mut image, 1, "a.b");
    create(&mut image, 2, "c.d");
    image.replay(Record::PartitionsAdded { topic: id(2), partitions: vec![partition(3)] }).unwrap();
    image.replay(Record::TopicDeleted(id(2))).unwrap();
    image.replay(Record::ProducerIdsIssued { end: 2000 }).unwrap();
    let settings = BTreeMap::from([("a".to_owned(), "b".to_owned())]);
    image.replay(Record::TopicSettingsSet { topic: id(1), overrides: settings.clone() }).unwrap();
    image.replay(Record::BrokerSettingsSet { broker: None, settings }).unwrap();
    let broker = Registration { id: BrokerId(1), shards: 4, ..Registration::default() };
    image.replay(Record::BrokerRegistered(broker, BrokerEpoch(7))).unwrap();
    image.replay(Record::BrokerStateSet(BrokerId(1), BrokerState::Live)).unwrap();
    let changes = vec![PartitionChange::between(0, &partition(0), partition(2))];
    image.replay(Record::PartitionsChanged { topic: id(1), changes }).unwrap();
    assert_eq!(borsh::from_slice::<Image>(&borsh::to_vec(&image).unwrap()).unwrap(), image);
}

#[test]
fn a_record_for_a_missing_topic_is_an_error() {
    assert!(Image::default().replay(Record::TopicDeleted(id(1))).is_err());
}

#[test]
fn a_topic_that_could_not_be_indexed_is_refused_in_a_record_and_in_a_snapshot() {
    let mut image = Image::default();
    create(&mut image, 1, "a");
    let removing = [BrokerId(1), BrokerId(2)].into();
    let moving = Move { adding: [].into(), removing, bytes_per_second: None, original: [].into() };
    let overdrawn = Partition { moving: Some(moving.into()), ..partition(0) };
    let topic =
        |name: &str, partitions| Topic { id: id(2), name: name.into(), overrides: [].into(), partitions };
    let topics = [topic("a", vec![partition(0)]), topic("b", vec![]), topic("b", vec![overdrawn.clone()])];
    for topic in &topics {
        let mut holder = image.clone();
        holder.by_name.insert("z".into(), topic.clone().into());
        assert!(borsh::from_slice::<Image>(&borsh::to_vec(&holder).unwrap()).is_err(), "{topic:?}");
    }
    let changes = vec![PartitionChange::between(0, &partition(0), overdrawn.clone())];
    let records = [
        Record::PartitionsChanged { topic: id(1), changes },
        Record::PartitionsAdded { topic: id(1), partitions: vec![overdrawn] },
    ];
    for record in topics.map(Record::TopicSet).into_iter().chain(records) {
        assert!(matches!(image.clone().replay(record), Err(Misfit::Unsound(_))));
    }
}

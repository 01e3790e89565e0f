//! The transactional batches of a Produce: has their partitions enlisted before any is appended, and checks each
//! again at its append. The connection's later requests wait meanwhile, so nothing overtakes.

use kafka_protocol::ResponseError::{self, *};

use super::{Failure, refused, topic_of_each};
use crate::auth::acl::Operation;
use crate::env::Env;
use crate::log::Refusal;
use crate::protocol::produce::Produce;
use crate::record::Header;
use crate::shard::Shard;
use crate::shard::courier::{Admission, Enlistment};
use crate::shard::link::Link;
use crate::shard::replica::Term;
use crate::shard::rights::Rights;
use crate::shard::routes::Led;
use crate::types::ProducerId;

const FIRST_WITH_ABORTABLE: i16 = 11;
/// From here on the broker adds the partition to the transaction. Before, the client has, and the broker verifies it.
const FIRST_OF_V2: i16 = 12;

type Verdict = Result<(Term, Admission), Failure>;

/// By a batch's place in the request, for those that are transactional. Empty without a transactional id.
#[derive(Default)]
pub(super) struct Admissions(Vec<Option<Verdict>>);

impl Admissions {
    /// `None` if the connection ends first.
    pub(super) async fn obtain<E: Env>(
        shard: &Shard<E>,
        link: &Link,
        produce: &Produce,
        body: &[u8],
        version: i16,
    ) -> Option<Self> {
        let writers = produce.partitions.iter().map(|(_, range)| writer_of(&body[range.clone()]));
        let Some((producer, epoch)) = writers.clone().flatten().next() else { return Some(Self::default()) };
        if writers.clone().flatten().any(|writer| writer != (producer, epoch)) {
            let cause = "the request has transactional batches of more than one producer id or epoch";
            let refuse = |_| Err((InvalidProducerIdMapping, Some(cause.to_owned())));
            return Some(Self(writers.map(|writer| writer.map(refuse)).collect()));
        }

        let (is_v2, mut coordinator_epoch) = (version >= FIRST_OF_V2, -1);
        let (mut verdicts, mut places, mut partitions) = (Vec::new(), Vec::new(), Vec::new());
        for ((topic, (index, _)), writer) in
            topic_of_each(&produce.topics).zip(&produce.partitions).zip(writers)
        {
            if writer.is_none() {
                verdicts.push(None);
                continue;
            }
            if let Err(error) = shard.rights(link).write(topic) {
                verdicts.push(Some(Err((error, None))));
                continue;
            }
            let admitted = shard.route(topic, *index).await.and_then(|led| {
                let admission = Admission::new(epoch, is_v2, led.partition.producer(producer))?;
                if admission.must_enlist() && !led.internal {
                    let image = shard.mailbox.image();
                    let topic = image.topic_by_id(led.partition.id().topic).ok_or(UnknownTopicOrPartition)?;
                    coordinator_epoch = admission.coordinator_epoch.max(coordinator_epoch);
                    places.push(verdicts.len());
                    partitions.push((topic.name.clone(), *index));
                }
                Ok((led.term, admission))
            });
            verdicts.push(Some(admitted.map_err(|error| explain(error, version))));
            shard.env.yield_if_needed().await;
        }
        if places.is_empty() {
            return Some(Self(verdicts));
        }

        let id = &body[produce.transactional_id.clone().unwrap_or_default()];
        let transactional_id = String::from_utf8_lossy(id).into_owned();
        let enlistment = Enlistment { transactional_id, producer, epoch, partitions, verify_only: !is_v2 };
        let found = link.for_disk(shard.enlist_each(enlistment, coordinator_epoch)).await?;
        for (at, place) in places.into_iter().enumerate() {
            let error = match &found {
                Ok(found) if found.get(at) == Some(&true) => continue,
                Ok(_) => TransactionAbortable,
                Err(error) => *error,
            };
            verdicts[place] = Some(Err(explain(error, version)));
        }
        Some(Self(verdicts))
    }

    /// Whether the transactional batch at `place` may be appended now.
    pub(super) fn recheck<E: Env>(
        &self,
        place: usize,
        led: &Led<E>,
        batch: &Header,
        version: i16,
    ) -> Result<(), Failure> {
        let Some(Some(verdict)) = self.0.get(place) else {
            let cause = "the batch is transactional, and the request has no transactional id";
            return Err((TransactionalIdAuthorizationFailed, Some(cause.to_owned())));
        };
        let (term, admission) = verdict.as_ref().map_err(Failure::clone)?;
        if !term.is(&led.term) || !term.holds() {
            return Err((NotLeaderOrFollower, None));
        }
        let known = batch.producer_id().and_then(|id| led.partition.producer(id));
        let is_newcomer = known.is_none();
        admission.recheck(known).map_err(|error| explain(error, version))?;
        // Each transaction has an epoch of its own, and so begins at 0.
        if version >= FIRST_OF_V2 && is_newcomer && batch.base_sequence() != 0 {
            return Err(refused(Refusal::OutOfSequence { expected: 0, got: batch.base_sequence() }));
        }
        Ok(())
    }
}

/// Whether the caller may use the request's transactional id. Without a transactional batch, it goes unused.
pub(super) fn authorize(rights: Rights<'_>, produce: &Produce, body: &[u8]) -> Result<(), ResponseError> {
    let mut batches = produce.partitions.iter().map(|(_, range)| &body[range.clone()]);
    if !rights.is_enforced() || batches.all(|batch| writer_of(batch).is_none()) {
        return Ok(());
    }
    let id = &body[produce.transactional_id.clone().unwrap_or_default()];
    rights.transaction(Operation::Write, &String::from_utf8_lossy(id))
}

fn writer_of(batch: &[u8]) -> Option<(ProducerId, i16)> {
    let head = Header::parse(batch).filter(|head| head.is_transactional())?;
    Some((head.producer_id()?, head.producer_epoch()))
}

/// What a producer that speaks `version` is told.
fn explain(error: ResponseError, version: i16) -> Failure {
    let unlisted = "the partition is not part of an ongoing transaction of this producer";
    let (error, cause) = match error {
        TransactionAbortable if version < FIRST_WITH_ABORTABLE => (InvalidTxnState, unlisted),
        TransactionAbortable | InvalidTxnState => (error, unlisted),
        InvalidProducerEpoch => (error, "the producer's epoch is not its current one"),
        InvalidProducerIdMapping => (error, "the transactional id does not belong to this producer id"),
        // Every client tries again after NOT_ENOUGH_REPLICAS, and needs no new metadata for it.
        ConcurrentTransactions => (
            if version >= FIRST_OF_V2 { error } else { NotEnoughReplicas },
            "the producer's last transaction has yet to complete",
        ),
        NetworkException | NotCoordinator | CoordinatorNotAvailable | CoordinatorLoadInProgress => {
            (NotEnoughReplicas, "the transaction's coordinator is not available to confirm the partition")
        }
        error => return (error, None),
    };
    (error, Some(cause.to_owned()))
}

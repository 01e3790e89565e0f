//! Random histories of one partition, against a model of which replicas hold every committed record.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const SEEDS: u64 = 400;
const STEPS: usize = 250;

struct History {
    cluster: Cluster,
    random: fastrand::Rng,
    /// The brokers that hold every committed record.
    complete: BTreeSet<BrokerId>,
    min_isr: usize,
    unclean: bool,
}

/// What excuses a step from keeping every committed record.
#[derive(PartialEq)]
enum Excuse {
    None,
    UncleanElection,
    LostData(BrokerId),
}

impl History {
    fn brokers(&mut self) -> Vec<i32> {
        let mut brokers = vec![1, 2, 3, 4, 5];
        self.random.shuffle(&mut brokers);
        brokers.truncate(self.random.usize(1..=4));
        brokers
    }

    fn step(&mut self) -> Excuse {
        let (id, some) = (self.random.i32(1..=5), self.brokers());
        let (cluster, random) = (&mut self.cluster, &mut self.random);
        match random.u8(..24) {
            0..=2 => {
                cluster.set_state(id, random.choice([BrokerState::Fenced, BrokerState::Stopping]).unwrap())
            }
            3..=8 => cluster.unfence(&[id]),
            9..=11 => return self.restart(id),
            12..=16 if cluster.partition().leader_broker.is_some() => {
                let mut isr = if random.bool() { cluster.roles().1 } else { Vec::new() };
                isr.extend(some);
                // A leader proposes only those that have caught up.
                self.complete.extend(
                    isr.iter().filter_map(|&id| Some(cluster.partition().replica_on(BrokerId(id))?.0)),
                );
                cluster.alter_isr(&isr);
            }
            17 | 18 => {
                let shards = |id| cluster.image.broker(BrokerId(id)).unwrap().shards;
                let target =
                    some.iter().map(|&id| (id, random.bool().then(|| ShardIndex(random.u16(..shards(id))))));
                let target = Some(target.collect());
                cluster.request(Reassignment { target, ..to(&[]) }).unwrap();
            }
            19 => drop(cluster.cancel()),
            20 => drop(cluster.run(Command::ElectPreferred)),
            21 => {
                self.min_isr = random.usize(1..=3);
                cluster.set_on_topic(MIN_ISR, &self.min_isr.to_string());
            }
            22 => {
                self.unclean = random.u8(..6) == 0;
                cluster.set_on_topic(UNCLEAN, &self.unclean.to_string());
            }
            23 if cluster.elect(Election::Unclean).is_ok() => return Excuse::UncleanElection,
            _ => {}
        }
        Excuse::None
    }

    fn restart(&mut self, id: i32) -> Excuse {
        let mut registration = self.cluster.next_run(id);
        let (is_clean, is_wiped) = (self.random.bool(), self.random.u8(..5) == 0);
        let loses_data = is_wiped || !(is_clean || registration.synced);
        if is_wiped {
            registration.directories = vec![self.random.u64(..).to_string()];
        }
        (registration.synced, registration.shards) = (self.random.bool(), self.random.u16(1..=3));
        self.cluster
            .run(Command::Register { registration, clean_stop: is_clean.then(|| self.cluster.epoch(id)) });
        if !loses_data {
            return Excuse::None;
        }
        self.complete.remove(&BrokerId(id));
        Excuse::LostData(BrokerId(id))
    }

    fn check_state(&self) {
        let (image, partition) = (&self.cluster.image, self.cluster.partition());
        let Partition { isr, eligible, blank, leader_broker, last_leader, .. } = partition;
        let brokers: BTreeSet<BrokerId> = partition.brokers().collect();
        assert_eq!(brokers.len(), partition.replicas.len());
        assert!(partition.replicas.iter().all(|&(id, shard)| shard.0 < image.broker(id).unwrap().shards));
        assert!(isr.iter().chain(eligible).chain(blank).chain(last_leader).all(|id| brokers.contains(id)));
        assert!(isr.iter().all(|&id| image.is_live(id) && !eligible.contains(&id)));
        assert!(eligible.is_empty() || isr.len() < partition.min_isr(self.min_isr));
        assert!(isr.iter().chain(eligible).chain(last_leader).all(|id| !blank.contains(id)));
        match leader_broker {
            Some(leader) => assert!(isr.contains(leader) && last_leader.is_none()),
            None if self.unclean => {
                assert!(isr.is_empty() && brokers.iter().all(|&id| !image.is_live(id) || blank.contains(&id)))
            }
            None => assert!(isr.is_empty() && !eligible.iter().any(|&id| image.is_live(id))),
        }
        if let Some(moving) = &partition.moving {
            let target = || partition.target().iter().map(|&(id, _)| id);
            assert!(partition.brokers().eq(target().chain(moving.removing.to_vec())));
            assert!(target().filter(|id| !moving.original.contains(id)).eq(moving.adding.to_vec()));
            assert!(moving.original.iter().all(|id| brokers.contains(id)));
            let is_due = target().all(|id| isr.contains(&id));
            assert!(!is_due, "a move whose whole target is in sync has not ended");
        }
        assert!(encoded(image) == *image);
    }

    /// Returns what kind of step it was.
    fn check_step(&mut self, before: &Partition, excuse: &Excuse) -> &'static str {
        let after = self.cluster.partition();
        let is_displaced = before.replicas.iter().any(|replica| !after.replicas.contains(replica));
        let is_new_epoch = is_displaced || before.leader_broker != after.leader_broker;
        assert_eq!(after.leader_epoch.0, before.leader_epoch.0 + i32::from(is_new_epoch));
        assert!(after == before || after.version == before.version + 1);

        let mut kind = "other";
        if let Some(leader) = after.leader_broker.filter(|leader| !self.complete.contains(leader)) {
            let mut known = before.isr.iter().chain(&before.eligible);
            let is_all_lost = known.all(|&id| *excuse == Excuse::LostData(id));
            assert!(is_all_lost || self.unclean || *excuse == Excuse::UncleanElection, "records were lost");
            (self.complete, kind) = ([leader].into(), "lossy election");
        } else if before.moving.is_some() && after.moving.is_none() {
            let kept = |id| after.shard_on(id).is_some();
            let is_enough = after.isr.len() >= after.min_isr(self.min_isr);
            assert!(is_enough || before.isr.iter().chain(&before.eligible).all(|&id| kept(id)));
            kind = "end of a move";
        } else if after.leader_broker.is_some_and(|leader| before.eligible.contains(&leader)) {
            kind = "eligible leader";
        }
        self.complete.retain(|&id| after.shard_on(id).is_some());
        assert!(after.isr.iter().chain(&after.eligible).all(|id| self.complete.contains(id)));
        // The leader commits another record whenever it may.
        if after.eligible.is_empty() && after.isr.len() >= after.min_isr(self.min_isr) {
            self.complete = after.isr.iter().copied().collect();
        }
        kind
    }
}

#[test]
fn no_history_breaks_an_invariant_or_loses_a_record_without_cause() {
    let mut kinds = BTreeMap::<&str, u64>::new();
    for seed in 0..SEEDS {
        let cluster = Cluster::with_partition(&[1, 2, 3], 2);
        let complete = cluster.partition().brokers().collect();
        let random = fastrand::Rng::with_seed(seed);
        let mut history = History { cluster, random, complete, min_isr: 2, unclean: false };
        for step in 0..STEPS {
            let before = history.cluster.partition().clone();
            let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                let excuse = history.step();
                history.check_state();
                history.check_step(&before, &excuse)
            }));
            let after = history.cluster.partition();
            let kind = checked.unwrap_or_else(|_| panic!("seed {seed}, step {step}:\n{before:?}\n{after:?}"));
            *kinds.entry(kind).or_default() += 1;
        }
    }
    assert!(kinds.len() == 4 && kinds.values().all(|&count| count > SEEDS / 4), "{kinds:?}");
}

//! Kafka Streams with `exactly_once_v2`. Both applications write every step of each count to `ID.counts`.
//!
//! - `words` counts the words of `ID.lines`.
//! - `sales` joins `NUMBER ITEM` of `ID.orders` with `NUMBER` of `ID.payments`, and counts the pairs by item
//!   and minute, under the key `ITEM@START`. All three streams are repartitioned.

use std::collections::{BTreeMap, BTreeSet};

use tempfile::TempDir;

use super::*;
use crate::clients::{java, tool};
use crate::cluster::groups::{OFFSETS, find};
use crate::common::temp_dir;
use crate::wire::batch::{Batch, now_ms};
use crate::wire::{EARLIEST, Server, unique};

const MINUTE_MS: i64 = 60_000;

type Counts = BTreeMap<String, usize>;

/// One run of an application. It starts without local state.
struct Application {
    program: Program,
    _state: TempDir,
}

impl Application {
    fn start(kind: &str, servers: &str, id: &str) -> Application {
        let (state, mut java) = (temp_dir(), java("JavaStreams"));
        // RocksDB unpacks its library, which a killed process would leave in /tmp.
        java.env("ROCKSDB_SHAREDLIB_DIR", state.path()).args([kind, servers, id]).arg(state.path());
        Application { program: Program::start(&mut java), _state: state }
    }

    /// The stores that got records from their changelogs.
    fn restored(&self) -> Vec<String> {
        Vec::from_iter(BTreeSet::from_iter(self.program.lines()))
    }

    /// Waits until the consumer has these counts after its first `skipped` lines. Each must have gone up from
    /// 1 in steps of 1.
    #[track_caller]
    fn wait_for_counts(&mut self, consumer: &Program, skipped: usize, expected: &Counts) {
        let lines = wait_for("the counts", || {
            self.program.assert_running();
            Some(consumer.lines()).filter(|lines| lines.len() >= skipped + expected.values().sum::<usize>())
        });
        let mut counts = Counts::new();
        for line in &lines[skipped..] {
            let (key, step) = line.split_once(' ').unwrap();
            let count = counts.entry(key.to_owned()).or_default();
            *count += 1;
            assert_eq!(step, count.to_string(), "a step of {key} is lost or doubled");
        }
        assert_eq!(&counts, expected);
    }

    /// Ends it, after which nothing more may have been committed than these lines.
    #[track_caller]
    fn finish(mut self, counts: &Topic, lines: usize) {
        self.program.finish();
        wait_until_stable(counts);
        assert_eq!(read_committed(counts).concat().len(), lines);
    }
}

#[test]
fn a_word_count_that_is_killed_and_loses_its_local_state_ends_with_exact_counts() {
    let (server, id) = (Server::with(SETTINGS), unique("words"));
    let [lines, counts] =
        ["lines", "counts"].map(|name| Topic::create(&server.address, &format!("{id}.{name}"), 2, &[]));
    let consumer = Program::start(&mut reader(&server.address, &counts.name, "%k %s"));
    let mut partitions = [0, 1].map(|index| lines.partition(index));
    let mut write_line = |expected: &mut Counts| {
        let words = [(); 3].map(|()| format!("w{}", fastrand::u8(..20)));
        partitions[fastrand::usize(..2)].append(&Batch::of(words.join(" ")));
        words.into_iter().for_each(|word| *expected.entry(word).or_default() += 1);
    };

    let (mut application, mut expected) = (Application::start("words", &server.address, &id), Counts::new());
    (0..100).for_each(|_| write_line(&mut expected));
    application.wait_for_counts(&consumer, 0, &expected);
    catch(&mut application.program, &id, &mut counts.partition(0), || write_line(&mut expected));
    application.program.kill();

    let mut application = Application::start("words", &server.address, &id);
    (0..100).for_each(|_| write_line(&mut expected));
    application.wait_for_counts(&consumer, 0, &expected);
    assert_eq!(application.restored(), ["counts"]);
    application.finish(&counts, expected.values().sum());
}

/// The input of `sales`. Payments lag behind orders, so some always have to meet an order in the join's store.
struct Shop {
    first_window_ms: i64,
    orders: i64,
    sales: Counts,
    /// Orders and payments.
    partitions: Vec<[Partition; 2]>,
}

impl Shop {
    const UNPAID: i64 = 50;

    fn open(cluster: &Cluster) -> Shop {
        let first_window_ms = (now_ms() / MINUTE_MS - 10) * MINUTE_MS;
        let mut shop = Shop { first_window_ms, orders: 0, sales: Counts::new(), partitions: Vec::new() };
        shop.find_leaders(cluster);
        shop
    }

    fn find_leaders(&mut self, cluster: &Cluster) {
        let leaders = |index| ["sales.orders", "sales.payments"].map(|topic| cluster.leader(topic, index));
        self.partitions = Vec::from_iter((0..2).map(leaders));
    }

    fn item_and_window(&self, order: i64) -> (String, i64) {
        (format!("item{}", order % 7), self.first_window_ms + order % 3 * MINUTE_MS)
    }

    fn trade(&mut self, orders: usize) {
        for _ in 0..orders {
            let (number, index) = (self.orders, fastrand::usize(..2));
            self.orders += 1;
            let (item, time_ms) = self.item_and_window(number);
            self.partitions[index][0]
                .append(&Batch::new(&[(time_ms, format!("{number} {item}").as_bytes())]));
            let paid = number - Shop::UNPAID;
            if paid >= 0 {
                let (item, window_ms) = self.item_and_window(paid);
                self.partitions[index][1]
                    .append(&Batch::new(&[(window_ms + 1, paid.to_string().as_bytes())]));
                *self.sales.entry(format!("{item}@{window_ms}")).or_default() += 1;
            }
        }
    }
}

#[test]
fn a_windowed_join_stays_exact_when_a_broker_and_the_application_are_killed_and_after_a_reset() {
    const ID: &str = "sales";
    const COUNTS: &str = "sales.counts";
    const REPARTITION: &str = "sales-counts-repartition";
    let mut cluster = three_brokers();
    for topic in ["sales.orders", "sales.payments", COUNTS] {
        cluster.create_spread(topic, 2, 3, &[]);
    }
    let consumer = Program::start(&mut reader(&cluster.bootstrap(), COUNTS, "%k %s"));
    let (mut application, mut shop) =
        (Application::start("sales", &cluster.bootstrap(), ID), Shop::open(&cluster));
    shop.trade(150);
    application.wait_for_counts(&consumer, 0, &shop.sales);

    let broker = catch(&mut application.program, ID, &mut cluster.leader(COUNTS, 0), || shop.trade(1));
    cluster.kill(broker);
    application.program.resume();
    shop.find_leaders(&cluster);
    shop.trade(100);
    application.wait_for_counts(&consumer, 0, &shop.sales);
    cluster.restart(broker);
    [OFFSETS, STATE_TOPIC].iter().for_each(|topic| _ = cluster.wait_until_in_sync(topic));

    catch(&mut application.program, ID, &mut cluster.leader(COUNTS, 0), || shop.trade(1));
    application.program.kill();
    let mut application = Application::start("sales", &cluster.bootstrap(), ID);
    shop.trade(100);
    application.wait_for_counts(&consumer, 0, &shop.sales);
    assert_eq!(application.restored(), ["counts", "paid-other-join-store", "paid-this-join-store"]);
    assert!(cluster.leader(REPARTITION, 0).look_up(EARLIEST).0 > 0, "Streams has purged nothing");
    let lines = shop.sales.values().sum();
    application.finish(&cluster.topic(COUNTS), lines);

    // Streams stays in its group when it closes.
    find(&cluster, ID).wait_for_state("Empty", 0);
    let line = "streams-application-reset --application-id sales --input-topics sales.orders,sales.payments";
    output(&mut tool(&cluster.address(), line));
    wait_until("the internal topics to go", || {
        let topics = [REPARTITION, "sales-counts-changelog"];
        cluster
            .awake()
            .into_iter()
            .all(|broker| topics.iter().all(|topic| cluster.view(broker, topic).is_none()))
    });
    let mut application = Application::start("sales", &cluster.bootstrap(), ID);
    application.wait_for_counts(&consumer, lines, &shop.sales);
    application.finish(&cluster.topic(COUNTS), 2 * lines);
}

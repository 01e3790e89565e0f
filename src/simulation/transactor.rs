//! An application with one transactional id. It commits, aborts, dawdles, crashes and leaves zombies behind.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError::UnstableOffsetCommit;

use super::admin::FIRST_TOPIC;
use super::cluster::Cluster;
use super::committer::{are_offsets_forfeit, fetch_offset};
use super::session::Session;
use super::verdicts::Number;
use super::wire::{Connection, Coordinator, within};
use crate::env::Clock;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Plan {
    Commit,
    Abort,
    /// Aborts while batches are on their way.
    AbortInHaste,
    /// Commits at about the time of the timeout.
    Dawdle,
    /// Dies with the transaction open.
    Abandon,
    /// Dies while it commits.
    Vanish,
    /// Is taken for dead, and goes on beside its successor.
    Haunt,
}

use Plan::*;

const PLANS: &[Plan] = &[
    Commit,
    Commit,
    Commit,
    Commit,
    Commit,
    Commit,
    Commit,
    Abort,
    Abort,
    AbortInHaste,
    AbortInHaste,
    AbortInHaste,
    Abandon,
    Vanish,
    Haunt,
];

struct Transactor<'a> {
    cluster: &'a Rc<Cluster>,
    id: &'static str,
    /// `None` while the application is down.
    session: Option<Session>,
}

/// Once the faults have ended it may commit once more. It then waits until its group's offset is stable.
pub(super) async fn transact(cluster: &Rc<Cluster>, id: &'static str) {
    let (sim, mut this) = (&cluster.sim, Transactor { cluster, id, session: None });
    for bursts in 1.. {
        for _ in (0..sim.pick(3..=10)).take_while(|_| !cluster.is_healed()) {
            this.follow(if sim.one_in(40) { Dawdle } else { sim.choose(PLANS) }).await;
        }
        if sim.one_in(2) {
            this.check_offset(!sim.one_in(3)).await;
        }
        if cluster.rest(bursts >= cluster.scenario.bursts / 3).await {
            break;
        }
    }
    // If it does not come back, only the timeout can end what it has left open.
    let is_forfeit = || cluster.verdicts.is_forfeit.get();
    if !sim.one_in(3) {
        while !is_forfeit() && this.follow(Commit).await.is_none() && !are_records_forfeit(cluster) {
            cluster.back_off().await;
        }
    }
    while !is_forfeit() && !are_offsets_forfeit(cluster) && this.check_offset(true).await.is_none() {
        cluster.back_off().await;
    }
}

/// Whether there may be nothing left to write to.
fn are_records_forfeit(cluster: &Cluster) -> bool {
    let ledgers = cluster.ledgers.borrow();
    ledgers.values().filter(|ledger| ledger.name.starts_with(FIRST_TOPIC)).all(|ledger| ledger.is_forfeit)
}

impl Transactor<'_> {
    /// Runs one transaction. `Some` if it has gone by the plan to its end, and the client knows.
    async fn follow(&mut self, plan: Plan) -> Option<()> {
        let (cluster, sim) = (self.cluster, &self.cluster.sim);
        let mut session = self.session.take().unwrap_or_else(|| Session::new(cluster, self.id));
        if session.epoch < 0 || session.has_strays {
            session.init().await?;
        }
        let number = cluster.verdicts.begin(self.id, session.is_v2);
        cluster
            .trace(format_args!("{} begins transaction {number}: {plan:?}, v2 {}", self.id, session.is_v2));
        let writes_later = matches!(plan, AbortInHaste | Haunt) && sim.one_in(2);
        let is_filled = writes_later || fill(&mut session, number).await;
        let outcome = match plan {
            _ if !is_filled => {
                // Some sequence may be spent on a batch that is nowhere.
                session.has_strays = true;
                session.end(number, false).await
            }
            Commit | Abort => session.end(number, plan == Commit).await,
            AbortInHaste => {
                let writes = session.prepare_writes(number).await.unwrap_or_default();
                let unread = session.send(&writes).await;
                if let Some(connection) = &unread {
                    // The marker may then overtake the coordinator's word that the batch is welcome.
                    connection.node(cluster).sim.stall_answers(cluster.pick_ms(0..30));
                    sim.sleep(cluster.pick_ms(0..3)).await;
                }
                session.has_strays = true;
                session.end(number, false).await
            }
            Dawdle => {
                sim.sleep(Duration::from_millis(session.timeout_ms as u64) - cluster.pick_ms(0..40)).await;
                session.end(number, true).await
            }
            Abandon => {
                cluster.count("abandoned transactions");
                return None;
            }
            Vanish => return within(sim, cluster.pick_ms(0..5), session.end(number, true)).await,
            Haunt => {
                cluster.add_writer(async move |cluster| {
                    cluster.sim.sleep(cluster.pick_ms(0..cluster.sim.choose(&[5, 30, 1000]))).await;
                    if !fill(&mut session, number).await || session.end(number, true).await.is_none() {
                        cluster.count("zombies that failed");
                    }
                });
                return None;
            }
        };
        session.has_strays |= outcome.is_none();
        self.session = Some(session);
        outcome.filter(|()| is_filled)
    }

    /// The group's offset is that of a committed transaction, and if it is stable, of the last.
    async fn check_offset(&self, require_stable: bool) -> Option<()> {
        let (cluster, id) = (self.cluster, self.id);
        let connection = &mut Connection::to_coordinator(cluster, Coordinator::Group, id).await?;
        let image_version = connection.node(cluster).process()?.image_version();
        let last = cluster.verdicts.last_offsets(id);
        let found = fetch_offset(connection, id, require_stable).await?;
        cluster.trace(format_args!("{id} finds its group at {found:?}"));
        if found == Err(UnstableOffsetCommit) {
            assert!(require_stable, "{id} is refused an offset that need not be stable");
            cluster.count("unstable offsets");
        }
        let found = Number::try_from(found.ok()?).ok();
        if !are_offsets_forfeit(cluster) && !cluster.verdicts.is_forfeit.get() {
            found.inspect(|&number| cluster.verdicts.witness("OffsetFetch", number, true));
            // A broker with an older image may answer from the past.
            let last =
                last.filter(|&(_, at)| require_stable && at <= image_version).map(|(number, _)| number);
            assert!(
                found >= last,
                "the offset of {id} is {found:?}, but a transaction has committed {last:?}"
            );
        }
        Some(())
    }
}

/// Writes records, and often offsets. Gives whether all of them are acknowledged.
async fn fill(session: &mut Session, number: Number) -> bool {
    let cluster = session.cluster.clone();
    let work = async {
        for _ in 0..cluster.sim.choose(&[1, 1, 1, 2]) {
            let writes = session.prepare_writes(number).await?;
            session.write(writes).await?;
            if cluster.sim.one_in(10) {
                // Long enough for segments to close, and for a fault to meet the transaction open.
                cluster.sim.sleep(cluster.pick_ms(0..400)).await;
            }
        }
        if cluster.sim.one_in(2) {
            session.send_offsets(number).await?;
        }
        Some(())
    };
    work.await.is_some()
}

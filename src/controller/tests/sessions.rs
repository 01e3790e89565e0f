use super::*;
use crate::controller::Sessions;

const TIMEOUT_MS: i64 = 3000;

/// Brokers 1 to 3, all live, under a controller that has just begun to lead.
struct Watch {
    cluster: Cluster,
    sessions: Sessions,
    now_ms: i64,
}

impl Watch {
    fn new(ex_leader: Option<i32>) -> Self {
        let cluster = Cluster::of(3, 1);
        let sessions = Sessions::new(&cluster.image, TIMEOUT_MS, ex_leader.map(BrokerId), 0);
        Self { cluster, sessions, now_ms: 0 }
    }

    fn beat(&mut self, id: i32, serving: bool) {
        self.sessions.heartbeat(
            &self.cluster.image,
            BrokerId(id),
            self.cluster.epoch(id),
            serving,
            self.now_ms,
        );
    }

    /// Lets time pass, with heartbeats from `beating`, and returns the brokers that are then live.
    fn run(&mut self, duration_ms: i64, beating: &[i32]) -> Vec<i32> {
        for _ in 0..duration_ms / Sessions::TICK_MS {
            self.now_ms += Sessions::TICK_MS;
            beating.iter().for_each(|&id| self.beat(id, true));
            for command in self.sessions.due(&self.cluster.image, self.now_ms) {
                assert_eq!(self.cluster.run(command), Reply::Done);
            }
        }
        (1..=3).filter(|&id| self.cluster.image.is_live(BrokerId(id))).collect()
    }

    fn disconnect(&mut self, id: i32) {
        self.sessions.disconnected(BrokerId(id), self.cluster.epoch(id), self.now_ms);
    }
}

#[test]
fn a_silent_broker_is_fenced_at_the_timeout_and_is_live_again_with_a_heartbeat() {
    let mut watch = Watch::new(None);
    assert_eq!(watch.run(TIMEOUT_MS - 50, &[1, 2]), [1, 2, 3]);
    assert_eq!(watch.run(50, &[1, 2]), [1, 2]);
    assert_eq!(watch.run(50, &[3]), [1, 2, 3]);
}

#[test]
fn a_closed_connection_and_a_lost_leadership_leave_only_a_short_grace() {
    let mut watch = Watch::new(Some(1));
    assert_eq!(watch.run(250, &[2, 3]), [1, 2, 3]);
    assert_eq!(watch.run(50, &[2, 3]), [2, 3]);
    watch.disconnect(2);
    watch.disconnect(3);
    assert_eq!(watch.run(250, &[]), [2, 3]);
    watch.beat(3, true);
    assert_eq!(watch.run(1000, &[]), [3]);
}

#[test]
fn the_controllers_own_pause_fences_nobody() {
    let mut watch = Watch::new(None);
    watch.run(1000, &[1, 2, 3]);
    watch.now_ms += 100 * TIMEOUT_MS;
    assert_eq!(watch.run(1000, &[]), [1, 2, 3]);
    assert_eq!(watch.run(TIMEOUT_MS, &[1]), [1]);
}

#[test]
fn heartbeats_do_not_make_a_recovering_or_stopping_broker_live() {
    let mut watch = Watch::new(None);
    watch.cluster.fence(&[1]);
    watch.beat(1, false);
    watch.cluster.set_state(2, BrokerState::Stopping);
    assert_eq!(watch.run(1000, &[2, 3]), [3]);
    assert_eq!(watch.run(2 * TIMEOUT_MS, &[3]), [3]);
    assert_eq!(watch.cluster.image.standing(BrokerId(2)).unwrap().1, BrokerState::Fenced);
}

#[test]
fn an_earlier_runs_heartbeat_or_disconnection_counts_for_nothing() {
    let mut watch = Watch::new(None);
    let old = watch.cluster.epoch(1);
    watch.cluster.register(1, 1);
    watch.run(50, &[1]);
    watch.sessions.disconnected(BrokerId(1), old, watch.now_ms);
    assert_eq!(watch.run(TIMEOUT_MS - 50, &[2, 3]), [1, 2, 3]);
    watch.sessions.heartbeat(&watch.cluster.image, BrokerId(1), old, true, watch.now_ms);
    assert_eq!(watch.run(50, &[2, 3]), [2, 3]);
}

#[test]
fn an_id_is_free_once_its_session_is_over_and_sooner_for_the_same_directory() {
    let claims = |watch: &mut Watch| {
        [true, false].map(|same| watch.sessions.incumbent_heartbeats(&watch.cluster.image, BrokerId(1), same))
    };
    let mut watch = Watch::new(None);
    assert_eq!(claims(&mut watch), [None, Some(0)]);
    watch.run(100, &[1]);
    assert_eq!(claims(&mut watch), [Some(2), Some(2)]);
    watch.disconnect(1);
    assert_eq!(claims(&mut watch), [None, Some(2)]);
    watch.run(300, &[]);
    assert_eq!(claims(&mut watch), [None, None]);
}

//! The simulated disk and network are as hostile as they claim, and no more so.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::path::Path;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::join;

use super::disk::SimFile;
use super::{Sim, SimStream};
use crate::env::wait::race;
use crate::env::{Access, BLOCK_BYTES, Clock, Disk, Env, File, Listener, Stream};

async fn create(sim: &Sim, access: Access) -> SimFile {
    let file = sim.open(Path::new("/f"), access).await.unwrap();
    sim.sync_dir(Sim::root()).await.unwrap();
    file
}

async fn write(file: &SimFile, byte: u8) {
    file.write_at(vec![byte; BLOCK_BYTES], 0).await.unwrap();
}

/// Over many seeds, the sets of byte values that the file holds after `work`, a kill and a power cut.
fn outcomes(access: Access, work: impl AsyncFn(&Sim, &SimFile)) -> BTreeSet<Vec<u8>> {
    let outcome = |seed| {
        let sim = Sim::new(seed);
        sim.run(async { work(&sim, &create(&sim, access).await).await });
        sim.kill();
        sim.cut_power();
        let content = sim.content(Path::new("/f"));
        assert!(content.chunks(512).all(|sector| sector.iter().all(|&byte| byte == sector[0])));
        BTreeSet::from_iter(content).into_iter().collect()
    };
    (0..300).map(outcome).collect()
}

#[test]
fn an_unsynced_write_is_kept_dropped_or_torn() {
    let expected = [vec![], vec![0], vec![0, 1], vec![1]];
    assert_eq!(outcomes(Access::Direct, async |_, file| write(file, 1).await), expected.into());
}

#[test]
fn a_synced_write_is_kept_and_one_in_flight_may_tear() {
    assert_eq!(outcomes(Access::DirectSynced, async |_, file| write(file, 1).await), [vec![1]].into());
    let interrupted = outcomes(Access::DirectSynced, async |sim, file| {
        write(file, 1).await;
        sim.halt_after(1);
        join(write(file, 2), file.size()).await.1.unwrap();
    });
    assert_eq!(interrupted, [vec![1], vec![1, 2], vec![2]].into());
}

#[test]
fn a_sync_covers_only_what_completed_before_it_began() {
    let found = outcomes(Access::Direct, async |_, file| {
        write(file, 1).await;
        join(write(file, 2), file.sync()).await.1.unwrap();
    });
    assert_eq!(found, [vec![1], vec![1, 2], vec![2]].into());
}

#[test]
fn a_kill_keeps_every_name_and_a_power_cut_any_unsynced_subset() {
    let survivors = |seed| {
        let sim = Sim::new(seed);
        for name in ["/a", "/b"] {
            sim.run(sim.open(Path::new(name), Access::Direct)).unwrap().unwrap();
        }
        sim.kill();
        assert_eq!(sim.files_under(Sim::root()).len(), 2);
        sim.cut_power();
        sim.files_under(Sim::root())
    };
    assert_eq!((0..100).map(survivors).collect::<BTreeSet<_>>().len(), 4);
}

#[test]
#[should_panic(expected = "two writes overlap")]
fn overlapping_writes_are_caught() {
    outcomes(Access::Direct, async |_, file| join(write(file, 1), write(file, 2)).await.0);
}

#[test]
#[should_panic(expected = "truncated under a write")]
fn a_truncation_under_a_write_is_caught() {
    outcomes(Access::Direct, async |_, file| join(write(file, 1), file.truncate(0)).await.0);
}

#[test]
#[should_panic(expected = "not aligned")]
fn an_unaligned_write_is_caught() {
    outcomes(Access::Direct, async |_, file| file.write_at(vec![0; 512], 0).await.unwrap());
}

#[test]
#[should_panic(expected = "the simulation hangs")]
fn a_wait_that_nothing_ends_is_caught() {
    Sim::new(0).run(std::future::pending::<()>());
}

/// Two machines, and the two ends of a connection from the first to the second.
fn connected(seed: u64) -> (Sim, Sim, SimStream, SimStream) {
    let near = Sim::new(seed);
    let far = near.add_machine("far");
    let listener = far.listen(1);
    let (ours, theirs) = near.run(join(near.connect("far", 1), listener.accept())).unwrap();
    (near, far, ours.unwrap(), theirs.unwrap().0)
}

async fn send(stream: &mut SimStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[poll_fn(|cx| stream.poll_write(cx, &[IoSlice::new(bytes)])).await?..];
    }
    Ok(())
}

/// What one read gives, or `None` if it gives nothing for a minute.
fn read(sim: &Sim, stream: &mut SimStream) -> Option<io::Result<BytesMut>> {
    let mut buffer = BytesMut::with_capacity(100);
    let read = async { Some(poll_fn(|cx| stream.poll_read(cx, &mut buffer)).await) };
    let outcome = sim.run(race(read, sim.sleep(Duration::from_secs(60)).map(|()| None))).unwrap();
    outcome.map(|outcome| outcome.map(|_| buffer))
}

#[test]
fn bytes_arrive_in_order_across_a_cut_and_a_close_follows_them() {
    for seed in 0..50 {
        let (near, far, mut ours, mut theirs) = connected(seed);
        let sent: Vec<u8> = (0..20_000).map(|at| (at % 251) as u8).collect();
        let bytes = sent.clone();
        near.cut_link_to(&far);
        near.spawn_client(async move { send(&mut ours, &bytes).await.unwrap() });
        assert!(read(&far, &mut theirs).is_none());
        near.mend_link_to(&far);
        let pieces = std::iter::repeat_with(|| read(&far, &mut theirs).unwrap().unwrap());
        assert_eq!(pieces.take_while(|piece| !piece.is_empty()).flatten().collect::<Vec<u8>>(), sent);
    }
}

#[test]
fn a_kill_closes_connections_and_later_ones_are_refused() {
    let (near, far, mut ours, _theirs) = connected(0);
    far.kill();
    assert!(read(&near, &mut ours).unwrap().unwrap().is_empty());
    let error = near.run(near.connect("far", 1)).unwrap().err().unwrap();
    assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
}

#[test]
fn a_power_cut_leaves_a_connection_half_open_until_it_is_written_to() {
    let (near, far, mut ours, _theirs) = connected(0);
    far.cut_power();
    let error = near.run(near.connect("far", 1)).unwrap().err().unwrap();
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    far.power_on();
    assert!(read(&near, &mut ours).is_none());
    near.run(send(&mut ours, b"x")).unwrap().unwrap();
    assert_eq!(read(&near, &mut ours).unwrap().unwrap_err().kind(), io::ErrorKind::ConnectionReset);
}

#[test]
fn a_paused_machine_runs_nothing_until_it_is_resumed() {
    let (near, far, mut ours, mut theirs) = connected(0);
    far.set_paused(true);
    far.spawn_client(async move { send(&mut theirs, b"x").await.unwrap() });
    assert!(read(&near, &mut ours).is_none());
    far.set_paused(false);
    assert_eq!(&read(&near, &mut ours).unwrap().unwrap()[..], b"x");
}

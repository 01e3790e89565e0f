//! Replays committed entries into the image. The image lives in memory; only its snapshots are stored.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, Snapshot, StoredMembership};
use redb::{Durability, ReadableTable};

use super::encoding::{SnapshotHeader, decode, decode_prefix, encode};
use super::feed::Committed;
use super::node::Node;
use super::store::{STATE, Store, put};
use super::{Change, Types};
use crate::metadata::Image;

const SNAPSHOT: &str = "snapshot";

/// A clone is frozen at its moment, and so can build a snapshot while the original moves on.
#[derive(Clone)]
pub(super) struct StateMachine {
    store: Store,
    node: Arc<Node>,
    applied: SnapshotMetaOf<Types>,
    image: Image,
}

impl StateMachine {
    /// Begins at the stored snapshot, if there is one.
    pub(super) fn load(store: Store, node: Arc<Node>) -> io::Result<Self> {
        let stored = store.get(SNAPSHOT, decode::<(SnapshotHeader, Image)>)?;
        let (applied, image) = stored.map(|(header, image)| (header.into(), image)).unwrap_or_default();
        let loaded = Self { store, node, applied, image };
        loaded.publish();
        Ok(loaded)
    }

    fn publish(&self) {
        let log_end = self.applied.last_log_id.next_index();
        self.node.feed.publish(Committed { log_end, image: self.image.clone() });
    }

    /// Returns the snapshot's bytes. A builder that finishes late does not replace a newer snapshot.
    async fn save(&self) -> io::Result<Vec<u8>> {
        let bytes = Arc::new(encode(&(SnapshotHeader::from(&self.applied), &self.image))?);
        let (shared, last_applied) = (bytes.clone(), self.applied.last_log_id);
        let written = self.store.write(Durability::Immediate, move |transaction| {
            let stored = transaction.open_table(STATE)?.get(SNAPSHOT)?.map(|bytes| meta_of(bytes.value()));
            if stored.transpose()?.is_some_and(|stored| stored.last_log_id > last_applied) {
                return Ok(());
            }
            put(transaction, SNAPSHOT, &shared)
        });
        written.await?;
        Ok(Arc::unwrap_or_clone(bytes))
    }
}

pub(super) fn meta_of(snapshot: &[u8]) -> io::Result<SnapshotMetaOf<Types>> {
    Ok(decode_prefix::<SnapshotHeader>(snapshot)?.0.into())
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Vec<u8>;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut responders = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            let records =
                if let EntryPayload::Normal(Change(records)) = &entry.payload { &records[..] } else { &[] };
            self.node.feed.remember(entry.log_id.index, records);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(Change(records)) => {
                    let replayed = records.into_iter().try_for_each(|record| self.image.replay(record));
                    replayed.map_err(io::Error::other)?;
                }
                EntryPayload::Membership(membership) => {
                    self.applied.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                }
            }
            self.applied.last_log_id = Some(entry.log_id);
            responders.extend(responder);
        }
        self.publish();
        responders.into_iter().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, snapshot: Vec<u8>) -> io::Result<()> {
        (_, self.image) = decode::<(SnapshotHeader, Image)>(&snapshot)?;
        self.applied = meta.clone();
        self.save().await?;
        self.publish();
        tracing::info!("caught up with the quorum from a snapshot");
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Vec<u8>>>> {
        self.store.get(SNAPSHOT, |bytes| Ok(Snapshot { meta: meta_of(bytes)?, snapshot: bytes.to_vec() }))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Vec<u8>;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Vec<u8>>> {
        Ok(Snapshot { meta: self.applied.clone(), snapshot: self.save().await? })
    }
}

//! The tagged fields by which Produce and Fetch replies name a partition's new leader (KIP-951).

use std::collections::BTreeMap;

use bytes::{BufMut, BytesMut};

use super::writer::Writer;
use crate::types::{LeaderEpoch, WireNodeId};

const FLEXIBLE: Writer = Writer { flexible: true, topic_ids: false };

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LeaderHint {
    pub(crate) node: WireNodeId,
    pub(crate) epoch: LeaderEpoch,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) rack: Option<String>,
}

impl LeaderHint {
    /// Ends a partition's struct, with the leader under `tag`.
    pub(super) fn end_partition(&self, out: &mut BytesMut, tag: usize) {
        let mut leader = BytesMut::new();
        leader.put_i32(self.node.get());
        leader.put_i32(self.epoch.0);
        FLEXIBLE.end_struct(&mut leader);
        end_with(out, tag, &leader);
    }
}

/// Ends a reply, with the addresses of the leaders that it has named.
#[inline]
pub(super) fn end_reply<'a>(out: &mut BytesMut, writer: Writer, hints: impl Iterator<Item = &'a LeaderHint>) {
    let mut hints = hints.peekable();
    if hints.peek().is_none() {
        return writer.end_struct(out);
    }
    let (nodes, mut list) = (BTreeMap::from_iter(hints.map(|hint| (hint.node, hint))), BytesMut::new());
    FLEXIBLE.length(&mut list, Some(nodes.len()));
    for hint in nodes.into_values() {
        list.put_i32(hint.node.get());
        FLEXIBLE.string(&mut list, Some(&hint.host));
        list.put_i32(hint.port.into());
        FLEXIBLE.string(&mut list, hint.rack.as_deref());
        FLEXIBLE.end_struct(&mut list);
    }
    end_with(out, 0, &list);
}

fn end_with(out: &mut BytesMut, tag: usize, value: &[u8]) {
    [1, tag, value.len()].into_iter().for_each(|number| Writer::varint(out, number));
    out.put_slice(value);
}

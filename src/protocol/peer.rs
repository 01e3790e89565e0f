//! What the protocols between shards have in common: the greeting, and the frames that follow it.
//!
//! The shard that connects opens with a frame that starts like a Kafka request, with a key of corelog's own and
//! the newest version that it speaks. The other answers with the version that both will use. From then on either
//! side sends whenever it has something, and each message is a frame of Borsh.

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::{BufMut, Bytes};

use super::Output;
use super::writer::{PREFIX_BYTES, prefix};
use crate::types::BrokerId;

#[derive(Clone, Copy)]
pub(crate) struct Protocol {
    pub(crate) key: i16,
    pub(crate) oldest_version: i16,
    pub(crate) newest_version: i16,
}

/// Later versions may add to its end.
#[derive(Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Hello<T> {
    pub(crate) oldest_version: i16,
    pub(crate) cluster_id: String,
    pub(crate) to: BrokerId,
    pub(crate) from: BrokerId,
    /// What else the protocol needs to know of the sender.
    pub(crate) detail: T,
}

/// The version to use, or why the connection is refused. Its layout never changes.
pub(crate) type Welcome = Result<i16, String>;

impl Protocol {
    /// Whether a frame without its length prefix is a greeting of this protocol.
    #[inline]
    pub(crate) fn is_opened_by(self, frame: &[u8]) -> bool {
        frame.starts_with(&self.key.to_be_bytes())
    }
}

impl<T: BorshSerialize + BorshDeserialize> Hello<T> {
    /// A shard of the same process may show a `token`, which ends the frame.
    pub(crate) fn encode(&self, protocol: Protocol, token: Option<[u8; 32]>, output: &mut Output) {
        let message = (protocol.key.to_be_bytes(), protocol.newest_version.to_be_bytes(), self);
        encode(output, &message, Vec::from_iter(token.map(|token| Bytes::copy_from_slice(&token))));
    }

    /// Reads a frame without its length prefix. Returns the sender's newest version too.
    pub(crate) fn decode(frame: &[u8]) -> Option<(i16, Self)> {
        let ((_key, version, hello), _) = decode::<([u8; 2], [u8; 2], Self)>(frame)?;
        Some((i16::from_be_bytes(version), hello))
    }
}

pub(crate) fn encode(output: &mut Output, message: &impl BorshSerialize, batches: Vec<Bytes>) {
    let out = output.buffer();
    let start = out.len();
    out.put_slice(&[0; PREFIX_BYTES]);
    message.serialize(&mut out.writer()).expect("writing to memory cannot fail");
    let frame_bytes = out.len() - start + batches.iter().map(Bytes::len).sum::<usize>();
    out[start..][..PREFIX_BYTES].copy_from_slice(&prefix(frame_bytes));
    batches.into_iter().for_each(|batch| output.push(batch));
}

/// The message at the front of a frame, and how many bytes it takes.
pub(crate) fn decode<T: BorshDeserialize>(frame: &[u8]) -> Option<(T, usize)> {
    let mut rest = frame;
    Some((T::deserialize(&mut rest).ok()?, frame.len() - rest.len()))
}

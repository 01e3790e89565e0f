//! The greeting by which a node hands a connection that it has opened over to a caller of its HTTP API.
//!
//! It begins like the greetings in `peer`. The answer has the correlation id 0 and a verdict in Borsh. After
//! that the connection carries Kafka's requests, as if the caller had opened it.

use borsh::{BorshDeserialize, BorshSerialize};

use super::Output;
use super::peer::{self, Protocol};
use super::writer::{PREFIX_BYTES, prefix};

pub(crate) const PROTOCOL: Protocol = Protocol { key: 10_005, oldest_version: 0, newest_version: 0 };

/// Later versions may add to its end.
#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) struct Delegation {
    pub(crate) principal: String,
    /// The caller's IP address.
    pub(crate) address: String,
    /// The one that the caller counts as having come by.
    pub(crate) listener: String,
}

pub(crate) type Verdict = Result<(), String>;

impl Delegation {
    /// The whole frame. On an inner port it ends with the process's `token`.
    pub(crate) fn encode(&self, token: Option<[u8; 32]>) -> Vec<u8> {
        let mut frame = vec![0; PREFIX_BYTES];
        let message = (PROTOCOL.key.to_be_bytes(), PROTOCOL.newest_version.to_be_bytes(), self);
        message.serialize(&mut frame).expect("writing to memory cannot fail");
        frame.extend(token.into_iter().flatten());
        let prefix = prefix(frame.len());
        frame[..PREFIX_BYTES].copy_from_slice(&prefix);
        frame
    }

    /// Reads a frame without its length prefix.
    pub(crate) fn decode(frame: &[u8]) -> Option<Self> {
        peer::decode::<([u8; 4], Self)>(frame).map(|((_, delegation), _)| delegation)
    }
}

pub(crate) fn encode_verdict(output: &mut Output, verdict: &Verdict) {
    peer::encode(output, &(0i32, verdict), Vec::new());
}

/// Reads a frame without its length prefix.
pub(crate) fn decode_verdict(frame: &[u8]) -> Option<Verdict> {
    peer::decode::<(i32, Verdict)>(frame).map(|((_, verdict), _)| verdict)
}

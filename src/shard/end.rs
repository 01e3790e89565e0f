//! Why a connection takes no more requests.

use std::io;

use bytes::BytesMut;
use kafka_protocol::ResponseError;

use crate::protocol::Malformed;

#[derive(Debug, thiserror::Error)]
pub(super) enum End {
    #[error("it was closed")]
    Closed,
    #[error(
        "a request claims {claimed} bytes, and the limit is {max_bytes} (socket.request.max.bytes, or an eighth \
         of a shard's memory). A client that is set up for TLS also looks like this"
    )]
    Size { claimed: i32, max_bytes: usize },
    #[error(
        "a request claims {claimed} bytes, and the limit before a login is {max_bytes} \
         (sasl.server.max.receive.size). A client that is set up for TLS also looks like this"
    )]
    SizeBeforeLogin { claimed: i32, max_bytes: usize },
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error("{0}")]
    Login(String),
    #[error("this port is for the broker's own shards alone")]
    Intruder,
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("a Produce with acks=0 failed with {0:?}, and there is no reply to say so in")]
    Unacknowledged(ResponseError),
    /// With its greeting, and what has been read after that.
    #[error("it is another shard's")]
    Shard(BytesMut, BytesMut),
}

impl From<io::Error> for End {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::InvalidData { Self::Tls(error) } else { Self::Closed }
    }
}

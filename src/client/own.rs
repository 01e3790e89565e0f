//! Sends corelog's own requests. ApiVersions does not list them, so only trying one tells whether a broker
//! serves it. Kafka hangs up.

use bytes::BytesMut;

use super::{Client, Error, Result};
use crate::protocol::Malformed;

impl Client {
    /// `encode` is given the correlation id. `foreign` is the message for a broker that is not corelog.
    pub(super) fn call_own<T>(
        &mut self,
        address: &str,
        encode: impl Fn(i32) -> BytesMut,
        decode: impl Fn(&[u8]) -> Result<T, Malformed>,
        foreign: impl FnOnce() -> String,
    ) -> Result<T> {
        let exchange = |client: &mut Client| {
            let mut connection = client.take_connection(address)?;
            let frame = encode(connection.next_correlation_id());
            let sent = connection.send_frame(&frame, client.patience());
            let reply = sent.and_then(|()| connection.receive_frame(client.patience()));
            let reply = decode(&client.heed(reply)?).map_err(|error| connection.garbled(error))?;
            client.connections.insert(address.into(), connection);
            client.is_corelog = true;
            Ok(reply)
        };
        match exchange(self) {
            // A broker that has just stopped hangs up too, but does not take a new connection first.
            Err(Error::Closed { .. }) if !self.is_corelog => exchange(self).map_err(|error| match error {
                Error::Closed { .. } => Error::Protocol(foreign()),
                other => other,
            }),
            outcome => outcome,
        }
    }
}

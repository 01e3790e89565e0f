//! What a route knows of the connection that its request came by.

use std::fmt::Arguments;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Instant;

use axum::http::request::Parts;

use crate::guard::Warnings;

thread_local! {
    static WARNINGS: (Instant, Warnings) = (Instant::now(), Warnings::default());
}

/// The other end of a connection. Each request has it as an extension.
#[derive(Clone)]
pub(super) struct Peer {
    pub(super) address: IpAddr,
    /// In DER, verified by the handshake.
    pub(super) certificate: Option<Arc<[u8]>>,
    /// To be held while a login is judged, during which the connection may lose its seat.
    pub(super) login: Weak<()>,
}

impl Peer {
    pub(super) fn of(request: &Parts) -> &Peer {
        request.extensions.get().expect("the server adds it to each request")
    }

    /// Unless there have been too many warnings of late.
    pub(super) fn warn(&self, what: Arguments<'_>) {
        let others = match WARNINGS.with(|(start, warnings)| warnings.admit(start.elapsed())) {
            None => return,
            Some(0) => String::new(),
            Some(count) => format!(" ({count} more such lines were left out)"),
        };
        tracing::warn!("HTTP client {}: {what}{others}", self.address);
    }
}

//! Outgoing connections, and the name lookups that they need.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::{io, thread};

use super::Uring;
use super::net::TcpStream;

/// For each shard. A lookup cannot be cancelled, so it counts until it ends.
const MAX_LOOKUPS: usize = 64;

impl Uring {
    /// Tries each address of `host` in turn.
    pub(super) async fn dial(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let addresses = match host.parse::<IpAddr>() {
            Ok(address) => vec![SocketAddr::new(address, port)],
            Err(_) => self.look_up(host.to_owned(), port).await?,
        };
        let mut outcome = Err(io::Error::other(format!("{host} has no address")));
        for address in addresses {
            outcome = TcpStream::connect(self, address).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// On a thread of its own, so that a slow name server does not hold up the helpers' file operations.
    async fn look_up(&self, host: String, port: u16) -> io::Result<Vec<SocketAddr>> {
        if Arc::strong_count(&self.0.lookups) > MAX_LOOKUPS {
            return Err(io::Error::other(format!(
                "{MAX_LOOKUPS} name lookups are waiting: check the name server"
            )));
        }
        let lookup = self.0.lookups.clone();
        let work = move || {
            let _counted = lookup;
            (host, port).to_socket_addrs().map(Vec::from_iter)
        };
        self.on_other_thread(work, |job| {
            thread::Builder::new().name("lookup".to_owned()).spawn(job).map(drop)
        })
        .await
    }
}

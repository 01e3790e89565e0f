//! A blocking connection to one node.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, MetadataRequest, MetadataResponse, TopicName,
};
use kafka_protocol::protocol::Request;

use super::dialer::{self, Dialer};
use crate::secure::Channel;
use crate::wire;

pub(super) fn address_of(broker: &MetadataResponseBroker) -> String {
    join_host_port(&broker.host, broker.port)
}

pub(super) fn join_host_port(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub(super) fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host)
}

/// A connection to one node, and the versions that it serves.
pub(super) struct Node {
    stream: Channel,
    served: ApiVersionsResponse,
}

impl Node {
    pub(super) fn reach(dialer: &Dialer, address: &str, timeout: Duration) -> Result<Self> {
        Self::connect(dialer, address, timeout)
            .with_context(|| format!("cannot reach a broker at {address:?}"))
    }

    fn connect(dialer: &Dialer, address: &str, timeout: Duration) -> Result<Self> {
        let mut attempt = Err(ErrorKind::AddrNotAvailable.into());
        for candidate in address.to_socket_addrs().context("it is not a HOST:PORT that resolves")? {
            attempt = attempt.or_else(|_| TcpStream::connect_timeout(&candidate, timeout));
        }
        let socket = attempt?;
        let peer = socket.peer_addr()?;
        dialer.learn(host_of(address), peer);
        let mut node =
            Self { stream: dialer.open(socket, peer, timeout)?, served: ApiVersionsResponse::default() };
        node.served = node.exchange(&ApiVersionsRequest::default(), 0)?;
        Ok(node)
    }

    pub(super) fn set_timeout(&self, timeout: Duration) -> Result<()> {
        self.stream.socket().set_read_timeout(Some(timeout))?;
        Ok(self.stream.socket().set_write_timeout(Some(timeout))?)
    }

    pub(super) fn peer(&self) -> Result<SocketAddr> {
        Ok(self.stream.socket().peer_addr()?)
    }

    /// The newest version that both sides speak.
    pub(super) fn version(&self, api: ApiKey, ours: RangeInclusive<i16>) -> Result<i16> {
        let theirs = self.served.api_keys.iter().find(|served| served.api_key == api as i16);
        let theirs = theirs.with_context(|| format!("the broker does not serve {api:?}"))?;
        let theirs = theirs.min_version..=theirs.max_version;
        ours.clone().rfind(|version| theirs.contains(version)).with_context(|| {
            format!("the broker serves {api:?} versions {theirs:?}, and corelog-bench speaks {ours:?}")
        })
    }

    pub(super) fn metadata(&mut self, names: &[TopicName]) -> Result<MetadataResponse> {
        let topics =
            names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(name.clone()))).collect();
        let request =
            MetadataRequest::default().with_topics(Some(topics)).with_allow_auto_topic_creation(false);
        self.call(&request, 4..=12)
    }

    pub(super) fn call<R: Request>(&mut self, request: &R, ours: RangeInclusive<i16>) -> Result<R::Response> {
        let api = ApiKey::try_from(R::KEY).map_err(|()| anyhow!("API {} is unknown", R::KEY))?;
        let version = self.version(api, ours)?;
        self.exchange(request, version).with_context(|| format!("{api:?} failed"))
    }

    fn exchange<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
        let mut frame = Vec::new();
        wire::put_request(&mut frame, request, version, 0)?;
        self.stream.log_in_if_due(&dialer::give_up)?;
        self.stream.write_all(&frame)?;
        self.stream.flush()?;

        let mut prefix = [0; 4];
        self.read(&mut prefix)?;
        let mut reply = vec![0; wire::reply_size(prefix)?];
        self.read(&mut reply)?;
        wire::read_reply::<R>(reply.into(), version, 0)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.stream.read_exact(buffer).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => anyhow!("no reply came within --timeout"),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
                anyhow!("the broker closed the connection (for TLS or SASL, check --command-config)")
            }
            _ => error.into(),
        })
    }
}

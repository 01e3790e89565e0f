//! Connects to another shard: by the inter-broker listener's TLS and SASL, as a Kafka client would, or within
//! one process by its inner port.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, BytesMut};

use super::Shard;
use super::tls::Secured;
use crate::env::wait::race;
use crate::env::{Env, Stream};
use crate::metadata::Replica;
use crate::secure::{Credentials, SaslExchange, SaslLogin, Step};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const PREFIX_BYTES: usize = 4;

pub(super) type Dialled<E> = Secured<<E as Env>::Stream>;

/// Gives up when `unwanted` completes.
pub(super) async fn connect<E: Env>(
    shard: &Shard<E>,
    to: Replica,
    unwanted: impl Future<Output = ()>,
) -> Result<Dialled<E>, String> {
    let (host, port) = address(shard, to).ok_or("it has no address")?;
    let credentials = match token_for(shard, to) {
        Some(_) => Credentials::default(),
        None => shard.guards.inter_broker().credentials()?,
    };
    let connected = async {
        let opened = async { shard.env.connect(&host, port).await.map_err(|error| error.to_string()) };
        let socket = race(opened, late(shard.env.sleep(CONNECT_TIMEOUT))).await?;
        let secured = secure(shard, socket, &host, credentials);
        race(secured, late(shard.env.sleep(shard.config.security.max_handshake))).await
    };
    race(connected, late(unwanted)).await.map_err(|cause| format!("{host:?}, port {port}: {cause}"))
}

async fn late<T>(wait: impl Future<Output = ()>) -> Result<T, String> {
    wait.await;
    Err("it does not answer".to_owned())
}

/// What the greeting must end with, if `to` is reached by its inner port.
pub(super) fn token_for<E: Env>(shard: &Shard<E>, to: Replica) -> Option<[u8; 32]> {
    own_address(shard, to).and(shard.guards.inner_token())
}

/// What a broker advertises may be out of its own reach, as in a container with mapped ports.
fn own_address<E: Env>(shard: &Shard<E>, (broker, index): Replica) -> Option<SocketAddr> {
    shard.commons.address_of(index).filter(|_| broker == shard.config.node_id)
}

fn address<E: Env>(shard: &Shard<E>, to @ (broker, index): Replica) -> Option<(String, u16)> {
    if let Some(own) = own_address(shard, to) {
        return Some((own.ip().to_string(), own.port()));
    }
    let image = shard.mailbox.image();
    let endpoint = image.broker(broker).and_then(|it| it.endpoint(&it.replication_listener))?;
    Some((endpoint.host.clone(), *endpoint.ports.get(usize::from(index.0))?))
}

async fn secure<E: Env>(
    shard: &Shard<E>,
    socket: E::Stream,
    host: &str,
    Credentials { tls, sasl, .. }: Credentials,
) -> Result<Dialled<E>, String> {
    let mut stream = match tls {
        Some(config) => Secured::connect(socket, config, host).await.map_err(|error| error.to_string())?,
        None => Secured::Plain(socket),
    };
    if let Some(login) = &sasl {
        log_in(shard, &mut stream, login).await.map_err(|cause| format!("cannot log in: {cause}"))?;
    }
    Ok(stream)
}

/// The session's lifetime does not matter, since it ends only a connection that sends Kafka's requests.
async fn log_in<E: Env>(shard: &Shard<E>, stream: &mut impl Stream, login: &SaslLogin) -> Result<(), String> {
    let (mut exchange, mut frame) = SaslExchange::start(login)?;
    loop {
        let reply = call(stream, &frame).await.map_err(|error| error.to_string())?;
        if let Some(hashing) = exchange.hashing(&reply) {
            let hashed = shard.guards.own_hashing().run(&shard.mailbox, move || hashing.run()).await;
            hashed.ok_or("too many passwords wait to be hashed")?;
        }
        match exchange.step(&reply)? {
            Step::Send(next) => frame = next,
            Step::Done { .. } => return Ok(()),
        }
    }
}

/// Gives the reply without its length. Nothing follows a reply, so reading ahead loses nothing.
async fn call(stream: &mut impl Stream, mut frame: &[u8]) -> io::Result<BytesMut> {
    let failure =
        |kind, what| io::Error::new(kind, format!("{what}: compare the listener's security protocols"));
    while !frame.is_empty() {
        match poll_fn(|cx| stream.poll_write(cx, &[IoSlice::new(frame)])).await? {
            0 => return Err(ErrorKind::WriteZero.into()),
            sent_bytes => frame.advance(sent_bytes),
        }
    }
    poll_fn(|cx| stream.poll_flush(cx)).await?;
    let mut reply = BytesMut::new();
    loop {
        let size_bytes = reply.first_chunk().map_or(0, |prefix| u32::from_be_bytes(*prefix) as usize);
        if size_bytes > SaslExchange::MAX_REPLY_BYTES {
            return Err(failure(ErrorKind::InvalidData, "it does not answer in SASL"));
        }
        if reply.len() >= PREFIX_BYTES + size_bytes {
            return Ok(reply.split_off(PREFIX_BYTES));
        }
        reply.reserve(1024);
        if poll_fn(|cx| stream.poll_read(cx, &mut reply)).await? == 0 {
            return Err(failure(ErrorKind::UnexpectedEof, "it has closed the connection"));
        }
    }
}

//! How a connection to a controller listener begins: TLS, the versions, a SASL login, and the first messages.
//!
//! The login is a frame with the mechanism's name, and then bare tokens in frames. The listener answers
//! each token, and the hello, with a `Result` whose error is the reason for closing.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;

use borsh::BorshDeserialize;
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::messages::{Hello, Welcome};
use super::node::Node;
use super::wire::{Connection, Stream, invalid};
use crate::auth::Principal;
use crate::auth::acl::{CLUSTER, Operation, ResourceType};
use crate::auth::authorizer::Caller;
use crate::auth::sasl::{JaasServer, quoted};
use crate::config::Address;
use crate::secure::{Credentials, Mechanism, SaslClient, SaslLogin, explain_tls, server_name};

pub(super) async fn open(node: &Node, address: &Address, hello: &Hello) -> io::Result<(Connection, Welcome)> {
    let Credentials { tls, sasl, .. } = node.guards.controller().credentials().map_err(invalid)?;
    let socket = TcpStream::connect((&*address.host, address.port)).await?;
    socket.set_nodelay(true)?;
    let opened = async {
        let stream: Box<dyn Stream> = match tls {
            Some(config) => {
                let name = server_name(&address.host).map_err(invalid)?;
                Box::new(TlsStream::from(TlsConnector::from(config).connect(name, socket).await?))
            }
            None => Box::new(socket),
        };
        let mut connection = Connection::negotiate(stream, sasl.is_some()).await?;
        if let Some(login) = &sasl {
            log_in(&mut connection, login).await?;
        }
        connection.send(hello).await?;
        let welcome = receive_verdict(&mut connection).await?;
        Ok((connection, welcome))
    };
    opened.await.map_err(explain)
}

async fn log_in(connection: &mut Connection, login: &SaslLogin) -> io::Result<()> {
    let (mut client, mut token) = SaslClient::start(login).map_err(invalid)?;
    connection.send(&login.mechanism().name()).await?;
    loop {
        connection.send(&token).await?;
        let reply: Vec<u8> = receive_verdict(connection).await?;
        if let Some(hashing) = client.hashing(&reply) {
            spawn_blocking(move || hashing.run()).await?;
        }
        match client.step(&reply).map_err(invalid)? {
            Some(next) => token = next,
            None => return Ok(()),
        }
    }
}

async fn receive_verdict<T: BorshDeserialize>(connection: &mut Connection) -> io::Result<T> {
    let verdict: Result<T, String> = connection.receive_greeting().await?;
    verdict
        .map_err(|cause| invalid(format!("it refuses this node: {:.500}", cause.escape_debug().to_string())))
}

fn explain(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(failure) => invalid(format!("TLS failed: {}", explain_tls(failure))),
        None if error.kind() == ErrorKind::UnexpectedEof => {
            io::Error::new(error.kind(), "it closed the connection: see its log")
        }
        None => error,
    }
}

/// The listener's side.
pub(super) struct Door {
    node: Arc<Node>,
    logins: Option<JaasServer>,
}

impl Door {
    pub(super) async fn new(node: Arc<Node>) -> io::Result<Self> {
        let logins = match node.guards.controller().sasl().cloned() {
            Some(settings) => Some(spawn_blocking(move || JaasServer::new(&settings)).await?),
            None => None,
        };
        Ok(Self { node, logins })
    }

    /// Lets in nobody but a node, whose welcome the caller sends. `InvalidData` is worth a warning.
    pub(super) async fn admit(&self, socket: TcpStream, address: IpAddr) -> io::Result<(Connection, Hello)> {
        let (guards, guard) = (&self.node.guards, self.node.guards.controller());
        socket.set_nodelay(true)?;
        let mut principal = Principal::ANONYMOUS;
        let stream: Box<dyn Stream> = match guard.server_tls() {
            Some(config) => {
                let stream = TlsAcceptor::from(config).accept(socket).await.map_err(explain)?;
                let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                if let Some(certificate) = certificate.filter(|_| self.logins.is_none()) {
                    principal = guard.principal_of(certificate).map_err(invalid)?;
                }
                Box::new(TlsStream::from(stream))
            }
            None => Box::new(socket),
        };
        let mut connection = Connection::negotiate(stream, self.logins.is_some()).await?;
        if let Some(logins) = &self.logins {
            principal = self.check_login(logins, &mut connection).await?;
        }
        let hello = connection.receive_greeting().await?;
        if !guards.is_peer(&guard.name, &principal, address, None) {
            let caller = Caller { principal: &principal, address };
            guards.audit.refusal(
                &caller,
                &guard.name,
                Operation::ClusterAction,
                ResourceType::Cluster,
                CLUSTER,
            );
            let cause =
                format!("{principal} is not a node: a node has this one's principal, or is in super.users");
            return Err(self.refuse(&mut connection, &cause, &cause).await);
        }
        Ok((connection, hello))
    }

    async fn check_login(&self, logins: &JaasServer, connection: &mut Connection) -> io::Result<Principal> {
        let name: String = connection.receive_greeting().await?;
        let mut token: Vec<u8> = connection.receive_greeting().await?;
        let Some(mut exchange) = Mechanism::parse(&name).and_then(|mechanism| logins.begin(mechanism)) else {
            let cause = format!(
                "{} is not in sasl.enabled.mechanisms: check sasl.mechanism.controller.protocol",
                quoted(&name)
            );
            return Err(self.refuse(connection, &cause, &cause).await);
        };
        loop {
            let progress = match logins.step(&mut exchange, &token) {
                Ok(progress) => progress,
                Err(failure) => {
                    return Err(self.refuse(connection, &failure.public(), &failure.to_string()).await);
                }
            };
            connection.send(&Ok::<_, String>(progress.reply)).await?;
            if let Some(principal) = progress.principal {
                return Ok(principal);
            }
            token = connection.receive_greeting().await?;
        }
    }

    async fn refuse(&self, connection: &mut Connection, told: &str, logged: &str) -> io::Error {
        sleep(self.node.config.security.failed_authentication_delay).await;
        // The warning is due whether or not the peer has stayed to listen.
        let _ = connection.send(&Err::<(), _>(told)).await;
        invalid(logged)
    }
}

//! Who has sent a request, and the way to work with that caller's rights.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;

use super::peer::Peer;
use super::{ApiError, Phase, State, identity};
use crate::auth::acl::{CLUSTER, Operation, ResourceType};
use crate::auth::{Principal, authorizer};
use crate::client::Client;

/// How long one call to the brokers is tried again.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// What ACLs go by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    pub(super) principal: Principal,
    pub(super) address: IpAddr,
}

/// A route that takes this needs a login, if the node has logins.
#[derive(Clone)]
pub(super) struct Caller {
    state: State,
    identity: Identity,
    call_timeout: Duration,
    only_reads: bool,
}

/// Sets the flag when it is dropped.
struct Interrupt(Arc<AtomicBool>);

impl Drop for Interrupt {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl FromRequestParts<State> for Caller {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &State) -> Result<Caller, Response> {
        let principal = identity::authenticate(state, parts).await;
        let principal = principal.map_err(|error| identity::challenge(state, &parts.headers, error))?;
        Ok(Caller {
            state: state.clone(),
            identity: Identity { principal, address: Peer::of(parts).address },
            call_timeout: CALL_TIMEOUT.min(state.config.http.request_timeout / 2),
            only_reads: parts.method.is_safe(),
        })
    }
}

impl Caller {
    pub(super) fn identity(&self) -> &Identity {
        &self.identity
    }

    pub(super) fn principal(&self) -> &Principal {
        &self.identity.principal
    }

    /// The same caller, whose client gives up on each call after `timeout`.
    pub(super) fn within(&self, timeout: Duration) -> Caller {
        Caller { call_timeout: self.call_timeout.min(timeout), ..self.clone() }
    }

    /// Runs `work` on another thread, with a client that has the caller's rights. A change that has begun goes
    /// on when the caller leaves, so that it is not left half done.
    pub(super) async fn run<T: Send + 'static, E: Into<ApiError>>(
        &self,
        work: impl FnOnce(&mut Client) -> Result<T, E> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (sender, outcome) = std::sync::mpsc::sync_channel(1);
        self.run_boxed(Box::new(move |client| drop(sender.send(work(client).map_err(Into::into))))).await?;
        outcome.try_recv().expect("the work has ended")
    }

    /// Not generic, so that it is compiled once and not for each route.
    async fn run_boxed(&self, work: Box<dyn FnOnce(&mut Client) + Send>) -> Result<(), ApiError> {
        self.check_serving()?;
        let flag = Arc::new(AtomicBool::new(false));
        let _interrupt = self.only_reads.then(|| Interrupt(flag.clone()));
        let Caller { state, identity, call_timeout, .. } = self.clone();
        let done = self.state.clients.in_turn(move || {
            let mut client = state.clients.take(&identity);
            client.reset(call_timeout);
            client.interrupt_on(flag);
            work(&mut client);
            state.clients.put_back(identity, client);
        });
        let timeout = self.state.config.http.request_timeout;
        tokio::time::timeout(timeout, done).await.map_err(|_| {
            let effect = if self.only_reads { "" } else { ", and may still take effect" };
            let timeout_ms = timeout.as_millis();
            ApiError::unavailable(format!(
                "the request took over {timeout_ms} ms (http.request.timeout.ms){effect}"
            ))
        })
    }

    pub(super) fn check_serving(&self) -> Result<(), ApiError> {
        Err(ApiError::unavailable(match self.state.phase() {
            _ if !self.state.config.cluster.is_broker => "this node is only a controller: ask a broker",
            Phase::Starting => "this broker is still starting",
            Phase::Stopping => "this broker is stopping",
            Phase::Serving => return Ok(()),
        }))
    }

    /// For what the node tells of itself, and so no shard judges.
    pub(super) fn may_describe_cluster(&self) -> Result<(), ApiError> {
        let (security, Identity { principal, address }) = (&self.state.config.security, &self.identity);
        let (image, mut authorizer) = (self.state.image(), security.authorizer());
        // Without the ACLs, "no ACL covers it" cannot be known.
        let has_acls = image.version() > 0;
        authorizer.allow_everyone &= has_acls;
        let caller = authorizer::Caller { principal, address: *address };
        let (operation, kind) = (Operation::Describe, ResourceType::Cluster);
        if !security.has_authorizer || authorizer.allows(image.acls(), &caller, operation, kind, CLUSTER) {
            return Ok(());
        }
        self.state.guards.audit.refusal(&caller, &self.state.guard().name, operation, kind, CLUSTER);
        let message = match has_acls {
            true => format!("{principal} may not do this: it takes Describe on the cluster"),
            false => format!(
                "{principal} may not do this: a node that has no ACLs at hand admits only super.users"
            ),
        };
        Err(ApiError::new(StatusCode::FORBIDDEN, message))
    }
}
